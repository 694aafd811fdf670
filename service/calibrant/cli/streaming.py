"""`calibrate` and `observe`: a chunk at a time, so that a file of any size fits in memory."""

import hashlib
import sys
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from calibrant.cli import writing
from calibrant.cli.calibrated_file import Answers, writer_for
from calibrant.cli.flags import printable
from calibrant.cli.sources import Flags, columns_of, connect, counted, on_disk, options_of, table_of
from calibrant.client import Client
from calibrant.errors import ConflictError, InvalidInputError, listed, quote
from calibrant.formats.files import parts_of
from calibrant.formats.forms import CALIBRATE, OBSERVE
from calibrant.formats.payload import by_kind
from calibrant.formats.tables.base import Chunk, Table
from calibrant.library import load
from calibrant.maps.export import Export, read_export
from calibrant.maps.gaps import Gaps
from calibrant.numerics.arrays import Booleans
from calibrant.rows.checking import read_observations, read_rows, read_with_blanks, with_blanks
from calibrant.rows.container import Rows
from calibrant.rows.segments import Categories
from calibrant.rows.space import Space
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import Ingested, conflicting_ids
from calibrant.schemas.options import CalibrateOptions, ObserveOptions, ScoreOptions

Batch = tuple[Rows, str | None]
"""Rows to send, and the tag of their classifier."""


def calibrate(
    file: Path,
    output: Path | None,
    given: Flags,
    flags: Flags,
    *,
    record: bool,
    skip_missing: bool,
    as_json: bool,
) -> None:
    """Write a file's rows with their calibrated probabilities, a chunk at a time.

    ``given`` names a model in the service, or the path of an exported ``calibrator``.
    """
    saved = given.pop("calibrator")
    writing.require_writable(output, file, saved)
    write = writer_for(output, as_json=as_json)
    # An `id` column alone stores nothing: trying a model on a file must not feed its monitor.
    record = record or bool(flags["id_column"])
    if saved and (record or given["version"] or given["classifier"]):
        raise InvalidInputError(
            "--record, --id-column, --version and --classifier need a MODEL, not --calibrator."
        )
    required = ("scores", "ids") if record else ("scores",)
    fields = CALIBRATE.fields if record else ("scores", "segments", "features")
    with ExitStack() as stack:
        table = stack.enter_context(table_of(file, flags, CALIBRATE))
        if saved:
            export = load(saved)._export
            space = Space.resolve(options_of(ScoreOptions, given, table), export.space)
        else:
            client = stack.enter_context(connect(flags))
            export, space = _pinned(client, options_of(CalibrateOptions, given, table))

        def read(chunk: Chunk) -> tuple[Rows, Booleans]:
            if skip_missing:
                return chunk.payload.validate(read_with_blanks, space)
            return chunk.payload.validate(read_rows, space), np.ones(len(chunk), bool)

        if record:
            deque(map(read, counted(table.chunks(fields, required), "Checking")), maxlen=0)
        chunks = table.chunks(fields, required)
        unseen = Counter[str]()

        def answers() -> Answers:
            for index, chunk in enumerate(counted(chunks, "Calibrating")):
                rows, is_scored = read(chunk)
                gaps = export.gaps_in(rows)
                unseen.update(gaps.unseen_segments)
                if not index:
                    _warn(gaps._replace(unseen_segments={}))
                # Applied here: a call to /calibrate would count an old file's scores as traffic.
                probabilities = rows.source.shaped(export.apply(rows), by_class=True)
                if record and len(rows):
                    client.calibrate(given["model_id"], **columns_of(rows), version=export.version)
                yield chunk.block, with_blanks(probabilities, is_scored)

        with writing.destination(output) as stream:
            write(stream, table, export, answers())
    _warn(Gaps([], dict(unseen), []))


def _warn(gaps: Gaps) -> None:
    """Warn on standard error about missing columns and unseen segment values."""
    flags = {
        "missing_segments": " See --segment-column.",
        "missing_features": " See --feature-column.",
    }
    for notice in gaps.notices():
        print(f"Warning: {printable(notice.detail)}{flags.get(notice.code, '')}", file=sys.stderr)


