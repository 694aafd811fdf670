"""Labels, turned into class indices."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.errors import Hint, InvalidInputError, InvalidRowError, Option, listed, quote, say
from calibrant.numerics.arrays import Booleans, Integers
from calibrant.rows.checks.column_names import ClassNames, label_order
from calibrant.rows.checks.columns import (
    Column,
    TableText,
    as_column,
    as_list,
    is_null,
    refuse_first,
)
from calibrant.rows.identity import Vocabulary, identity, tidy

NO_LABEL = -1
CENSORED = -2
"""In place of a label that will never be known. It is stored as such."""

_UNKNOWN = -3
_MINUS_ONE = -4
_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
BLANKS = ("", "NA", "NaN", "nan", "null", "NULL", "None", "<NA>")
"""How R, pandas and SQL spell a missing value in a text file."""
_BOOLEANS = {bool, np.bool_}
_LOOKED_AT = 100_000
_VOTES = Hint(
    "For a soft label, such as a share of votes, send positives in place of labels.",
    command="For a soft label, such as a share of votes, name the column with --positives-column.",
    page="For a soft label, such as a share of votes, mark the column as Positives.",
)


@dataclass(frozen=True)
class LabelColumns:
    """Labels from one column for each class: one-hot, or those of a multi-label model."""

    marks: Integers
    names: list[str]

    def by_class(self, classes: ClassNames, scored: Sequence[str]) -> "LabelColumns":
        """Reorder the columns to match the classes. ``scored`` names the score columns."""
        if len(self.names) != len(classes):
            raise InvalidInputError(
                f"There are {len(self.names)} label columns, but {len(classes)} classes."
            )
        places = np.argsort(label_order(self.names, classes, scored))
        return LabelColumns(self.marks[:, places], [self.names[place] for place in places])


def read_labels(
    values: object, classes: ClassNames, *, allow_blank: bool, field: str = "labels"
) -> Integers:
    """Convert labels to class indices, with NO_LABEL for a blank if ``allow_blank``."""
    if isinstance(values, LabelColumns):
        marks = values.marks
        blank = (marks.max(axis=1) < 0) & allow_blank
        if (wrong := ((marks.sum(axis=1) != 1) | (marks.min(axis=1) < 0)) & ~blank).any():
            row = int(wrong.argmax())
            one_hot = say(
                "one-hot labels need exactly one 1. Several are allowed with ",
                Option("multilabel"),
                ".",
            )
            raise InvalidRowError("labels", (row,), values.marks[row], one_hot)
        return np.where(blank, NO_LABEL, marks.argmax(axis=1))
    column = as_column(field, values)
    if set(classes) != {0, 1}:
        _refuse_booleans(column, classes)
    index_of = _indexer(classes, spelled=isinstance(values, TableText), allow_blank=allow_blank)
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
            index_by_value = {value: index_of(value) for value in set(column)}
            indices = np.fromiter(map(index_by_value.__getitem__, column), np.int64, len(column))
        except TypeError:  # a list or an object among them
            indices = np.fromiter(map(index_of, column), np.int64, len(column))

    if (indices == _UNKNOWN).any():
        raise _refusal(classes, column, indices == _UNKNOWN)
    minus_ones = indices == _MINUS_ONE
    if (indices == 0).any():
        rule = "other labels are 0. Binary labels are 0/1 or -1/1, never both."
        refuse_first("labels", np.broadcast_to(-1, len(indices)), minus_ones, rule)
    indices[minus_ones] = 0
    return indices


def read_label_cells(values: object, classes: ClassNames) -> Integers:
    """Read multi-label outcomes: a row of 1, 0 or null for each prediction."""
    if isinstance(values, LabelColumns):
        return values.marks
    rows = as_column("labels", values, nested=True)
    k = len(classes)
    if not (isinstance(rows, np.ndarray) and rows.shape[1:] == (k,)):
        for row, cells in enumerate(rows):
            if not isinstance(cells, list | tuple | np.ndarray) or len(cells) != k:
                raise InvalidRowError("labels", (row,), cells, f"each row needs {k} labels.")
    columns = [
        rows[:, c] if isinstance(rows, np.ndarray) else [r[c] for r in rows] for c in range(k)
    ]
    return read_marks(columns)


def read_marks(columns: Sequence[object]) -> Integers:
    """Read columns of 0, 1 or blank into one matrix, with NO_LABEL for a blank."""
    marks = []
    for position, column in enumerate(columns):
        try:
            marks.append(read_labels(column, (0, 1), allow_blank=True))
        except InvalidRowError as error:
            place = (error.index[0], position)
            raise InvalidRowError("labels", place, error.value, "it must be 0 or 1.") from None
    return np.column_stack(marks)


def of_rows(labels: Integers) -> Integers:
    """Reduce labels to one for each row. For multi-label rows, it shows if any is known."""
    return labels if labels.ndim == 1 else labels.max(axis=1)


def read_flags(field: str, values: object) -> Integers:
    """Read a column of true or false as 1 or 0, with NO_LABEL for a blank."""
    try:
        return read_labels(values, (0, 1), allow_blank=True, field=field)
    except InvalidRowError as error:
        rule = f"{field} is true or false."
        raise InvalidRowError(field, error.index, error.value, rule) from None


def _refuse_booleans(column: Column, classes: ClassNames) -> None:
    """Refuse true and false as labels of classes other than 0 and 1.

    Python takes true for 1, which among the classes 1 and 2 is the negative one.
    """
    if isinstance(column, np.ndarray) and column.dtype.kind not in "bO":
        return
    if _BOOLEANS & set(map(type, column)):
        raise _refusal(classes, column, np.array([type(value) in _BOOLEANS for value in column]))


def _indexer(classes: ClassNames, *, spelled: bool, allow_blank: bool) -> Callable[[Any], int]:
    """Build a function from a label to its class index, or to a negative code.

    With ``spelled``, labels are text from a table, where "1.0" and "yes" may mean 1.
    """
    table: dict[Hashable, int] = {name: index for index, name in enumerate(classes)}
    if classes == (0, 1):
        table[-1] = _MINUS_ONE
    names = Vocabulary(list(map(str, classes)))
    if len(set(map(identity, names.values))) < len(classes):
        names = Vocabulary([])  # classes that differ only in case must be spelled exactly

    def index_of(value: Any) -> int:
        if not isinstance(value, Hashable):
            return _UNKNOWN
        if isinstance(value, str) and value not in table:
            place = names.place(value)
            if place >= 0 and (spelled or isinstance(classes[place], str)):
                return place
            if spelled:
                value = _spelled_value(value, binary=set(classes) == {0, 1})
        if is_null(value) or (isinstance(value, float) and np.isnan(value)):
            return NO_LABEL if allow_blank else _UNKNOWN
        return table.get(value, _UNKNOWN)

    return index_of


def _spelled_value(cell: str, *, binary: bool) -> object:
    """Parse a text label as a blank, a yes-or-no word or an integer, or else keep the text."""
    if cell in BLANKS:
        return None
    if binary and cell.casefold() in _WORDS:
        return _WORDS[cell.casefold()]
    with suppress(ValueError):
        if (number := float(cell.replace(",", ".").replace("−", "-"))).is_integer():
            return int(number)
    return cell


def text_counts(values: object) -> Counter[str]:
    """How often each label occurs, as text, among the first rows."""
    head = as_list(as_column("labels", values)[:_LOOKED_AT])
    return Counter(tidy(str(label)) for label in head if not is_null(label) and label != "")


def _refusal(classes: ClassNames, column: Column, bad: Booleans) -> InvalidRowError:
    """Build the error for labels that match no class."""
    row = int(bad.argmax())
    value = column[row]
    if is_null(value) or (isinstance(value, str) and value in BLANKS):
        rule = "a label may be missing only in an observation with an ID and a score."
    elif classes != tuple(range(len(classes))):
        rule = f"labels must be among the classes {quote(list(classes))}."
    else:
        row, rule = _why_no_number(len(classes), column, bad)
    return InvalidRowError("labels", (row,), column[row], rule)


def _why_no_number(k: int, column: Column, bad: Booleans) -> tuple[int, str]:
    """Return the row to blame and the rule it breaks, for labels that are not 0 to K-1."""
    row = int(bad.argmax())
    rule = f"labels for {k} classes are 0 to {k - 1}."
    if k == 2:
        rule = "binary labels are 0/1, false/true or -1/1."
    value = _spelled_value(str(column[row]), binary=k == 2)
    if isinstance(column[row], str) and value in range(k) and _is_literal(column[row]):
        return row, f"{rule} This one is text: send it without the quotes."
    with suppress(ValueError):
        if 0 < float(str(value).replace(",", ".")) < 1:
            return row, say(f"{rule} ", _VOTES)
    if bad.mean() < 0.5 or not isinstance(column[row], Hashable):  # these are no class names
        return row, rule
    return _among_other_names(k, column, row, rule)


def _is_literal(text: str) -> bool:
    """Whether the text would be a number or a boolean without its quotes."""
    return not text.isalpha() or text.casefold() in ("true", "false")


def _among_other_names(k: int, column: Column, row: int, rule: str) -> tuple[int, str]:
    """Return the row to blame and advice, for labels that look like undeclared class names.

    A rare name is reported as a likely typo. Otherwise the advice is to give `classes`.
    """
    head = [tidy(str(label)) for label in as_list(column[:_LOOKED_AT])]
    sizes = Counter(identity(label) for label in head if label not in BLANKS)
    spelling = Vocabulary([label for label, _ in Counter(head).most_common()])
    names = [spelling.spelled(label) or label for label, _ in sizes.most_common(k)]
    strays = [(size, label) for label, size in sizes.most_common()[k:]]
    if strays and 10 * sum(size for size, _ in strays) <= max(len(head), 20):
        stray = next(i for i, label in enumerate(head) if identity(label) == strays[0][1])
        return stray, f"the other labels are {listed(map(quote, sorted(names)))}. Is it mistyped?"
    how = say("give ", Option("classes"), ".")
    if len(sizes) == k <= 20:
        order = "the negative one first" if k == 2 else "in the order of the score columns"
        names.sort(key=naturally)
        numbered = all(name.removeprefix("-").isdecimal() for name in names)
        as_numbers = numbered and not isinstance(column[row], str)
        example = Option("classes", list(map(int, names)) if as_numbers else names)
        how = say("give ", Option("classes"), f", {order}, such as ", example, ".")
    on_a_page = "Give the class names under More options."
    return row, say(f"{rule} ", Hint(say("For other names, ", how), page=on_a_page))


def naturally(name: str) -> tuple[int, str]:
    """Return a sort key that puts numbers in numeric order: "2" before "10"."""
    return len(name) if name.isdigit() else 0, name
