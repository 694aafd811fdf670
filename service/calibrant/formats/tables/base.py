"""What every kind of table shares: choosing columns, and reading them a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import itemgetter
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, InvalidRowError
from calibrant.formats.payload import Origin, Payload
from calibrant.formats.tables import top_labels
from calibrant.formats.tables.columns import (
    CENSORED_MARKS,
    Selection,
    censored_rows,
    chosen_columns,
    select,
)
from calibrant.formats.tables.dates import DateReader
from calibrant.formats.tables.exported import feature_column, is_export, segment_column
from calibrant.formats.tables.numbers import NumberReader
from calibrant.formats.tables.row_classes import RowClasses, refuse_changing_orders
from calibrant.formats.tables.text import is_undecodable, undecodable
from calibrant.rows.checks.columns import Column, TableText
from calibrant.rows.checks.labels import LabelColumns, read_flags, read_marks
from calibrant.rows.fields import FIELDS
from calibrant.schemas.options import TableOptions

Record = Sequence[Any]
_BLOCK_ROWS = 50_000
_BLOCK_CELLS = 500_000


class Block(Protocol):
    """A run of a table's rows."""

    @property
    def numbers(self) -> Sequence[int]:
        """The number by which a message names each row."""

    def column(self, index: int) -> Column: ...

    def records(self) -> list[Record]:
        """The rows whole, with the columns that were not chosen."""


@dataclass(frozen=True)
class RecordBlock:
    """A block that was read row by row."""

    numbers: Sequence[int]
    rows: list[Record]

    def column(self, index: int) -> list[Any]:
        return list(map(itemgetter(index), self.rows))

    def records(self) -> list[Record]:
        return self.rows


@dataclass(frozen=True)
class Chunk:
    payload: Payload
    block: Block

    def __len__(self) -> int:
        return len(self.block.numbers)


class Table(ABC):
    unit = "Row"
    header: list[str]
    options: TableOptions
    delimiter = ","
    embedded: Mapping[str, Any] = MappingProxyType({})
    """Options that the file itself carries, as a request's body does."""

    @property
    def decimal_comma(self) -> bool:
        return False

    @cached_property
    def _dates(self) -> dict[str, DateReader]:
        times = (name for name, field in FIELDS.items() if field.kind == "time")
        return {name: DateReader(name, self.options.date_order) for name in times}

    def chunks(self, fields: Sequence[str], required: Sequence[str]) -> Iterator[Chunk]:
        """Read the fields' columns, a bounded number of rows at a time."""
        return self._chunks(self._select(fields, required))

    def read_all(self, fields: Sequence[str], required: Sequence[str]) -> Payload:
        selection = self._select(fields, required)
        parts = []
        rows = 0
        for chunk in self._chunks(selection):
            parts.append(chunk.payload)
            rows += len(chunk)
            limits.require(rows, limits.ROWS, "or more rows")
            limits.require(rows * len(selection.get("scores", ())), limits.SCORES, "or more scores")
        origins = [part.origin for part in parts if part.origin]
        if not origins:
            return Payload(
                {field: [] for field in selection if field in FIELDS and field != "features"}
            )
        numbers = np.concatenate([origin.numbers for origin in origins])
        joined = {field: _join([part.rows[field] for part in parts]) for field in parts[0].rows}
        return Payload(joined, replace(origins[0], numbers=numbers))

    def _select(self, fields: Sequence[str], required: Sequence[str]) -> Selection:
        return select(self.header, self.options, fields, required)

    @abstractmethod
    def _blocks(self, size: int, selection: Selection) -> Iterator[Block]: ...

    def _convert(self, field: str, columns: list[Column]) -> object:
        """Convert one field's columns to the form that ``read_rows`` takes."""
        if field in self._dates and _is_text(dates := columns[0]):
            return self._dates[field].read([cell or "" for cell in dates])
        columns = [_from_text(field, column) for column in columns]
        if len(columns) == 1:
            return columns[0]
        if all(isinstance(column, np.ndarray) for column in columns):
            return np.column_stack(columns)
        return list(zip(*columns, strict=True))

    def _chunks(self, selection: Selection) -> Iterator[Chunk]:
        """Read the selected columns block by block. An error names its line and column."""
        size = max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // len(self.header)))
        names = {field: [self.header[i] for i in indices] for field, indices in selection.items()}
        if any(map(is_undecodable, [*names.get("segments", ()), *names.get("features", ())])):
            raise undecodable("The header")
        positive = self.options.positive_class
        readers = RowClasses(), top_labels.PositiveClass(positive) if positive else None
        for block in self._blocks(size, selection):
            origin = Origin(self.unit, block.numbers, names)
            try:
                rows = {
                    field: self._field(field, list(map(block.column, indices)), names[field])
                    for field, indices in selection.items()
                }
                self._refuse_misreads(block, selection, rows)
                origin = _worked_out(rows, origin, *readers)
            except InvalidRowError as error:
                raise origin.locate(error) from None
            yield Chunk(Payload(rows, origin), block)

    def _field(self, field: str, columns: list[Column], headings: list[str]) -> object:
        """Convert one field's columns, keeping the names of labels, segments and features."""
        if field == "labels" and len(columns) > 1:
            marks = read_marks([self._convert(field, [column]) for column in columns])
            return LabelColumns(marks, headings)
        named = self._segment_names(headings) if field == "segments" else None
        if field == "features":
            named = list(map(feature_column, headings)) if is_export(self.header) else headings
        if not named:
            return self._convert(field, columns)
        cells = {}
        for place, (name, column) in enumerate(zip(named, columns, strict=True)):
            try:
                cells[name] = self._convert(field, [column])
            except InvalidRowError as error:
                index = error.index[0], place
                raise InvalidRowError(field, index, error.value, error.rule) from None
        return cells

    def _refuse_misreads(self, block: Block, selection: Selection, rows: dict[str, Any]) -> None:
        """Refuse a block whose other columns show that the chosen ones would be misread."""
        if CENSORED_MARKS in rows and _marks_any(rows.pop(CENSORED_MARKS)):
            raise censored_rows(self.header[selection[CENSORED_MARKS][0]])
        if len(selection.get("scores", ())) != 1:
            return
        scores = rows["scores"]
        others = set(range(len(self.header))).difference(*selection.values())
        if chosen_columns(self.options, "predictions") is None:
            for index in others.intersection(top_labels.likely_predictions(self.header)):
                top_labels.refuse_confidences(self.header[index], block.column(index), scores)
        if chosen_columns(self.options, "row_classes") is None and hasattr(scores[0], "__len__"):
            for index in sorted(others):
                refuse_changing_orders(self.header[index], block.column(index))

    def _segment_names(self, headings: list[str]) -> list[str] | None:
        """Return the segment columns' names, or None for a lone column, which is unnamed."""
        if is_export(self.header):
            return list(map(segment_column, headings))
        return headings if len(headings) > 1 else None


