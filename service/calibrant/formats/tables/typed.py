"""Tables whose values have types of their own: JSON, JSON Lines and NumPy."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np

from calibrant.errors import InvalidInputError, listed, quote
from calibrant.formats.json_body import parse_plainly
from calibrant.formats.tables.base import Block, Record, RecordBlock, Table
from calibrant.formats.tables.columns import Selection, chosen_columns, fold
from calibrant.formats.tables.row_classes import refuse_changing_orders
from calibrant.numerics.arrays import chunks
from calibrant.rows.checks.columns import Column
from calibrant.rows.fields import FIELDS, FILE_FIELDS
from calibrant.schemas.base import plain
from calibrant.schemas.options import TableOptions

_LIST_OPTIONS = ("classes", "base_rate", "score_range")


def json_table(stream: IO[bytes], options: TableOptions, *, as_lines: bool = False) -> Table:
    """Open JSON as a table: JSON Lines, a list of records, or an object of columns."""

    def lines() -> Iterator[tuple[int, object]]:
        stream.seek(0)
        for number, line in enumerate(stream, 1):
            if line.strip():
                yield number, parse_plainly(line, f"Line {number}")

    head = b"".join(line.strip() for line in islice(filter(bytes.strip, stream), 1))[-1:]
    head += next(filter(bytes.strip, stream), b"")[:1]
    if as_lines or head in (b"}{", b"]["):
        return RecordTable(lines, options, "Line")
    stream.seek(0)
    document: Any = parse_plainly(stream.read(), "The file")
    if isinstance(document, dict) and document.keys() == {"observations", "next_cursor"}:
        document = document["observations"]
    if isinstance(document, dict) and isinstance(document.get("data"), list) and len(document) <= 3:
        names, rows = document.get("columns"), document["data"]  # as pandas splits a frame
        document = [dict(zip(names, row, strict=False)) for row in rows] if names else rows
    if isinstance(document, dict) and document and all(map(str.isdecimal, document)):
        rows = list(document.values())  # pandas' orient="index", or columns that are numbered
        named = isinstance(rows[0], dict) and not all(map(str.isdecimal, rows[0]))
        document = rows if named else document
    if isinstance(document, dict) and len(lists := _lists_of_records(document)) == 1:
        document = [{lists[0]: row} for row in document[lists[0]]]  # as SageMaker's `predictions`
    if isinstance(document, dict) and any(isinstance(v, list | dict) for v in document.values()):
        return ColumnTable(document, options)
    records = document if isinstance(document, list) else [document]
    return RecordTable(lambda: enumerate(records, 1), options, "Row")


def _lists_of_records(document: dict[str, Any]) -> list[str]:
    """List the keys that hold lists of records. Empty if any key holds another list."""
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    are_records = all(rows and isinstance(dense(rows[0]), dict) for rows in lists.values())
    return list(lists) if are_records else []


def _at(value: Any, path: list[str]) -> Any:
    """Follow a path through JSON objects and lists. A name is looked up in each list item."""
    if not path:
        return value
    step, *rest = path
    if isinstance(value, dict):
        key = step if step in value else next((k for k in value if fold(k) == fold(step)), step)
        return _at(value.get(key), rest)
    if not isinstance(value, list):
        return None
    if re.fullmatch("[0-9]{1,6}", step):
        return _at(value[int(step)], rest) if int(step) < len(value) else None
    items = [_at(item, path) for item in value]
    return None if items.count(None) == len(items) else items[0] if len(items) == 1 else items


def dense(cell: object) -> object:
    """Unwrap a dense Spark vector, a struct whose type is 1. Leave other cells alone."""
    return cell.get("values") if isinstance(cell, dict) and cell.get("type") == 1 else cell


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested objects into columns with dotted names, such as `pred.score`."""
    cells: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(cell := dense(value), dict):
            cells |= _flattened(cell, f"{prefix}{name}.")
        else:
            cells[prefix + name] = cell
    return cells


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    return _flattened(record) if dict in map(type, record.values()) else record


def _with_siblings(record: dict[str, Any], path: list[str]) -> dict[str, list[str]]:
    """Return a path into a list's items, and those to their other fields, by column name.

    The other fields may say which class each item is.
    """
    items = _at(record, path[:-1])
    keys = items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else ()
    return {".".join(p): p for p in (path, *([*path[:-1], key] for key in keys))}


