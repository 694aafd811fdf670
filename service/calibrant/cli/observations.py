"""A model's stored observations, as a file that the other commands read."""

import tempfile
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any

import orjson

from calibrant.cli.calibrated_file import write_rows
from calibrant.cli.sources import Flags, connect
from calibrant.cli.writing import destination, require_writable
from calibrant.client import Client
from calibrant.errors import InvalidInputError
from calibrant.formats.tables.exported import BUILTIN, FEATURE, heading
from calibrant.formats.tables.text import escaped, inert
from calibrant.schemas.records import Observation


def export(
    model_id: str, wanted: Flags, output: Path | None, flags: Flags, *, as_json: bool
) -> None:
    """Download a model's stored observations, and write them as CSV or JSON."""
    require_writable(output)
    ending = output.suffix.lower() if output else ""
    if ending not in (("", ".json") if as_json else ("", ".csv")):
        raise InvalidInputError(
            f"--output ends in {ending}, but it must end in .csv, or in .json with --json."
        )
    with connect(flags) as client, destination(output) as stream:
        rows = _every(client, model_id, wanted)
        if as_json:
            stream.write(b'{"observations":[')
            for index, row in enumerate(rows):
                stream.write(b"," * (index > 0) + row.model_dump_json().encode())
            stream.write(b'],"next_cursor":null}\n')
        else:
            _write_csv(stream, map(_cells, rows))


def _every(client: Client, model_id: str, wanted: Flags) -> Iterator[Observation]:
    """Yield the model's observations that match the filters, fetching one page at a time."""
    cursor = None
    while True:
        page = client.observation_page(model_id, cursor=cursor, **wanted)
        yield from page.observations
        if (cursor := page.next_cursor) is None:
            return


def _cells(row: Observation) -> dict[str, Any]:
    """Flatten an observation into CSV cells, by column name."""
    cells: dict[str, Any] = {}
    for name in BUILTIN:
        value = getattr(row, name)
        value = value.isoformat() if isinstance(value, datetime) else value
        if isinstance(value, list):
            cells |= {f"{name}_{k}": cell for k, cell in enumerate(value)}
        elif value is not None:
            cells[name] = value
    for name, value in (row.segments or {}).items():
        cells[heading(name)] = value
    return cells | {FEATURE + name: value for name, value in (row.features or {}).items()}


def _write_csv(stream: IO[bytes], rows: Iterator[dict[str, Any]]) -> None:
    """Write rows as CSV, with every column that any row has.

    The columns are known only after the last row, so the rows wait in a temporary file.
    """
    names = dict.fromkeys(BUILTIN[:2])
    with tempfile.TemporaryFile() as spool:
        for cells in rows:
            names |= dict.fromkeys(cells)
            spool.write(orjson.dumps(cells, option=orjson.OPT_APPEND_NEWLINE))
        # These columns tell the file reader that this is an export, and that `count` holds counts.
        names |= dict.fromkeys(
            ["version", "censored", *(["positives"] if "count" in names else [])]
        )
        spool.seek(0)
        write_rows(stream, ",", [map(inert, names)])
        while part := list(map(orjson.loads, islice(spool, 1_000))):
            write_rows(
                stream, ",", ([escaped(cells.get(name)) for name in names] for cells in part)
            )
