"""What the commands that read a file share."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from calibrant.client import Client
from calibrant.formats.bodies import Chosen, Form
from calibrant.formats.files import open_table
from calibrant.formats.query import read_option
from calibrant.formats.tables.base import Chunk, Table
from calibrant.rows import NO_LABEL, Batch
from calibrant.schemas.options import FitOptions, ReportOptions, TableOptions

Flags = dict[str, Any]
_MARKS = np.array([False, True, None])
_EVERY_OPTION = FitOptions.model_fields.keys() | ReportOptions.model_fields.keys()


def connect(flags: Flags) -> Client:
    return Client(flags["url"], flags["api_key"])


@contextmanager
def on_disk(file: Path) -> Iterator[Path]:
    """`-` is standard input. It is copied, because a file may have to be read twice."""
    if str(file) != "-":
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "input")).open("wb") as stream:
            shutil.copyfileobj(sys.stdin.buffer, stream)
        yield copy


@contextmanager
def table_of(file: Path, flags: Flags, form: Form[Any]) -> Iterator[Table]:
    chosen = {name: value for name, value in flags.items() if name in TableOptions.model_fields}
    with on_disk(file) as path, open_table(path, form.table_options(chosen)) as table:
        yield table


def options_of(kind: type[Chosen], flags: Flags, table: Table) -> Chosen:
    """The flags that were given, over the options that the file carries for this command."""
    for_others = (_EVERY_OPTION - kind.model_fields.keys()) | {"model_id", "version"}
    embedded = {name: value for name, value in table.embedded.items() if name not in for_others}
    given = {
        name: read_option(name, value, {"array"}) if isinstance(value, list) else value
        for name, value in flags.items()
        if value is not None
    }
    return kind.read(embedded | given)


def columns_of(batch: Batch) -> dict[str, Any]:
    """A checked batch, as the client's arguments."""
    labels: Any = None
    if batch.space.multilabel and len(batch.labels):
        labels = np.where(batch.labels < 0, np.nan, batch.labels)
    elif len(batch.labels) and batch.positives is None:
        classes = [*batch.space.classes, None]  # NO_LABEL is -1, which picks the last
        plain = batch.labels.min() >= 0 and len(set(map(type, classes))) == 2
        names = np.array(classes[:-1]) if plain else np.array(classes, object)
        labels = names[batch.labels.clip(NO_LABEL)]
    columns = {
        "scores": batch.arrangement and batch.arrangement.given,
        "columns": batch.columns,
        "labels": labels,
        "weights": batch.weights,
        "ids": batch.ids,
        "segments": batch.segments,
        "groups": batch.groups,
        "counts": batch.counts,
        "positives": batch.positives,
        "censored": None if batch.censored is None else _MARKS[batch.censored],
        "timestamps": None if batch.timestamps is None else batch.timestamps.astype("M8[us]"),
    }
    return {field: values for field, values in columns.items() if values is not None}


def working(doing: str) -> Live:
    """A spinner on standard error, where that is a terminal. Standard output is left alone."""
    spinner, console = Spinner("dots", doing), Console(stderr=True)
    return Live(spinner, console=console, transient=True, redirect_stdout=False)


def counted(chunks: Iterator[Chunk], doing: str) -> Iterator[Chunk]:
    rows = 0
    with working(doing) as live:
        for chunk in chunks:
            yield chunk
            rows += len(chunk)
            live.update(Spinner("dots", f"{doing}: {rows:,} rows"))
