"""Turning a weighted mean of maps into one small map that serves as fast as any other."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from calibrant import limits
from calibrant.maps.base import Map
from calibrant.maps.knots import KnotMap
from calibrant.maps.multiclass import Mixture, average
from calibrant.numerics.arrays import Booleans, Floats
from calibrant.numerics.links import expit, logit
from calibrant.rows.cells import Cells
from calibrant.stats.logistic import standardize

_OF_SAMPLING_ERROR = 0.02
_MOST_ROWS = 1e6  # beyond, more knots gain nothing that a log loss can show
_PROBES = np.array([[0.25], [0.5], [0.75]])
_TILT = 1e-3  # logits for each standard deviation of the scores
_LOWEST, _HIGHEST = -33.0, 18.0  # logits: near 1, doubles are too coarse to show the tilt


def blend(maps: Sequence[Map], weights: Sequence[float], cells: Cells) -> Map:
    """Combine maps into one map that gives their weighted mean.

    A binary blend is strictly monotone, so it keeps the ranking of the scores.
    """
    if not cells.task.binary:
        return maps[0] if len(maps) == 1 else Mixture(maps=list(maps), weights=list(weights))
    center, scale = standardize(_unbounded(cells.scores, cells), cells.masses)
    scale = min(scale, 4) if cells.score_type == "probability" else scale  # despite exact zeros

    def tilted(scores: Floats) -> Floats:
        logits = logit(average(maps, weights, scores)).clip(_LOWEST, _HIGHEST)
        tilt = _TILT * np.arcsinh((_unbounded(scores, cells) - center) / scale)
        return expit(logits + tilt if cells.space.rising else logits - tilt)

    return _compile(tilted, maps, cells)


def as_knots(binary_map: Map, cells: Cells) -> KnotMap:
    """Approximate a binary map by a piecewise linear one."""
    if isinstance(binary_map, KnotMap):
        return binary_map
    return _compile(binary_map.apply, [binary_map], cells)


def _unbounded(scores: Floats, cells: Cells) -> Floats:
    """Convert probabilities to finite logits, and leave other scores as they are."""
    if cells.score_type != "probability":
        return scores
    return np.log((scores + 1e-305) / (1 - scores + 1e-17))


def _compile(function: Callable[[Floats], Floats], maps: Sequence[Map], cells: Cells) -> KnotMap:
    """Approximate a function by knots, to within a small part of its sampling error."""
    allowed = partial(_allowed_error, rows=min(cells.total_weight, _MOST_ROWS))
    rungs = _ladder(cells)
    seeds = np.unique(np.concatenate([rungs, *(part.corners() for part in maps)]))
    scores = _refine(function, seeds, allowed)
    monotone = np.maximum if cells.space.rising else np.minimum  # rounding could undo it by a bit
    answers = monotone.accumulate(function(scores))
    kept = _thin(scores, answers, allowed(answers), np.isin(scores, rungs))
    return KnotMap.through(scores[kept], answers[kept])


def _allowed_error(probabilities: Floats, rows: float) -> Floats:
    """Return how far an approximation may stray from each probability.

    The limit is a share of the sampling error. Far in a tail no row is near, and it is a share of
    the probability itself.
    """
    variance = probabilities * (1 - probabilities)
    share = np.where(variance > 1e-7, 0.02, 0.3)
    return np.minimum(_OF_SAMPLING_ERROR * np.sqrt(variance / max(rows, 1)), share * variance)


def _ladder(cells: Cells) -> Floats:
    """Return starting knots that span every score that a caller may send.

    They are close enough together for doubles to keep each slope.
    """
    low, high = cells.scores.min(), cells.scores.max()
    if cells.score_type == "probability":
        tails = [*10.0 ** -np.arange(300, 20, -10), *10.0 ** -np.arange(20, 0, -4)]
        return np.array([0, *tails, 0.5, *(1 - 10.0 ** -np.arange(4, 16, 4)), 1])
    width = max(high - low, 1e-90 if high > low else 1)
    reach = np.append(width * 4.0 ** np.arange(5), np.geomspace(width * 1e4, limits.MAGNITUDE, 16))
    rungs = np.concatenate([low - reach, np.linspace(low, high, 5), high + reach])
    return rungs.clip(-limits.MAGNITUDE, limits.MAGNITUDE)


def _refine(
    function: Callable[[Floats], Floats], seeds: Floats, allowed: Callable[[Floats], Floats]
) -> Floats:
    """Halve each span between knots until a line follows the function closer than it has to."""
    knots = [seeds]
    left = seeds[:-1]
    right = seeds[1:]
    while len(left):
        probes = left + _PROBES * (right - left)
        exact = function(probes.ravel()).reshape(probes.shape)
        start = function(left)
        line = start + (function(right) - start) * ((probes - left) / (right - left))
        is_off = (np.abs(line - exact) > allowed(exact) / 8 + 1e-15 * exact).any(axis=0)
        split = is_off & (left < probes[1]) & (probes[1] < right)
        knots.append(probes[1, split])
        left = np.append(left[split], knots[-1])
        right = np.append(knots[-1], right[split])
    return np.sort(np.concatenate(knots))


def _thin(scores: Floats, answers: Floats, allowed: Floats, kept: Booleans) -> Booleans:
    """Mark the knots needed to keep the line within ``allowed`` of every point.

    As in Douglas and Peucker (1973), each span gains its worst point, until none is too far off.
    """
    kept[[0, -1]] = True
    while True:
        excess = np.abs(np.interp(scores, scores[kept], answers[kept]) - answers) / allowed
        excess[kept] = 0
        worst = np.maximum.reduceat(excess, np.flatnonzero(kept))[np.cumsum(kept) - 1]
        if not (needed := (excess == worst) & (excess > 1)).any():
            return kept
        kept |= needed
