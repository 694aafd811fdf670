"""Inductive Venn-Abers prediction (Vovk et al. 2015), merged into one probability."""

import numpy as np
from scipy.optimize import isotonic_regression

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import Floats, run_sums
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.stepwise import in_score_order, just_below, per_class, staircase

_POINTS = 500


def fit_venn_abers(cells: Cells) -> KnotMap | OneVsRest:
    return per_class(_fit, cells)


def _fit(cells: Cells) -> KnotMap:
    """Fit isotonic regression with one more row at the score: negative for p0, positive for p1.

    The answer is p1 / (1 - p0 + p1). Between two fitted scores, p0 is that of the less likely
    one, and p1 that of the likelier. This is exact up to 500 distinct scores. More are pooled
    into that many bins, with straight lines between their answers.
    """
    scores, weights, positives = in_score_order(cells)
    lower, upper = just_below(scores), -just_below(-scores)
    distinct = np.flatnonzero(np.append(True, lower[1:] > upper[:-1]))
    starts = distinct[:: (len(distinct) - 1) // _POINTS + 1]
    lasts = np.append(starts[1:], len(scores)) - 1
    way = 1 if cells.space.rising else -1
    p0, p1 = _bounds(run_sums(weights, starts)[::way], run_sums(positives, starts)[::way])
    if len(starts) < len(distinct):
        return KnotMap.through(scores[(starts + lasts) // 2], _merged(p0, p1)[::way])
    # Below the first score, at it, between it and the second, and so on.
    levels = _merged(np.append(0, p0.repeat(2)), np.append(p1.repeat(2), 1))[::way]
    return staircase(np.column_stack([lower[starts], upper[lasts]]).ravel(), levels, cells)


def _bounds(weights: Floats, positives: Floats) -> Floats:
    """p0 and p1 at each score, from the least likely up."""
    bounds = np.empty((2, len(weights)))
    for place, added in enumerate(np.eye(len(weights))):
        for label in (0, 1):
            rates = (positives + label * added) / (weights + added)
            bounds[label, place] = isotonic_regression(rates, weights=weights + added).x[place]
    return bounds


def _merged(p0: Floats, p1: Floats) -> Floats:
    return np.maximum.accumulate(inside_unit_interval(p1 / (1 - p0 + p1)))  # despite rounding
