"""Whether probabilities are off by more than chance, and by enough to matter.

Each view sums the residuals over some rows, and is judged by a score test. Two views span all
rows: the level, and the tilt along the logit. The others are local: a tenth, or a class.
"""

import numpy as np

from calibrant.numerics.arrays import Floats, dot
from calibrant.rows.container import Rows
from calibrant.stats.metrics.binning import Bins
from calibrant.stats.metrics.dependence import Dependence
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.stats.variance import residual_variances

# Shares of the error rate. They add up, however the views depend on each other.
_LEVEL, _TILT, _TENTHS, _CLASSES = 0.35, 0.35, 0.15, 0.15


def has_gap(outcomes: Outcomes, logits: Floats, tolerance: float, alpha: float) -> bool:
    residuals, information = outcomes.residuals, outcomes.information
    dependence, variances = outcomes.dependence, outcomes.variances
    total = max(float(information.sum()), 1e-300)
    tilt = logits.clip(-10, 10)
    tilt -= dot(information, tilt) / total
    # At unit spread, the tilt's gap is a typical row's error in logits, as the level's is.
    spread = np.sqrt(dot(information, tilt**2) / total)
    tilt *= 1 / spread if spread > 1e-9 else 0

    for terms, expected, share in (
        (residuals, dependence.expected(variances), _LEVEL),
        (residuals * tilt, dependence.expected(variances, factors=tilt), _TILT),
    ):
        gap, error = abs(terms.sum()), _error(expected, dependence.observed(terms))
        if gap > dependence.critical_value(alpha * share) * error and gap > tolerance * total:
            return True

    tenths = Bins(outcomes, 10, "quantile")
    starts = tenths.starts
    errors = _error(dependence.expected(variances, starts), dependence.observed(residuals, starts))
    # The worst of many views overstates its gap, so it must clear chance and tolerance together.
    chance = dependence.critical_value(alpha * _TENTHS / len(starts)) * errors
    gaps = np.abs(tenths.sum(residuals))
    return bool((gaps - chance > tolerance * tenths.sum(information)).any())


def has_class_gap(probabilities: Floats, sample: Rows, tolerance: float, alpha: float) -> bool:
    """Whether some class comes true more or less often than its probabilities say."""
    weights, alpha = sample.masses, alpha * _CLASSES / sample.task.n_classes
    for k, predicted in enumerate(probabilities.T):
        happened = (sample.labels == k).astype(np.float64)
        residuals = weights * (happened - predicted)
        variances = residual_variances(predicted, happened, weights, sample.counts)
        dependence = Dependence.estimate(sample.group_codes, sample.counts, residuals, variances)
        error = _error(dependence.expected(variances), dependence.observed(residuals))
        beyond_chance = abs(residuals.sum()) - dependence.critical_value(alpha) * error
        if beyond_chance > tolerance * dot(weights, predicted * (1 - predicted)):
            return True
    return False


def _error(expected: Floats, observed: Floats) -> Floats:
    """Among rare events, a few more than expected is no surprise: the larger variance says so."""
    return np.sqrt(np.maximum(expected, observed))
