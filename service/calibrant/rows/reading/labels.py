"""Labels, turned into class indices."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.errors import Hint, InvalidInputError, InvalidRowError, Option, quote, say
from calibrant.numerics.arrays import Integers
from calibrant.rows.reading.column_names import ClassNames, label_order
from calibrant.rows.reading.columns import Cells, Column, as_column, as_list, refuse_first

NO_LABEL = -1
CENSORED = -2
"""In place of a label that will never be known. It is stored as such."""

_UNKNOWN = -3
_MINUS_ONE = -4
_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
BLANKS = ("", "NA", "NaN", "nan", "null", "NULL", "None", "<NA>")
"""How R, pandas and SQL spell a missing value in a text file."""
_BOOLEANS = {bool, np.bool_}


@dataclass(frozen=True)
class LabelColumns:
    """Labels from one column for each class: one-hot, or those of a multi-label model."""

    marks: Integers
    names: list[str]

    def by_class(self, classes: ClassNames, scored: Sequence[str]) -> "LabelColumns":
        if len(self.names) != len(classes):
            raise InvalidInputError(
                f"There are {len(self.names)} label columns, but {len(classes)} classes."
            )
        places = np.argsort(label_order(self.names, classes, scored))
        return LabelColumns(self.marks[:, places], [self.names[place] for place in places])


def read_labels(
    values: object, classes: ClassNames, *, allow_blank: bool, field: str = "labels"
) -> Integers:
    if isinstance(values, LabelColumns):
        marks = values.marks
        if (wrong := (marks.sum(axis=1) != 1) | (marks.min(axis=1) < 0)).any():
            row, rule = (
                int(wrong.argmax()),
                "one-hot labels need exactly one 1, unless multilabel is set.",
            )
            raise InvalidRowError("labels", (row,), values.marks[row], rule)
        return marks.argmax(axis=1)  # type: ignore[no-any-return]
    column = as_column(field, values)
    if set(classes) != {0, 1}:
        _refuse_booleans(column, classes)
    index_of = _indexer(classes, spelled=isinstance(values, Cells), allow_blank=allow_blank)
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            indices = column.astype(np.int64)
        numbered = classes == tuple(range(len(classes)))
        if numbered and ((indices == column) & (indices >= 0) & (indices < len(classes))).all():
            return indices
        distinct, inverse = np.unique(column, return_inverse=True)
        indices = np.array([index_of(value) for value in distinct.tolist()], np.int64)[inverse]
    else:
        column = as_list(column)
        try:
            found = {value: index_of(value) for value in set(column)}
            indices = np.fromiter(map(found.__getitem__, column), np.int64, len(column))
        except TypeError:  # a list or an object among them
            indices = np.fromiter(map(index_of, column), np.int64, len(column))

    if (indices == _UNKNOWN).any():
        row = int((indices == _UNKNOWN).argmax())
        raise InvalidRowError("labels", (row,), column[row], _rule(classes, column, row))
    minus_ones = indices == _MINUS_ONE
    if (indices == 0).any():
        rule = "other labels are 0. Binary labels are 0/1 or -1/1, never both."
        refuse_first("labels", np.broadcast_to(-1, len(indices)), minus_ones, rule)
    indices[minus_ones] = 0
    return indices


def read_label_cells(values: object, classes: ClassNames) -> Integers:
    """Multi-label outcomes: a row of 1, 0 or null for each prediction."""
    if isinstance(values, LabelColumns):
        return values.marks
    rows, k = as_column("labels", values, nested=True), len(classes)
    if not (isinstance(rows, np.ndarray) and rows.shape[1:] == (k,)):
        for row, cells in enumerate(rows):
            if not isinstance(cells, list | tuple | np.ndarray) or len(cells) != k:
                raise InvalidRowError("labels", (row,), cells, f"each row needs {k} labels.")
    columns = [
        rows[:, c] if isinstance(rows, np.ndarray) else [r[c] for r in rows] for c in range(k)
    ]
    return read_marks(columns)


def read_marks(columns: Sequence[object]) -> Integers:
    """Columns of 0, 1 or blank, side by side."""
    marks = []
    for position, column in enumerate(columns):
        try:
            marks.append(read_labels(column, (0, 1), allow_blank=True))
        except InvalidRowError as error:
            place = (error.index[0], position)
            raise InvalidRowError("labels", place, error.value, "it must be 0 or 1.") from None
    return np.column_stack(marks)


def of_rows(labels: Integers) -> Integers:
    """One label for each row. Of multi-label outcomes, it shows whether any is known."""
    return labels if labels.ndim == 1 else labels.max(axis=1)


def read_flags(field: str, values: object) -> Integers:
    """1, 0, or NO_LABEL where a row does not say."""
    try:
        return read_labels(values, (0, 1), allow_blank=True, field=field)
    except InvalidRowError as error:
        rule = f"{field} is true or false."
        raise InvalidRowError(field, error.index, error.value, rule) from None


def _refuse_booleans(column: Column, classes: ClassNames) -> None:
    """Python takes true for 1, which among the classes 1 and 2 is the negative one."""
    if isinstance(column, np.ndarray) and column.dtype.kind not in "bO":
        return
    if _BOOLEANS & set(map(type, column)):
        row = next(row for row, value in enumerate(column) if type(value) in _BOOLEANS)
        raise InvalidRowError("labels", (row,), column[row], _rule(classes, column, row))


def _indexer(classes: ClassNames, *, spelled: bool, allow_blank: bool) -> Callable[[Any], int]:
    table: dict[Hashable, int] = {name: index for index, name in enumerate(classes)}
    if classes == (0, 1):
        table[-1] = _MINUS_ONE
    folded = {str(name).casefold(): index for index, name in enumerate(classes)}
    if len(folded) < len(classes):
        folded = {}  # classes that differ only in case must be spelled exactly

    def index_of(value: Any) -> int:
        if not isinstance(value, Hashable):
            return _UNKNOWN
        if spelled and isinstance(value, str) and value not in table:
            if value.casefold() in folded:
                return folded[value.casefold()]
            value = _spelled_value(value, binary=set(classes) == {0, 1})
        if value is None or (isinstance(value, float) and np.isnan(value)):
            return NO_LABEL if allow_blank else _UNKNOWN
        return table.get(value, _UNKNOWN)

    return index_of


def _spelled_value(cell: str, *, binary: bool) -> object:
    if cell in BLANKS:
        return None
    if binary and cell.casefold() in _WORDS:
        return _WORDS[cell.casefold()]
    with suppress(ValueError):
        if (number := float(cell.replace(",", ".").replace("−", "-"))).is_integer():
            return int(number)
    return cell


def _rule(classes: ClassNames, column: Column, row: int) -> str:
    if (value := column[row]) is None or (isinstance(value, str) and value in BLANKS):
        return "a label may be missing only in an observation with an ID and a score."
    if classes == (0, 1):
        rule = "binary labels are 0/1, false/true or -1/1."
        if str(value).replace(",", ".").rstrip("0") == "0.5":
            return f"{rule} A tie is neither class: remove such rows, or count them as one class."
    elif classes == tuple(range(len(classes))):
        rule = f"labels for {len(classes)} classes are 0 to {len(classes) - 1}."
    else:
        return f"labels must be among the classes {quote(list(classes))}."
    found = sorted({quote(label).strip('"') for label in as_list(column[:10_000])}, key=naturally)
    how = say("give ", Option("classes"), ".")
    if len(found) == len(classes):
        order = "the negative one first" if len(found) == 2 else "in the order of the score columns"
        example = Option("classes", found[:20])
        how = say("give ", Option("classes"), f", {order}, such as ", example, ".")
    return say(
        f"{rule} ", Hint(say("For other names, ", how), page="Say above which class is which.")
    )


def naturally(name: str) -> tuple[int, str]:
    return len(name) if name.isdigit() else 0, name
