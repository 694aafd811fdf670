"""Proper scoring rules, row by row, and the mean of any such figure with its interval."""

import numpy as np
from scipy.special import stdtrit

from calibrant.numerics.arrays import Floats, mean
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.cells import Cells
from calibrant.stats.evidence import effective_rows
from calibrant.stats.metrics.dependence import Dependence


def brier_losses(probabilities: Floats, cells: Cells) -> Floats:
    if cells.task.binary:
        return np.square(probabilities - cells.labels)
    given = cells.task.of_label(probabilities, cells.labels)
    losses: Floats = np.einsum("nk,nk->n", probabilities, probabilities) - 2 * given + 1
    return losses.clip(0)


def log_losses(probabilities: Floats, cells: Cells) -> Floats:
    return -np.log(inside_unit_interval(cells.task.of_label(probabilities, cells.labels)))


def mean_interval(values: Floats, cells: Cells) -> tuple[float, float] | None:
    """The 95% interval of a weighted mean. One effective row, or group, has none."""
    n = effective_rows(cells)
    if n < 1.5:
        return None
    center = mean(values, cells.masses)
    variance = Dependence(cells.group_codes, cells.independent_counts).observed(
        cells.masses * (values - center)
    )
    error = np.sqrt(variance[0] * n / (n - 1)) / cells.total_weight
    reach = float(stdtrit(n - 1, 0.975) * error)
    return center - reach, center + reach
