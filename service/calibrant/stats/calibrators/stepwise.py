"""Calibrators that predict observed rates: histogram binning and Venn-Abers, and shared parts."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import isotonic_regression

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import Floats, chunks, quantile_edges, run_sums, sort_rows
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.cells import Cells
from calibrant.rows.space import YES_OR_NO
from calibrant.stats.calibrators.softmax_regression import in_blocks

_ROUNDING = 2.0**-48
DEFAULT_BINS = 10
_POINTS = 500


def just_below(scores: Floats) -> Floats:
    """Return values a hair below the scores, as places for a step function's jumps.

    With a jump at a fitted score itself, another engine's rounding could cross it.
    """
    return np.nextafter(scores - np.abs(scores) * _ROUNDING, -np.inf)


def staircase(jumps: Floats, levels: Floats, cells: Cells) -> KnotMap:
    """Build a step function that is ``levels[i + 1]`` from ``jumps[i]`` on. Jumps must rise."""
    if cells.score_type == "probability":  # it must be constant beyond 0 and 1
        first, last = jumps.searchsorted([0, 1], "right")
        jumps = jumps[first:last]
        levels = levels[first : last + 1]
    if not len(jumps):
        return KnotMap.through(cells.scores[:1], levels)
    # A jump is two knots with no float between them.
    knots = np.append(jumps, np.nextafter(jumps, -np.inf))
    return KnotMap.through(knots, np.append(levels[1:], levels[:-1]))


def margin(cells: Cells) -> float:
    """How near to 0 or 1 a rate may come: n rows cannot show anything rarer."""
    return 1 / (2 * (cells.total_weight + 1))


def in_score_order(cells: Cells) -> tuple[Floats, Floats, Floats]:
    """The scores in rising order, with their weights and their weights as positives."""
    scores, labels, weights = sort_rows(cells.scores, cells.labels, cells.masses)
    return scores, weights, weights * labels


def per_class(fit: Callable[[Cells], KnotMap], cells: Cells) -> KnotMap | OneVsRest:
    """Fit a binary method directly or, with more classes, to each class against the rest."""
    if cells.task.binary:
        return fit(cells)
    blocks = in_blocks(lambda scores: cells.task.claimed(scores, cells.score_type), cells)
    columns = (
        column
        for classes in chunks(cells.task.n_classes, 64)
        for column in np.hstack([block.values[classes] for block in blocks])
    )
    maps = [
        fit(Cells(YES_OR_NO, column, cells.task.labels_of(cells.labels, k), masses=cells.masses))
        for k, column in enumerate(columns)
    ]
    return OneVsRest(score_type=cells.score_type, maps=maps)


def fit_histogram(cells: Cells, bins: int = DEFAULT_BINS) -> KnotMap | OneVsRest:
    """Histogram binning: each bin of equal mass predicts its rate (Zadrozny and Elkan 2001)."""
    return per_class(partial(_binned, bins=bins), cells)


def _binned(cells: Cells, bins: int) -> KnotMap:
    scores, weights, positives = in_score_order(cells)
    edges = just_below(quantile_edges(scores, np.cumsum(weights), bins))
    starts, distinct = np.unique(scores.searchsorted(edges), return_index=True)
    rates = np.add.reduceat(positives, starts) / np.add.reduceat(weights, starts)
    return staircase(edges[distinct][1:], rates.clip(margin(cells), 1 - margin(cells)), cells)


def fit_venn_abers(cells: Cells) -> KnotMap | OneVsRest:
    """Inductive Venn-Abers prediction, merged as p1 / (1 - p0 + p1) (Vovk et al. 2015)."""
    return per_class(_venn_abers, cells)


def _venn_abers(cells: Cells) -> KnotMap:
    """Fit isotonic regression with one more row at the score: negative for p0, positive for p1.

    The result is p1 / (1 - p0 + p1). Between two fitted scores, p0 is that of the less likely
    one, and p1 that of the likelier. This is exact up to 500 distinct scores. More are pooled
    into that many bins, with straight lines between their probabilities.
    """
    scores, weights, positives = in_score_order(cells)
    lower = just_below(scores)
    upper = -just_below(-scores)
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
    """Compute the Venn-Abers pair p0 and p1 at each score, from the least likely up."""
    bounds = np.empty((2, len(weights)))
    for place, added in enumerate(np.eye(len(weights))):
        for label in (0, 1):
            rates = (positives + label * added) / (weights + added)
            bounds[label, place] = isotonic_regression(rates, weights=weights + added).x[place]
    return bounds


def _merged(p0: Floats, p1: Floats) -> Floats:
    """Merge Venn-Abers pairs into probabilities that never fall: p1 / (1 - p0 + p1)."""
    return np.maximum.accumulate(inside_unit_interval(p1 / (1 - p0 + p1)))  # despite rounding
