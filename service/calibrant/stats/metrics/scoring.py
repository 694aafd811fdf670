"""Proper scoring rules, row by row, and the mean of any such figure with its interval."""

import numpy as np
from scipy.special import stdtrit

from calibrant.numerics.arrays import Floats, mean
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.container import Rows
from calibrant.stats.evidence import effective_rows
from calibrant.stats.metrics.dependence import Dependence


def brier_losses(probabilities: Floats, sample: Rows) -> Floats:
    if sample.task.binary:
        return np.square(probabilities - sample.labels)
    given = sample.task.of_label(probabilities, sample.labels)
    losses: Floats = np.einsum("nk,nk->n", probabilities, probabilities) - 2 * given + 1
    return losses.clip(0)


def log_losses(probabilities: Floats, sample: Rows) -> Floats:
    return -np.log(inside_unit_interval(sample.task.of_label(probabilities, sample.labels)))


def mean_interval(values: Floats, sample: Rows) -> tuple[float, float] | None:
    """The 95% interval of a weighted mean. One effective row, or group, has none."""
    n = effective_rows(sample)
    if n < 1.5:
        return None
    center = mean(values, sample.masses)
    variance = Dependence(sample.group_codes, sample.independent_counts).observed(
        sample.masses * (values - center)
    )
    error = np.sqrt(variance[0] * n / (n - 1)) / sample.total_weight
    reach = float(stdtrit(n - 1, 0.975) * error)
    return center - reach, center + reach
