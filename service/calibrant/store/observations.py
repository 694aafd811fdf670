"""Observations. Every query walks one index for a bounded stretch, however many are stored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, select, union_all, update

from calibrant.drift.stream import Stream
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.task import Task
from calibrant.store.models import StoredModel
from calibrant.store.tables import observations
from calibrant.validation import NO_LABEL

_C = observations.c
_FETCH_ROWS = 1_000
_WRITTEN = "model_key, id, stage, predicted_at, turn, score, scores, label, segment, version"
_FOUND = "o.id, o.seq, o.stage, o.score, o.scores, o.label, o.segment"
_FIND = {
    "sqlite": f"SELECT {_FOUND} FROM json_each(?) AS j CROSS JOIN observations AS o"
    " ON o.model_key = ? AND o.id = j.value",
    # LIMIT keeps this one index probe an ID, whatever the planner believes of a young table.
    "postgresql": f"SELECT {_FOUND} FROM json_array_elements_text(%s::json) AS j, LATERAL"
    " (SELECT * FROM observations WHERE model_key = %s AND id = j.value LIMIT 1) AS o",
}
_REVISE = (
    "UPDATE observations SET stage = new.stage, label = new.label, segment = new.segment FROM"
    " unnest(%s::bigint[], %s::smallint[], %s::smallint[], %s::text[])"
    " AS new (seq, stage, label, segment) WHERE observations.seq = new.seq"
)
_EARLIEST = (
    select(_C.predicted_at)
    .where(_C.stage == bindparam("stage"), _C.model_key == bindparam("key"))
    .order_by(_C.predicted_at)
    .limit(1)
)


class Stage(IntEnum):
    UNMATCHED = 0
    """A label whose score has not arrived. Its time is that of its arrival."""
    UNLABELED = 1
    LABELED = 2
    """Waiting for the detector."""
    TAKEN = 3
    GUESSED = 4
    """Taken by the detector as `missing_label`, and still without a label."""
    CENSORED = 5
    """Its outcome will never be known."""


@dataclass(slots=True)
class Known:
    """What is known under one ID. Without ``seq``, it is not stored yet."""

    seq: int | None = None
    stage: Stage = Stage.UNMATCHED
    score: float | list[float] | None = None
    label: int = NO_LABEL
    segment: str | None = None


def find(connection: Connection, key: int, ids: list[str]) -> dict[str, Known]:
    found = connection.exec_driver_sql(
        _FIND[connection.dialect.name], (orjson.dumps(ids).decode(), key)
    )
    stages = list(Stage)
    return {
        name: Known(
            seq,
            stages[stage],
            score if packed is None else np.frombuffer(packed, "<f8").tolist(),
            NO_LABEL if label is None else label,
            segment,
        )
        for name, seq, stage, score, packed, label, segment in found.all()
    }


def insert(
    connection: Connection,
    key: int,
    task: Task,
    *,
    stages: Integers,
    times: Integers,
    turns: Integers,
    labels: Integers,
    scores: Floats | None,
    ids: list[str] | None,
    segments: Sequence[str | None] | None,
    version: int | None,
) -> None:
    """Straight through the driver: building a statement's parameters would cost more than it."""
    nothing = repeat(None)
    flat: Iterable[object] = scores.tolist() if scores is not None and task.binary else nothing
    packed: Iterable[object] = nothing
    if scores is not None and not task.binary:
        packed = map(np.ndarray.tobytes, scores.astype("<f8", copy=False))
    known_labels = [None if label == NO_LABEL else label for label in labels.tolist()]
    rows = zip(
        repeat(key), ids or nothing, stages.tolist(), times.tolist(), turns.tolist(), flat, packed,
        known_labels, segments or nothing, repeat(version), strict=False,
    )  # fmt: skip
    cursor: Any = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        cursor.executemany(
            f"INSERT INTO observations ({_WRITTEN}) VALUES (?,?,?,?,?,?,?,?,?,?)", rows
        )
    else:
        with cursor.copy(f"COPY observations ({_WRITTEN}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    cursor.close()


def revise(connection: Connection, changed: Iterable[Known]) -> None:
    rows = [
        (row.seq, int(row.stage), None if row.label == NO_LABEL else row.label, row.segment)
        for row in changed
    ]
    if rows and connection.dialect.name == "sqlite":
        statement = "UPDATE observations SET stage = ?, label = ?, segment = ? WHERE seq = ?"
        connection.exec_driver_sql(statement, [(*row[1:], row[0]) for row in rows])
    elif rows:
        connection.exec_driver_sql(_REVISE, tuple(map(list, zip(*rows, strict=True))))


def remove(connection: Connection, seqs: list[int]) -> None:
    if seqs:
        statement = delete(observations).where(_C.seq == bindparam("row"))
        connection.execute(statement, [{"row": seq} for seq in seqs])


def read(
    connection: Connection,
    model: StoredModel,
    stages: Sequence[Stage],
    *,
    limit: int,
    through: int,
    since: int | None = None,
    segment: str | None = None,
    newest: bool = False,
) -> Stream:
    """The oldest, or newest, rows in these stages and times, in the order of their times."""
    label = func.coalesce(_C.label, NO_LABEL)
    version = func.coalesce(_C.version, model.upgraded_version)
    task = model.space.task
    score = _C.score if task.binary else _C.scores
    query = select(_C.turn, _C.predicted_at, label, version, score).limit(limit)
    query = query.where(_C.predicted_at <= through)
    if since is not None:
        query = query.where(_C.predicted_at >= since)
    if segment is not None:
        query = query.where(_C.segment == segment)
    order = (_C.predicted_at, _C.turn)
    query = query.order_by(*(column.desc() if newest else column for column in order))

    # One statement, or a row that changed its stage meanwhile could be missed or read twice.
    parts = (query.where(_in(model.key, stage)).subquery().select() for stage in stages)
    layout = [("", "i8")] * 4 + [("", "f8" if task.binary else f"V{8 * task.n_classes}")]
    with connection.execute(union_all(*parts)) as result:
        # A chunk at a time from the driver's cursor: a million row objects would take a gigabyte,
        # and would keep every other thread waiting while they are made.
        chunks = iter(partial(result.cursor.fetchmany, _FETCH_ROWS), [])
        rows = np.concatenate([np.array(chunk, layout) for chunk in chain([[]], chunks)])
    turns, times, labels, versions, scores = (rows[name].copy() for name in rows.dtype.names or ())
    if not task.binary:
        scores = scores.view("<f8").reshape(len(rows), task.n_classes)
    stream = Stream(turns, times, scores, labels, versions)
    in_order = np.lexsort((stream.turns, stream.times))
    return stream[in_order[-limit:] if newest else in_order[:limit]]


def mark_taken(connection: Connection, key: int, stages: Sequence[Stage], taken: Stream) -> None:
    """Move on the waiting rows up to the last one of ``taken``."""
    time, turn = int(taken.times[-1]), int(taken.turns[-1])
    reached = (_C.predicted_at <= time) & ((_C.predicted_at < time) | (_C.turn <= turn))
    for stage in stages:
        after = Stage.TAKEN if stage is Stage.LABELED else Stage.GUESSED
        connection.execute(
            update(observations).where(_in(key, stage), reached), {"stage": int(after)}
        )


def earliest(connection: Connection, key: int, stages: Iterable[Stage]) -> int | None:
    times = [connection.scalar(_EARLIEST, {"key": key, "stage": int(stage)}) for stage in stages]
    return min((time for time in times if time is not None), default=None)


def remove_oldest(
    connection: Connection, key: int, stage: Stage, *, limit: int, before: int | None = None
) -> int:
    doomed = select(_C.seq).where(_in(key, stage)).order_by(_C.predicted_at).limit(limit)
    if before is not None:
        doomed = doomed.where(_C.predicted_at < before)
    return connection.execute(delete(observations).where(_C.seq.in_(doomed))).rowcount


def _in(key: int, stage: Stage) -> ColumnElement[bool]:
    return (_C.stage == int(stage)) & (_C.model_key == key)
