"""A first look at a table, for the upload form: its columns, and the classes that they hold."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from calibrant import limits
from calibrant.errors import InvalidInputError
from calibrant.formats import forms
from calibrant.formats.bodies import Body
from calibrant.formats.tables.base import Record
from calibrant.formats.tables.columns import select
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.rows.fields import FIELDS, FILE_FIELDS
from calibrant.rows.reading.column_names import ClassNames, class_order, label_order
from calibrant.rows.reading.columns import Cells
from calibrant.rows.reading.labels import BLANKS, naturally, read_labels
from calibrant.rows.space import Space
from calibrant.schemas.options import TableOptions

_SHOWN_ROWS, _MOST_CELLS = 4, 1_000_000


@dataclass(frozen=True)
class Head:
    header: list[str]
    rows: list[Record]
    choices: list[str]
    """The roles that a column can have."""
    roles: dict[int, str]
    """Those that the columns' names suggest."""


@dataclass(frozen=True)
class Pairing:
    columns: list[str]
    """Those of the scores."""
    classes: list[str]
    """In the order of the columns; for one column, the negative and then the positive class."""
    decided_by: Literal["labels", "names", "order", "model", "nothing"]
    values: list[str]
    """The labels at the head of the file."""
    positive: str = ""
    in_order: list[str] | None = None
    """The classes for the form to send, where neither a model nor the labels give them."""


def head(body: Body, options: TableOptions) -> Head:
    table, roles = _opened(body, options), dict[int, str]()
    for field in forms.REPORT.fields:
        with suppress(InvalidInputError):  # no default column, so the user chooses
            found = select(table.header, TableOptions(), [field], ())[field]
            roles |= dict.fromkeys(found, FIELDS[field].column)
    choices = [field.column for field in FILE_FIELDS.values() if "fit" in field.calls]
    return Head(list(table.header), table.head(_SHOWN_ROWS), choices, roles)


def pairing(body: Body, options: TableOptions, known: Space | None) -> Pairing | None:
    """Which column is which class, as a fit would read them. None where no labels name classes."""
    table = _opened(body, options)
    chosen = select(table.header, options, forms.REPORT.fields, ["scores"])
    names, labels = [table.header[i] for i in chosen["scores"]], chosen.get("labels", [])
    if not labels or "predictions" in chosen:
        return None
    if labels[1:]:
        given = [table.header[i] for i in labels]
        twins = label_order(given, tuple(range(len(names))), names)
        return Pairing(
            names, [name for _, name in sorted(zip(twins, given, strict=True))], "labels", []
        )
    cells = (str(row[labels[0]]).strip() for row in table.head(_MOST_CELLS // len(table.header)))
    values = sorted(set(cells) - set(BLANKS), key=naturally)[: limits.CLASSES]
    classes: ClassNames = known.classes if known else tuple(range(max(len(names), 2)))
    by: Literal["names", "order", "model", "nothing"] = "model" if known else "order"
    if not known and not _are_among(values, classes):
        classes, by = tuple(values), "nothing"
    positive = str(classes[-1]) if classes else ""
    in_order = values if by == "nothing" else None
    fitted = (known and known.score_columns) or ()
    # Against the reversed classes too, because a match in the same order is reported as none.
    if order := class_order(names, classes, fitted):
        classes, by = tuple(classes[k] for k in order), "names"
    elif by == "nothing" and class_order(names, classes[::-1]):
        by = "names"
    return Pairing(names, list(map(str, classes)), by, values, positive, in_order)


def _opened(body: Body, options: TableOptions) -> DelimitedTable:
    table = body.table(options)
    table.find_layout(forms.REPORT.fields)
    limits.require(len(table.header), 2 * limits.CLASSES, "columns")
    return table


def _are_among(values: list[str], classes: ClassNames) -> bool:
    with suppress(InvalidInputError):
        read_labels(Cells(values), classes, allow_blank=False)
        return True
    return False
