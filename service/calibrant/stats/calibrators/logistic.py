"""Logistic calibrators: Platt scaling, beta calibration, a lone intercept, and no change."""

import numpy as np
from scipy.optimize import brentq

from calibrant.errors import InvalidInputError, Option, say
from calibrant.maps import Unchanged
from calibrant.maps.base import Map
from calibrant.maps.curve import Bend, Curve, neutral_curve
from calibrant.maps.export import apply_maps
from calibrant.maps.features import FeatureMap
from calibrant.maps.knots import KnotMap
from calibrant.maps.segments import SegmentMap
from calibrant.numerics.arrays import dot, mean
from calibrant.numerics.links import FLOOR, expit, inside_unit_interval, log_expit, logit
from calibrant.rows.cells import Cells
from calibrant.stats.logistic import fit_logistic, fit_shift, standardize

WEAK_RIDGE = 0.02
"""A normal prior of deviation 7 on a standardized slope. It keeps separable fits finite, and
leaves them far sharper than Platt's smoothed labels, which cost much where positives are rare."""
_FARTHEST = 40.0  # logits


def fit_platt(cells: Cells) -> Curve:
    """Platt scaling on the logit z: logit p = a z + b, by maximum likelihood (Platt 1999).

    A slope against the direction of the scores is set to 0, so the map stays monotone.
    """
    neutral = neutral_curve(cells)
    logits = neutral.logits(cells.scores)
    targets = cells.labels.astype(np.float64)
    center, scale = standardize(logits, cells.masses)
    slope, intercept = fit_logistic(
        [(logits - center) / scale], targets, cells.masses, ridge=WEAK_RIDGE
    )
    if (slope > 0) != cells.space.rising:
        slope = 0.0
        (intercept,) = fit_logistic([], targets, cells.masses)
    return Curve(clip=neutral.clip, center=center, slope=slope / scale, intercept=intercept)


def fit_sigmoid(cells: Cells) -> Curve:
    """Platt scaling on the score s, as scikit-learn has it: logit p = a s + b (Platt 1999).

    The targets are (n₊ + 1) / (n₊ + 2) for a positive, and 1 / (n₋ + 2) for a negative.
    """
    positives = dot(cells.masses, cells.labels.astype(np.float64))
    targets = np.where(
        cells.labels == 1,
        (positives + 1) / (positives + 2),
        1 / (cells.total_weight - positives + 2),
    )
    center, scale = standardize(cells.scores, cells.masses)
    slope, intercept = fit_logistic([(cells.scores - center) / scale], targets, cells.masses)
    return Curve(center=center, slope=slope / scale, intercept=intercept)


def fit_beta(cells: Cells) -> Curve:
    """Beta calibration: logit p = a log s - b log(1 - s) + c, with a, b ≥ 0 (Kull et al. 2017)."""
    # Raw scores claim no probability, so Platt's curve supplies the p to bend.
    base = fit_platt(cells) if cells.score_type == "raw" else neutral_curve(cells)
    logits = base.logits(cells.scores)
    tails = np.vstack([log_expit(logits), -log_expit(-logits)])
    centers, scales = np.array([standardize(tail, cells.masses) for tail in tails]).T
    features = (tails - centers[:, None]) / scales[:, None]
    targets = cells.labels.astype(np.float64)

    slopes = np.zeros(2)
    free = np.flatnonzero(features.any(axis=1))
    while True:
        *fitted, intercept = fit_logistic(
            list(features[free]), targets, cells.masses, ridge=WEAK_RIDGE
        )
        if min(fitted, default=0) >= 0:
            break
        free = np.delete(free, np.argmin(fitted))
    slopes[free] = fitted / scales[free]
    bend = Bend(low=slopes[0], high=slopes[1], intercept=intercept - slopes @ centers)
    return base.model_copy(update={"bend": bend})


def fit_intercept(cells: Cells) -> Curve:
    """Recalibration in the large: logit p = z + b, where the mean p is the rate (Cox 1958)."""
    neutral = neutral_curve(cells)
    rate = mean(cells.labels.astype(np.float64), cells.masses)
    shift = fit_shift(neutral.logits(cells.scores), cells.masses, min(max(rate, FLOOR), 1 - FLOOR))
    return neutral.model_copy(update={"intercept": min(max(shift, -1e100), 1e100)})


Maps = tuple[Map, FeatureMap | None, SegmentMap | None]


def at_rate(
    overall: Map,
    by_feature: FeatureMap | None,
    by_segment: SegmentMap | None,
    cells: Cells,
    rate: float,
) -> Maps:
    """Shift a binary version's maps until their mean probability on the cells is ``rate``."""

    def moved(shift: float) -> Maps:
        features = by_feature and by_feature.model_copy(
            update={"shift": by_feature.shift + (1 - by_feature.slope) * shift}
        )
        segments = by_segment and by_segment.model_copy(
            update={"center": min(max(by_segment.center + shift, -50), 50)}
        )
        return _shifted(overall, shift, cells), features, segments

    def gap(shift: float) -> float:
        return mean(apply_maps(*moved(shift), cells), cells.masses) - rate

    if gap(-_FARTHEST) * gap(_FARTHEST) > 0:
        raise InvalidInputError(
            say(Option("target_rate"), f" is {rate}, but no shift of this map reaches it.")
        )
    return moved(brentq(gap, -_FARTHEST, _FARTHEST, xtol=1e-12))


def _shifted(fitted: Map, shift: float, cells: Cells) -> Map:
    """Return the binary map with ``shift`` added to the logit of every probability."""
    if isinstance(fitted, KnotMap):
        moved = inside_unit_interval(expit(logit(fitted.probabilities) + shift))
        return KnotMap.through(fitted.scores, moved)
    curve = fitted if isinstance(fitted, Curve) else neutral_curve(cells)
    if bend := curve.bend:
        bend = bend.model_copy(update={"intercept": bend.intercept + shift})
        return curve.model_copy(update={"bend": bend})
    return curve.model_copy(update={"intercept": curve.intercept + shift})


def fit_identity(cells: Cells) -> Unchanged:
    """Return the map that changes nothing, for a model that is already calibrated."""
    return Unchanged(score_type=cells.score_type)
