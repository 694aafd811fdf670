"""The sums of a model's observations, by hour, by day, and by day and segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, func, or_, select
from sqlalchemy.dialects import postgresql, sqlite

from calibrant import clock
from calibrant.numerics.arrays import Booleans, chunks
from calibrant.rows.container import Rows
from calibrant.server.store.tables import sums as table
from calibrant.stats.drift.sums import N, Sums, Table

_C = table.c
_ENTRY = np.dtype([("cell", "<i4"), ("values", "<f8", 5)])
_KEY = (_C.span, _C.period, _C.episode, _C.version, _C.segment)
_MOST_LISTED = 2_000
FIRST_PERIOD = -(2**31)
LAST_PERIOD = 2**31 - 1
MOST_DAYS = 1_100
"""The detector and tracking look back over this many days with rows, at most."""


class Span(IntEnum):
    HOUR = 0
    DAY = 1
    SEGMENT_DAY = 2


class Key(NamedTuple):
    span: int
    period: int
    episode: int
    version: int
    segment: str = ""


@dataclass(frozen=True)
class Share:
    """The rows that these versions served, from an episode and a day on."""

    episode: int
    versions: list[int]
    day: int = FIRST_PERIOD


@dataclass(frozen=True)
class Scope:
    """The rows that a status rests on."""

    shares: list[Share]

    def holds(self, rows: Rows) -> Booleans:
        held = [
            (rows.episodes >= share.episode)
            & (rows.timestamps // clock.DAY >= share.day)
            & np.isin(rows.versions, share.versions)
            for share in self.shares
        ]
        return np.asarray(np.any(held, axis=0))

    def clause(self, span: Span) -> ColumnElement[bool]:
        per_day = 24 if span is Span.HOUR else 1
        return or_(
            *(
                (_C.episode >= share.episode)
                & (_C.period >= share.day * per_day)
                & _C.version.in_(share.versions)
                for share in self.shares
            )
        )


_UPSERT = {
    dialect.__name__.rpartition(".")[2]: (new := dialect.insert(table)).on_conflict_do_update(
        index_elements=list(table.primary_key),
        set_={name: new.excluded[name] for name in ("name", "n", "cells")},
    )
    for dialect in (sqlite, postgresql)
}
_DELETE = delete(table).where(
    *(column == bindparam(f"_{column.name}") for column in table.primary_key)
)
_FIND = select(*_KEY, _C.name, _C.cells).where(
    _C.model_key == bindparam("key"),
    _C.span.in_(bindparam("spans", expanding=True)),
    _C.period.in_(bindparam("periods", expanding=True)),
    _C.segment.in_(bindparam("segments", expanding=True)),
)


def add(
    connection: Connection, model_key: int, keys: list[Key], names: dict[str, str], change: Sums
) -> None:
    """The places of ``change`` number the ``keys``. A key whose last row has gone is deleted."""
    numbers = {key: number for number, key in enumerate(keys)}
    names = dict(names)
    stored: dict[int, bytes] = {}
    for part in chunks(len(keys), _MOST_LISTED):
        spans, periods, _, _, segments = (list(set(c)) for c in zip(*keys[part], strict=True))
        wanted = {"key": model_key, "spans": spans, "periods": periods, "segments": segments}
        for *found, name, cells in connection.execute(_FIND, wanted):
            if (number := numbers.get(key := Key(*found))) is not None:
                stored[number] = cells
                names[key.segment] = min(name, names.get(key.segment, name))
    total = Sums.total([change, _unpacked(list(stored), list(stored.values()))])
    total = total[total.values[:, N] > 0]  # very heavy weights leave a rounding error behind
    rows = total.only(Table.ROWS)
    sizes = np.bincount(rows.places, rows.values[:, N], len(keys)).tolist()
    entries = np.empty(len(total), _ENTRY)
    entries["cell"] = total.cells
    entries["values"] = total.values
    bounds = total.places.searchsorted(np.arange(len(keys) + 1)).tolist()
    kept = []
    gone = []
    for number, key in enumerate(keys):
        row = key._asdict() | {"model_key": model_key}
        if sizes[number] > 0:
            cells = entries[bounds[number] : bounds[number + 1]].tobytes()
            kept.append(
                row | {"name": names.get(key.segment, ""), "n": int(sizes[number]), "cells": cells}
            )
        elif number in stored:
            gone.append({f"_{name}": value for name, value in row.items()})
    for statement, changed in ((_UPSERT[connection.dialect.name], kept), (_DELETE, gone)):
        if changed:
            connection.execute(statement, changed)


def read(
    connection: Connection, model_key: int, span: Span, periods: range, scope: Scope | None = None
) -> Sums:
    """Their places are the periods."""
    query = select(_C.period, _C.cells).where(_within(model_key, span, periods, scope))
    found = connection.execute(query.order_by(_C.period)).all()
    sums = _unpacked([row[0] for row in found], [row[1] for row in found])
    return sums if len({row[0] for row in found}) == len(found) else sums.regrouped(sums.places)


def sizes(
    connection: Connection,
    model_key: int,
    span: Span,
    periods: range,
    limit: int,
    scope: Scope | None = None,
) -> dict[int, int]:
    """The predictions in each of the newest periods that hold any, newest first."""
    query = select(_C.period, func.sum(_C.n)).where(_within(model_key, span, periods, scope))
    found = connection.execute(query.group_by(_C.period).order_by(_C.period.desc()).limit(limit))
    return {period: int(n) for period, n in found}


def largest_segments(
    connection: Connection, model_key: int, days: range, scope: Scope, limit: int
) -> dict[str, str]:
    """Their identities and names."""
    query = select(_C.segment, func.min(_C.name)).group_by(_C.segment)
    query = query.where(_within(model_key, Span.SEGMENT_DAY, days, scope))
    found = connection.execute(query.order_by(func.sum(_C.n).desc(), _C.segment).limit(limit))
    return {row[0]: row[1] for row in found}


def read_segments(
    connection: Connection, model_key: int, days: range, scope: Scope, segments: list[str]
) -> Sums:
    """Their places are the day × the number of segments + the segment's number."""
    query = select(_C.period, _C.segment, _C.cells).where(_C.segment.in_(segments))
    found = connection.execute(query.where(_within(model_key, Span.SEGMENT_DAY, days, scope))).all()
    numbers = {segment: number for number, segment in enumerate(segments)}
    places = [day * len(segments) + numbers[segment] for day, segment, _ in found]
    return _unpacked(places, [row[2] for row in found])


