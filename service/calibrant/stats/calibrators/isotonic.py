"""Isotonic regression, with its flat steps and without them."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import Floats, Integers, run_starts, run_sums
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.container import Rows
from calibrant.stats.calibrators.stepwise import in_score_order, margin, per_class

_RESOLUTION = 1e-15
_END_TILT = 0.1  # logits: enough to keep the ranking, too little to cost log loss


def fit_isotonic(sample: Rows) -> KnotMap | OneVsRest:
    return per_class(_stepped, sample)


def fit_centered_isotonic(sample: Rows) -> KnotMap | OneVsRest:
    """Oron and Flournoy (2017): each step shrinks to a point at its center of mass."""
    return per_class(_centered, sample)


@dataclass(frozen=True)
class _Steps:
    """The best monotone fit: distinct scores, pooled into steps of one rate each."""

    scores: Floats
    weights: Floats
    starts: Integers
    rates: Floats

    @property
    def lasts(self) -> Integers:
        lasts: Integers = np.append(self.starts[1:], len(self.scores)) - 1
        return lasts


def _pool(sample: Rows) -> _Steps:
    scores, weights, positives = in_score_order(sample)
    ties = _tie_starts(scores) if sample.score_type == "probability" else run_starts(scores)
    weights = run_sums(weights, ties)
    pooled = isotonic_regression(
        run_sums(positives, ties) / weights, weights=weights, increasing=sample.space.rising
    )
    rates = pooled.x[pooled.blocks[:-1]]
    is_a_step = np.abs(np.diff(rates)) > 1e-12 * rates[1:]  # rounding can part equal rates
    starts = pooled.blocks[:-1][np.append(True, is_a_step)]
    return _Steps(scores[ties], weights, starts, pooled.x[starts].clip(0, 1))


def _tie_starts(probabilities: Floats) -> Integers:
    """As in scikit-learn, a tie takes in all within 1e-15 of its first member."""
    begins = np.append(True, np.diff(probabilities) >= _RESOLUTION)
    starts = np.flatnonzero(begins)
    if len(starts) == len(probabilities):
        return starts
    lasts = np.append(starts[1:], len(probabilities)) - 1
    too_wide = probabilities[lasts] - probabilities[starts] >= _RESOLUTION
    for start, last in zip(starts[too_wide], lasts[too_wide], strict=True):
        first = probabilities[start]
        for row in start + run_starts(probabilities[start : last + 1]):
            if probabilities[row] - first >= _RESOLUTION:
                begins[row], first = True, probabilities[row]
    return np.flatnonzero(begins)


def _stepped(sample: Rows) -> KnotMap:
    steps = _pool(sample)
    scores = steps.scores[np.column_stack([steps.starts, steps.lasts]).ravel()]
    rates = steps.rates.repeat(2)
    # Knots where the line meets the margins make this equal to clipping each answer.
    bounds = np.array([margin(sample), 1 - margin(sample)])
    crossed = bounds[(rates.min() < bounds) & (bounds < rates.max())]
    way = 1 if sample.space.rising else -1
    crossings = np.interp(crossed, rates[::way], scores[::way])
    return KnotMap.through(np.append(scores, crossings), np.append(rates, crossed).clip(*bounds))


def _centered(sample: Rows) -> KnotMap:
    steps = _pool(sample)
    masses = np.add.reduceat(steps.weights, steps.starts)
    centers = np.add.reduceat(steps.weights * steps.scores, steps.starts) / masses
    centers = centers.clip(steps.scores[steps.starts], steps.scores[steps.lasts])
    if len(centers) == 1:
        return KnotMap.through(centers, steps.rates.clip(margin(sample), 1 - margin(sample)))

    # A step without a positive, or without a negative, says that the rate is tiny up to its inner
    # edge. It stands there, with half a row of the missing class, and short of its neighbor.
    way = 1 if sample.space.rising else -1
    centers, rates, masses = centers[::way], steps.rates[::way].copy(), masses[::way]
    lower_ends, upper_ends = (
        steps.scores[ends][::way] for ends in (steps.starts, steps.lasts)[::way]
    )
    if rates[0] == 0:
        centers[0], rates[0] = upper_ends[0], min(0.5 / (masses[0] + 1), rates[1] / 2)
    if rates[-1] == 1:
        centers[-1] = lower_ends[-1]
        rates[-1] = 1 - min(0.5 / (masses[-1] + 1), (1 - rates[-2]) / 2)
    centers, rates = centers[::way], inside_unit_interval(rates)[::way]

    # The line goes on to the outermost scores, which would otherwise tie.
    ends = expit(logit(rates[[0, -1]]) + way * np.array([-_END_TILT, _END_TILT]))
    return KnotMap.through(
        np.append(centers, steps.scores[[0, -1]]), np.append(rates, inside_unit_interval(ends))
    )
