"""`calibrate` and `observe`: a chunk at a time, so that a file of any size fits in memory."""

import hashlib
import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from calibrant.cli import writing
from calibrant.cli.sources import Flags, columns_of, connect, counted, options_of, table_of
from calibrant.errors import ConflictError, listed, quote
from calibrant.formats.forms import CALIBRATE, OBSERVE
from calibrant.maps.export import read_export
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import Ingested
from calibrant.schemas.options import CalibrateOptions, ObserveOptions
from calibrant.validation import Batch, Space, read_batch, read_observations


def calibrate(
    file: Path, output: Path | None, given: Flags, flags: Flags, *, record: bool, as_json: bool
) -> None:
    writing.require_writable(output, file)
    writing.require_fitting_name(output, as_json=as_json)
    # An `id` column alone stores nothing: trying a model on a file must not feed its monitor.
    record = record or bool(flags["id_column"])
    required = ("scores", "ids") if record else ("scores",)
    fields = CALIBRATE.fields if record else ("scores", "segments")
    with connect(flags) as client, table_of(file, flags, CALIBRATE) as table:
        options = options_of(CalibrateOptions, given, table)
        model = client.model(options.model_id)
        # Pinned, so that a promotion halfway through cannot mix two versions in one file.
        tag = options.classifier
        number = options.version or (model.classifiers.get(tag) if tag else model.active_version)
        if tag:
            client.calibrate(model.model_id, [], version=number, classifier=tag)  # is it known?
        if number is None:
            raise ConflictError(
                f'Model "{model.model_id}" has no active version. Name one with --version.'
            )
        version = client.version(model.model_id, number)
        export = read_export(client.export(model.model_id, number))
        known = Space.of_model(model)
        space = Space.resolve(
            options, replace(known, score_range=export.space.score_range or known.score_range)
        )
        if record:
            checked = counted(table.chunks(fields, required), "Checking")
            deque((chunk.payload.validate(read_batch, space) for chunk in checked), maxlen=0)
        chunks = table.chunks(fields, required)

        def answers() -> writing.Answers:
            for index, chunk in enumerate(counted(chunks, "Calibrating")):
                batch = chunk.payload.validate(read_batch, space)
                # Applied here: a call to /calibrate would count an old file's scores as traffic.
                if (missing := export.match_segments(batch)) and not index:
                    names = listed(map(quote, missing))
                    print(
                        f"Warning: the version's segments {names} were not given: see "
                        "--segment-column.",
                        file=sys.stderr,
                    )
                probabilities = export.apply(batch)
                if record:
                    client.calibrate(model.model_id, **columns_of(batch), version=number)
                yield chunk.block, batch.shaped(probabilities, by_class=True)

        with writing.destination(output) as stream:
            if as_json:
                writing.write_answer(stream, version, answers())
            else:
                writing.write_table(stream, table, version, answers())


def observe(model_id: str, file: Path, given: Flags, flags: Flags) -> Ingested:
    with connect(flags) as client, table_of(file, flags, OBSERVE) as table:
        known = Space.of_model(client.model(model_id))
        options = options_of(ObserveOptions, given, table)
        space = Space.resolve(options, known)

        def batches(doing: str) -> Iterator[Batch]:
            for chunk in counted(table.chunks(OBSERVE.fields, ()), doing):
                yield chunk.payload.validate(read_observations, space)

        deque(batches("Checking"), maxlen=0)  # a bad line anywhere stores nothing
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:16]
        totals: Counter[str] = Counter()
        notices: dict[str, Notice] = {}
        sent, columns = 0, None
        for batch in batches("Sending"):
            # Rows without IDs are named after the file's contents, so a second run repeats them.
            batch.ids = batch.ids or [f"{digest}-{row:09d}" for row in range(sent, sent + batch.n)]
            counts = client.observe(model_id, **columns_of(batch), classifier=options.classifier)
            totals.update(counts.model_dump(exclude={"warnings", "columns"}))
            notices |= {notice.code: notice for notice in (*batch.notices, *counts.warnings)}
            sent, columns = sent + batch.n, batch.columns
    return Ingested(**totals, columns=columns, warnings=list(notices.values()))
