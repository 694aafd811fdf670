"""Storing a batch of observations, and showing the monitor what is new in it."""

import numpy as np
from pydantic import BaseModel

from calibrant.drift.shift import BUCKET
from calibrant.drift.stream import Stream
from calibrant.maps.reference import Reference
from calibrant.monitor.late_labels import join
from calibrant.monitor.model_monitor import ModelMonitor
from calibrant.numerics.arrays import Integers
from calibrant.store import observations
from calibrant.store.observations import Stage
from calibrant.validation import NO_LABEL, Batch


class Progress(BaseModel):
    """What a request's next part needs to know of those before it."""

    arrived_at: int
    more_follow: bool = False
    held_scores: list[int] = []
    """Counts by decile of the scores of a timestamp that the next part may continue."""


def ingest(monitor: ModelMonitor, batch: Batch, version: int, progress: Progress) -> list[int]:
    """Store the rows, and return each one's outcomes. ``version`` is in force for the scores."""
    connection, key, state = monitor.connection, monitor.model.key, monitor.state
    joined = join(batch, observations.find(connection, key, batch.ids) if batch.ids else {})
    observations.remove(connection, joined.replaced)
    observations.revise(connection, joined.revised.values())
    state.count(joined.moves)
    state.episode.review.changes += len(joined.revised)
    if joined.brought_labels:
        state.last_label_at = monitor.now

    rows, scored = joined.new_rows, len(batch.scores) > 0
    times, stages = (
        np.full(len(rows), progress.arrived_at),
        np.full(len(rows), Stage.UNMATCHED.value),
    )
    turns = state.arrived + np.arange(len(rows))
    state.arrived += len(rows)
    if scored and batch.timestamps is not None:
        times = batch.timestamps[rows]
        # Rows that mature together are shuffled, so that one class cannot come first.
        turns = np.where(times > monitor.mature_through, _scrambled(turns), turns)
    if scored:
        versions = np.full(len(rows), version)
        stages = _show(
            monitor, Stream(turns, times, batch.scores[rows], joined.labels, versions), progress
        )
        state.count({Stage(stage): int(n) for stage, n in enumerate(np.bincount(stages))})
    observations.insert(
        connection,
        key,
        batch.space.task,
        stages=stages,
        times=times,
        turns=turns,
        labels=joined.labels,
        scores=batch.scores[rows] if scored else None,
        ids=_pick(batch.ids, rows),
        segments=joined.segments,
        version=version if scored else None,
    )
    return joined.outcomes


def _show(monitor: ModelMonitor, new: Stream, progress: Progress) -> Integers:
    """Count the new scores, feed the detector those that are ready, and return each one's stage."""
    labeled, unlabeled = new.labels >= 0, new.labels == NO_LABEL
    stages = np.select([labeled, unlabeled], [Stage.LABELED, Stage.UNLABELED], Stage.CENSORED)
    if monitor.export is None:
        return stages

    # Rows already past retention skip the detector: once deleted, a repeat would count again.
    expired = new.times < monitor.kept_from
    stages[expired & labeled], stages[expired & unlabeled] = Stage.TAKEN, Stage.GUESSED
    by_time = np.flatnonzero(~expired)[np.argsort(new.times[~expired], kind="stable")]
    _count_scores(monitor, monitor.export.drift_reference, monitor.own(new[by_time]), progress)

    # Without a backlog, feed mature, labeled rows to the detector now, and write them only once.
    mature = (new.times <= monitor.mature_through) & ~expired
    guesses = monitor.guess is not None and (mature & unlabeled).any()
    ready = mature & labeled
    if ready.any() and not guesses and not monitor.has_backlog:
        monitor.take(new[by_time[ready[by_time]]])
        stages[ready] = Stage.TAKEN
    return stages


def _count_scores(
    monitor: ModelMonitor, reference: Reference, rows: Stream, progress: Progress
) -> None:
    """Count one bucket at a time. Rows with one timestamp stay together: they may be sorted."""
    cuts = np.unique(rows.times.searchsorted(rows.times[BUCKET::BUCKET]))
    buckets = [
        reference.count(ranks) for ranks in np.split(reference.ranks(rows.scores), cuts[cuts > 0])
    ]
    buckets[0] += progress.held_scores or 0
    progress.held_scores = buckets.pop().tolist() if progress.more_follow else []
    for counts in buckets:
        monitor.count_scores(counts)


def _scrambled(numbers: Integers) -> Integers:
    """Distinct numbers, in an order that has nothing to do with their own."""
    mixed = numbers.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(31)
    return mixed.view(np.int64)


def _pick(names: list[str] | None, rows: Integers) -> list[str] | None:
    if names is None or len(names) == len(rows):
        return names
    return [names[row] for row in rows.tolist()]
