"""Proper scoring rules, row by row, and the mean of any such figure with its interval."""

import numpy as np
from scipy.special import stdtrit

from calibrant.numerics.arrays import Floats, Integers, dot, effective_size, mean
from calibrant.numerics.links import FLOOR

Z_95 = 1.959963984540054


def brier_losses(probabilities: Floats, labels: Integers) -> Floats:
    if probabilities.ndim == 1:
        return np.square(probabilities - labels)
    given = probabilities[np.arange(len(labels)), labels]
    losses: Floats = np.einsum("nk,nk->n", probabilities, probabilities) - 2 * given + 1
    return losses.clip(0)


def log_losses(probabilities: Floats, labels: Integers) -> Floats:
    if probabilities.ndim == 1:
        given = np.abs(probabilities - (1 - labels))
    else:
        given = probabilities[np.arange(len(labels)), labels]
    losses: Floats = -np.log(given.clip(FLOOR, 1 - FLOOR))
    return losses


def mean_interval(values: Floats, weights: Floats) -> tuple[float, float] | None:
    """The 95% interval of a weighted mean. One effective row has none."""
    n = effective_size(weights)
    if n < 1.5:
        return None
    center = mean(values, weights)
    deviations = weights * (values - center)
    error = np.sqrt(dot(deviations, deviations) * n / (n - 1)) / weights.sum()
    reach = float(stdtrit(n - 1, 0.975) * error)
    return center - reach, center + reach