def _pinned(client: Client, options: CalibrateOptions) -> tuple[Export, Space]:
    """Download the version to apply, and return it with the description of its valid scores.

    It is fetched once, so that a promotion halfway through cannot mix two versions in one file.
    """
    model = client.model(options.model_id)
    tag = options.classifier
    number = options.version or (model.classifiers.get(tag) if tag else model.active_version)
    if tag:
        client.calibrate(model.model_id, [], version=number, classifier=tag)  # checks the tag
    if number is None:
        raise ConflictError(
            f'Model "{model.model_id}" has no active version. Name one with --version.'
        )
    export = read_export(client.export(model.model_id, number))
    known = Space.of(model)
    known = replace(known, score_range=export.space.score_range or known.score_range)
    known = replace(known, later_columns=export.space.score_columns)
    return export, Space.resolve(options, known)


def observe(model_id: str, file: Path, given: Flags, flags: Flags) -> Ingested:
    """Check a whole file, then send its rows as observations in batches, and total the counts."""
    with (
        on_disk(file) as file,
        connect(flags) as client,
        table_of(file, flags, OBSERVE) as table,
    ):
        model = client.model(model_id)
        options = options_of(ObserveOptions, given, table)
        space = Space.resolve(options, Space.of(model))
        digest = _digest(file)
        named: set[str] = set()
        reads_tags = model.classifiers and not (options.classifier or options.version)

        def batches(doing: str) -> Iterator[Batch]:
            start = 0
            for chunk in counted(table.chunks(OBSERVE.fields, ()), doing):
                tags = Categories.of(_tags(table, chunk) if reads_tags else [None] * len(chunk))
                named.update(tags.values)
                for payload, places in by_kind(chunk.payload, tags.codes + 1):
                    rows = payload.validate(read_observations, space)
                    # Default IDs come from the file's hash, so a second run stores nothing twice.
                    rows.ids = rows.ids or [f"{digest}-{row:09d}" for row in start + places]
                    yield rows, tags[places[:1]].cells()[0]
                start += len(chunk)

        deque(batches("Checking"), maxlen=0)  # a bad line anywhere stores nothing
        if named & model.classifiers.keys() and (unknown := named - model.classifiers.keys()):
            raise InvalidInputError(
                f"The column classifier names {listed(map(quote, sorted(unknown)))}, for which no "
                "version has been active. Fit one with that tag, or give all rows a --classifier."
            )
        totals: Counter[str] = Counter()
        notices: dict[str, Notice] = {}
        sent = 0
        columns = None
        for rows, tag in _ahead(batches("Sending")):
            counts = client.observe(
                model_id,
                **columns_of(rows),
                classifier=tag if tag in model.classifiers else options.classifier,
                version=options.version,
            )
            totals.update(counts.model_dump(exclude={"warnings", "columns"}))
            for notice in counts.warnings:
                if notice.code == "conflicting_ids" and notice.row is not None and rows.ids:
                    notice = conflicting_ids(sent + notice.row, rows.ids[notice.row])
                notices.setdefault(notice.code, notice)
            sent = sent + len(rows)
            columns = rows.source.columns
    return Ingested(**totals, columns=columns, warnings=list(notices.values()))


def _tags(table: Table, chunk: Chunk) -> list[str | None]:
    """Read each row's classifier tag from the column of that name, if the file has one."""
    headings = [name.strip().lower() for name in table.header]
    if "classifier" not in headings:
        return [None] * len(chunk)
    cells = chunk.block.column(headings.index("classifier"))
    return [None if cell is None else str(cell).strip() or None for cell in cells]


def _digest(path: Path) -> str:
    """Return a short hash of the contents of a file, or of a folder's parts."""
    digest = hashlib.sha256()
    for part in parts_of(path) if path.is_dir() else [path]:
        with part.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()[:16]


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the batches, reading the next on a thread while the caller sends the current one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while batch := coming.result():
            coming = reader.submit(next, batches, None)
            yield batch
