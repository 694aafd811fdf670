"""Files that give each row's predicted class, and the confidence in it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from calibrant.errors import Hint, InvalidInputError, InvalidRowError, Option, listed, quote, say
from calibrant.formats.tables.columns import fold
from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.columns import read_numbers
from calibrant.rows.checks.labels import BLANKS
from calibrant.rows.identity import identity

_PREDICTION = re.compile(
    r"(.*[._])?(pred|predict|predicted|predictions?|top|yhat)([._]?(label|class))?"
)
_LEAST_ROWS = 4


def were_right(predictions: Any, labels: Any) -> list[bool | None]:
    """Whether each top label came true, or None where the true one is missing."""
    guesses, blanks = _predicted(predictions)
    truths = (_class(label, blanks) for label in labels)
    return [None if y is None else guess == y for guess, y in zip(guesses, truths, strict=True)]


class PositiveClass:
    """Turns the confidences of a file with two classes into one class's probabilities."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._positive = _class(name, set())
        self._others: set[object] = set()

    def probabilities(self, predictions: Any, confidences: object) -> Floats:
        scores = read_numbers("scores", confidences, allow_null=True)
        return np.where(self._are_positive(_predicted(predictions)[0]), scores, 1 - scores)

    def outcomes(self, labels: Any) -> list[bool | None]:
        return self._are_positive([_class(label, set(BLANKS)) for label in labels])

    def _are_positive(self, classes: list[object]) -> list[Any]:
        """Mark which classes are the positive one, and refuse a file with a third class."""
        self._others |= set(classes) - {None, self._positive}
        if len(self._others) > 1:
            others = listed(sorted(map(quote, self._others)))
            rule = f" is {quote(self._name)}, and needs one other class, but the file has {others}."
            raise InvalidInputError(say(Option("positive_class"), rule))
        return [None if name is None else name == self._positive for name in classes]


def likely_predictions(header: Sequence[str]) -> list[int]:
    """List the positions of the columns whose names suggest a predicted class."""
    return [index for index, name in enumerate(header) if _PREDICTION.fullmatch(fold(name))]


def refuse_confidences(name: str, predictions: Any, scores: Any) -> None:
    """Refuse scores that look like the confidence in whichever class was predicted.

    The probability of one class would be low wherever the other is predicted.
    """
    if not isinstance(scores, np.ndarray):
        scores = np.array([x if type(x) in (int, float) else np.nan for x in scores])
    if scores.ndim != 1 or scores.dtype.kind != "f" or not (is_known := ~np.isnan(scores)).any():
        return
    if scores[is_known].min() < 0.5 or scores[is_known].max() > 1:
        return
    classes = np.array(list(map(str, predictions)))[is_known]
    if len(kinds := np.unique(classes)) != 2 or len(classes) < _LEAST_ROWS:
        return
    one, other = (scores[is_known][classes == kind] for kind in kinds)
    if one.max() < other.min() or other.max() < one.min():  # a cutoff above 0.5
        return
    raise InvalidInputError(
        say(
            f"The scores seem to be the confidence in the class that {quote(name)} holds: they are "
            "at least 0.5 for both of its classes. ",
            Hint(
                say(
                    "Give ",
                    Option("prediction_column", name),
                    ", with ",
                    Option("positive_class"),
                    " for that class's probability, or without it for the chance of being right. "
                    "An empty ",
                    Option("prediction_column"),
                    " reads the scores as they are.",
                ),
                page="Mark that column as Prediction.",
            ),
        ),
        "ambiguous_column",
    )


def _predicted(predictions: Any) -> tuple[list[object], set[str]]:
    """Normalize the predicted classes, and return the spellings that count as blank.

    If the classifier predicts "None", that is a class and not a blank.
    """
    blanks = set(BLANKS) - ({"None"} & {cell for cell in predictions if isinstance(cell, str)})
    classes = [_class(cell, blanks) for cell in predictions]
    if None in classes:
        row = classes.index(None)
        rule = "every row needs a prediction."
        raise InvalidRowError("predictions", (row,), predictions[row], rule)
    return classes, blanks


def _class(cell: object, blanks: set[str]) -> object:
    """Normalize a class name for comparison, or return None for a blank.

    1, 1.0 and "1" are one class, and so are two spellings that differ only in case.
    """
    if cell is None or (text := str(cell).strip()) in blanks:
        return None
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return identity(text)
