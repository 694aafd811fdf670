"""What the commands that read a file share."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from calibrant.client import Client
from calibrant.formats.bodies import Chosen, Form
from calibrant.formats.files import open_table
from calibrant.formats.query import read_option
from calibrant.formats.tables.base import Chunk, Table
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.checks.metadata import as_datetimes
from calibrant.rows.container import Rows
from calibrant.rows.fields import FIELDS
from calibrant.schemas.options import FitOptions, ReportOptions, TableOptions

Flags = dict[str, Any]
_MARKS = np.array([False, True, None])
_EVERY_OPTION = FitOptions.model_fields.keys() | ReportOptions.model_fields.keys()


def connect(flags: Flags) -> Client:
    return Client(flags["url"], flags["api_key"])


@contextmanager
def on_disk(file: Path) -> Iterator[Path]:
    """Yield a path to the file, where `-` is standard input.

    Standard input is copied to a temporary file, because it may have to be read twice.
    """
    if str(file) != "-":
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "input")).open("wb") as stream:
            shutil.copyfileobj(sys.stdin.buffer, stream)
        yield copy


@contextmanager
def table_of(file: Path, flags: Flags, form: Form[Any]) -> Iterator[Table]:
    """Open a file as a table, read as the flags say: its columns, sheet, encoding and so on."""
    chosen = {name: value for name, value in flags.items() if name in TableOptions.model_fields}
    with on_disk(file) as path, open_table(path, form.table_options(chosen)) as table:
        yield table


def options_of(kind: type[Chosen], flags: Flags, table: Table) -> Chosen:
    """Build a command's options from those embedded in the file, overridden by the given flags."""
    for_others = (_EVERY_OPTION - kind.model_fields.keys()) | {"model_id", "version"}
    embedded = {name: value for name, value in table.embedded.items() if name not in for_others}
    given = {
        name: read_option(name, value, {"array"}) if isinstance(value, list) else value
        for name, value in flags.items()
        if value is not None
    }
    return kind.read(embedded | given)


def columns_of(rows: Rows) -> dict[str, Any]:
    """Convert checked rows to the keyword arguments of a client call."""
    columns = {name: column for name, column in rows.columns().items() if name in FIELDS}
    for name, column in columns.items():
        if FIELDS[name].kind == "mark":
            columns[name] = _MARKS[column]
        elif FIELDS[name].kind == "time":
            columns[name] = as_datetimes(column)
    if rows.source.scores is not None:
        columns["scores"] = rows.source.scores
    if columns.pop("labels", None) is not None and rows.positives is None:
        columns["labels"] = _class_names(rows)
    return columns | {"columns": rows.source.columns}


def _class_names(rows: Rows) -> NDArray[Any]:
    """Convert the rows' label indexes back to class names, with None for a missing label."""
    classes = rows.space.outcomes
    if rows.labels.min() >= 0 and len(set(map(type, classes))) == 1:
        return np.array(classes).take(rows.labels)
    # NO_LABEL is -1, which picks the None at the end.
    return np.array([*classes, None], object).take(rows.labels.clip(NO_LABEL))


def working(doing: str) -> Live:
    """Return a spinner that shows on standard error, if that is a terminal.

    Standard output is left alone.
    """
    spinner = Spinner("dots", doing)
    console = Console(stderr=True)
    return Live(spinner, console=console, transient=True, redirect_stdout=False)


def counted(chunks: Iterator[Chunk], doing: str) -> Iterator[Chunk]:
    """Yield the chunks, while a spinner shows how many rows are done."""
    rows = 0
    with working(doing) as live:
        for chunk in chunks:
            yield chunk
            rows += len(chunk)
            live.update(Spinner("dots", f"{doing}: {rows:,} rows"))
