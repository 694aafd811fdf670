"""What a body or a file holds, whatever its format, before it is checked."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from calibrant.errors import InvalidInputError, InvalidRowError, listed, quote, say
from calibrant.numerics.arrays import Booleans, Integers
from calibrant.rows.checking import read_labeled
from calibrant.rows.checks.labels import LabelColumns
from calibrant.rows.container import Rows
from calibrant.rows.space import Space
from calibrant.schemas.options import LabeledOptions

Checked = TypeVar("Checked")
_OPTIONAL = ("ids", "scores", "labels", "counts", "positives", "weights", "groups")


@dataclass(slots=True)
class Payload:
    rows: dict[str, object]
    origin: "Origin | None" = None

    def labeled(self, space: Space, options: LabeledOptions) -> Rows:
        """Check the rows for a fit or a measurement, where each needs a score and a label."""
        return self.validate(read_labeled, space, options.skip_missing)

    def validate(self, read: Callable[..., Checked], *arguments: object) -> Checked:
        """Check the rows with ``read``. An error names the bad row as its file would."""
        try:
            rows = read(
                self.rows | {"columns": self.origin.columns} if self.origin else self.rows,
                *arguments,
            )
        except InvalidRowError as error:
            if self.origin is None:
                raise
            raise self.origin.locate(error) from None
        except InvalidInputError as error:
            if self.origin is None or error.code != "missing_field":
                raise
            place = f"{self.origin.unit} {self.origin.numbers[0]}: "
            raise InvalidInputError(say(place, error.detail), error.code) from None
        return rows


@dataclass(frozen=True)
class Origin:
    """Where the rows of a table stood."""

    unit: str
    numbers: Sequence[int] | Integers
    columns: dict[str, list[str]]

    def locate(self, error: InvalidRowError) -> InvalidInputError:
        """Restate a row's error with the line number and the column name from its file."""
        names = self.columns[error.field]
        (row, *rest) = error.index
        names = [names[rest[0]]] if rest and len(names) > 1 else names
        place = (
            f"{self.unit} {self.numbers[row]}, column{'s' * (len(names) > 1)} "
            f"{listed(map(quote, names))}"
        )
        is_blank = isinstance(error.value, float) and math.isnan(error.value)
        complaint = say("is empty or NA, but ", error.rule) if is_blank else error.complaint
        return InvalidInputError(say(f"{place}: the value ", complaint), error.code)


def by_kind(payload: Payload, batches: Integers | int = 0) -> Iterator[tuple[Payload, Integers]]:
    """Split a table's rows into payloads by which optional columns are blank in them.

    Each payload omits its blank columns, and comes with its rows' positions. Rows with
    different numbers in ``batches`` are kept apart too.
    """
    assert payload.origin
    columns = payload.rows
    numbers = np.asarray(payload.origin.numbers)
    blanks = {name: _blank(columns[name]) for name in _OPTIONAL if name in columns}
    if "labels" in blanks and "positives" not in blanks and None not in _cells(columns["labels"]):
        del blanks["labels"]  # an outcome that is not known yet needs no request of its own
    kinds = sum((blank << bit for bit, blank in enumerate(blanks.values())), np.zeros_like(numbers))
    kinds += batches << len(blanks)
    if not kinds.any():
        yield payload, np.arange(len(numbers))
        return
    for first in np.sort(np.unique(kinds, return_index=True)[1]):
        rows = np.flatnonzero(kinds == kinds[first])
        lacking = {name for name, blank in blanks.items() if blank[first]}
        if "positives" in blanks and "positives" not in lacking and "labels" not in lacking:
            lacking.add("labels")  # as in a fit, positives stand in for the label
        filled = {
            name: _take(column, rows) for name, column in columns.items() if name not in lacking
        }
        yield Payload(filled, replace(payload.origin, numbers=numbers[rows])), rows


def _cells(column: object) -> list[Any]:
    return column if isinstance(column, list) else []


def _blank(column: Any) -> Booleans:
    """Mark the rows in which the column is entirely empty."""
    if isinstance(column, LabelColumns):
        return np.asarray((column.marks < 0).all(axis=1))
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return np.asarray(np.isnan(column).reshape(len(column), -1).all(axis=1))
    return np.array([cell is None or (isinstance(cell, str) and not cell) for cell in column])


def _take(column: Any, rows: Integers) -> Any:
    """Select rows from a column of any kind, keeping its type."""
    if isinstance(column, dict):
        return {name: _take(cells, rows) for name, cells in column.items()}
    if isinstance(column, LabelColumns):
        return replace(column, marks=column.marks[rows])
    if isinstance(column, list):
        return type(column)(column[row] for row in rows.tolist())
    return column[rows]
