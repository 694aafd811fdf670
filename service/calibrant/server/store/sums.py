"""The sums of a model's observations, by hour, by day, and by day and segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    and_,
    bindparam,
    delete,
    func,
    or_,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite

from calibrant import clock
from calibrant.monitoring.sums import N, Sums, Table
from calibrant.numerics.arrays import Booleans, chunks
from calibrant.rows.container import Observed
from calibrant.server.store.tables import sums as table

_C = table.c
_ENTRY = np.dtype([("cell", "<i4"), ("values", "<f8", 5)])
_KEY = (_C.span, _C.period, _C.episode, _C.version, _C.segment)
_MOST_LISTED = 2_000
FIRST_PERIOD = -(2**31)
LAST_PERIOD = 2**31 - 1


class Span(IntEnum):
    HOUR = 0
    DAY = 1
    SEGMENT_DAY = 2
    EXPIRED_DAY = 3
    """The daily sums of rows that retention has erased. Only tracking reads these."""


class Key(NamedTuple):
    span: int
    period: int
    episode: int
    version: int
    segment: str = ""


class LastServed(NamedTuple):
    version: int
    day: int
    episode: int


@dataclass(frozen=True)
class Scope:
    """A filter for the rows that some versions served, from one activation (``episode``) on."""

    episode: int
    versions: list[int] | None
    """None means all versions."""
    skipped_days: list[int]

    def holds(self, rows: Observed) -> Booleans:
        """Return a mask of the rows that pass this filter."""
        held = (rows.episodes >= self.episode) & ~np.isin(
            rows.timestamps // clock.DAY, self.skipped_days
        )
        return held if self.versions is None else held & np.isin(rows.versions, self.versions)

    def clause(
        self, episode: Column[int], version: Column[int], time: Column[int], per_day: int
    ) -> ColumnElement[bool]:
        """Build this filter as SQL, for a table whose ``time`` has ``per_day`` units a day."""
        return and_(
            episode >= self.episode,
            true() if self.versions is None else version.in_(self.versions),
            *(~time.between(day * per_day, (day + 1) * per_day - 1) for day in self.skipped_days),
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
    """Add ``change`` to a model's stored sums, and delete any key that has no rows left.

    ``change.places`` are indexes into ``keys``.
    """
    numbers = {key: number for number, key in enumerate(keys)}
    names = dict(names)
    stored: dict[int, bytes] = {}
    for part in chunks(len(keys), _MOST_LISTED):
        spans, periods, _, _, segments = (list(set(c)) for c in zip(*keys[part], strict=True))
        wanted = {"key": model_key, "spans": spans, "periods": periods, "segments": segments}
        for *parts, name, cells in connection.execute(_FIND, wanted):
            if (number := numbers.get(key := Key(*parts))) is not None:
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
    """Read a model's sums for these hours or days, grouped by period."""
    query = select(_C.period, _C.cells).where(_within(model_key, span, periods, scope))
    rows = connection.execute(query.order_by(_C.period)).all()
    sums = _unpacked([row[0] for row in rows], [row[1] for row in rows])
    return sums if len({row[0] for row in rows}) == len(rows) else sums.regrouped(sums.places)


def sizes(
    connection: Connection,
    model_key: int,
    span: Span,
    periods: range,
    limit: int,
    scope: Scope | None = None,
) -> dict[int, int]:
    """Count the predictions in each of the newest periods that hold any, newest first."""
    query = select(_C.period, func.sum(_C.n)).where(_within(model_key, span, periods, scope))
    rows = connection.execute(query.group_by(_C.period).order_by(_C.period.desc()).limit(limit))
    return {period: int(n) for period, n in rows}


def largest_segments(
    connection: Connection, model_key: int, days: range, scope: Scope, limit: int
) -> dict[str, str]:
    """Return the segments with the most predictions, mapping each identity to its display name."""
    query = select(_C.segment, func.min(_C.name)).group_by(_C.segment)
    query = query.where(_within(model_key, Span.SEGMENT_DAY, days, scope))
    rows = connection.execute(query.order_by(func.sum(_C.n).desc(), _C.segment).limit(limit))
    return {row[0]: row[1] for row in rows}


def read_segments(
    connection: Connection, model_key: int, days: range, scope: Scope, segments: list[str]
) -> Sums:
    """Read the sums of these segments, grouped by day × the number of segments + segment index."""
    query = select(_C.period, _C.segment, _C.cells).where(_C.segment.in_(segments))
    rows = connection.execute(query.where(_within(model_key, Span.SEGMENT_DAY, days, scope))).all()
    numbers = {segment: number for number, segment in enumerate(segments)}
    places = [day * len(segments) + numbers[segment] for day, segment, _ in rows]
    return _unpacked(places, [row[2] for row in rows])


def read_by_key(
    connection: Connection,
    model_key: int,
    spans: list[Span],
    days: range,
    scope: Scope,
    segments: list[str],
) -> dict[Key, Sums]:
    """Read the sums of each day, episode and version, in order, by index in ``segments``."""
    query = select(_C.period, _C.episode, _C.version, _C.segment, _C.cells)
    within = or_(*(_within(model_key, span, days, scope) for span in spans))
    query = query.where(_C.segment.in_(segments), within).order_by(
        _C.period, _C.episode, _C.version
    )
    numbers = {segment: number for number, segment in enumerate(segments)}
    by_key = {}
    for key, group in groupby(connection.execute(query), itemgetter(0, 1, 2)):
        *_, names, packed = zip(*group, strict=True)
        by_key[Key(Span.DAY, *key)] = _unpacked([numbers[name] for name in names], packed)
    return by_key


def last_served(
    connection: Connection, model_key: int, scope: Scope | None = None, through: int | None = None
) -> list[LastServed]:
    """List each version that has rows up to ``through``, with its newest day and episode."""
    days = range(FIRST_PERIOD, LAST_PERIOD if through is None else through // clock.DAY + 1)
    query = select(_C.version, func.max(_C.period), func.max(_C.episode)).group_by(_C.version)
    rows = connection.execute(query.where(_within(model_key, Span.DAY, days, scope)))
    return [LastServed(*row) for row in rows]


def forget_expired(connection: Connection, model_key: int, until: int) -> None:
    """Delete the sums that were kept of expired rows, for days that begin before ``until``."""
    days = range(FIRST_PERIOD, -(-until // clock.DAY))
    connection.execute(delete(table).where(_within(model_key, Span.EXPIRED_DAY, days, None)))


def _within(model_key: int, span: Span, periods: range, scope: Scope | None) -> ColumnElement[bool]:
    """Build the SQL condition for a model's sums of one span, in these periods and this scope."""
    per_day = 24 if span is Span.HOUR else 1
    return and_(
        _C.model_key == model_key,
        _C.span == int(span),
        _C.period >= periods.start,
        _C.period < periods.stop,
        scope.clause(_C.episode, _C.version, _C.period, per_day) if scope else true(),
    )


def _unpacked(places: Sequence[int], packed: Sequence[bytes]) -> Sums:
    """Decode stored blobs into ``Sums``, giving each blob's entries its group from ``places``."""
    entries = np.frombuffer(b"".join(packed), _ENTRY)
    lengths = np.array([len(cells) // _ENTRY.itemsize for cells in packed], np.int64)
    return Sums(
        np.array(places, np.int64).repeat(lengths),
        entries["cell"].astype(np.int64),
        entries["values"],
    )
