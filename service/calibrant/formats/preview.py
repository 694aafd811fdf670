"""A first look at a table, for the upload form: its columns, and the classes that they hold."""

import io
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from calibrant import limits
from calibrant.errors import InvalidInputError
from calibrant.formats import forms
from calibrant.formats.bodies import XLSX, Body
from calibrant.formats.tables.base import Record
from calibrant.formats.tables.columns import select
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.formats.tables.numbers import is_number
from calibrant.formats.tables.workbook import filled_sheets
from calibrant.rows.checks.column_names import (
    ClassNames,
    class_order,
    classes_named_by,
    label_order,
)
from calibrant.rows.checks.columns import TableText
from calibrant.rows.checks.labels import BLANKS, naturally, read_labels
from calibrant.rows.fields import FIELDS, FILE_FIELDS
from calibrant.rows.identity import identity, tidy
from calibrant.rows.space import Space
from calibrant.schemas.options import TableOptions

_SHOWN_ROWS = 4
_MOST_CELLS = 2_500_000


@dataclass(frozen=True)
class Head:
    header: list[str]
    rows: list[Record]
    choices: list[str]
    """The roles that a column can have."""
    roles: dict[int, str]
    """The roles that the columns' names suggest, by position."""
    sheets: list[str]
    """A workbook's sheets that hold rows."""
    sheet: str | None


@dataclass(frozen=True)
class Pairing:
    columns: list[str]
    """The names of the score columns."""
    classes: list[str]
    """In the order of the columns; for one column, the negative and then the positive class."""
    decided_by: Literal["labels", "names", "order", "model", "nothing"]
    values: list[str]
    """The labels at the head of the file."""
    positive: str = ""
    is_open: bool = False
    """Whether the user may choose the positive one of two columns."""


def head(body: Body, options: TableOptions) -> Head:
    """Preview an upload: its header, first rows, sheets, and each column's likely role."""
    sheets = (
        filled_sheets(io.BytesIO(body.content), body.most_unpacked)
        if body.media_type == XLSX
        else []
    )
    if sheets and options.sheet not in sheets:
        options = options.model_copy(update={"sheet": sheets[0]})
    table = _opened(body, options)
    roles = dict[int, str]()
    for fields in (
        *([field] for field in forms.REPORT.fields if field != "durations"),
        ["counts", "positives"],
    ):
        with suppress(InvalidInputError):  # no default column, so the user chooses
            for field, places in select(table.header, TableOptions(), fields, ()).items():
                roles |= dict.fromkeys(places, FIELDS[field].column)
    choices = [
        field.column
        for field in FILE_FIELDS.values()
        if "fit" in field.calls and field.name != "row_classes"
    ]
    header, *rows = (
        [_shown(cell) for cell in row] for row in (table.header, *table.head(_SHOWN_ROWS))
    )
    return Head(header, list(rows), choices, roles, sheets, options.sheet)


def pairing(body: Body, options: TableOptions, known: Space | None) -> Pairing | None:
    """Match score columns to classes, as a fit would. None where no labels name classes."""
    table = _opened(body, options)
    chosen = select(table.header, options, forms.REPORT.fields, ["scores"])
    names = [_shown(table.header[i]) for i in chosen["scores"]]
    labels = chosen.get("labels", [])
    if not table.head(1):
        raise InvalidInputError("The file has a header, but no rows.", "empty_file")
    if not labels or "predictions" in chosen:
        return None
    if labels[1:]:
        given = [_shown(table.header[i]) for i in labels]
        twins = label_order(given, tuple(range(len(names))), names)
        return Pairing(
            names, [name for _, name in sorted(zip(twins, given, strict=True))], "labels", []
        )
    spelled = Counter(row[labels[0]] for row in table.head(_MOST_CELLS // len(table.header)))
    cells = Counter[str]()
    for label, count in spelled.items():
        cells.update({tidy(_shown(label)): count} if label.strip() else {})
    # "None" is more often a class than a blank, where the other labels are words.
    blanks = set(BLANKS) - (set() if any(map(is_number, cells)) else {"None"})
    spellings = {identity(label): label for label, _ in reversed(cells.most_common())}
    values = sorted(set(spellings.values()) - blanks, key=naturally)[: limits.CLASSES]
    classes: ClassNames = known.classes if known else tuple(range(max(len(names), 2)))
    by: Literal["names", "order", "model", "nothing"] = "model" if known else "order"
    if not known and not _are_among(values, classes):
        named = classes_named_by(names, cells) if len(names) > 1 else None
        classes, by = (named, "names") if named else (tuple(values), "nothing")
    positive = str(classes[-1]) if classes else ""
    is_open = len(names) == len(classes) == 2 and by in ("names", "nothing")
    if order := class_order(names, classes, known.score_columns if known else None):
        classes = tuple(classes[k] for k in order)
        by = "names"
    return Pairing(names, list(map(str, classes)), by, values, positive, is_open)


def _shown(cell: str) -> str:
    """Replace the bytes that failed to decode, so that a cell can be displayed."""
    return cell.encode(errors="surrogateescape").decode(errors="replace")


def _opened(body: Body, options: TableOptions) -> DelimitedTable:
    """Open an upload as a table, detect its layout, and limit its number of columns."""
    table = body.table(options)
    table.find_layout(forms.REPORT.fields)
    limits.require(len(table.header), 2 * limits.CLASSES, "columns")
    return table


def _are_among(values: list[str], classes: ClassNames) -> bool:
    """Whether every value is a valid label for these classes."""
    with suppress(InvalidInputError):
        read_labels(TableText(values), classes, allow_blank=False)
        return True
    return False
