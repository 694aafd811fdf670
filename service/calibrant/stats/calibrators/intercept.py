"""Shifting the logit and nothing else: to the labels' rate, or to a rate that the caller names."""

import numpy as np
from scipy.optimize import brentq

from calibrant.errors import InvalidInputError, Option, say
from calibrant.maps.base import Map
from calibrant.maps.curve import Curve, neutral_curve
from calibrant.maps.export import apply_maps
from calibrant.maps.knots import KnotMap
from calibrant.maps.segments import SegmentMap
from calibrant.numerics.arrays import mean
from calibrant.numerics.links import FLOOR, expit, inside_unit_interval, logit
from calibrant.rows.cells import Cells
from calibrant.stats.logistic import fit_shift

_FARTHEST = 40.0  # logits


def fit_intercept(cells: Cells) -> Curve:
    neutral = neutral_curve(cells)
    rate = mean(cells.labels.astype(np.float64), cells.masses)
    shift = fit_shift(neutral.logits(cells.scores), cells.masses, min(max(rate, FLOOR), 1 - FLOOR))
    return neutral.model_copy(update={"intercept": min(max(shift, -1e100), 1e100)})


def at_rate(
    overall: Map, by_segment: SegmentMap | None, cells: Cells, rate: float
) -> tuple[Map, SegmentMap | None]:
    """A binary version's maps, shifted until their mean on the sample is ``rate``."""

    def moved(shift: float) -> tuple[Map, SegmentMap | None]:
        segments = by_segment and by_segment.model_copy(
            update={"center": min(max(by_segment.center + shift, -50), 50)}
        )
        return _shifted(overall, shift, cells), segments

    def gap(shift: float) -> float:
        return mean(apply_maps(*moved(shift), cells), cells.masses) - rate

    if gap(-_FARTHEST) * gap(_FARTHEST) > 0:
        raise InvalidInputError(
            say(Option("target_rate"), f" is {rate}, but no shift of this map reaches it.")
        )
    return moved(brentq(gap, -_FARTHEST, _FARTHEST, xtol=1e-12))


def _shifted(fitted: Map, shift: float, cells: Cells) -> Map:
    if isinstance(fitted, KnotMap):
        moved = inside_unit_interval(expit(logit(fitted.probabilities) + shift))
        return KnotMap.through(fitted.scores, moved)
    curve = fitted if isinstance(fitted, Curve) else neutral_curve(cells)
    if bend := curve.bend:
        bend = bend.model_copy(update={"intercept": bend.intercept + shift})
        return curve.model_copy(update={"bend": bend})
    return curve.model_copy(update={"intercept": curve.intercept + shift})
