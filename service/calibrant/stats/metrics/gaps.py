"""Whether probabilities are off by more than chance, and by enough to matter.

Each view sums the residuals over some rows, and is judged by a score test. Two views span all
rows: the level, and the tilt along the logit. The others are local: a tenth, a grade or a class.
"""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from calibrant.numerics.arrays import Floats, Integers, dot, run_starts
from calibrant.numerics.links import logit_bounds
from calibrant.rows.cells import Cells
from calibrant.stats.metrics.binning import Bins
from calibrant.stats.metrics.dependence import ALL_ROWS
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.stats.proportions import at_least

# Each test's share of alpha. By Bonferroni's bound, it holds however the views are correlated.
_LEVEL = 0.5
_TILT = 0.25
_TENTHS = 0.15
_CLASSES = 0.1
_FEW_EVENTS = 30
_MOST_GRADES = 30
_POWER = 0.95


def has_gap(outcomes: Outcomes, logits: Floats, tolerance: float, alpha: float) -> bool:
    """Test whether the probabilities are miscalibrated beyond both chance and tolerance.

    These are score tests of Σ w (y - p) = 0 overall, along the logit, and by tenths (Cox 1958).
    """
    dependence = outcomes.dependence
    if not dependence.is_measurable:
        return False
    gap = abs(outcomes.residuals.sum())
    information = outcomes.information.sum()
    critical = dependence.critical_value(alpha * _LEVEL)
    if gap > tolerance * information and _z_scores(outcomes, ALL_ROWS, 0)[0] > critical:
        return True
    if _has_tilt(outcomes, logits, tolerance, alpha * _TILT):
        return True
    # The worst of many views overstates its gap, so it must clear chance and tolerance together.
    starts = _grades_or_tenths(outcomes)
    critical = dependence.critical_value(alpha * _TENTHS / len(starts))
    return bool((_z_scores(outcomes, starts, tolerance) > critical).any())


def _grades_or_tenths(outcomes: Outcomes) -> Integers:
    """Return where each bin starts: one for each distinct score if few, or else deciles.

    A tenth of a rating scale's rows can hold most of its events, in grades whose gaps cancel.
    """
    p = outcomes.predicted
    if np.count_nonzero(p[1:] != p[:-1]) < _MOST_GRADES:
        return run_starts(p)
    return Bins(outcomes, 10, "quantile").starts


def has_class_gap(probabilities: Floats, cells: Cells, tolerance: float, alpha: float) -> bool:
    """Whether some class comes true more or less often than its probabilities say."""
    alpha *= _CLASSES / cells.task.n_classes
    for k, predicted in enumerate(probabilities.T):
        outcomes = Outcomes.as_they_come(predicted, cells.labels == k, cells)
        critical = outcomes.dependence.critical_value(alpha)
        if (
            outcomes.dependence.is_measurable
            and _z_scores(outcomes, ALL_ROWS, tolerance)[0] > critical
        ):
            return True
    return False


def _has_tilt(outcomes: Outcomes, logits: Floats, tolerance: float, alpha: float) -> bool:
    """Test whether the residuals trend with the logit, as over- or underconfidence does."""
    dependence = outcomes.dependence
    information = outcomes.information
    total = max(float(information.sum()), 1e-300)
    tilt = logits.clip(-10, 10)
    tilt -= dot(information, tilt) / total
    # At unit spread, the tilt's gap is a typical row's error in logits, as the level's is.
    leverage = information * tilt**2
    spread = np.sqrt(leverage.sum() / total)
    tilt *= 1 / spread if spread > 1e-9 else 0
    terms = outcomes.residuals * tilt
    if (gap := abs(terms.sum())) <= tolerance * total:
        return False
    variances = dependence.expected(outcomes.variances, factors=tilt)
    variance = max(variances[0], dependence.centered(terms, leverage)[0])
    return bool(gap > dependence.critical_value(alpha) * math.sqrt(variance))


def _z_scores(outcomes: Outcomes, starts: Integers, tolerance: float) -> Floats:
    """By how many standard errors each run's gap exceeds the tolerance."""

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, starts)

    dependence = outcomes.dependence
    gaps = total(outcomes.residuals)
    information = total(outcomes.information)
    expected = dependence.expected(outcomes.variances, starts)
    observed = dependence.centered(outcomes.residuals, outcomes.information, starts)
    # Among rare events, a few more than expected is no surprise: the larger variance says so.
    error = np.sqrt(np.maximum(expected, observed)) + 1e-150
    normal: Floats = (np.abs(gaps) - tolerance * information) / error

    masses = total(outcomes.masses)
    expected_events = total(outcomes.expected)
    unit = (expected + 1e-300) / (information + 1e-300)  # the weight of an independent prediction
    few = np.minimum(expected_events, masses - expected_events) < _FEW_EVENTS * unit
    if not few.any():
        return normal
    # The events that did come may weigh more than the usual row, or come in groups.
    squares = total(outcomes.residuals**2 / outcomes.masses)
    unit = np.maximum(unit, observed / np.maximum(squares, 1e-300))
    # A score of exactly 0 or 1 is taken as rounded, so that one miss does not decide the test.
    ends = logit_bounds(outcomes.predicted)
    if not outcomes.information.any():  # no other score shows the rounding, so allow half a row
        ends = 0.5 / (outcomes.n + 1), 1 - 0.5 / (outcomes.n + 1)
    claimed = outcomes.predicted.clip(*ends)
    rates = (total(outcomes.masses * claimed) + np.sign(gaps) * tolerance * information) / masses
    rates = rates.clip(0, 1)
    trials = masses / unit
    hits = (total(outcomes.positives) / unit).clip(0, trials)
    # Unequal probabilities vary less than a binomial does (Hoeffding 1956), so its tail is safe.
    above = at_least(hits, trials - hits, rates)
    below = at_least(trials - hits, hits, 1 - rates)
    exact = -ndtri(np.where(gaps > 0, above, below))
    return np.where(few, np.fmax(normal, exact), normal)


def rows_to_tell(outcomes: Outcomes, tolerance: float, alpha: float) -> float:
    """Return the multiple of these rows needed to detect odds off by a factor of two.

    It is 1 where they are enough, and infinite where no number of such rows would be.
    """
    dependence = outcomes.dependence
    information = float(outcomes.information.sum())
    variance = float(dependence.expected(outcomes.variances)[0])
    if (groups := dependence.few_groups) is not None:
        variance = max(variance, dependence.centered(outcomes.residuals, outcomes.information)[0])
    if information < 1e-12 or not dependence.is_measurable:
        return math.inf
    if groups is None and information**2 > 1_000 * variance:  # so that large reports skip the rest
        return 1

    multiples = np.geomspace(1, 1e15, 700)
    freedom = np.maximum(multiples * groups - 1, 1) if groups else np.inf
    critical, margin = (stdtrit(freedom, level) for level in (1 - alpha * _LEVEL / 2, _POWER))
    enough = np.ones(len(multiples), bool)
    p = outcomes.predicted
    factor = max(2, math.exp(2 * tolerance))
    for odds in (factor, 1 / factor):
        true = p * odds / (1 + p * (odds - 1))
        gap = abs(dot(outcomes.masses, true - p))
        wider = math.sqrt(dot(outcomes.masses, true * (1 - true)) / information)
        reach = (critical * max(wider, 1) + margin * wider) * math.sqrt(variance)
        enough &= gap * np.sqrt(multiples) >= reach
    return float(multiples[enough.argmax()]) if enough.any() else math.inf
