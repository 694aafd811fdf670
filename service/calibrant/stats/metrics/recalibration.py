"""What recalibrating binary probabilities on their own rows would change."""

from scipy.optimize import isotonic_regression

from calibrant.numerics.arrays import dot
from calibrant.schemas.reports import BrierDecomposition
from calibrant.stats.metrics.outcomes import Outcomes


def decompose_brier(outcomes: Outcomes, brier: float) -> BrierDecomposition:
    """CORP (Dimitriadis et al. 2021): the Brier score against its isotonic and constant rivals."""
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
