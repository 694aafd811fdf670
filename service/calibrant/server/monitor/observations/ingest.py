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
    monitor: ModelMonitor, batch: Rows, version: int, requested_at: Integers, arrived_at: int
) -> list[int]:
    """Store the rows, and return each one's outcomes.

    ``version`` served the scores, and ``requested_at`` is when each row's request came.
    """
    if not _are_plain_labels(batch, requested_at):
        return _ingest(monitor, batch, version, requested_at, arrived_at)
    done = _label_waiting(monitor, batch, int(requested_at[0]))
    outcomes = np.full(len(batch), STORED)
    if len(done) < len(batch):
        rest = np.array([name not in done for name in batch.ids or ()])
        outcomes[rest] = _ingest(monitor, batch[rest], version, requested_at[rest], arrived_at)
    found: list[int] = outcomes.tolist()
    return found


def _are_plain_labels(batch: Rows, requested_at: Integers) -> bool:
    """Binary ones, each for another ID, from one request."""
    if not batch.task.binary or batch.columns().keys() != {"ids", "labels"}:
        return False
    return bool(batch.labels.min() >= 0 and not np.ptp(requested_at)) and len(
        set(batch.ids or ())
    ) == len(batch)


def _label_waiting(monitor: ModelMonitor, batch: Rows, requested_at: int) -> set[str]:
    """The IDs that got their first label. What ``join`` would do, without a step for each row."""
    labels = dict(zip(batch.ids or (), batch.labels.tolist(), strict=True))
    now = observations.label_waiting(monitor.connection, monitor.model, labels, requested_at)
    if len(now):
        ledger.enter(monitor, added=now, removed=replace(now, labels=np.full(len(now), NO_LABEL)))
        monitor.state.count({Stage.UNLABELED: -len(now), Stage.LABELED: len(now)})
        monitor.state.last_label_at = monitor.now
        monitor.state.note_labels(strays=0, matched=len(now))
    return set(now.ids or ())


def _ingest(
    monitor: ModelMonitor, batch: Rows, version: int, requested_at: Integers, arrived_at: int
) -> list[int]:
    connection, key, state = monitor.connection, monitor.model.key, monitor.state
    if len(batch.scores):  # before the join, since segments that come with a label were not served
        batch = replace(batch, served=monitor.export_of(version).apply(batch))
    known = observations.find(connection, key, batch.ids) if batch.ids else {}
    joined = join(batch, known, requested_at, clock.exact() + clock_offset(connection))
    observations.remove(connection, joined.replaced)
    observations.revise(connection, (joined.confirmed | joined.revised).values())
    was, now = revisions(batch.space, joined)
    ledger.enter(monitor, added=now, removed=was)
    state.count(joined.moves)
    if joined.unserved or (state.unserved and batch.segments and len(batch.scores)):
        columns = batch.segments.columns if batch.segments and len(batch.scores) else ()
        state.note_segments(joined.unserved, dict.fromkeys(columns, len(batch)))
    if joined.brought_labels:
        state.last_label_at = monitor.now

    state.has_counts |= batch.counts is not None
    state.has_segments |= batch.segments is not None
    state.has_weights |= batch.weights is not None
    state.has_groups |= batch.groups is not None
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
    n, scored = len(new), len(new.scores)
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
