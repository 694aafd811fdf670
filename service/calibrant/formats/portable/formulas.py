"""Every kind of map, written once for all targets."""

import math
from functools import reduce
from operator import add

import numpy as np

from calibrant import limits
from calibrant.formats.portable.algebra import Value
from calibrant.maps.base import Map, Unchanged
from calibrant.maps.correction import Correction
from calibrant.maps.curve import Bend, Curve
from calibrant.maps.export import Export
from calibrant.maps.features import FeatureMap
from calibrant.maps.knots import KnotMap
from calibrant.maps.multiclass import Mixture, OneVsRest, SoftmaxMap
from calibrant.maps.multilabel import PerLabel
from calibrant.maps.segments import LEAST_SLOPE, SegmentMap
from calibrant.numerics.links import FLOOR
from calibrant.rows.checks.probabilities import EXACT_SUM, ROUNDING
from calibrant.rows.checks.scores import ABSENT
from calibrant.rows.tasks import Multiclass

_EXPONENT = 600.0  # some engines raise an error where exp overflows or underflows


def valid_range(export: Export) -> tuple[float, float]:
    """Return the range of scores that the library accepts. Others give null or NaN."""
    low, high = export.score_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
    if export.space.as_logs:
        return low, min(high, ROUNDING)
    if export.score_type != "probability":
        return low, high
    return low if low > 0 else -ROUNDING, high if high < 1 else 1 + ROUNDING


def sums_to_one(export: Export) -> bool:
    return isinstance(export.space.task, Multiclass) and export.score_type == "probability"


def of_two_columns(export: Export, scores: Value) -> Value:
    """Reduce a binary model's two score columns to one score, as the library does."""
    column = scores.algebra.column
    if export.space.as_logs:
        return column(_softmax(scores.at_least(ABSENT)), 1).at_least(1e-260).log()
    if export.score_type == "probability":
        return column(_rescaled(scores), 1)
    return column(scores, 1) - column(scores, 0)


def _exp_of_logs(scores: Value) -> Value:
    """Turn log-probabilities into probabilities. An absent token gives exactly 0."""
    return (scores.clip(-_EXPONENT, 0).exp() - 2 * math.exp(-_EXPONENT)).at_least(0)


def _rescaled(scores: Value) -> Value:
    """Rescale each row of probabilities to sum to 1, as ``renormalized`` does.

    A sum that is off only by rounding is left alone: dividing by 1 ± 1e-16 could carry a score
    across a jump.
    """
    scores = scores.clip(0, 1).kept()
    total = scores.algebra.across("Add", scores).kept()
    return scores / scores.algebra.if_below(abs(total - 1), EXACT_SUM, 1, total)


def probabilities(export: Export, scores: Value) -> Value:
    """Express a whole version in SQL or ONNX: its map, features, segments and correction."""
    if export.space.as_logs:
        is_one_row = isinstance(export.space.task, Multiclass)
        scores = scores.at_least(ABSENT)
        scores = (_softmax(scores) if is_one_row else _exp_of_logs(scores)).kept()
    elif isinstance(export.space.task, Multiclass):
        scores = (_rescaled(scores) if sums_to_one(export) else scores).kept()

    def whole(rows: Value) -> Value:
        return _inside(_normalized(rows)) if isinstance(export.space.task, Multiclass) else rows

    fitted = _mapped(export.map, scores)
    if export.feature_map:
        fitted = _with_features(export.feature_map, fitted)
    if export.segment_map:
        fitted = whole(_adjusted(export.segment_map, fitted))
    return whole(_corrected(export.correction, fitted)) if export.correction else fitted


def _with_features(features: FeatureMap, overall: Value) -> Value:
    """Express ``FeatureMap.apply``: add each feature's effect to the overall logit."""
    overall = overall.kept()
    logits = _logit(overall) * features.slope + features.shift
    known = []
    for name, term in features.terms.items():
        x, is_known = (value.kept() for value in overall.algebra.feature(name))
        slopes = np.diff(term.effects) / np.diff(term.knots)
        pieces = zip(term.knots.tolist(), term.knots[1:].tolist(), slopes.tolist(), strict=False)
        rises = ((x.clip(low, high) - low) * slope for low, high, slope in pieces)
        effect = reduce(add, rises, is_known * term.effects[0])
        logits = (logits + effect * is_known + (1 - is_known) * (term.blank or 0.0)).kept()
        known.append(is_known)
    adjusted = _inside(_expit(logits))
    if features.knows_blanks:
        return adjusted
    has_any = reduce(add, known).at_most(1).kept()
    return adjusted * has_any + overall * (1 - has_any)


