"""What recalibrating binary probabilities on their own rows would change."""

from scipy.optimize import isotonic_regression

from calibrant.numerics.arrays import Floats, dot
from calibrant.schemas.reports import BrierDecomposition
from calibrant.stats.logistic import fit_logistic, standardize
from calibrant.stats.metrics.outcomes import Outcomes


def decompose_brier(outcomes: Outcomes, brier: float) -> BrierDecomposition:
    """CORP (Dimitriadis et al. 2021): the Brier score against its isotonic and constant rivals."""
    weights = outcomes.by_tie(outcomes.weights)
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


def calibration_line(outcomes: Outcomes, logits: Floats) -> tuple[float, float] | tuple[None, None]:
    """The slope and intercept of the label on the logit: 1 and 0 where all is well.

    They do not exist where a threshold separates the classes.
    """
    yes = outcomes.happened == 1
    first_yes, first_no = yes.argmax(), yes.argmin()
    last_yes, last_no = -1 - yes[::-1].argmax(), -1 - yes[::-1].argmin()
    overlap = logits[first_yes] < logits[last_no] and logits[first_no] < logits[last_yes]
    if first_yes == first_no or not overlap:
        return None, None
    center, scale = standardize(logits, outcomes.weights)
    weights = outcomes.weights * (outcomes.n / outcomes.total)
    slope, intercept = fit_logistic([(logits - center) / scale], outcomes.happened, weights)
    return float(slope / scale), float(intercept - slope * center / scale)
