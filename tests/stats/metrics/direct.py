"""Independent answers: a formula evaluated the slow way, and another library."""

import numpy as np
from model_diagnostics.scoring import SquaredError, decompose
from scipy.optimize import brentq


def smooth_ece(predicted, labels):
    centers, members = np.unique(np.round(predicted, 4), return_inverse=True)
    residuals = np.bincount(members, predicted - labels) / len(labels)
    t = (np.arange(500)[:, None] + 0.5) / 500

    def error(width):
        images = (centers, -centers, 2 - centers)
        kernel = sum(np.exp(-0.5 * np.minimum(((t - image) / width) ** 2, 200)) for image in images)
        return np.abs(kernel @ residuals).mean() / (width * np.sqrt(2 * np.pi))

    return brentq(lambda width: error(width) - width, 0.003, 0.4, xtol=1e-5)


def decomposition(predicted, labels, weights=None):
    rows = slice(None) if weights is None else weights > 0
    weights = None if weights is None else weights[rows].astype(float)
    found = decompose(labels[rows], predicted[rows], weights, scoring_function=SquaredError())
    return {
        name: found[name].item() for name in ("miscalibration", "discrimination", "uncertainty")
    }
