"""Keeping the sums in step with the rows, and reading them for any range of time."""

from dataclasses import replace

import numpy as np

from calibrant import clock
from calibrant.monitoring.label_delays import LEARNED_DAYS, Delays
from calibrant.monitoring.sums import Sums, by_segment
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Observed
from calibrant.server.monitor import reading
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import sums as stored
from calibrant.server.store.observations import SCORED, Stage
from calibrant.server.store.sums import Key, Scope, Span

LENGTHS = {Span.HOUR: clock.HOUR, Span.DAY: clock.DAY}


def enter(
    monitor: ModelMonitor, *, added: Observed | None = None, removed: Observed | None = None
) -> None:
    """Update the stored sums, in the transaction that adds or removes these rows."""
    keys: dict[Key, int] = {}
    names: dict[str, str] = {}
    parts = [] if not added else _by_key(monitor, added, keys, names)
    parts += [] if not removed else [-part for part in _by_key(monitor, removed, keys, names)]
    if parts:
        stored.add(monitor.connection, monitor.model.key, list(keys), names, Sums.total(parts))
        monitor.state.changes += len(added or removed or ())


def keep_for_tracking(monitor: ModelMonitor, rows: Observed) -> None:
    """Keep the daily sums of expiring rows, without segments, since tracking needs them."""
    keys: dict[Key, int] = {}
    _, by_day = _by_key(monitor, replace(rows, segments=None, features=None), keys, {})
    expired = [key._replace(span=Span.EXPIRED_DAY.value) for key in keys if key.span == Span.DAY]
    first = len(keys) - len(expired)
    stored.add(
        monitor.connection, monitor.model.key, expired, {}, by_day.regrouped(by_day.places - first)
    )


def catch_up(monitor: ModelMonitor) -> None:
    """Sum the deferred rows. That comes before any change but the storing of more such rows."""
    if deferred := monitor.state.deferred:
        monitor.state.deferred = None
        where = {"since": deferred.since, "first_turn": deferred.first_turn}
        enter(monitor, added=reading.read(monitor, [Stage.UNLABELED], monitor.most_rows, **where))


def _by_key(
    monitor: ModelMonitor, rows: Observed, keys: dict[Key, int], names: dict[str, str]
) -> list[Sums]:
    """Sum rows by hour, by day and by segment. It numbers new ``keys`` and adds to ``names``."""

    def numbered(wanted: list[Key]) -> Integers:
        return np.array([keys.setdefault(key, len(keys)) for key in wanted], np.int64)

    rows = reading.with_ranges(monitor, rows).with_positives_split()
    columns = rows.timestamps // clock.HOUR, rows.episodes, rows.versions
    codes = np.ravel_multi_index(
        tuple(column - column.min() for column in columns), [int(np.ptp(c)) + 1 for c in columns]
    )
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    hours = list(zip(*(column[firsts].tolist() for column in columns), strict=True))
    days = [(hour // 24, *rest) for hour, *rest in hours]
    sums = Sums.of(rows, places, score_bins(monitor, rows))
    parts = [
        sums.regrouped(numbered([Key(span.value, *period) for period in periods])[sums.places])
        for span, periods in ((Span.HOUR, hours), (Span.DAY, days))
    ]
    if rows.segments:
        segments = by_segment(rows, places)
        names |= segments.names
        identities = list(segments.names)
        held, entries = np.unique(segments.sums.places, return_inverse=True)
        pairs = (divmod(place, len(identities)) for place in held.tolist())
        of_segments = [
            Key._make((Span.SEGMENT_DAY.value, *days[day], identities[k])) for day, k in pairs
        ]
        parts.append(segments.sums.regrouped(numbered(of_segments)[entries]))
    return parts


def score_bins(monitor: ModelMonitor, rows: Observed) -> Integers:
    """Bin each score by the fit of the version that served it, so that its bin never changes."""
    bins = np.zeros(rows.labels.shape, np.int64)
    for version in np.unique(rows.versions).tolist():
        served = rows.versions == version
        bins[served] = monitor.export_of(version).drift_reference.bins(rows.scores[served])
    return bins


def between(
    monitor: ModelMonitor, since: int, until: int, span: Span, scope: Scope | None = None
) -> Sums:
    """Read the sums of any range of time, by hour or by day.

    A part of a day comes from its hours, and a part of an hour from its rows.
    """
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
            rows = reading.read(
                monitor, SCORED, monitor.most_rows, since=start, until=end, scope=scope
            )
            parts.append(Sums.of(rows, rows.timestamps // clock.HOUR, score_bins(monitor, rows)))
    return Sums.total([part for part in parts if len(part)])


def sums_beside(monitor: ModelMonitor, rows: Observed, scope: Scope | None) -> Sums | None:
    """Read the sums of all rows from these rows' start on, unless every row is labeled."""
    if not len(rows) or not (monitor.state.pending or monitor.state.censored):
        return None
    since = int(rows.timestamps[0]) // clock.HOUR * clock.HOUR
    return between(monitor, since, monitor.mature_until, Span.DAY, scope)


def delays_of(monitor: ModelMonitor) -> Delays | None:
    """Learn how late the labels arrive, from the daily sums of all classifiers."""
    if not monitor.state.has_label_times:
        return None
    mature_day = monitor.mature_until // clock.DAY
    asked = monitor.connection, monitor.model.key, Span.DAY
    days = stored.sizes(*asked, range(stored.FIRST_PERIOD, mature_day), 2 * LEARNED_DAYS)
    scope = Scope(0, None, monitor.memory.discarded_days)
    sums = stored.read(*asked, range(min(days, default=mature_day), stored.LAST_PERIOD), scope)
    return Delays.learn(sums, mature_day, monitor.guess)
