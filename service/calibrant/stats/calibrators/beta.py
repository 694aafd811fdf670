"""Beta calibration (Kull et al. 2017): a logistic curve with one slope for each tail."""

import numpy as np

from calibrant.maps.curve import Bend, Curve, neutral_curve
from calibrant.numerics.links import log_expit
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.platt import WEAK_RIDGE, fit_platt
from calibrant.stats.logistic import fit_logistic, standardize


def fit_beta(cells: Cells) -> Curve:
    """Fit logit = a log p - b log(1 - p) + c, with a, b ≥ 0 so that the map is monotone."""
    # Raw scores claim no probability, so Platt's curve supplies the p to bend.
    base = fit_platt(cells) if cells.score_type == "raw" else neutral_curve(cells)
    logits = base.logits(cells.scores)
    tails = np.vstack([log_expit(logits), -log_expit(-logits)])
    centers, scales = np.array([standardize(tail, cells.masses) for tail in tails]).T
    features = (tails - centers[:, None]) / scales[:, None]
    targets = cells.labels.astype(np.float64)

    slopes = np.zeros(2)
    free = np.flatnonzero(features.any(axis=1))
    while True:
        *fitted, intercept = fit_logistic(
            list(features[free]), targets, cells.masses, ridge=WEAK_RIDGE
        )
        if min(fitted, default=0) >= 0:
            break
        free = np.delete(free, np.argmin(fitted))
    slopes[free] = fitted / scales[free]
    bend = Bend(low=slopes[0], high=slopes[1], intercept=intercept - slopes @ centers)
    return base.model_copy(update={"bend": bend})
