"""A file's rows with their probabilities, as CSV, Parquet or JSON."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from calibrant.errors import InvalidInputError
from calibrant.formats.tables.arrow import ArrowBlock, pyarrow
from calibrant.formats.tables.base import Block, RecordBlock, Table
from calibrant.formats.tables.columns import fold
from calibrant.formats.tables.plain import PlainLines
from calibrant.formats.tables.text import FORMULA_STARTS, inert, undecodable
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats

Answers = Iterator[tuple[Block, Floats]]
"""Blocks of rows, each with its probabilities: one for each row, or one for each class."""
Writer = Callable[[IO[bytes], Table, Export, Answers], None]
_FORMAT_ENDINGS = {".csv", ".json", ".jsonl", ".gz", ".zip", ".parquet", ".npy", ".npz", ".xlsx"}


def writer_for(path: Path | None, *, as_json: bool) -> Writer:
    """Choose the JSON, Parquet or CSV writer, and refuse a file ending that contradicts it."""
    ending = path.suffix.lower() if path else ""
    kind = "JSON" if as_json else "Parquet" if ending == ".parquet" else "CSV"
    if ending in _FORMAT_ENDINGS and ending != f".{kind.lower()}":
        raise InvalidInputError(f"--output ends in {ending}, but the file would be plain {kind}.")
    return {"JSON": _write_json, "Parquet": _write_parquet, "CSV": _write_csv}[kind]


def _write_json(stream: IO[bytes], table: Table, export: Export, answers: Answers) -> None:
    """Write the JSON response that /calibrate would give for the whole file."""
    head = {"model_id": export.model_id, "version": export.version, "classes": export.classes}
    stream.write(orjson.dumps({**head, "probabilities": []}).removesuffix(b"]}"))
    for index, (_, probabilities) in enumerate(answers):
        numbers = orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        stream.write(b"," * (index > 0) + numbers)
    stream.write(b"]}\n")


def _new_columns(table: Table, export: Export, answers: Answers) -> tuple[list[str], Answers]:
    """Name the probability columns so that they do not clash with the table's header.

    The blocks are returned too, with an empty one added if the file has no rows.
    """
    none = np.empty(0 if export.space.task.binary else (0, len(export.classes)))
    first = next(answers, (RecordBlock((), []), none))
    flat = first[1].shape[1:] in ((), (1,))
    names = ["probability"] if flat else [f"probability_{c}" for c in export.classes]
    while set(map(fold, names)) & set(map(fold, table.header)):
        names = [f"calibrated_{name}" for name in names]
    return names, chain([first], answers)


def _write_parquet(stream: IO[bytes], table: Table, export: Export, answers: Answers) -> None:
    """Write the table's columns and the probabilities as Parquet.

    Columns from Parquet or Arrow keep their types, and those of other files stay text.
    """
    arrow = pyarrow()
    (names, answers) = _new_columns(table, export, answers)

    def batches() -> Iterator[Any]:
        for block, probabilities in answers:
            if isinstance(block, ArrowBlock):
                columns = block.batch.columns
            else:
                cells = list(zip(*block.records(), strict=True)) or [()] * len(table.header)
                texts = (
                    [None if cell is None else str(cell) for cell in column] for column in cells
                )
                try:
                    columns = [arrow.array(column, arrow.string()) for column in texts]
                except UnicodeError:
                    raise undecodable("A column for the Parquet file") from None
            by_class = probabilities.reshape(-1, len(names)).T
            added = (arrow.array(column, mask=np.isnan(column)) for column in by_class)
            yield arrow.table([*columns, *added], names=[*table.header, *names])

    first = next(rest := batches())
    # Floats are mostly distinct, so a dictionary of them only costs time.
    repeating = [field.name for field in first.schema if not arrow.types.is_floating(field.type)]
    with (
        pyarrow("parquet").ParquetWriter(stream, first.schema, use_dictionary=repeating) as file,
        ThreadPoolExecutor(1) as background,
    ):
        written = background.submit(file.write_table, first)
        for rows in rest:
            written.result()
            if rows.schema != first.schema:
                raise InvalidInputError("The folder's parts give a column different types.")
            written = background.submit(file.write_table, rows)
        written.result()


def _write_csv(stream: IO[bytes], table: Table, export: Export, answers: Answers) -> None:
    """Write the table's columns and the probabilities, with its delimiter and decimal mark."""
    names, answers = _new_columns(table, export, answers)
    delimiter = table.delimiter if len(table.header) > 1 or table.decimal_comma else ","
    write_rows(stream, delimiter, [map(inert, [*table.header, *names])])
    for block, probabilities in (answer for answer in answers if answer[0].numbers):
        values = probabilities.ravel() if len(names) == 1 else probabilities
        text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode().strip("[]")
        text = text.replace("],[" if names[1:] else ",", "\n").replace(",", " ")
        text = text.replace("null", "")
        text = text.replace(".", ",") if table.decimal_comma else text
        if isinstance(block, PlainLines) and _can_be_copied(block.text, table):
            parts = [delimiter, delimiter, delimiter, "\r\n"] * len(block.numbers)
            parts[::4] = block.text[:-1].split("\n")
            parts[2::4] = text.replace(" ", delimiter).split("\n")
            stream.write("".join(parts).encode(errors="surrogateescape"))
        else:
            pairs = zip(block.records(), text.split("\n"), strict=True)
            write_rows(stream, delimiter, ([*map(inert, r), *line.split(" ")] for r, line in pairs))


def _can_be_copied(text: str, table: Table) -> bool:
    """Say whether CSV lines can be copied as is: no cell needs quotes or looks like a formula."""
    if table.decimal_comma and table.delimiter == ",":
        return False
    edge = f"[\n{re.escape(table.delimiter)}]"
    if len(table.header) == 1 and not table.decimal_comma and "," in text:
        return False
    risky = [c for c in FORMULA_STARTS[:-1] if c != table.delimiter and c in text]
    number = rf"(?<=-)\d+(?:[.,]\d+)?(?:[eE][+-]?\d{{1,4}})?{edge}"
    return not any(
        re.search(rf"{re.escape(c)}(?<={edge}.)(?!{number})", f"\n{text}") for c in risky
    )


def write_rows(stream: IO[bytes], delimiter: str, rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    stream.write(text.getvalue().encode(errors="surrogateescape"))  # unread bytes pass through
