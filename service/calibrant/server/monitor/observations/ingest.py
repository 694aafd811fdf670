"""Storing a batch of observations, with their sums."""

from dataclasses import replace

import numpy as np

from calibrant import clock
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.container import Observed, Rows
from calibrant.server.monitor import ledger
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.observations.late_labels import STORED, Join, join, revisions
from calibrant.server.monitor.state import Deferred
from calibrant.server.store import observations
from calibrant.server.store.database import clock_offset
from calibrant.server.store.observations import Stage

_FEW_ROWS = 200
_MOST_DEFERRED = 2_000
_LIVE_COLUMNS = {"scores", "ids", "segments", "features", "groups"}


def ingest(
    monitor: ModelMonitor, rows: Rows, version: int, requested_at: Integers, arrived_at: int
) -> list[int]:
    """Store the rows, and return flags for what became of each, such as stored or duplicate.

    ``version`` served the scores, and ``requested_at`` is when each row's request came.
    """
    if not _are_plain_labels(rows, requested_at):
        return _ingest(monitor, rows, version, requested_at, arrived_at)
    ledger.catch_up(monitor)
    done = _label_waiting(monitor, rows, int(requested_at[0]))
    outcomes = np.full(len(rows), STORED)
    if len(done) < len(rows):
        rest = np.array([name not in done for name in rows.ids or ()])
        outcomes[rest] = _ingest(monitor, rows[rest], version, requested_at[rest], arrived_at)
    flags: list[int] = outcomes.tolist()
    return flags


def _are_plain_labels(rows: Rows, requested_at: Integers) -> bool:
    """Say whether the rows are only binary labels with distinct IDs, all from one request."""
    if not rows.task.binary or rows.columns().keys() != {"ids", "labels"}:
        return False
    return bool(rows.labels.min() >= 0 and not np.ptp(requested_at)) and len(
        set(rows.ids or ())
    ) == len(rows)


def _label_waiting(monitor: ModelMonitor, rows: Rows, requested_at: int) -> set[str]:
    """Give stored unlabeled rows their first label, update the sums, and return those rows' IDs.

    It is a fast path for what ``join`` would do, without a step for each row.
    """
    labels = dict(zip(rows.ids or (), rows.labels.tolist(), strict=True))
    now = observations.label_waiting(monitor.connection, monitor.model, labels, requested_at)
    if len(now):
        before = replace(now, labels=np.full(len(now), NO_LABEL), label_timestamps=None)
        ledger.enter(monitor, added=now, removed=before)
        monitor.state.has_label_times = True
        monitor.state.count({Stage.UNLABELED: -len(now), Stage.LABELED: len(now)})
        monitor.state.last_label_at = monitor.now
        monitor.state.note_labels(strays=0, matched=len(now))
    return set(now.ids or ())


def _ingest(
    monitor: ModelMonitor, rows: Rows, version: int, requested_at: Integers, arrived_at: int
) -> list[int]:
    """Join the rows to those stored under their IDs, store the result, and update the sums.

    It returns flags for what became of each row.
    """
    connection = monitor.connection
    key = monitor.model.key
    state = monitor.state
    known = observations.find(connection, key, rows.ids) if rows.ids else {}
    is_deferred = not known and _may_be_deferred(monitor, rows)
    if not is_deferred:
        ledger.catch_up(monitor)
    # Before the join, since segments that come with a label were not served.
    served = monitor.export_of(version).apply(rows) if len(rows.scores) else rows.scores
    joined = join(rows, known, requested_at, clock.exact() + clock_offset(connection))
    observations.remove(connection, joined.replaced)
    observations.revise(connection, (joined.confirmed | joined.revised).values())
    was, now = revisions(rows.space, joined)
    ledger.enter(monitor, added=now, removed=was)
    state.count(joined.moves)
    if joined.unserved or (state.unserved and rows.segments and len(rows.scores)):
        columns = rows.segments.columns if rows.segments and len(rows.scores) else ()
        state.note_segments(joined.unserved, dict.fromkeys(columns, len(rows)))
    if joined.brought_labels:
        state.last_label_at = monitor.now

    state.has_counts |= rows.counts is not None or rows.positives is not None
    state.has_features |= rows.features is not None
    state.has_segments |= rows.segments is not None
    state.has_weights |= rows.weights is not None
    state.has_groups |= rows.groups is not None
    state.has_label_times |= joined.has_label_times

    new = _placed(monitor, joined, served, version, arrived_at)
    stages = np.full(len(new), Stage.UNMATCHED.value)
    if len(new.scores):
        unlabeled = np.where(new.row_labels == NO_LABEL, Stage.UNLABELED, Stage.CENSORED)
        stages = np.where(new.row_labels >= 0, Stage.LABELED, unlabeled)
        sizes = np.bincount(stages, new.counts, max(Stage) + 1)
        state.count({stage: int(sizes[stage]) for stage in Stage})
    if is_deferred:
        earlier = state.deferred or Deferred(since=arrived_at, first_turn=state.arrived)
        state.deferred = Deferred(
            since=min(earlier.since, arrived_at), first_turn=earlier.first_turn
        )
    elif len(new.scores):
        ledger.enter(monitor, added=new)
    strays = 0 if len(new.scores) else len(new)
    state.note_labels(strays=strays, matched=len(joined.revised) + len(joined.replaced))
    arrival = observations.Insertion(stages, state.arrived, joined.outcome_times, arrived_at)
    observations.insert(connection, key, new, arrival)
    state.arrived += len(new)
    return joined.outcomes


def _may_be_deferred(monitor: ModelMonitor, rows: Rows) -> bool:
    """Say whether these rows may be stored now, and added to the sums later in a batch.

    Summing a few live scores costs more than storing them.
    """
    deferred = monitor.state.deferred
    waiting = monitor.state.arrived - deferred.first_turn if deferred else 0
    is_few = len(rows) <= _FEW_ROWS and waiting < _MOST_DEFERRED
    return is_few and len(rows.scores) > 0 and rows.columns().keys() <= _LIVE_COLUMNS


def _placed(
    monitor: ModelMonitor, joined: Join, served: Floats, version: int, arrived_at: int
) -> Observed:
    """Return the new rows with the time, probability, version and episode to store for each."""
    new = joined.new
    has_times = len(new.scores) and new.timestamps is not None
    new = replace(
        new,
        labels=new.labels_or_blanks,
        segments=new.segments if new.segments and new.segments.columns else None,
        timestamps=new.timestamps if has_times else np.full(len(new), arrived_at),
    )
    served = served[joined.places] if len(served) else served
    return Observed.of(new, served, version, monitor.model.activation or 0)
