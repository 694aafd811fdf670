"""Keeping the sums in step with the rows, and reading them for any range of time."""

from typing import TYPE_CHECKING

import numpy as np

from calibrant import clock
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.server.store import sums as stored
from calibrant.server.store.observations import SCORED
from calibrant.server.store.sums import Key, Scope, Span
from calibrant.stats.drift.segment_sums import by_segment
from calibrant.stats.drift.sums import Sums

if TYPE_CHECKING:
    from calibrant.server.monitor.model_monitor import ModelMonitor

HOUR = clock.DAY // 24
LENGTHS = {Span.HOUR: HOUR, Span.DAY: clock.DAY}


def enter(
    monitor: "ModelMonitor", *, added: Rows | None = None, removed: Rows | None = None
) -> None:
    """In the transaction that adds or removes these rows."""
    keys: dict[Key, int] = {}
    names: dict[str, str] = {}
    parts = [] if not added else _by_key(monitor, added, keys, names)
    parts += [] if not removed else [-part for part in _by_key(monitor, removed, keys, names)]
    if parts:
        stored.add(monitor.connection, monitor.model.key, list(keys), names, Sums.total(parts))
        monitor.state.episode.review.changes += len(added or removed or ())


def _by_key(
    monitor: "ModelMonitor", rows: Rows, keys: dict[Key, int], names: dict[str, str]
) -> list[Sums]:
    def numbered(found: list[Key]) -> Integers:
        return np.array([keys.setdefault(key, len(keys)) for key in found], np.int64)

    rows = rows.with_positives_split()
    columns = rows.timestamps // HOUR, rows.episodes, rows.versions
    codes = np.ravel_multi_index(
        tuple(column - column.min() for column in columns), [int(np.ptp(c)) + 1 for c in columns]
    )
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    hours = list(zip(*(column[firsts].tolist() for column in columns), strict=True))
    days = [(hour // 24, *rest) for hour, *rest in hours]
    sums = Sums.of(rows, places, score_bins(monitor, rows))
    parts = [
        sums.regrouped(numbered([Key(span.value, *own) for own in periods])[sums.places])
        for span, periods in ((Span.HOUR, hours), (Span.DAY, days))
    ]
    if rows.segments:
        segments = by_segment(rows, places)
        names |= segments.names
        identities = list(segments.names)
        held, entries = np.unique(segments.sums.places, return_inverse=True)
        pairs = (divmod(place, len(identities)) for place in held.tolist())
        own = [Key._make((Span.SEGMENT_DAY.value, *days[day], identities[k])) for day, k in pairs]
        parts.append(segments.sums.regrouped(numbered(own)[entries]))
    return parts


def score_bins(monitor: "ModelMonitor", rows: Rows) -> Integers:
    """By the fit of the version that served each row, so that a row's bin never changes."""
    bins = np.zeros(rows.labels.shape, np.int64)
    for version in np.unique(rows.versions).tolist():
        own = rows.versions == version
        bins[own] = monitor.export_of(version).drift_reference.bins(rows.scores[own])
    return bins


def between(
    monitor: "ModelMonitor", since: int, until: int, span: Span, scope: Scope | None = None
) -> Sums:
    """By hour or day. A part of a day comes from its hours, and a part of an hour from its rows."""
    length = LENGTHS[span]
    first, last = -(-since // length), until // length
    parts = [stored.read(monitor.connection, monitor.model.key, span, range(first, last), scope)]
    edges = [(since, until)] if first > last else [(since, first * length), (last * length, until)]
    for start, end in edges:
        if start >= end:
            continue
        if span is Span.DAY:
            edge = between(monitor, start, end, Span.HOUR, scope)
            parts.append(edge.regrouped(edge.places // 24))
        else:
            rows = monitor.read(
                SCORED, limit=monitor.most_rows, since=start, until=end, mature=False
            )
            rows = rows[scope.holds(rows)] if scope else rows
            parts.append(Sums.of(rows, rows.timestamps // HOUR, score_bins(monitor, rows)))
    return Sums.total([part for part in parts if len(part)])
