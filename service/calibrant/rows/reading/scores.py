"""Scores, and the space that says what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant import limits
from calibrant.errors import ConflictError, InvalidInputError, InvalidRowError, quote
from calibrant.numerics.arrays import Booleans, Floats
from calibrant.rows.reading.column_names import class_order
from calibrant.rows.reading.columns import read_numbers, refuse_first
from calibrant.rows.tasks import Task, task_for
from calibrant.schemas.base import ClassNames, ScoreType
from calibrant.schemas.models import Model
from calibrant.schemas.options import FitRecipe, ScoreOptions

SUM_TOLERANCE = 0.05 + 1e-9


@dataclass(frozen=True, slots=True)
class Space:
    score_type: ScoreType = "probability"
    classes: ClassNames = ()
    """Empty until the first scores show how many there are."""
    score_range: tuple[float, ...] | None = None
    score_columns: tuple[str, ...] | None = None
    """The names that the first fit's score columns had, in the order of the classes."""
    multilabel: bool = False

    @property
    def task(self) -> Task:
        return task_for(len(self.classes), self.multilabel)

    @property
    def outcomes(self) -> ClassNames:
        """What one label can be."""
        return (0, 1) if self.multilabel else self.classes

    @classmethod
    def of(
        cls,
        score_type: ScoreType | None,
        classes: list[int | str] | None,
        score_range: list[float] | None = None,
        score_columns: list[str] | None = None,
        multilabel: bool | None = False,
    ) -> Self:
        bounds = tuple(score_range) if score_range else None
        return cls(
            score_type or "probability",
            tuple(classes or ()),
            bounds,
            tuple(score_columns or ()) or None,
            bool(multilabel),
        )

    @classmethod
    def of_model(cls, model: Model) -> Self:
        return cls.of(
            model.score_type,
            model.classes,
            model.score_range,
            model.score_columns,
            model.multilabel,
        )

    @classmethod
    def resolve(cls, options: ScoreOptions, known: Self | None) -> Self:
        """The space of a call: the model's, which options may repeat, or the options' own."""
        if known is None:
            return cls.of(options.score_type, options.classes, multilabel=options.multilabel)
        known.confirm(options.score_type, options.classes, options.multilabel)
        return known

    @classmethod
    def for_fit(cls, recipe: FitRecipe, known: Self | None) -> Self:
        """A fit may also set a score range. Otherwise it keeps the model's."""
        space = cls.resolve(recipe, known)
        return replace(space, score_range=tuple(recipe.score_range or ()) or space.score_range)

    def confirm(
        self, score_type: ScoreType | None, classes: list[int | str] | None, multilabel: bool | None
    ) -> None:
        if multilabel not in (None, self.multilabel):
            raise ConflictError(
                f"multilabel is {quote(multilabel)}, but the model's first fit fixed it as "
                f"{quote(self.multilabel)}. Other scores need a new model ID.",
                "multilabel_mismatch",
            )
        if score_type is not None and score_type != self.score_type:
            raise ConflictError(
                f'score_type is "{score_type}", but the model\'s first fit fixed it as '
                f'"{self.score_type}". Other scores need a new model ID.',
                "score_type_mismatch",
            )
        if classes is not None and list(map(str, classes)) != list(map(str, self.classes)):
            raise ConflictError(
                f"classes is {quote(classes)}, but the model's first fit fixed them, in order, "
                f"as {quote(list(self.classes))}. Other classes need a new model ID.",
                "classes_mismatch",
            )


@dataclass(slots=True)
class Arrangement:
    """How scores came, so that their probabilities can go back in the same way."""

    given: Floats
    order: list[int] | None = None
    """The class of each column, where that is not its position."""