class RecordTable(Table):
    """One JSON object a row. A key that a row lacks is null."""

    def __init__(
        self, records: Callable[[], Iterable[tuple[int, object]]], options: TableOptions, unit: str
    ) -> None:
        self._numbered = records
        self.options = options
        self.unit = unit
        chosen = (name for field in FILE_FIELDS for name in chosen_columns(options, field) or ())
        wanted = {name: name.split(".") for name in chosen if "." in name[:200]}
        names: dict[str, None] = {}
        self._paths: dict[str, list[str]] = {}
        """The columns that go through a list."""
        for _, record in self._records():
            names |= dict.fromkeys(_flat(record))
            for name in [name for name in wanted if name not in names]:
                if _at(record, wanted[name]) is not None:
                    self._paths |= _with_siblings(record, wanted.pop(name))
        self.header = list(names | dict.fromkeys(self._paths))
        if not self.header:
            raise InvalidInputError("The file has no rows.", "empty_file")

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each row's number and object. A list of objects becomes an object of lists."""
        for number, record in self._numbered():
            if isinstance(record, list) and record and all(isinstance(i, dict) for i in record):
                record = {key: [item.get(key) for item in record] for key in record[0]}
            if not isinstance(record, dict):
                raise InvalidInputError(
                    f"{self.unit} {number} is not a JSON object, one for each row."
                )
            yield number, record

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each row's number and its cells, by flattened column name."""
        for number, record in self._records():
            inside = {name: _at(record, path) for name, path in self._paths.items()}
            yield number, inside | _flat(record)

    def _select(self, fields: Sequence[str], required: Sequence[str]) -> Selection:
        """Choose the columns, first refusing `labels` that list classes in varying orders.

        Otherwise that column would be taken for the label.
        """
        if chosen_columns(self.options, "row_classes") is None and "labels" in self.header:
            head = [record.get("labels") for _, record in islice(self._records(), 1_000)]
            refuse_changing_orders("labels", head)
        return super()._select(fields, required)

    def _blocks(self, size: int, selection: Selection) -> Iterator[Block]:
        objects = self._objects()
        while run := list(islice(objects, size)):
            rows: list[Record] = [list(map(row.get, self.header)) for _, row in run]
            yield RecordBlock([number for number, _ in run], rows)


class ColumnTable(Table):
    """Whole columns by name, beside options: what a request's JSON or .npz body holds."""

    def __init__(self, values: dict[str, Any], options: TableOptions) -> None:
        named = values.get("segments")
        if isinstance(named, dict) and all(np.ndim(column) for column in named.values()):
            values = {name: column for name, column in values.items() if name != "segments"} | named
            if chosen_columns(options, "segments") is None:
                options = options.model_copy(update={"segment_column": list(named)})
        self._columns = {
            name: list(column.values()) if isinstance(column, dict) else column  # pandas' to_json
            for name, column in values.items()
            if name not in _LIST_OPTIONS and (isinstance(column, list | dict) or np.ndim(column))
        }
        self.header = list(self._columns)
        self.options = options
        self.embedded = plain(
            **{name: values[name] for name in values.keys() - self._columns.keys()}
        )
        if not self.header:
            raise InvalidInputError("The file has no rows.", "empty_file")
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) > 1:
            sizes = listed(f"{quote(name)} has {length:,}" for name, length in lengths.items())
            raise InvalidInputError(f"The columns need one length, but {sizes}.", "length_mismatch")

    def _select(self, fields: Sequence[str], required: Sequence[str]) -> Selection:
        """Choose the columns. One named after a field is that field, as in a request's body."""
        named_like_fields = {
            FIELDS[name].option: name
            for name in fields
            if name in self.header and not FIELDS[name].has_several_columns
        }
        self.options = self.options.model_copy(
            update={
                option: name
                for option, name in named_like_fields.items()
                if getattr(self.options, option) is None
            }
        )
        return super()._select(fields, required)

    def _blocks(self, size: int, selection: Selection) -> Iterator[Block]:
        columns = list(self._columns.values())
        widest = max(np.size(c[:1]) if isinstance(c, np.ndarray) else 1 for c in columns)
        for rows in chunks(len(columns[0]), max(size // max(widest // 10, 1), 1)):
            parts = [column[rows] for column in columns]
            yield _Columns(range(rows.start + 1, rows.start + 1 + len(parts[0])), parts)


@dataclass(frozen=True)
class _Columns:
    numbers: Sequence[int]
    columns: list[Column]

    def column(self, index: int) -> Column:
        return self.columns[index]

    def records(self) -> list[Record]:
        return list(zip(*map(_values, self.columns), strict=True))


def _values(column: Any) -> Any:
    """Convert an array column to a list of Python values."""
    if not isinstance(column, np.ndarray):
        return column
    return (column.astype("M8[us]") if column.dtype.kind == "M" else column).tolist()
