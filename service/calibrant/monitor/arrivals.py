"""Storing the observations of several requests in one transaction, each with its own answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calibrant.errors import CalibrantError, ConflictError, quote
from calibrant.monitor.ingest import Progress, ingest
from calibrant.monitor.late_labels import OTHER_SCORE, OUTCOMES
from calibrant.monitor.model_monitor import ModelMonitor
from calibrant.registry.idempotency import Caller
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import Ingested
from calibrant.store import replies
from calibrant.validation import Batch
from calibrant.validation.parts import Part
from calibrant.validation.reshaping import columns_of, concatenate

_NO_ANSWER = Ingested()


@dataclass(slots=True)
class Arrival:
    rows: Batch | Part
    caller: Caller | None = None
    """None where nobody reads the counts, as for /calibrate."""
    version: int | None = None
    """The one that served the scores."""
    classifier: str | None = None


class _Resumable(Progress):
    parts_done: int = 0
    so_far: Ingested = _NO_ANSWER


def store(monitor: ModelMonitor, arrivals: Sequence[Arrival]) -> list[Ingested | CalibrantError]:
    answers: dict[int, Ingested | CalibrantError] = {}
    alike: dict[tuple[Any, ...], list[tuple[int, Batch]]] = defaultdict(list)
    keys: set[str] = set()

    def write() -> None:
        for (version, *_), members in alike.items():
            merged = concatenate([batch for _, batch in members])
            outcomes, start = ingest(monitor, merged, version, Progress(arrived_at=monitor.now)), 0
            for index, batch in members:
                caller, own = arrivals[index].caller, outcomes[start : start + batch.n]
                answers[index] = (
                    caller.remember(monitor.connection, _answer(batch, own))
                    if caller
                    else _NO_ANSWER
                )
                start += batch.n
        alike.clear()

    for index, arrival in enumerate(arrivals):
        caller, rows = arrival.caller, arrival.rows
        if caller and caller.idempotency_key:
            if caller.idempotency_key in keys:
                write()  # so that the duplicate finds the first one's answer
            keys.add(caller.idempotency_key)
        try:
            if first := caller and caller.first_reply(monitor.connection, Ingested):
                answers[index] = first
                continue
            batch = rows if isinstance(rows, Batch) else rows.unpack()
            version = _version(monitor, arrival, batch)
            if batch.segments and monitor.export:
                monitor.export.name_segments(batch)
        except CalibrantError as error:
            answers[index] = error
            continue
        if isinstance(rows, Part):
            answers[index] = _store_part(monitor, rows, batch, version, caller or Caller())
        else:
            alike[version, *columns_of(batch)].append((index, batch))
    write()
    return [answers[index] for index in range(len(arrivals))]


def _version(monitor: ModelMonitor, arrival: Arrival, batch: Batch) -> int:
    model = monitor.model
    if (batch.space.score_type, batch.space.task, batch.space.classes) != (
        model.score_type,
        model.space.task,
        model.space.classes,
    ):
        raise ConflictError("The model was deleted and fitted anew while this request was read.")
    if arrival.classifier:
        return monitor.classifiers.version_for(arrival.classifier)
    return arrival.version or model.active_version or model.latest_version


def _store_part(
    monitor: ModelMonitor, part: Part, batch: Batch, version: int, caller: Caller
) -> Ingested | ConflictError:
    """The counts so far. A part that an interrupted request has stored is not stored again."""
    key = f"/parts/{monitor.model.key}/{part.digest}"
    found = replies.find(monitor.connection, key)
    progress = _Resumable.model_validate_json(found[1]) if found else None
    if progress is None or (part.index == 0 and not progress.more_follow):
        progress = _Resumable(arrived_at=monitor.now)
    if part.index > progress.parts_done:
        return ConflictError("The model was deleted and fitted anew while this request was stored.")
    if part.index == progress.parts_done:
        progress.more_follow, progress.parts_done = not part.last, part.index + 1
        progress.so_far = _answer(batch, ingest(monitor, batch, version, progress), progress.so_far)
        replies.save(
            monitor.connection, key, monitor.model.model_id, "", progress.model_dump_json()
        )
    return caller.remember(monitor.connection, progress.so_far) if part.last else progress.so_far


def _answer(batch: Batch, outcomes: list[int], before: Ingested = _NO_ANSWER) -> Ingested:
    rows = Counter(outcomes)
    counts = {
        name: getattr(before, name) + sum(n for flags, n in rows.items() if flags & flag)
        for name, flag in OUTCOMES.items()
    }
    notices = list(batch.notices)
    if batch.ids and (clash := next((flags for flags in rows if flags & OTHER_SCORE), None)):
        detail = (
            f"The ID {quote(batch.ids[outcomes.index(clash)])} came with two different scores. "
            "Only the first row with an ID is stored. An ID must name one prediction: is this a "
            "fold, a customer or a row number that restarts? For a file, choose id_column, or "
            "none with id_column=''."
        )
        notices.append(Notice(code="conflicting_ids", detail=detail))
    warnings = {notice.code: notice for notice in (*notices, *before.warnings)}
    return Ingested(**counts, columns=batch.columns, warnings=list(warnings.values()))