def read_by_version(
    connection: Connection,
    model_key: int,
    span: Span,
    days: range,
    scope: Scope,
    segments: list[str],
) -> dict[tuple[int, int], Sums]:
    """By day and version, in order. Their places number the ``segments``."""
    query = select(_C.period, _C.version, _C.segment, _C.cells).where(_C.segment.in_(segments))
    query = query.where(_within(model_key, span, days, scope)).order_by(_C.period, _C.version)
    numbers = {segment: number for number, segment in enumerate(segments)}
    found = {}
    for key, group in groupby(connection.execute(query), itemgetter(0, 1)):
        _, _, names, packed = zip(*group, strict=True)
        found[key] = _unpacked([numbers[name] for name in names], packed)
    return found


def _within(model_key: int, span: Span, periods: range, scope: Scope | None) -> ColumnElement[bool]:
    return and_(
        _C.model_key == model_key,
        _C.span == int(span),
        _C.period >= periods.start,
        _C.period < periods.stop,
        *([scope.clause(span)] if scope else []),
    )


def _unpacked(places: Sequence[int], packed: Sequence[bytes]) -> Sums:
    entries = np.frombuffer(b"".join(packed), _ENTRY)
    lengths = np.array([len(cells) // _ENTRY.itemsize for cells in packed], np.int64)
    return Sums(
        np.array(places, np.int64).repeat(lengths),
        entries["cell"].astype(np.int64),
        entries["values"],
    )
