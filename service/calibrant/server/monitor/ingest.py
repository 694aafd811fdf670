"""Storing a batch of observations, and showing the monitor what is new in it."""

from itertools import pairwise
from operator import attrgetter

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.maps.reference import Reference
from calibrant.numerics.arrays import Integers
from calibrant.rows import NO_LABEL, Batch
from calibrant.server.monitor.late_labels import Join, as_known, join
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import observations
from calibrant.server.store.database import clock_offset
from calibrant.server.store.observations import Stage
from calibrant.stats.drift.shift import BUCKET
from calibrant.stats.drift.stream import Stream, scrambled

_COUNTED_ROWS = 500


class Progress(BaseModel):
    """What a request's next part needs to know of those before it."""

    arrived_at: int
    more_follow: bool = False
    held_scores: list[int] = []
    """Counts by decile of the scores of a timestamp that the next part may continue."""


def ingest(
    monitor: ModelMonitor, batch: Batch, version: int, requested_at: Integers, progress: Progress
) -> list[int]:
    """Store the rows, and return each one's outcomes.

    ``version`` is in force for the scores, and ``requested_at`` is when each row's request came.
    """
    connection, key, state = monitor.connection, monitor.model.key, monitor.state
    known = observations.find(connection, key, batch.ids) if batch.ids else {}
    joined = join(batch, known, requested_at, clock.exact() + clock_offset(connection))
    observations.remove(connection, joined.replaced)
    if not (joined.new.n and len(batch.scores)):
        _take_at_once(monitor, joined)
    observations.revise(connection, (joined.confirmed | joined.revised).values())
    state.count(joined.moves)
    state.episode.review.changes += len(joined.revised)
    if joined.brought_labels:
        state.last_label_at = monitor.now

    new, scored = joined.new, len(batch.scores) > 0
    state.has_counts |= batch.counts is not None
    state.has_segments |= batch.segments is not None
    times, stages = np.full(new.n, progress.arrived_at), np.full(new.n, Stage.UNMATCHED.value)
    turns = state.arrived + np.arange(new.n)
    state.arrived += new.n
    if scored and new.timestamps is not None:
        times = new.timestamps
        # Rows that mature together are shuffled, so that one class cannot come first.
        turns = np.where(times > monitor.mature_through, scrambled(turns), turns)
    if scored:
        segments = new.segments if new.segments and new.segments.columns else None
        rows = Stream(
            turns,
            times,
            new.scores,
            new.labels_or_blanks,
            np.full(new.n, version),
            segments,
            new.counts,
        )
        stages = _show(monitor, rows, new.positives, progress)
        state.count(
            {Stage(stage): int(n) for stage, n in enumerate(np.bincount(stages, new.counts))}
        )
    observations.insert(
        connection,
        key,
        new,
        stages,
        times,
        turns,
        version if scored else None,
        joined.outcome_times,
    )
    return joined.outcomes


def _take_at_once(monitor: ModelMonitor, joined: Join) -> None:
    """Without a backlog, feed late labels to the detector now, and update their rows only once."""
    mature = monitor.mature_through
    ready = [e for e in joined.revised.values() if e.stage is Stage.LABELED and e.time <= mature]
    if not ready or monitor.export is None or monitor.has_backlog:
        return
    ready.sort(key=attrgetter("time", "turn"))
    for entry in ready:
        entry.stage = Stage.TAKEN
    scores, upgraded = np.array([entry.score for entry in ready]), monitor.model.upgraded_version
    known = as_known(Batch(monitor.model.space, len(ready), scores), ready)
    turns, times, versions = np.array([(e.turn, e.time, e.version or upgraded) for e in ready]).T
    segments = known.segments if known.segments and known.segments.columns else None
    rows = Stream(turns, times, scores, known.labels, versions, segments, known.counts)
    rows = rows if known.positives is None else rows.with_positives(known.positives)
    monitor.take(rows.with_outcomes(None))


def _show(
    monitor: ModelMonitor, new: Stream, positives: Integers | None, progress: Progress
) -> Integers:
    """Count the new scores, feed the detector those that are ready, and return each one's stage."""
    labeled, unlabeled = new.row_labels >= 0, new.row_labels == NO_LABEL
    stages = np.where(
        labeled,
        Stage.LABELED.value,
        np.where(unlabeled, Stage.UNLABELED.value, Stage.CENSORED.value),
    )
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
        taken = new[order := by_time[ready[by_time]]]
        if new.counts is not None:
            taken = taken.with_positives(
                np.full(len(order), -1) if positives is None else positives[order]
            )
        monitor.take(taken.with_outcomes(monitor.guess))
        stages[ready] = Stage.TAKEN
    return stages


def _count_scores(
    monitor: ModelMonitor, reference: Reference, rows: Stream, progress: Progress
) -> None:
    """Count one bucket at a time. Rows with one timestamp stay together: they may be sorted."""
    inner = [0]
    if rows.counts is None:
        inner = rows.times.searchsorted(rows.times[BUCKET::BUCKET]).tolist()
    else:  # one count can fill a bucket, but it takes many to show how scores are spread
        for cut in rows.cuts().tolist():
            if inner[-1] + _COUNTED_ROWS <= cut <= len(rows) - _COUNTED_ROWS:
                inner.append(cut)
    inner = sorted(set(inner) - {0})
    parts = (rows[a:b] for a, b in pairwise([0, *inner, len(rows)])) if inner else [rows]
    buckets = [reference.count(reference.ranks(part.scores), part.counts) for part in parts]
    buckets[0] += progress.held_scores or 0
    progress.held_scores = buckets.pop().tolist() if progress.more_follow else []
    for counts in buckets:
        monitor.count_scores(counts)
