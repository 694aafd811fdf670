"""The label of a top-label file: whether its prediction was right."""

from contextlib import suppress
from typing import Any

from calibrant.errors import InvalidRowError
from calibrant.rows.checks.labels import BLANKS
from calibrant.rows.identity import identity


def were_right(predictions: Any, labels: Any) -> list[bool | None]:
    """Whether each top label came true, or None where the true one is missing."""
    outcomes: list[bool | None] = []
    # A classifier that answers None has a class of that name.
    blanks = set(BLANKS) - ({"None"} & {cell for cell in predictions if isinstance(cell, str)})
    for row, (predicted, label) in enumerate(zip(predictions, labels, strict=True)):
        if (guess := _class(predicted, blanks)) is None:
            raise InvalidRowError("predictions", (row,), predicted, "every row needs a prediction.")
        outcomes.append(None if (truth := _class(label, blanks)) is None else guess == truth)
    return outcomes


def _class(cell: object, blanks: set[str]) -> object:
    """1, 1.0 and "1" are one class, and so are two spellings that differ only in case."""
    if cell is None or (text := str(cell).strip()) in blanks:
        return None
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return identity(text)
