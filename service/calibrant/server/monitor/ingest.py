"""Storing a batch of observations, and showing the monitor what is new in it."""

from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.maps.reference import Reference
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.reading.labels import NO_LABEL
from calibrant.rows.timeline import cuts_of, scrambled
from calibrant.server.monitor.late_labels import Join, as_known, join
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import observations
from calibrant.server.store.database import clock_offset
from calibrant.server.store.observations import Stage
from calibrant.stats.drift.shift import BUCKET

_COUNTED_ROWS = 500


class Progress(BaseModel):
    """What a request's next part needs to know of those before it."""

    arrived_at: int
    more_follow: bool = False
    held_scores: list[int] = []
    """Counts by decile of the scores of a timestamp that the next part may continue."""


def ingest(
    monitor: ModelMonitor, batch: Rows, version: int, requested_at: Integers, progress: Progress
) -> list[int]:
    """Store the rows, and return each one's outcomes.

    ``version`` is in force for the scores, and ``requested_at`` is when each row's request came.
    """
    connection, key, state = monitor.connection, monitor.model.key, monitor.state
    known = observations.find(connection, key, batch.ids) if batch.ids else {}
    joined = join(batch, known, requested_at, clock.exact() + clock_offset(connection))
    observations.remove(connection, joined.replaced)
    if not (len(joined.new) and len(batch.scores)):
        _take_at_once(monitor, joined)
    observations.revise(connection, (joined.confirmed | joined.revised).values())
    state.count(joined.moves)
    state.episode.review.changes += len(joined.revised)
    if joined.brought_labels:
        state.last_label_at = monitor.now

    state.has_counts |= batch.counts is not None
    state.has_segments |= batch.segments is not None
    new = _placed(monitor, joined.new, version, progress.arrived_at)
    stages = np.full(len(new), Stage.UNMATCHED.value)
    if len(new.scores):
        stages = _show(monitor, new, progress)
        state.count(
            {Stage(stage): int(n) for stage, n in enumerate(np.bincount(stages, new.counts))}
        )
    observations.insert(connection, key, new, stages, joined.outcome_times)
    return joined.outcomes


def _placed(monitor: ModelMonitor, new: Rows, version: int, arrived_at: int) -> Rows:
    """With the time, the turn and the version that each row is stored under."""
    n, scored = len(new), len(new.scores) > 0
    times, turns = np.full(n, arrived_at), monitor.state.arrived + np.arange(n)
    monitor.state.arrived += n
    if scored and len(new.timestamps):
        times = new.timestamps
        # Rows that mature together are shuffled, so that one class cannot come first.
        turns = np.where(times > monitor.mature_through, scrambled(turns), turns)
    return replace(
        new,
        labels=new.labels_or_blanks,
        segments=new.segments if new.segments and new.segments.columns else None,
        timestamps=times,
        turns=turns,
        versions=np.full(n if scored else 0, version),
    )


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
    rows = as_known(Rows(monitor.model.space, scores), ready)
    places = [(entry.turn, entry.time, entry.version or upgraded) for entry in ready]
    rows.turns, rows.timestamps, rows.versions = np.array(places).T
    monitor.take(rows.with_positives_split().with_outcomes(None))


def _show(monitor: ModelMonitor, new: Rows, progress: Progress) -> Integers:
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
    expired = new.timestamps < monitor.kept_from
    stages[expired & labeled], stages[expired & unlabeled] = Stage.TAKEN, Stage.GUESSED
    by_time = np.flatnonzero(~expired)[np.argsort(new.timestamps[~expired], kind="stable")]
    _count_scores(monitor, monitor.export.drift_reference, monitor.own(new[by_time]), progress)

    # Without a backlog, feed mature, labeled rows to the detector now, and write them only once.
    mature = (new.timestamps <= monitor.mature_through) & ~expired
    guesses = monitor.guess is not None and (mature & unlabeled).any()
    ready = mature & labeled
    if ready.any() and not guesses and not monitor.has_backlog:
        taken = new[by_time[ready[by_time]]].with_positives_split()
        monitor.take(taken.with_outcomes(monitor.guess))
        stages[ready] = Stage.TAKEN
    return stages


def _count_scores(
    monitor: ModelMonitor, reference: Reference, rows: Rows, progress: Progress
) -> None:
    """Count one bucket at a time. Rows with one timestamp stay together: they may be sorted."""
    inner = [0]
    if rows.counts is None:
        inner = rows.timestamps.searchsorted(rows.timestamps[BUCKET::BUCKET]).tolist()
    else:  # one count can fill a bucket, but it takes many to show how scores are spread
        for cut in cuts_of(rows).tolist():
            if inner[-1] + _COUNTED_ROWS <= cut <= len(rows) - _COUNTED_ROWS:
                inner.append(cut)
    inner = sorted(set(inner) - {0})
    parts = (rows[a:b] for a, b in pairwise([0, *inner, len(rows)])) if inner else [rows]
    buckets = [reference.count(reference.ranks(part.scores), part.counts) for part in parts]
    buckets[0] += progress.held_scores or 0
    progress.held_scores = buckets.pop().tolist() if progress.more_follow else []
    for counts in buckets:
        monitor.count_scores(counts)
