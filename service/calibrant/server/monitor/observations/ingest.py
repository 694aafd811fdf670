"""Storing a batch of observations, with their sums."""

from dataclasses import replace

import numpy as np

from calibrant import clock
from calibrant.numerics.arrays import Integers
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.container import Rows
from calibrant.server.monitor import ledger
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.observations.late_labels import STORED, join, revisions
from calibrant.server.store import observations
from calibrant.server.store.database import clock_offset
from calibrant.server.store.observations import Stage


def ingest(
    monitor: ModelMonitor, rows: Rows, version: int, requested_at: Integers, arrived_at: int
) -> list[int]:
    """Store the rows, and return each one's outcomes.

    ``version`` served the scores, and ``requested_at`` is when each row's request came.
    """
    if not _are_plain_labels(rows, requested_at):
        return _ingest(monitor, rows, version, requested_at, arrived_at)
    done = _label_waiting(monitor, rows, int(requested_at[0]))
    outcomes = np.full(len(rows), STORED)
    if len(done) < len(rows):
        rest = np.array([name not in done for name in rows.ids or ()])
        outcomes[rest] = _ingest(monitor, rows[rest], version, requested_at[rest], arrived_at)
    found: list[int] = outcomes.tolist()
    return found


def _are_plain_labels(rows: Rows, requested_at: Integers) -> bool:
    """Binary ones, each for another ID, from one request."""
    if not rows.task.binary or rows.columns().keys() != {"ids", "labels"}:
        return False
    return bool(rows.labels.min() >= 0 and not np.ptp(requested_at)) and len(
        set(rows.ids or ())
    ) == len(rows)


def _label_waiting(monitor: ModelMonitor, rows: Rows, requested_at: int) -> set[str]:
    """The IDs that got their first label. What ``join`` would do, without a step for each row."""
    labels = dict(zip(rows.ids or (), rows.labels.tolist(), strict=True))
    now = observations.label_waiting(monitor.connection, monitor.model, labels, requested_at)
    if len(now):
        ledger.enter(monitor, added=now, removed=replace(now, labels=np.full(len(now), NO_LABEL)))
        monitor.state.count({Stage.UNLABELED: -len(now), Stage.LABELED: len(now)})
        monitor.state.last_label_at = monitor.now
        monitor.state.note_labels(strays=0, matched=len(now))
    return set(now.ids or ())


def _ingest(
    monitor: ModelMonitor, rows: Rows, version: int, requested_at: Integers, arrived_at: int
) -> list[int]:
    connection = monitor.connection
    key = monitor.model.key
    state = monitor.state
    if len(rows.scores):  # before the join, since segments that come with a label were not served
        rows = replace(rows, served=monitor.export_of(version).apply(rows))
    known = observations.find(connection, key, rows.ids) if rows.ids else {}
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

    state.has_counts |= rows.counts is not None
    state.has_segments |= rows.segments is not None
    state.has_weights |= rows.weights is not None
    state.has_groups |= rows.groups is not None
    new = _placed(monitor, joined.new, version, arrived_at)
    stages = np.full(len(new), Stage.UNMATCHED.value)
    if len(new.scores):
        unlabeled = np.where(new.row_labels == NO_LABEL, Stage.UNLABELED, Stage.CENSORED)
        stages = np.where(new.row_labels >= 0, Stage.LABELED, unlabeled)
        sizes = np.bincount(stages, new.counts, max(Stage) + 1)
        state.count({stage: int(sizes[stage]) for stage in Stage})
        ledger.enter(monitor, added=new)
    strays = 0 if len(new.scores) else len(new)
    state.note_labels(strays=strays, matched=len(joined.revised) + len(joined.replaced))
    observations.insert(connection, key, new, stages, joined.outcome_times)
    return joined.outcomes


def _placed(monitor: ModelMonitor, new: Rows, version: int, arrived_at: int) -> Rows:
    """With the time, the turn, the version and the episode that each row is stored under."""
    n = len(new)
    scored = len(new.scores)
    turns = monitor.state.arrived + np.arange(n)
    monitor.state.arrived += n
    return replace(
        new,
        labels=new.labels_or_blanks,
        segments=new.segments if new.segments and new.segments.columns else None,
        timestamps=new.timestamps if scored and len(new.timestamps) else np.full(n, arrived_at),
        turns=turns,
        versions=np.full(scored, version),
        episodes=np.full(scored, monitor.model.activation or 0),
    )
