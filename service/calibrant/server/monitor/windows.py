"""Calibration over time, for people to look at. No alarm rests on it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError, Hint, InvalidInputError, say
from calibrant.library.window_figures import implied, measured
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Integers, run_starts
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.container import Rows
from calibrant.rows.space import YES_OR_NO
from calibrant.rows.tasks import Task
from calibrant.schemas.monitoring import DriftOptions, Expected, Window, WindowSize
from calibrant.server.monitor import ledger
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import sums as stored
from calibrant.server.store.observations import SCORED
from calibrant.server.store.sums import Span
from calibrant.stats.drift.sums import Sums

_UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M"}
_MONDAY = 3 * clock.DAY  # numpy's weeks begin on a Thursday
_USEFUL_ROWS = 200
_USEFUL_COUNT = 60
_EVER = -(2**20) * clock.DAY


class Windows(NamedTuple):
    measured: list[Window]
    expected: list[Expected]
    truncated: bool
    size: WindowSize | None = None


class _Source(NamedTuple):
    """Sums whose places are the hours at which their windows start."""

    size: WindowSize
    mature: Sums
    every: Sums
    task: Task
    guess: int | None
    truncated: bool


def read(monitor: ModelMonitor, options: DriftOptions, only_class: int | None = None) -> Windows:
    """What was served or, in a shadow run, what the version asked for would have answered."""
    since = clock.from_datetime(options.since) if options.since else _EVER
    until = clock.from_datetime(options.until) if options.until else -_EVER
    if options.since and options.until and since > until:
        raise InvalidInputError(
            say(
                Hint(
                    "since is after until",
                    command="--since is after --until",
                    page="“From” is after “Before”",
                ),
                ", but it must come first.",
            )
        )
    shadow = monitor.export_of(options.version) if options.version else None
    if monitor.export is None:
        return Windows([], [], False)
    if shadow or options.segment or only_class is not None:
        source = _from_rows(monitor, options, since, until, shadow, only_class)
    else:
        source = _from_sums(monitor, options.window, since, until)
    labeled = [
        Window(**period, **vars(found))
        for period, sums in _split(source.mature, source.size)
        if (found := measured(sums, source.task, source.guess, monitor.review.design_effect))
    ]
    expected = [
        Expected(**period, **vars(figures))
        for period, sums in _split(source.every, source.size)
        if (figures := implied(sums, source.task))
    ]
    truncated = source.truncated or len(labeled) > limits.WINDOWS
    return Windows(labeled[-limits.WINDOWS :], expected[-limits.WINDOWS :], truncated, source.size)


def _from_sums(monitor: ModelMonitor, size: WindowSize | None, since: int, until: int) -> _Source:
    def sizes(span: Span, end: int, limit: int) -> dict[int, int]:
        length = ledger.LENGTHS[span]
        periods = range(since // length, -(-end // length))
        found = stored.sizes(monitor.connection, monitor.model.key, span, periods, limit)
        return {period * length: n for period, n in found.items()}

    mature_until = min(until, monitor.mature_until)
    if size is None:
        end = mature_until if sizes(Span.DAY, mature_until, 1) else until
        days = sizes(Span.DAY, end, 2**31 - 1)
        hours = sizes(Span.HOUR, end, _USEFUL_COUNT + 1)
        starts = np.array(list(hours), np.int64), np.array(list(days), np.int64)
        state = monitor.state
        n = sum(days.values())
        size = _useful_size(*starts, min(n, state.labeled or n) if monitor.guess is None else n)
    span = Span.HOUR if size == "hour" else Span.DAY

    def newest(end: int) -> tuple[Sums, bool]:
        most = limits.WINDOWS * {"week": 7, "month": 31}.get(size, 1)
        starts = sorted(sizes(span, end, most + 1))
        first = max(since, starts[-most:][0]) if starts else end
        sums = ledger.between(monitor, first, end, span)
        return sums.regrouped(_hours(sums.places * ledger.LENGTHS[span], size)), len(starts) > most

    mature, truncated = newest(mature_until)
    every = newest(until)[0] if monitor.settings.label_delay_seconds else mature
    return _Source(size, mature, every, monitor.model.space.task, monitor.guess, truncated)


def _from_rows(
    monitor: ModelMonitor,
    options: DriftOptions,
    since: int,
    until: int,
    shadow: Export | None,
    only_class: int | None,
) -> _Source:
    """For what the sums do not tell apart."""
    limit = monitor.most_rows
    segment = options.segment
    guess = monitor.guess
    newest = partial(
        monitor.read, SCORED, limit=limit + 1, since=since, until=until, newest=True, mature=False
    )
    rows = newest(segment=segment)
    truncated = len(rows) > limit
    if segment and not len(rows):  # the index holds only the flat column's usual spellings
        rows = newest()
        truncated = len(rows) > limit
        rows = rows[rows.segments.having(segment) if rows.segments else slice(0)]
    rows = rows[-limit:] if rows.counts is None else rows
    if shadow and len(rows := _shadowed(monitor, rows, shadow)):
        rows.served = shadow.apply(rows)
    if only_class is not None and len(rows):
        known = (
            rows.labels if guess is None else np.where(rows.labels == NO_LABEL, guess, rows.labels)
        )
        served = rows.served[:, only_class]
        labels = rows.task.labels_of(known, only_class)
        guess = None
        rows = replace(rows, space=YES_OR_NO, scores=served, served=served, labels=labels)
    is_mature = rows.timestamps < monitor.mature_until
    sized_by = rows[is_mature].with_outcomes(guess) or rows
    size = options.window or _useful_size(sized_by.timestamps, sized_by.timestamps, sized_by.n)
    mature, young = (
        Sums.of(own, _hours(own.timestamps, size), np.zeros(own.labels.shape, np.int64))
        for own in (rows[is_mature], rows[~is_mature])
    )
    return _Source(size, mature, Sums.total([mature, young]), rows.task, guess, truncated)


def _shadowed(monitor: ModelMonitor, rows: Rows, shadow: Export) -> Rows:
    """The rows of that version's classifier.

    Without tags, the caller vouches for the active one.
    """
    active = monitor.export and monitor.export.classifier
    own = monitor.classifiers.lineages(np.array([shadow.version])).tolist()
    own += [monitor.lineage] * (not active and not shadow.classifier)
    kept = rows[np.isin(monitor.classifiers.lineages(rows.versions), own)]
    if len(rows) and not len(kept) and shadow.classifier != active:
        raise ConflictError(
            f"Version {shadow.version} is for another classifier than these rows, so it cannot "
            "score them.",
            "classifier_mismatch",
        )
    return kept


def _split(sums: Sums, size: WindowSize) -> Iterator[tuple[dict[str, Any], Sums]]:
    """The newest windows, and one more where there are more than an answer may hold."""
    firsts = run_starts(sums.places)[: len(sums)][-limits.WINDOWS - 1 :]
    bounds = _bounds(sums.places[firsts] * ledger.HOUR, size)
    for first, last, start, end in zip(
        firsts, np.append(firsts[1:], len(sums)), *bounds, strict=False
    ):
        yield {"start": clock.to_datetime(start), "end": clock.to_datetime(end)}, sums[first:last]


def _hours(times: Integers, size: WindowSize) -> Integers:
    return _bounds(times, size)[0] // ledger.HOUR


def _bounds(times: Integers, size: WindowSize) -> tuple[Integers, Integers]:
    lead = _MONDAY if size == "week" else 0
    periods = (times + lead).astype("M8[us]").astype(f"M8[{_UNITS[size]}]")
    start, end = (p.astype("M8[us]").astype(np.int64) - lead for p in (periods, periods + 1))
    return start, end


def _useful_size(hours: Integers, days: Integers, n: int) -> WindowSize:
    """The finest size whose windows are few enough to read and full enough to mean something."""
    sizes: tuple[WindowSize, ...] = ("hour", "day", "week")
    for size in sizes:
        count = len(np.unique(_hours(hours if size == "hour" else days, size)))
        if count <= min(max(n // _USEFUL_ROWS, 8), _USEFUL_COUNT):
            return size
    return "month"
