"""Tables whose values have types of their own: JSON, JSON Lines, NumPy and Parquet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from calibrant.errors import InvalidInputError, UnreadableError, listed, quote
from calibrant.formats.json_body import parse_plainly
from calibrant.formats.tables.base import Record, Table
from calibrant.numerics.arrays import chunks
from calibrant.schemas.base import plain
from calibrant.schemas.options import TableOptions

_HEAD_RECORDS = 1_000
_LIST_OPTIONS = ("classes", "base_rate", "score_range")


class RecordTable(Table):
    """One JSON object a row. A key that a row lacks is null."""

    def __init__(
        self, records: Callable[[], Iterable[tuple[int, object]]], options: TableOptions, unit: str
    ) -> None:
        self._numbered, self.options, self.unit = records, options, unit
        head = islice(self._objects(), _HEAD_RECORDS)
        self.header = list(dict.fromkeys(name for _, record in head for name in record))
        if not self.header:
            raise InvalidInputError("The file has no rows.", "empty_file")

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in self._numbered():
            if not isinstance(record, dict):
                raise InvalidInputError(
                    f"{self.unit} {number} is not a JSON object, one for each row."
                )
            yield number, record

    def _records(self, size: int) -> Iterator[tuple[Sequence[int], list[Record]]]:
        objects, known = self._objects(), set(self.header)
        while run := list(islice(objects, size)):
            for number, record in run:
                if not known.issuperset(record):
                    raise InvalidInputError(
                        f"{self.unit} {number} has the key "
                        f"{quote(min(record.keys() - known))}, which "
                        f"the first {_HEAD_RECORDS:,} rows lack. Give them that key, as null."
                    )
            yield [number for number, _ in run], [list(map(r.get, self.header)) for _, r in run]


def json_lines(stream: IO[bytes], options: TableOptions) -> RecordTable:
    def records() -> Iterator[tuple[int, object]]:
        stream.seek(0)
        for number, line in enumerate(stream, 1):
            if line.strip():
                yield number, parse_plainly(line, f"Line {number}")

    return RecordTable(records, options, "Line")


class ColumnTable(Table):
    """Whole columns by name, beside options: what a request's JSON or .npz body holds."""

    def __init__(self, values: dict[str, Any], options: TableOptions) -> None:
        self._columns = {
            name: list(column.values()) if isinstance(column, dict) else column  # pandas' to_json
            for name, column in values.items()
            if name not in _LIST_OPTIONS and (isinstance(column, list | dict) or np.ndim(column))
        }
        self.header, self.options = list(self._columns), options
        self.embedded = plain(
            **{name: values[name] for name in values.keys() - self._columns.keys()}
        )
        if not self.header:
            raise InvalidInputError("The file has no rows.", "empty_file")
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) > 1:
            sizes = listed(f"{quote(name)} has {length:,}" for name, length in lengths.items())
            raise InvalidInputError(f"The columns need one length, but {sizes}.", "length_mismatch")

    def _records(self, size: int) -> Iterator[tuple[Sequence[int], list[Record]]]:
        columns = list(self._columns.values())
        widest = max(np.size(c[:1]) if isinstance(c, np.ndarray) else 1 for c in columns)
        for rows in chunks(len(columns[0]), max(size // max(widest // 10, 1), 1)):
            records: list[Record] = list(zip(*(_values(c[rows]) for c in columns), strict=True))
            yield range(rows.start + 1, rows.start + 1 + len(records)), records


def _values(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return column
    return (column.astype("M8[us]") if column.dtype.kind == "M" else column).tolist()


class ParquetTable(Table):
    def __init__(self, stream: IO[bytes], options: TableOptions) -> None:
        try:
            from pyarrow import parquet
        except ImportError:
            raise InvalidInputError('Parquet needs an extra: pip install ".[parquet]".') from None
        try:
            self._file = parquet.ParquetFile(stream, pre_buffer=False)
        except (ValueError, OSError) as error:
            raise UnreadableError(f"The file is not Parquet: {error}") from None
        self.header, self.options = self._file.schema_arrow.names, options

    def _records(self, size: int) -> Iterator[tuple[Sequence[int], list[Record]]]:
        first = 1
        for batch in self._file.iter_batches(size):
            columns = [column.to_pylist() for column in batch.columns]
            yield range(first, first + len(batch)), list(zip(*columns, strict=True))
            first += len(batch)
