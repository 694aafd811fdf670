"""Whether probabilities are off by more than chance, and by enough to matter.

Each view sums the residuals over some rows, and is judged by a score test. Two views span all
rows: the level, and the tilt along the logit. The others are local: a tenth, or a class.
"""

import numpy as np
from scipy.special import ndtri

from calibrant.metrics.binning import Bins
from calibrant.metrics.outcomes import Outcomes
from calibrant.numerics.arrays import Floats, Integers, dot
from calibrant.numerics.variance import residual_variances

# Shares of the error rate. They add up, however the views depend on each other.
_LEVEL, _TILT, _TENTHS, _CLASSES = 0.35, 0.35, 0.15, 0.15


def _beyond_chance(gaps: Floats, variances: Floats, alpha: float) -> Floats:
    """What is left of each gap after the reach of chance, for ``alpha`` over all of them."""
    left: Floats = np.abs(gaps) + ndtri(alpha / 2 / len(gaps)) * np.sqrt(variances)
    return left


def has_gap(outcomes: Outcomes, logits: Floats, tolerance: float, alpha: float) -> bool:
    residuals, information = outcomes.residuals, outcomes.information
    # Among rare events, a few more than expected is no surprise: the larger variance says so.
    noises = (outcomes.variances, residuals**2)
    total = max(float(information.sum()), 1e-300)
    tilt = logits.clip(-10, 10)
    tilt -= dot(information, tilt) / total
    # At unit spread, the tilt's gap is a typical row's error in logits, as the level's is.
    spread = np.sqrt(dot(information, tilt**2) / total)
    tilt *= 1 / spread if spread > 1e-9 else 0

    for gap, variance, share in (
        (residuals.sum(), max(noise.sum() for noise in noises), _LEVEL),
        (dot(residuals, tilt), max(dot(noise, tilt**2) for noise in noises), _TILT),
    ):
        significant = _beyond_chance(np.array([gap]), np.array([variance]), alpha * share) > 0
        if significant and abs(gap) > tolerance * total:
            return True

    tenths = Bins(outcomes, 10, "quantile")
    variances = np.maximum(*map(tenths.sum, noises))
    # The worst of many views overstates its gap, so it must clear chance and tolerance together.
    left = _beyond_chance(tenths.sum(residuals), variances, alpha * _TENTHS)
    return bool((left > tolerance * tenths.sum(information)).any())


def has_class_gap(
    probabilities: Floats, labels: Integers, weights: Floats, tolerance: float, alpha: float
) -> bool:
    """Whether some class comes true more or less often than its probabilities say."""
    views = []
    for k, predicted in enumerate(probabilities.T):
        happened = (labels == k).astype(np.float64)
        residuals = weights * (happened - predicted)
        expected = residual_variances(predicted, happened, weights).sum()
        information = dot(weights, predicted * (1 - predicted))
        views.append((residuals.sum(), max(expected, dot(residuals, residuals)), information))
    gaps, variances, informations = np.array(views).T
    return bool(
        (_beyond_chance(gaps, variances, alpha * _CLASSES) > tolerance * informations).any()
    )
