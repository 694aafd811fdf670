"""Scores, checked against the space that says what they mean."""

from dataclasses import replace

import numpy as np

from calibrant import limits
from calibrant.errors import Hint, InvalidInputError, InvalidRowError, Option, quote, say
from calibrant.numerics.arrays import Booleans, Floats
from calibrant.numerics.links import softmax
from calibrant.rows.checks.column_names import Names, class_order
from calibrant.rows.checks.columns import refuse_first
from calibrant.rows.checks.probabilities import ROUNDING
from calibrant.rows.source import Source
from calibrant.rows.space import Space

ABSENT = -9999.0
"""The log-probability that some providers give a token that is not among the top ones."""


def read_scores(scores: Floats, space: Space, names: Names) -> tuple[Floats, Space, Source]:
    """Check scores against the space, and put their columns in the order of the classes.

    Binary scores come back flat. The space gains its classes if it had none, and the source records
    how the scores were sent.
    """
    source = Source(scores, None, names)
    if scores.shape[1:] == (1,):
        scores = scores[:, 0]
    width = 2 if scores.ndim == 1 else scores.shape[1]
    if not len(scores):
        space = replace(space, classes=space.classes or (0, 1))
        return np.empty(0 if space.task.binary else (0, len(space.classes))), space, source
    if width > 1:
        space.task.check_shape(scores, space.score_type)
    if scores.ndim == 2 or len(space.classes) != 2:
        space = _check_width(scores, width, space)
    scores = _from_logs(scores, space) if space.as_logs else _within_bounds(scores, space)
    if scores.ndim == 1:
        return scores, space, source
    if space.score_type == "probability":
        scores = space.task.checked_probabilities(scores)
    if order := class_order(
        names.get("scores", ()), space.classes, space.score_columns, space.later_columns
    ):
        scores = scores.take(np.argsort(order), axis=1)
        source.order = order
    if not space.task.binary:
        return scores, space, source
    if space.score_type == "probability":
        return scores[:, 1].copy(), space, source
    margins = (scores[:, 1] - scores[:, 0]).clip(-limits.MAGNITUDE, limits.MAGNITUDE)
    return margins, space, source


def within(scores: Floats, space: Space) -> Booleans:
    """Mark the stored rows whose scores, as sent, may have been inside the score range."""
    low, high = space.score_range or (-np.inf, np.inf)
    if space.as_logs:
        return np.ones(len(scores), bool)  # rescaled rows no longer show how they came
    if space.task.binary and space.score_type == "logit":
        # Two columns are kept as their difference.
        low, high = min(low, low - high), max(high, high - low)
    inside = (scores >= low) & (scores <= high)
    return inside if space.task.binary else np.asarray(inside.all(axis=1))


def _check_width(scores: Floats, width: int, space: Space) -> Space:
    """Require one score for each class. A space without classes gets 0 to ``width`` - 1."""
    limits.require(width, limits.CLASSES, "classes")
    if width < 2:
        rule = "a row needs one score for each of at least 2 classes. Binary scores can be flat."
        raise InvalidRowError("scores", (0,), scores[0], rule)
    if space.classes and len(space.classes) != width:
        shape = "is one number" if scores.ndim == 1 else f"has the shape of {width} classes"
        raise InvalidInputError(
            f"scores[0] {shape}, but there are {len(space.classes)} classes, and each prediction "
            "needs a row with one score for each.",
            "width_mismatch",
        )
    return space if space.classes else replace(space, classes=tuple(range(width)))


def _from_logs(scores: Floats, space: Space) -> Floats:
    """Check log-probabilities, and convert them to probabilities.

    A row need not sum to 1, since a language model has other tokens too.
    """
    low, high = space.score_range or (-np.inf, np.inf)
    rule = "a log-probability is a number of at most 0."
    refuse_first("scores", scores, ~(scores <= ROUNDING), rule)
    rule = say(Option("score_range"), f" is [{quote(low)}, {quote(high)}].")
    refuse_first("scores", scores, (scores < low) | (scores > high), rule)
    if scores.ndim == 1 or space.multilabel:
        return np.asarray(np.exp(scores.clip(max=0)))
    if (is_absent := scores.max(axis=1) <= ABSENT).any():
        row = int(is_absent.argmax())
        rule = "one of a row's classes must have been among the top tokens."
        raise InvalidRowError("scores", (row,), scores[row], rule)
    return softmax(scores.clip(ABSENT))


def as_sent(scores: Floats, space: Space) -> Floats:
    """Convert checked scores back to log-probabilities, if callers send them that way."""
    if not space.as_logs:
        return scores
    return np.log(scores, out=np.full(scores.shape, ABSENT), where=scores > 0)


def _within_bounds(scores: Floats, space: Space) -> Floats:
    """Refuse scores outside the allowed range, and clip probabilities off only by rounding."""
    probability = space.score_type == "probability"
    low, high = (0.0, 1.0) if probability else (-limits.MAGNITUDE, limits.MAGNITUDE)
    floor = low
    ceiling = high
    if space.score_range:
        floor = max(low, space.score_range[0])
        ceiling = min(high, space.score_range[1])
    # A NaN fails both comparisons. The ufuncs skip a microsecond of wrapping in min and max.
    if scores.size == 1 and floor <= scores.item() <= ceiling:
        return scores
    if floor <= np.minimum.reduce(scores, None) and np.maximum.reduce(scores, None) <= ceiling:
        return scores
    if probability:
        rounded = (scores >= -ROUNDING) & (scores <= 1 + ROUNDING)
        scores = np.where(rounded, scores.clip(0, 1), scores)
    if not (bad := ~((scores >= floor) & (scores <= ceiling))).any():
        return scores
    value = scores.flat[bad.argmax()]
    rule: str
    if not np.isfinite(value) and not (probability and value < 0):
        rule = "scores must be finite numbers."
    elif low <= value <= high:
        rule = say(Option("score_range"), f" is [{quote(floor)}, {quote(ceiling)}].")
    elif probability and np.nanmax(scores) <= 0:
        rule = say(
            "probabilities lie in [0, 1]. No score is above 0, so for log-probabilities ",
            Hint("fit with ", page="set "),
            Option("score_type", "logprob"),
            ".",
        )
    elif probability:
        rule = say(
            "probabilities lie in [0, 1]. For logits or margins, ",
            Hint("fit with ", page="set "),
            Option("score_type", "logit"),
            Hint(' or "raw".', command=" or raw.", page=" or raw."),
        )
    else:
        rule = f"scores lie within ±{limits.MAGNITUDE:g}."
    index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
    raise InvalidRowError("scores", index, value, rule)
