"""Proper scoring rules: each row's loss, a mean's interval, and the Brier score's parts."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit

from calibrant.numerics.arrays import Floats, dot, mean
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.cells import Cells
from calibrant.schemas.reports import BrierDecomposition
from calibrant.stats.evidence import effective_rows
from calibrant.stats.metrics.dependence import Dependence
from calibrant.stats.metrics.outcomes import Outcomes


def brier_losses(probabilities: Floats, cells: Cells) -> Floats:
    """The Brier score of each cell: Σ (p - y)² over classes, or (p - y)² for two (Brier 1950)."""
    if cells.task.binary:
        return np.square(probabilities - cells.labels)
    given = cells.task.of_label(probabilities, cells.labels)
    losses: Floats = np.einsum("nk,nk->n", probabilities, probabilities) - 2 * given + 1
    return losses.clip(0)


def log_losses(probabilities: Floats, cells: Cells) -> Floats:
    """The logarithmic score of each cell: -log of the probability of its label (Good 1952)."""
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
    half_width = float(stdtrit(n - 1, 0.975) * error)
    return center - half_width, center + half_width


def decompose_brier(outcomes: Outcomes, brier: float) -> BrierDecomposition:
    """Split the Brier score into miscalibration, discrimination and uncertainty.

    CORP (Dimitriadis et al. 2021) compares it with that of an isotonic and a constant fit.
    """
    weights = outcomes.by_tie(outcomes.masses)
    steps = isotonic_regression(outcomes.by_tie(outcomes.positives) / weights, weights=weights)
    rates = steps.x[steps.blocks[:-1]]
    recalibrated = dot(steps.weights, rates * (1 - rates)) / outcomes.total
    base_rate = float(outcomes.positives.sum()) / outcomes.total
    uncertainty = base_rate * (1 - base_rate)
    return BrierDecomposition(
        miscalibration=max(brier - recalibrated, 0),
        discrimination=max(uncertainty - recalibrated, 0),
        uncertainty=uncertainty,
    )
