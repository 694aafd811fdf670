"""Turning a weighted mean of maps into one map that serves as fast as any other."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from calibrant import limits
from calibrant.maps import KnotMap, Map, Mixture
from calibrant.maps.multiclass import average
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import expit
from calibrant.rows.container import Rows

# Half of what is promised (1e-6, and 1e-4 of a tiny probability): the probes are only three.
_ABSOLUTE_ERROR = 5e-7
_RELATIVE_ERROR = 5e-5
_PROBES = np.array([[0.25], [0.5], [0.75]])


def blend(maps: Sequence[Map], weights: Sequence[float], sample: Rows) -> Map:
    if not sample.task.binary:
        return maps[0] if len(maps) == 1 else Mixture(maps=list(maps), weights=list(weights))
    return _compile(maps, weights, sample)


def as_knots(binary_map: Map, sample: Rows) -> KnotMap:
    return binary_map if isinstance(binary_map, KnotMap) else _compile([binary_map], [1], sample)


def _compile(maps: Sequence[Map], weights: Sequence[float], sample: Rows) -> KnotMap:
    seeds = np.concatenate([_ladder(sample), *(part.corners() for part in maps)])
    return _trace(partial(average, maps, weights), np.unique(seeds), rising=sample.space.rising)


def _ladder(sample: Rows) -> Floats:
    """Scores that span all that a caller may send, at every order of magnitude."""
    if sample.score_type == "probability":
        return np.append(expit(np.arange(-690.0, 38.0)), 0.0)
    low, high = sample.scores.min(), sample.scores.max()
    reach = np.geomspace(max(high - low, 1e-90) / 64, limits.MAGNITUDE, 700)
    rungs = np.concatenate([low - reach, np.linspace(low, high, 65), high + reach])
    return rungs.clip(-limits.MAGNITUDE, limits.MAGNITUDE)


def _trace(function: Callable[[Floats], Floats], seeds: Floats, *, rising: bool) -> KnotMap:
    """Split each span between knots until a straight line follows the function closely."""
    knots = [seeds]
    left, right = seeds[:-1], seeds[1:]
    while len(left):
        probes = left + _PROBES * (right - left)
        exact = function(probes.ravel()).reshape(probes.shape)
        start = function(left)
        line = start + (function(right) - start) * ((probes - left) / (right - left))
        # Near 1, floats are too coarse to hold 1 - p to the same relative precision as p.
        smaller_side = np.minimum(exact, 1 - exact + 1e-9)
        allowed = np.minimum(_ABSOLUTE_ERROR, _RELATIVE_ERROR * smaller_side)
        excess = (np.abs(line - exact) / allowed).max(axis=0)
        split = (excess > 1) & (left < probes[1]) & (probes[1] < right)
        knots.append(probes[1, split])
        left, right = np.append(left[split], knots[-1]), np.append(knots[-1], right[split])
    scores = np.sort(np.concatenate(knots))
    monotone = np.maximum if rising else np.minimum  # rounding could undo it by one bit
    return KnotMap.through(scores, monotone.accumulate(function(scores)))
