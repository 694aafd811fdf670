"""`calibrate` and `observe`: a chunk at a time, so that a file of any size fits in memory."""

import hashlib
import sys
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from calibrant.cli import writing
from calibrant.cli.calibrated_file import Answers, writer_for
from calibrant.cli.flags import printable
from calibrant.cli.sources import Flags, columns_of, connect, counted, on_disk, options_of, table_of
from calibrant.client import Client
from calibrant.errors import ConflictError, InvalidInputError, listed, quote
from calibrant.formats.forms import CALIBRATE, OBSERVE
from calibrant.formats.payload import by_kind
from calibrant.library import load
from calibrant.maps.export import Export, read_export
from calibrant.rows.checking import read_observations, read_rows
from calibrant.rows.container import Rows
from calibrant.rows.space import Space
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import Ingested, conflicting_ids
from calibrant.schemas.options import CalibrateOptions, ObserveOptions, ScoreOptions
from calibrant.text.warnings import unseen_segments


def calibrate(
    file: Path, output: Path | None, given: Flags, flags: Flags, *, record: bool, as_json: bool
) -> None:
    """``given`` names a model, or the file of a ``calibrator``."""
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
    fields = CALIBRATE.fields if record else ("scores", "segments")
    with ExitStack() as stack:
        table = stack.enter_context(table_of(file, flags, CALIBRATE))
        if saved:
            export = load(saved)._export
            space = Space.resolve(options_of(ScoreOptions, given, table), export.space)
        else:
            client = stack.enter_context(connect(flags))
            export, space = _pinned(client, options_of(CalibrateOptions, given, table))
        if record:
            checked = counted(table.chunks(fields, required), "Checking")
            deque((chunk.payload.validate(read_rows, space) for chunk in checked), maxlen=0)
        chunks = table.chunks(fields, required)
        unseen = Counter[str]()

        def answers() -> Answers:
            for index, chunk in enumerate(counted(chunks, "Calibrating")):
                rows = chunk.payload.validate(read_rows, space)
                # Applied here: a call to /calibrate would count an old file's scores as traffic.
                unseen.update(export.unseen_segments(rows))
                if (missing := export.missing_segments(rows)) and not index:
                    names = listed(map(quote, missing))
                    print(
                        f"Warning: the version's segments {names} were not given: see "
                        "--segment-column.",
                        file=sys.stderr,
                    )
                probabilities = export.apply(rows)
                if record:
                    client.calibrate(given["model_id"], **columns_of(rows), version=export.version)
                yield chunk.block, rows.source.shaped(probabilities, by_class=True)

        with writing.destination(output) as stream:
            write(stream, table, export, answers())
    if notice := unseen_segments(unseen):
        print(f"Warning: {printable(notice.detail)}", file=sys.stderr)


def _pinned(client: Client, options: CalibrateOptions) -> tuple[Export, Space]:
    """One version, so that a promotion halfway through cannot mix two in one file."""
    model = client.model(options.model_id)
    tag = options.classifier
    number = options.version or (model.classifiers.get(tag) if tag else model.active_version)
    if tag:
        client.calibrate(model.model_id, [], version=number, classifier=tag)  # is it known?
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
    with (
        on_disk(file) as file,
        connect(flags) as client,
        table_of(file, flags, OBSERVE) as table,
    ):
        known = Space.of(client.model(model_id))
        options = options_of(ObserveOptions, given, table)
        space = Space.resolve(options, known)

        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:16]

        def batches(doing: str) -> Iterator[Rows]:
            start = 0
            for chunk in counted(table.chunks(OBSERVE.fields, ()), doing):
                for payload, places in by_kind(chunk.payload):
                    rows = payload.validate(read_observations, space)
                    # Named after the file's contents, so that a second run repeats them.
                    rows.ids = rows.ids or [f"{digest}-{row:09d}" for row in start + places]
                    yield rows
                start += len(chunk)

        deque(batches("Checking"), maxlen=0)  # a bad line anywhere stores nothing
        totals: Counter[str] = Counter()
        notices: dict[str, Notice] = {}
        sent = 0
        columns = None
        for rows in _ahead(batches("Sending")):
            counts = client.observe(
                model_id,
                **columns_of(rows),
                classifier=options.classifier,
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


def _ahead(batches: Iterator[Rows]) -> Iterator[Rows]:
    """Reads the next batch while the service stores this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while rows := coming.result():
            coming = reader.submit(next, batches, None)
            yield rows
