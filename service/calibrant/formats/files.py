"""A file on disk as a table, by what it holds."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from calibrant.errors import InvalidInputError, UnreadableError, UnsupportedTypeError, listed
from calibrant.formats.arrays import read_npy, read_npz
from calibrant.formats.signatures import kind_of
from calibrant.formats.tables.arrow import arrow_table, parquet_table
from calibrant.formats.tables.base import Table
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.formats.tables.typed import ColumnTable, json_table
from calibrant.formats.tables.workbook import read_workbook
from calibrant.schemas.options import TableOptions

_UNPACKERS: dict[str, Callable[..., Any]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


_LOGS = {
    "_delta_log": "a Delta Lake table",
    "metadata/*.metadata.json": "an Iceberg table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
}


@contextmanager
def open_table(path: Path, options: TableOptions) -> Iterator[Table]:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InvalidInputError(f"{path} is not a regular file, which is needed to read it twice.")
    try:
        with ExitStack() as stack:
            if path.is_dir():
                yield stack.enter_context(_open_folder(path, options))
                return
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            if unpack := _UNPACKERS.get(kind_of(stream)):
                stream = stack.enter_context(unpack(stream))
            yield _table(stream, options)
    except (gzip.BadGzipFile, lzma.LZMAError, EOFError, zlib.error) as error:
        raise UnreadableError(f"{path.name} is not a whole compressed file: {error}.") from None


def _table(stream: IO[bytes], options: TableOptions) -> Table:
    """Open a stream with the table reader for the format that its first bytes show."""
    kind = kind_of(stream)
    if kind == "JSON":
        return json_table(stream, options)
    if kind == "Parquet":
        return parquet_table([stream], options)
    if kind == "Arrow":
        return arrow_table(stream, options)
    if kind == "NumPy":
        return ColumnTable({"score": read_npy(stream.read(), "The file")}, options)
    if "workbook" not in kind:
        return DelimitedTable(stream, options)
    names = zipfile.ZipFile(stream).namelist() if zipfile.is_zipfile(stream) else []
    stream.seek(0)
    if names and all(name.endswith(".npy") for name in names):
        return ColumnTable(read_npz(stream.read(), sys.maxsize), options)
    return read_workbook(stream, options)


@contextmanager
def _open_folder(folder: Path, options: TableOptions) -> Iterator[Table]:
    """Open a folder of Parquet, CSV or JSON Lines parts as one table.

    Parts of text are joined into one temporary file, with the header once.
    """
    parts = parts_of(folder)
    with ExitStack() as stack:
        kinds = set()
        joined = stack.enter_context(tempfile.TemporaryFile())
        header = None
        for part in parts:
            with part.open("rb") as packed:
                unpack = _UNPACKERS.get(kind_of(packed))
                stream = unpack(packed) if unpack else packed
                kinds.add(kind := kind_of(stream))
                if kind in ("text", "JSON"):
                    _require_a_part(part, folder)
                    first = stream.readline()
                    header = header or first
                    is_repeat = kind == "text" and joined.tell() and first == header
                    joined.write(b"" if is_repeat else first)
                    shutil.copyfileobj(stream, joined)
                    joined.write(b"\n")
        if kinds not in ({"Parquet"}, {"text"}, {"JSON"}):
            raise InvalidInputError(
                f"{folder} holds {listed(sorted(kinds))}, but the parts of a table must all be "
                "Parquet, CSV or JSON Lines. Name one file."
            )
        yield parquet_table(parts, options) if kinds == {"Parquet"} else _table(joined, options)


def _require_a_part(part: Path, folder: Path) -> None:
    """Refuse a text file unless it is named part-* and lies directly in the folder.

    Any folder may hold unrelated CSV files. Only those of one table are named as parts.
    """
    if not part.name.startswith("part-") or part.parent != folder:
        raise InvalidInputError(
            f"{folder} is a folder, and {part.relative_to(folder)} in it is not Parquet, nor one "
            "of its own files named part-*. Name one file."
        )


def parts_of(folder: Path) -> list[Path]:
    """The files of a folder as Spark writes it, without its markers and checksums."""
    _refuse_a_table_with_a_log(folder)
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    parts = sorted(folder / f for f in files if not any(part[0] in "._" for part in f.parts))
    if not (parts := [part for part in parts if part.stat().st_size]):
        raise InvalidInputError(f"{folder} is a folder without Parquet or CSV parts.", "empty_file")
    return parts


def _refuse_a_table_with_a_log(folder: Path) -> None:
    """Refuse a folder whose valid parts are listed in a log, as in Delta Lake or Iceberg.

    Such a folder keeps parts that the log has removed. A partition's log is in a folder above.
    """
    root = folder.resolve()
    while "=" in root.name or (root.name == "data" and (root.parent / "metadata").is_dir()):
        root = root.parent
    for pattern, kind in _LOGS.items():
        if any(root.glob(pattern)):
            raise UnsupportedTypeError(
                f"{folder} is {kind}, whose log says which of its parts still count. Read it with "
                "Spark or DuckDB, write the rows to a new folder as plain Parquet, and name that."
            )
