"""Files that commands write."""

import csv
import io
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from calibrant.cli.sources import Flags, connect
from calibrant.errors import InvalidInputError
from calibrant.formats.tables.base import Block, Records, Table
from calibrant.formats.tables.columns import fold
from calibrant.formats.tables.numbers import is_number
from calibrant.numerics.arrays import Floats
from calibrant.schemas.models import Version

Answers = Iterator[tuple[Block, Floats]]
"""Rows, and their probabilities: flat, or in the order of the classes."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_FORMAT_ENDINGS = {".csv", ".json", ".jsonl", ".gz", ".zip", ".parquet", ".npy", ".npz", ".xlsx"}


@contextmanager
def destination(path: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, or a file that appears whole or not at all."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # /dev/null, or a pipe
        with path.open("wb") as stream:
            yield stream
    else:
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def require_writable(path: Path | None, *inputs: Path | None) -> None:
    """Called before any work."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        why = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise InvalidInputError(f"The output {path} {why}.")
    for source in (source for source in inputs if source and source.exists()):
        if (path.exists() and path.samefile(source)) or source.resolve() in path.resolve().parents:
            raise InvalidInputError(f"The output {path} would overwrite the input. Name another.")


def require_fitting_name(path: Path | None, *, as_json: bool) -> None:
    ending, kind = path.suffix.lower() if path else "", "JSON" if as_json else "CSV"
    if ending in _FORMAT_ENDINGS and ending != f".{kind.lower()}":
        raise InvalidInputError(f"--output ends in {ending}, but the file would be plain {kind}.")


def write_answer(stream: IO[bytes], version: Version, answers: Answers) -> None:
    """The answer that /calibrate would give to the whole file."""
    head = version.model_dump(include={"model_id", "version", "classes"})
    stream.write(orjson.dumps({**head, "probabilities": []}).removesuffix(b"]}"))
    for index, (_, probabilities) in enumerate(answers):
        numbers = orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        stream.write(b"," * (index > 0) + numbers)
    stream.write(b"]}\n")


def write_table(stream: IO[bytes], table: Table, version: Version, answers: Answers) -> None:
    """The table's own columns, with its delimiter and decimal mark, and then the probabilities."""
    first = next(
        answers,
        (Records((), []), np.empty((0, len(version.classes)) if version.classes[2:] else 0)),
    )
    names = (
        ["probability"]
        if first[1].shape[1:] in ((), (1,))
        else [f"probability_{c}" for c in version.classes]
    )
    while set(map(fold, names)) & set(map(fold, table.header)):
        names = [f"calibrated_{name}" for name in names]
    _write_rows(stream, table, [map(_inert, [*table.header, *names])])
    for block, probabilities in chain([first], answers) if first[0].numbers else ():
        records = block.records()
        numbers = orjson.dumps(
            probabilities.reshape(len(records), -1), option=orjson.OPT_SERIALIZE_NUMPY
        )
        text = numbers[2:-2].decode().replace("],[", "\n").replace(",", " ")
        lines = (text.replace(".", ",") if table.decimal_comma else text).split("\n")
        rows = (
            [*map(_inert, record), *line.split()]
            for record, line in zip(records, lines, strict=True)
        )
        _write_rows(stream, table, rows)


def _write_rows(stream: IO[bytes], table: Table, rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO()
    shows_delimiter = len(table.header) > 1 or table.decimal_comma
    csv.writer(text, delimiter=table.delimiter if shows_delimiter else ",").writerows(rows)
    stream.write(text.getvalue().encode())


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that begins like a formula. An apostrophe keeps it text."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not is_number(cell):
        return f"'{cell}"
    return cell


def export(
    model_id: str, version: int | None, form: str, output: Path | None, flags: Flags
) -> None:
    require_writable(output)
    with connect(flags) as client:
        document = client.export(model_id, version)
    if form == "json":
        with destination(output) as stream:
            stream.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
        return

    import joblib

    from calibrant.sklearn import CalibratorTransformer

    output = output or Path(f"{model_id}.joblib")
    with destination(output) as stream:
        joblib.dump(CalibratorTransformer(document), stream)
    print(f"Wrote {output}.")
