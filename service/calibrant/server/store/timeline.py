"""Observations by time. Every query walks one index for a bounded stretch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, func, select, union_all

from calibrant import clock, limits
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed
from calibrant.rows.identity import spellings
from calibrant.rows.segments import Categories, Segments
from calibrant.server.store.models import StoredModel
from calibrant.server.store.observations import Stage, features_from, in_stage, segments_from
from calibrant.server.store.sums import Scope
from calibrant.server.store.tables import observations

_C = observations.c
_FETCH_ROWS = 1_000
_EARLIEST = (
    select(_C.predicted_at)
    .where(_C.stage == bindparam("stage"), _C.model_key == bindparam("key"))
    .where(_C.predicted_at > bindparam("after"))
    .order_by(_C.predicted_at)
    .limit(1)
)


class OptionalColumns(NamedTuple):
    """Which optional columns a model's observations use. The others are not read."""

    counts: bool
    segments: bool
    weights: bool
    groups: bool
    label_times: bool
    features: bool


def read(
    connection: Connection,
    model: StoredModel,
    stages: Sequence[Stage],
    has: OptionalColumns,
    *,
    limit: int,
    since: int | None = None,
    until: int | None = None,
    scope: Scope | None = None,
    segment: str | None = None,
    first_turn: int | None = None,
    one_in: int = 1,
) -> Observed:
    """Read a model's newest observations that match the filters, and return them oldest first."""
    task = model.space.task
    cells = model.space.task.label_shape
    fields = {
        "turns": (_C.turn, "i8"),
        "times": (_C.predicted_at, "i8"),
        "scores": (_C.score, "f8") if task.binary else (_C.scores, f"V{8 * task.n_classes}"),
        "labels": (_C.labels, f"V{task.n_classes}")
        if cells
        else (func.coalesce(_C.label, NO_LABEL), "i8"),
        "versions": (func.coalesce(_C.version, model.upgraded_version), "i8"),
        "served": (_C.probability, "f8")
        if task.binary
        else (_C.probabilities, f"V{8 * task.n_classes}"),
        "episodes": (_C.episode, "i8"),
    }
    if has.weights:
        fields["weights"] = func.coalesce(_C.weight, 1.0), "f8"
    if has.groups:
        fields["groups"] = _C["group"], "O"
    if has.counts:
        fields["count"] = func.coalesce(_C["count"], -1), "i8"
        fields["positives"] = func.coalesce(_C.share, _C.positives, -1), "f8"
    if has.features:
        fields["features"] = _C.features, "O"
    if has.segments:
        fields |= {name: (_C[name], "O") for name in ("segment", "segments")}
    if has.label_times:
        fields["labeled_at"] = func.coalesce(_C.labeled_at, NO_TIME), "i8"
    query = select(*(column.label(name) for name, (column, _) in fields.items())).limit(limit)
    query = query.where(_C.episode.is_not(None))
    if until is not None:
        query = query.where(_C.predicted_at < until)
    if first_turn is not None:
        query = query.where(_C.turn >= first_turn)
    if scope:
        query = query.where(scope.clause(_C.episode, _C.version, _C.predicted_at, clock.DAY))
    if one_in > 1:
        query = query.where(_C.turn % one_in == 0)
    if since is not None:
        query = query.where(_C.predicted_at >= since)
    if segment is not None:
        query = query.where(_C.segment.in_({segment, *spellings(segment)}))
    query = query.order_by(_C.predicted_at.desc(), _C.turn.desc())

    # One statement, or a row that changed its stage meanwhile could be missed or read twice.
    parts = (query.where(in_stage(model.key, stage)).subquery().select() for stage in stages)
    layout = [(name, kind) for name, (_, kind) in fields.items()]
    with connection.execute(union_all(*parts)) as result:
        # A chunk at a time from the driver's cursor: a million row objects would take a gigabyte,
        # and would keep every other thread waiting while they are made.
        chunks = iter(partial(result.cursor.fetchmany, _FETCH_ROWS), [])
        rows = np.concatenate([np.array(chunk, layout) for chunk in chain([[]], chunks)])
    in_order = np.lexsort((rows["turns"], rows["times"]))
    rows = rows[in_order[-limit:]]
    turns, times, scores, labels, versions, served, episodes = (
        rows[name].copy() for name in list(fields)[:7]
    )
    if not task.binary:
        scores, served = (
            c.view("<f8").reshape(len(rows), task.n_classes) for c in (scores, served)
        )
    if cells:
        labels = labels.view(np.int8).reshape(len(rows), task.n_classes).astype(np.int64)
    stream = Observed(
        model.space,
        scores,
        labels,
        timestamps=times,
        served=served,
        versions=versions,
        episodes=episodes,
    )
    if has.label_times:
        stream.label_timestamps = rows["labeled_at"].copy()
    if has.weights:
        stream.weights = rows["weights"].copy()
    if has.groups:  # a row without a group gets a unique one, named as no caller can name it
        stream.groups = [
            g or f"\0{turn}" for g, turn in zip(rows["groups"], turns.tolist(), strict=True)
        ]
    if has.segments:
        combinations = Categories.of(list(zip(rows["segment"], rows["segments"], strict=True)))
        distinct: list[Any] = combinations.values
        segments = _commonest_columns([segments_from(*pair) for pair in distinct])
        segments = segments[combinations.codes]
        stream = replace(stream, segments=segments if segments.columns else None)
    if has.features:
        stream.features = features_from(rows["features"])
    if has.counts and (np.maximum(rows["count"], rows["positives"]) >= 0).any():
        amounts = rows["positives"]
        positives = amounts if (amounts % 1).any() else amounts.astype(np.int64)
        stream = replace(stream, counts=np.abs(rows["count"]), positives=positives)
    return stream.with_positives_split()


def _commonest_columns(rows: list[dict[str, str] | None]) -> Segments:
    """Build the rows' segments, keeping only the most common columns if there are too many.

    Database formats 1 and 2 put no limit on a model's segment columns, and each takes memory.
    """
    names = Counter(name for row in rows for name in row or ())
    if len(names) > (most := limits.MODEL_SEGMENT_COLUMNS + limits.SEGMENT_COLUMNS):
        kept = dict(names.most_common(most))
        rows = [row and {name: row[name] for name in row if name in kept} for row in rows]
    return Segments.of_rows(rows)


def count_between(
    connection: Connection, key: int, since: int, until: int, stages: Iterable[Stage] = Stage
) -> int:
    query = select(func.count()).where(_C.predicted_at >= since, _C.predicted_at < until)
    return sum(
        connection.execute(query.where(in_stage(key, stage))).scalar_one() for stage in stages
    )


def count(connection: Connection, key: int, stage: Stage) -> int:
    return connection.execute(select(func.count()).where(in_stage(key, stage))).scalar_one()


def earliest(
    connection: Connection, key: int, stages: Iterable[Stage], after: int = -(2**62)
) -> int | None:
    """Return the earliest time of a model's observations in these stages, later than ``after``."""
    times = [
        connection.scalar(_EARLIEST, {"key": key, "stage": int(s), "after": after}) for s in stages
    ]
    return min((time for time in times if time is not None), default=None)
