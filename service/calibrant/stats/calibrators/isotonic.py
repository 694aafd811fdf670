"""Isotonic regression, with its flat steps and without them."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import Floats, Integers, run_starts, run_sums
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.stepwise import in_score_order, margin, per_class

_RESOLUTION = 1e-15
_END_TILT = 0.1  # logits: enough to keep the ranking, too little to cost log loss


def fit_isotonic(cells: Cells) -> KnotMap | OneVsRest:
    """Isotonic regression: the monotone p of least Σ w (y - p)² (Zadrozny and Elkan 2002)."""
    return per_class(_stepped, cells)


def fit_centered_isotonic(cells: Cells) -> KnotMap | OneVsRest:
    """Centered isotonic regression: lines join the steps' centers (Oron and Flournoy 2017)."""
    return per_class(_centered, cells)


@dataclass(frozen=True)
class _Steps:
    """The best monotone fit: distinct scores, pooled into steps of one rate each."""

    scores: Floats
    weights: Floats
    starts: Integers
    rates: Floats

    @property
    def lasts(self) -> Integers:
        """The index of each step's last score."""
        lasts: Integers = np.append(self.starts[1:], len(self.scores)) - 1
        return lasts


def _pool(cells: Cells) -> _Steps:
    """Run isotonic regression on the distinct scores, and return its steps."""
    scores, weights, positives = in_score_order(cells)
    ties = _tie_starts(scores) if cells.score_type == "probability" else run_starts(scores)
    weights = run_sums(weights, ties)
    pooled = isotonic_regression(
        run_sums(positives, ties) / weights, weights=weights, increasing=cells.space.rising
    )
    rates = pooled.x[pooled.blocks[:-1]]
    is_a_step = np.abs(np.diff(rates)) > 1e-12 * rates[1:]  # rounding can part equal rates
    starts = pooled.blocks[:-1][np.append(True, is_a_step)]
    return _Steps(scores[ties], weights, starts, pooled.x[starts].clip(0, 1))


def _tie_starts(probabilities: Floats) -> Integers:
    """Return where each run of tied probabilities starts.

    As in scikit-learn, a tie includes everything within 1e-15 of its first member.
    """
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
                begins[row] = True
                first = probabilities[row]
    return np.flatnonzero(begins)


def _stepped(cells: Cells) -> KnotMap:
    """Fit binary isotonic regression with flat steps, kept away from 0 and 1."""
    steps = _pool(cells)
    scores = steps.scores[np.column_stack([steps.starts, steps.lasts]).ravel()]
    rates = steps.rates.repeat(2)
    # Knots where the line meets the margins make this equal to clipping each probability.
    bounds = np.array([margin(cells), 1 - margin(cells)])
    crossed = bounds[(rates.min() < bounds) & (bounds < rates.max())]
    way = 1 if cells.space.rising else -1
    crossings = np.interp(crossed, rates[::way], scores[::way])
    return KnotMap.through(np.append(scores, crossings), np.append(rates, crossed).clip(*bounds))


def _centered(cells: Cells) -> KnotMap:
    """Fit binary isotonic regression, and join the centers of its steps with lines."""
    steps = _pool(cells)
    masses = np.add.reduceat(steps.weights, steps.starts)
    centers = np.add.reduceat(steps.weights * steps.scores, steps.starts) / masses
    centers = centers.clip(steps.scores[steps.starts], steps.scores[steps.lasts])
    if len(centers) == 1:
        return KnotMap.through(centers, steps.rates.clip(margin(cells), 1 - margin(cells)))

    # A step without a positive, or without a negative, says that the rate is tiny up to its inner
    # edge. Its knot moves there, with half a row of the missing class added, but its rate stays
    # short of the next step's.
    way = 1 if cells.space.rising else -1
    centers = centers[::way]
    rates = steps.rates[::way].copy()
    masses = masses[::way]
    lower_ends, upper_ends = (
        steps.scores[ends][::way] for ends in (steps.starts, steps.lasts)[::way]
    )
    if rates[0] == 0:
        centers[0] = upper_ends[0]
        rates[0] = min(0.5 / (masses[0] + 1), rates[1] / 2)
    if rates[-1] == 1:
        centers[-1] = lower_ends[-1]
        rates[-1] = 1 - min(0.5 / (masses[-1] + 1), (1 - rates[-2]) / 2)
    centers = centers[::way]
    rates = inside_unit_interval(rates)[::way]

    # The line goes on to the outermost scores, which would otherwise tie.
    ends = expit(logit(rates[[0, -1]]) + way * np.array([-_END_TILT, _END_TILT]))
    return KnotMap.through(
        np.append(centers, steps.scores[[0, -1]]), np.append(rates, inside_unit_interval(ends))
    )
