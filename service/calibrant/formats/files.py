"""A file on disk as a table, by the ending of its name."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from calibrant.errors import InvalidInputError, UnreadableError, UnsupportedTypeError
from calibrant.formats.arrays import read_npy, read_npz
from calibrant.formats.json_body import parse_plainly
from calibrant.formats.tables.base import Table
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.formats.tables.typed import ColumnTable, ParquetTable, RecordTable, json_lines
from calibrant.schemas.options import TableOptions

_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


@contextmanager
def open_table(path: Path, options: TableOptions) -> Iterator[Table]:
    name = path.name.lower()
    ending = Path(name.removesuffix(".gz")).suffix
    if ending in _WORKBOOKS:
        raise UnsupportedTypeError(f"{path.name} is a workbook. Save its sheet as CSV.")
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path} is not a regular file, which is needed to read it twice.")
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as stream:
            yield _table(cast(IO[bytes], stream), ending, options)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UnreadableError(f"{path.name} is not a whole gzip file: {error}.") from None


def _table(stream: IO[bytes], ending: str, options: TableOptions) -> Table:
    if ending in (".jsonl", ".ndjson"):
        return json_lines(stream, options)
    if ending in (".parquet", ".pq"):
        return ParquetTable(stream, options)
    if ending == ".npy":
        return ColumnTable({"score": read_npy(stream.read(), "The file")}, options)
    if ending == ".npz":
        return ColumnTable(read_npz(stream.read(), sys.maxsize), options)
    if ending != ".json":
        return DelimitedTable(stream, options)
    document = parse_plainly(stream.read(), "The file")
    if isinstance(document, dict):
        return ColumnTable(document, options)
    records = document if isinstance(document, list) else [document]
    return RecordTable(lambda: enumerate(records, 1), options, "Row")