def read_scores(
    values: object, space: Space, names: Sequence[str] = ()
) -> tuple[Floats, Space, Arrangement]:
    """The scores in the order of the classes, flat where there are two."""
    scores = read_numbers("scores", values, nested=True)
    arrangement = Arrangement(scores)
    if scores.shape[1:] == (1,):
        scores = scores[:, 0]
    width = 2 if scores.ndim == 1 else scores.shape[1]
    if not len(scores):
        space = replace(space, classes=space.classes or (0, 1))
        return np.empty(0 if space.task.binary else (0, len(space.classes))), space, arrangement
    if space.multilabel:
        if scores.ndim == 1:
            raise InvalidInputError("Multi-label scores need a row with one score for each label.")
        limits.require(width, limits.LABELS, "labels")
    if scores.ndim == 2 or len(space.classes) != 2:
        space = _check_width(scores, width, space)
    _check_values(scores, space)
    if scores.ndim == 1:
        return scores, space, arrangement
    if space.score_type == "probability" and not space.multilabel:
        scores = _renormalized(scores)
    if order := class_order(names, space.classes, space.score_columns or ()):
        scores, arrangement.order = scores.take(np.argsort(order), axis=1), order
    if not space.task.binary:
        return scores, space, arrangement
    if space.score_type == "probability":
        return scores[:, 1].copy(), space, arrangement
    margins = (scores[:, 1] - scores[:, 0]).clip(-limits.MAGNITUDE, limits.MAGNITUDE)
    return margins, space, arrangement


def within(scores: Floats, space: Space) -> Booleans:
    """Which stored rows can have come inside the space's range."""
    low, high = space.score_range or (-np.inf, np.inf)
    if (
        space.task.binary and space.score_type == "logit"
    ):  # two columns are kept as their difference
        low, high = min(low, low - high), max(high, high - low)
    inside = (scores >= low) & (scores <= high)
    return inside if space.task.binary else np.asarray(inside.all(axis=1))


def _check_width(scores: Floats, width: int, space: Space) -> Space:
    limits.require(width, limits.CLASSES, "classes")
    if width < 2:
        rule = "a row needs one score for each of at least 2 classes. Binary scores can be flat."
        raise InvalidRowError("scores", (0,), scores[0], rule)
    if space.score_type == "raw" and scores.ndim == 2 and not space.multilabel:
        rule = "raw scores are binary, and come as a flat list with one number a prediction."
        raise InvalidRowError("scores", (0,), scores[0], rule)
    if space.classes and len(space.classes) != width:
        shape = "is one number" if scores.ndim == 1 else f"has the shape of {width} classes"
        raise InvalidInputError(
            f"scores[0] {shape}, but there are {len(space.classes)} classes, and each prediction "
            "needs a row with one score for each.",
            "width_mismatch",
        )
    return space if space.classes else replace(space, classes=tuple(range(width)))


def _check_values(scores: Floats, space: Space) -> None:
    probability = space.score_type == "probability"
    low, high = (0.0, 1.0) if probability else (-limits.MAGNITUDE, limits.MAGNITUDE)
    floor, ceiling = low, high
    if space.score_range:
        floor, ceiling = max(low, space.score_range[0]), min(high, space.score_range[1])
    # A NaN fails both comparisons. The ufuncs skip a microsecond of wrapping in min and max.
    if scores.size == 1 and floor <= scores.item() <= ceiling:
        return
    if floor <= np.minimum.reduce(scores, None) and np.maximum.reduce(scores, None) <= ceiling:
        return

    bad = ~((scores >= floor) & (scores <= ceiling))
    value = scores.flat[bad.argmax()]
    if not np.isfinite(value):
        rule = "scores must be finite."
    elif low <= value <= high:
        rule = f"score_range is [{quote(floor)}, {quote(ceiling)}]."
    elif probability:
        rule = (
            "probabilities lie in [0, 1]. "
            'For logits or margins, fit with score_type "logit" or "raw".'
        )
    else:
        rule = f"scores lie within ±{limits.MAGNITUDE:g}."
    refuse_first("scores", scores, bad, rule)


def _renormalized(scores: Floats) -> Floats:
    totals = scores.sum(axis=1)
    gaps = np.abs(totals - 1)
    if gaps.max() > SUM_TOLERANCE:
        row = int((gaps > SUM_TOLERANCE).argmax())
        rule = (
            f"a row of probabilities must sum to within 0.05 of 1, and this one sums to "
            f'{totals[row]:.4g}. For logits, fit with score_type "logit"; '
            "for independent labels, with multilabel."
        )
        raise InvalidRowError("scores", (row,), scores[row], rule)
    # Rows that are right but for rounding stay as they are: a 0.3 must not slip into the next bin.
    totals[gaps < 1e-12] = 1
    rescaled: Floats = scores / totals[:, None]
    return rescaled