def _corrected(correction: Correction, fitted: Value) -> Value:
    """Express tracking's correction: a slope and shifts on the fitted logit."""
    logits = _logit(fitted.kept()) * correction.slope + np.resize(correction.offsets, fitted.width)
    shifts = (fitted.algebra.look_up(e, e.shifts).kept() for e in correction.effects)
    return _inside(_expit(reduce(add, shifts, logits)))


def _mapped(part: Map, x: Value) -> Value:
    """Express any kind of map, applied to the scores ``x``, in the target's operations."""
    match part:
        case Unchanged():
            return _inside(_claimed(x, part.score_type))
        case KnotMap():
            return x.algebra.interpolate(part, x)
        case Curve():
            z = _logit(x.clip(*part.clip)) if part.clip else x
            z = (z - part.center) * part.slope + part.intercept
            return _inside(_expit(_bent(part.bend, z) if part.bend else z))
        case SoftmaxMap():
            return _inside(_softmax(_linear(part, x)))
        case OneVsRest():
            return _inside(_normalized(_by_column(part, _claimed(x, part.score_type).kept())))
        case PerLabel():
            return _by_column(part, x)
        case Mixture():
            weighted = zip(part.maps, part.weights, strict=True)
            return _inside(reduce(add, ((_mapped(m, x) * w).kept() for m, w in weighted)))
    raise NotImplementedError(type(part).__name__)


def _by_column(part: OneVsRest | PerLabel, x: Value) -> Value:
    """Apply each class's or label's map to its column of ``x``."""
    return x.algebra.join([_mapped(m, x.algebra.column(x, k)) for k, m in enumerate(part.maps)])


def _bent(bend: Bend, z: Value) -> Value:
    """Express ``Bend.apply``, the beta calibration transform of the logit ``z``."""
    if s := bend.smoothing:
        log_q, log_rest = ((_expit(side) * (1 - s) + s / 2).log() for side in (z, 0 - z))
    else:
        shared = ((0 - abs(z).at_most(_EXPONENT)).exp() + 1).log()
        log_q, log_rest = (side.at_most(0) - shared for side in (z, 0 - z))
    return log_q * bend.low - log_rest * bend.high + bend.intercept


def _linear(part: SoftmaxMap, x: Value) -> Value:
    """Express the logits of a softmax map, just before its final softmax."""
    z = (x if part.floor is None else x.at_least(part.floor).log()) / part.temperature
    if part.offset is not None:
        z += part.offset
    if part.smoothing:
        z = (_softmax(z) * (1 - part.smoothing) + part.smoothing / x.width).log()
    if part.scale is not None:
        z *= part.scale
    if part.matrix is not None:
        z = x.algebra.matvec(part.matrix, z.kept())
    return z if part.bias is None else z + part.bias


def _adjusted(segments: SegmentMap, overall: Value) -> Value:
    """Express the segments' shifts and slopes, applied to the overall probabilities."""
    algebra = overall.algebra
    effects = segments.effects
    shift = reduce(add, (algebra.look_up(e, e.shifts).kept() for e in effects))
    distance = (_logit(overall.kept()) - segments.center).kept()

    def slope(side: str) -> Value:
        changes = (algebra.look_up(e, getattr(e, side)[:, None]).kept() for e in effects)
        return (reduce(add, changes) + 1).at_least(LEAST_SLOPE)

    if any((e.low != e.high).any() for e in effects):
        moved = distance.at_most(0) * slope("low") + distance.at_least(0) * slope("high")
    else:
        moved = distance * slope("low") if any(e.low.any() for e in effects) else distance
    return _inside(_expit(moved + shift + segments.center))


def _claimed(x: Value, score_type: str) -> Value:
    """Convert logits to uncalibrated probabilities, and leave probabilities as they are."""
    if score_type == "probability":
        return x
    return _expit(x) if x.width == 1 else _softmax(x)


def _expit(z: Value) -> Value:
    return 1 / ((0 - z).clip(-_EXPONENT, _EXPONENT).exp() + 1)


def _logit(p: Value) -> Value:
    return (p / (1 - p)).log()


def _softmax(z: Value) -> Value:
    z = z.kept()
    return _normalized((z - z.algebra.across("Max", z)).at_least(-_EXPONENT).exp())


def _normalized(value: Value) -> Value:
    value = value.kept()
    return value / value.algebra.across("Add", value)


def _inside(p: Value) -> Value:
    """Clip probabilities to lie strictly between 0 and 1."""
    return p.clip(FLOOR, 1 - FLOOR)
