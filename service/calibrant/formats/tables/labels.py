"""Labels that a table spreads over several columns."""

from contextlib import suppress
from typing import Any

import numpy as np

from calibrant.errors import InvalidRowError
from calibrant.validation.labels import BLANKS, Positions, read_labels


def one_hot(columns: list[object], names: list[str]) -> Positions:
    marks = []
    for position, column in enumerate(columns):
        try:
            marks.append(read_labels(column, (0, 1), allow_blank=False))
        except InvalidRowError as error:
            place = (error.index[0], position)
            raise InvalidRowError("labels", place, error.value, "it must be 0 or 1.") from None
    table = np.column_stack(marks)
    if (wrong := table.sum(axis=1) != 1).any():
        row = int(wrong.argmax())
        raise InvalidRowError("labels", (row,), table[row], "one-hot labels need exactly one 1.")
    return Positions(table.argmax(axis=1), names)


def were_right(predictions: Any, labels: Any) -> list[bool | None]:
    """Whether each top label came true, or None where the true one is missing."""
    outcomes: list[bool | None] = []
    for row, (predicted, label) in enumerate(zip(predictions, labels, strict=True)):
        if (guess := _class(predicted)) is None:
            raise InvalidRowError("predictions", (row,), predicted, "every row needs a prediction.")
        outcomes.append(None if (truth := _class(label)) is None else guess == truth)
    return outcomes


def _class(cell: object) -> object:
    """1, 1.0 and "1" are one class, and so are two spellings that differ only in case."""
    if (text := str(cell).strip()) in BLANKS:
        return None
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return text.casefold()