def _worked_out(
    rows: dict[str, Any],
    origin: Origin,
    classes: RowClasses,
    positive: top_labels.PositiveClass | None,
) -> Origin:
    """Turn file-only columns, such as the predicted class, into scores and labels in place.

    The returned origin has the column names that are left.
    """
    columns = {field: names for field, names in origin.columns.items() if field != CENSORED_MARKS}
    if "row_classes" in rows:
        rows["scores"] = classes.in_order(rows.pop("row_classes"), rows["scores"])
        columns["scores"] = classes.names
    if (predictions := rows.pop("predictions", None)) is not None and positive:
        if "scores" in rows:
            rows["scores"] = positive.probabilities(predictions, rows["scores"])
        if "labels" in rows:
            rows["labels"] = positive.outcomes(rows["labels"])
    elif predictions is not None and "labels" in rows:
        rows["labels"] = top_labels.were_right(predictions, rows["labels"])
    return replace(origin, columns=columns)


def _marks_any(cells: Any) -> bool:
    """Whether a column of censoring flags marks any row as censored."""
    with suppress(InvalidInputError):  # then the column means something else
        return bool((read_flags("censored", TableText(cells)) == 1).any())
    return False


def _is_text(column: Column) -> bool:
    return isinstance(column, list) and set(map(type, column)) - {type(None)} == {str}


def _from_text(field: str, column: Column) -> Column:
    """Parse numbers and labels that a typed file holds as text, as in a CSV file."""
    if field not in FIELDS or not isinstance(column, list) or str not in map(type, column):
        return column
    if FIELDS[field].kind in ("label", "mark"):
        return TableText(column)
    if not FIELDS[field].is_numeric:
        return column
    rows = [row for row, cell in enumerate(column) if isinstance(cell, str)]
    try:
        numbers = NumberReader(field, None, semicolons=False).read([column[row] for row in rows], 1)
    except InvalidRowError as error:
        raise InvalidRowError(field, (rows[error.index[0]],), error.value, error.rule) from None
    read = dict(zip(rows, numbers.tolist(), strict=True))
    return [read.get(row, cell) for row, cell in enumerate(column)]


def _join(parts: list[Any]) -> object:
    """Concatenate one field's values from several chunks."""
    if isinstance(parts[0], dict):
        return {name: _join([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], LabelColumns):
        return replace(parts[0], marks=np.concatenate([part.marks for part in parts]))
    if all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)
    spelled = any(isinstance(part, TableText) for part in parts)
    return (TableText if spelled else list)(chain.from_iterable(parts))
