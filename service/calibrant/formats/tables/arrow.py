"""Parquet and Arrow files. A column is converted only if it is needed."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote
from uuid import UUID

from calibrant import limits
from calibrant.errors import InvalidInputError, UnreadableError
from calibrant.formats.tables.base import Block, Record, Table
from calibrant.formats.tables.columns import Selection
from calibrant.formats.tables.typed import dense
from calibrant.rows.checks.columns import Column
from calibrant.schemas.options import TableOptions

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def pyarrow(module: str = "") -> Any:
    """Import pyarrow or one of its modules, or say which extra to install."""
    try:
        return import_module(f"pyarrow.{module}" if module else "pyarrow")
    except ImportError:
        raise InvalidInputError(
            'Parquet and Arrow need an extra: pip install ".[parquet]".'
        ) from None


@dataclass(frozen=True)
class ArrowBlock:
    numbers: Sequence[int]
    batch: Any

    def column(self, index: int) -> Column:
        """Convert one Arrow column to a NumPy array, or to a list where that would lose data."""
        array = self.batch.column(index)
        types = pyarrow().types
        if types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if types.is_timestamp(array.type):
            return array.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
        if types.is_fixed_size_binary(array.type) and array.type.byte_width == 16:
            return [cell and UUID(bytes=cell) for cell in array.to_pylist()]
        if not array.null_count and (types.is_floating(array.type) or types.is_integer(array.type)):
            return array.to_numpy()  # type: ignore[no-any-return]
        if types.is_floating(array.type):  # as Python's floats, a float32's 0.1 would gain digits
            numbers = array.to_numpy(zero_copy_only=False)
            nulls = array.is_null().to_pylist()
            return [None if null else number for number, null in zip(numbers, nulls, strict=True)]
        return list(map(dense, _values(array)))

    def records(self) -> list[Record]:
        return list(zip(*map(_values, self.batch.columns), strict=True))


def _values(array: Any) -> Any:
    """Convert an Arrow array to a list of Python values."""
    if getattr(array.type, "unit", None) == "ns":  # Python's own types end at microseconds
        array = array.cast(pyarrow().string() if "time" in str(array.type) else pyarrow().int64())
    return array.to_pylist()


class ArrowTable(Table):
    def __init__(
        self, batches: Callable[[int], Iterator[Any]], header: list[str], options: TableOptions
    ) -> None:
        self._batches = batches
        self.header = header
        self.options = options

    def _blocks(self, size: int, selection: Selection) -> Iterator[Block]:
        first = 1
        with _damage():
            for rows in filter(len, self._batches(size)):
                yield ArrowBlock(range(first, first + len(rows)), rows)
                first += len(rows)


def parquet_table(parts: Sequence[Path | IO[bytes]], options: TableOptions) -> ArrowTable:
    """Open Parquet files as one table. A folder named `country=BR` adds that column."""

    def opened(part: Path | IO[bytes]) -> tuple[Any, dict[str, str | None]]:
        folders = part.parent.parts if isinstance(part, Path) else ()
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        file = pyarrow("parquet").ParquetFile(part, pre_buffer=False)
        keys = {k: None if v == _NULL_PARTITION else v for k, v in pairs}
        return file, {k: v for k, v in keys.items() if k not in file.schema_arrow.names}

    def batches(size: int) -> Iterator[Any]:
        for part in parts:
            file, keys = opened(part)
            if [*file.schema_arrow.names, *keys] != header:
                raise InvalidInputError(f"{part} has other columns than the folder's first part.")
            for rows in file.iter_batches(size):
                for name, value in keys.items():
                    cell = pyarrow().scalar(value, pyarrow().string())
                    rows = rows.append_column(name, pyarrow().repeat(cell, len(rows)))
                yield rows

    with _damage():
        file, keys = opened(parts[0])
        header = [*file.schema_arrow.names, *keys]
    return ArrowTable(batches, header, options)


def parquet_body(content: bytes, options: TableOptions, most_bytes: int) -> ArrowTable:
    """Open a Parquet request body as a table.

    A few kilobytes can hold millions of equal cells, so the sizes are checked first.
    """
    with _damage():
        facts = pyarrow("parquet").read_metadata(io.BytesIO(content))
    limits.require(facts.num_rows, limits.ROWS, "rows")
    groups = list(map(facts.row_group, range(facts.num_row_groups)))
    cells = sum(g.column(k).num_values for g in groups for k in range(facts.num_columns))
    limits.require(cells, 2 * limits.SCORES, "cells")
    limits.require(sum(group.total_byte_size for group in groups), most_bytes, "bytes unpacked")
    return parquet_table([io.BytesIO(content)], options)


def arrow_table(stream: IO[bytes], options: TableOptions) -> ArrowTable:
    """Open a Feather file, or a Hugging Face dataset's Arrow stream, reading it whole."""
    ipc = pyarrow("ipc")
    content = stream.read()
    with _damage():
        table = (ipc.open_file if content.startswith(b"ARROW1") else ipc.open_stream)(
            content
        ).read_all()
    return ArrowTable(lambda size: iter(table.to_batches(size)), table.column_names, options)


@contextmanager
def _damage() -> Iterator[None]:
    """Report Arrow and I/O errors as a damaged file."""
    try:
        yield
    except (pyarrow().ArrowException, OSError) as error:
        raise UnreadableError(f"The file is damaged: {error}") from None
