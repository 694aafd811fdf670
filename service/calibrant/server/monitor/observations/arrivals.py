"""Storing the observations of several requests in one transaction, with a reply for each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.errors import CalibrantError, ConflictError, TooLargeError, quote
from calibrant.maps.export import Export
from calibrant.maps.gaps import NO_GAPS
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.identity import Vocabulary
from calibrant.rows.segments import FLAT
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import Ingested, conflicting_ids
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.observations.ingest import ingest
from calibrant.server.monitor.observations.late_labels import OTHER_SCORE, OUTCOMES
from calibrant.server.registry.idempotency import Caller
from calibrant.server.store.database import clock_offset

_NO_ANSWER = Ingested()


class ModelReplacedError(ConflictError):
    code = "model_replaced"

    def __init__(self, *, before_arrival: bool = False) -> None:
        super().__init__("The model was deleted and fitted anew while this request waited.")
        self.before_arrival = before_arrival
        """Whether the model was replaced before the request came, so only the cache was stale."""


@dataclass(slots=True)
class Arrival:
    """One request's observations, on their way to being stored."""

    rows: Rows
    model_key: int
    """The key of the model that the rows were checked against. A reused ID gets a new key."""
    at: int
    """When the request came, by this machine's clock."""
    caller: Caller | None = None
    """None where nobody reads the counts, as for /calibrate."""
    version: int | None = None
    """The version that served the scores."""
    classifier: str | None = None


def store(monitor: ModelMonitor, arrivals: Sequence[Arrival]) -> list[Ingested | CalibrantError]:
    """Store several requests' observations, and return each request's counts or its error.

    Requests with the same version and columns are stored as one batch.
    """
    answers: dict[int, Ingested | CalibrantError] = {}
    alike: dict[tuple[Any, ...], dict[int, Arrival]] = defaultdict(dict)
    keys: set[str] = set()

    def write() -> None:
        for (version, *_), members in alike.items():
            answered = _store_alike(monitor, list(members.values()), version)
            answers.update(zip(members, answered, strict=True))
        alike.clear()

    for index, arrival in enumerate(arrivals):
        caller = arrival.caller
        if caller and caller.idempotency_key:
            if caller.idempotency_key in keys:
                write()  # so that the duplicate finds the first request's reply
            keys.add(caller.idempotency_key)
        try:
            if first := caller and caller.first_reply(monitor.connection, Ingested):
                answers[index] = first
            else:
                alike[admit(monitor, arrival), *arrival.rows.columns()][index] = arrival
        except CalibrantError as error:
            answers[index] = error
    write()
    return [answers[index] for index in range(len(arrivals))]


def admit(monitor: ModelMonitor, arrival: Arrival) -> int:
    """Refuse what this model cannot take, or return the version in force for the scores."""
    model = monitor.model
    rows = arrival.rows
    if arrival.model_key != model.key:
        raise ModelReplacedError(before_arrival=model.created_at < arrival.at)
    version = arrival.version or model.active_version or model.latest_version
    export = monitor.export_of(version)  # raises if there is no such version
    if arrival.classifier and not arrival.version:
        version = monitor.classifiers.version_for(arrival.classifier)
    elif arrival.classifier and arrival.classifier != export.classifier:
        raise ConflictError(
            f"Version {version} is not for the classifier {quote(arrival.classifier)}.",
            "classifier_mismatch",
        )
    if rows.segments:
        name_segments(monitor, rows, version)
    return version


def name_segments(monitor: ModelMonitor, rows: Rows, version: int) -> None:
    """Rename the rows' segment columns as the model's observations name them, or admit new ones.

    The columns of the version's fit are always admitted, so that stray names cannot shut them out.
    """
    assert rows.segments
    export = monitor.export_of(version)
    known = monitor.state.segment_columns
    fitted = export.column_names(rows)
    stored = Vocabulary(known)
    earlier = {theirs: name for name, theirs in export.names_for(known[::-1]).items()}
    # A version's only column stays unnamed if it first came unnamed, since its keys lack a name.
    flat = FLAT if len(export.segment_columns) < 2 else fitted.get(FLAT, FLAT)
    names = {
        name: earlier.get(fitted.get(name, ""))
        or stored.spelled(name)
        or (flat if name == FLAT else fitted.get(name, name))
        for name in rows.segments.columns
    }
    new = [name for name in dict.fromkeys(names.values()) if name not in known]
    strays = [name for name in new if name not in map(names.get, fitted)]
    if strays and len(known) + len(new) > limits.MODEL_SEGMENT_COLUMNS:
        raise TooLargeError(
            f"The segment column {quote(strays[0])} is new, but a model's observations may have "
            f"only {limits.MODEL_SEGMENT_COLUMNS}, and this one's have {len(known)}. Is a value "
            "being sent as a column's name?"
        )
    known += new
    rows.segments = rows.segments.renamed(names)


def _store_alike(monitor: ModelMonitor, members: list[Arrival], version: int) -> list[Ingested]:
    """Store requests with the same version and columns as one batch, and return their replies."""
    merged = Rows.concatenate([member.rows for member in members])
    times = np.repeat([member.at for member in members], [len(member.rows) for member in members])
    times += clock_offset(monitor.connection)
    outcomes = ingest(monitor, merged, version, times, monitor.now)
    answers = []
    start = 0
    for member in members:
        rows = member.rows
        answer = _NO_ANSWER
        if member.caller:
            answer = counted(
                first_answer(rows, monitor.export_of(version)), outcomes[start : start + len(rows)]
            )
            member.caller.remember(monitor.connection, answer)
        answers.append(answer)
        start += len(rows)
    return answers


def first_answer(rows: Rows, export: Export) -> Ingested:
    """Return the reply to a post before any of its rows has been counted.

    Scores are judged as that version would serve them, so it matters if they lack its columns.
    """
    gaps = export.absent_columns(rows) if len(rows.scores) else NO_GAPS
    effect = "Any score that was not stored before is judged as if it had been served without them."
    warnings = [Notice(code=n.code, detail=f"{n.detail} {effect}") for n in gaps.notices()]
    return Ingested(columns=rows.source.columns or None, warnings=warnings)


def counted(before: Ingested, outcomes: list[int], places: Integers | None = None) -> Ingested:
    """Add these rows' results, such as stored or duplicate, to the counts in a reply.

    The reply may be stored, so it never holds an ID.
    """
    rows = Counter(outcomes)
    counts = {
        name: getattr(before, name) + sum(n for flags, n in rows.items() if flags & flag)
        for name, flag in OUTCOMES.items()
    }
    warnings = {notice.code: notice for notice in before.warnings}
    if clash := next((flags for flags in rows if flags & OTHER_SCORE), None):
        row = outcomes.index(clash)
        notice = conflicting_ids(row if places is None else int(places[row]))
        warnings.setdefault(notice.code, notice)
    return Ingested(**counts, columns=before.columns, warnings=list(warnings.values()))
