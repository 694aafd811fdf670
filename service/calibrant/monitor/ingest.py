"""Storing a batch of observations, and showing the monitor what is new in it."""

import numpy as np

from calibrant import limits
from calibrant.batch import NO_LABEL, Batch
from calibrant.drift.reference import Reference
from calibrant.drift.shift import BUCKET
from calibrant.errors import ConflictError
from calibrant.monitor.joining import join
from calibrant.monitor.watch import Watch
from calibrant.numerics.arrays import Integers
from calibrant.schemas.monitoring import Ingested
from calibrant.store import observations
from calibrant.store.observations import Stage, Stream


def ingest(watch: Watch, batch: Batch, version: int | None) -> Ingested:
    """``version`` is the one that served the rows, where they came through /calibrate."""
    limits.require(batch.n, limits.STORED_ROWS, "rows to store in one request")
    if (batch.space.score_type, batch.space.classes) != (
        watch.model.score_type,
        watch.model.space.classes,
    ):
        raise ConflictError("The model was deleted and fitted anew while this request was read.")
    connection, key, state = watch.connection, watch.model.key, watch.state
    joined = join(batch, observations.find(connection, key, batch.ids) if batch.ids else {})
    observations.remove(connection, joined.replaced)
    observations.relabel(connection, joined.relabeled.values())
    state.labeled += joined.newly_labeled
    state.pending -= joined.newly_labeled
    if joined.brought_labels:
        state.last_label_at = watch.now

    rows, scored = joined.new_rows, len(batch.scores) > 0
    labels, times = joined.labels[rows], np.full(len(rows), watch.now)
    stages = np.full(len(rows), Stage.UNMATCHED.value)
    turns = state.arrived + np.arange(len(rows))
    state.arrived += len(rows)
    if scored and batch.timestamps is not None:
        times = batch.timestamps[rows]
        # Rows that share a date mature together. If those of one class came first, the order of
        # arrival would undo what the delay is for.
        turns = np.where(times > watch.mature_through, _scrambled(turns), turns)
    if scored:
        stages = _show(watch, Stream(turns, times, batch.scores[rows], labels))
    observations.insert(
        connection,
        key,
        stages=stages,
        times=times,
        turns=turns,
        labels=labels,
        scores=batch.scores[rows] if scored else None,
        ids=_pick(batch.ids, rows),
        segments=_pick(batch.segments, rows) if scored else None,
        version=version,
    )
    return Ingested(**joined.counts)


def _show(watch: Watch, new: Stream) -> Integers:
    """Count the new predictions, take those that are ready, and return each one's stage."""
    labeled = new.labels != NO_LABEL
    watch.state.labeled += int(labeled.sum())
    watch.state.pending += int((~labeled).sum())
    stages = np.where(labeled, Stage.LABELED.value, Stage.UNLABELED.value)
    if watch.export is None:
        return stages

    # A row that is already past retention is forgotten at once, so a repeat could not be told.
    expired = new.times < watch.kept_from
    stages[expired] = np.where(labeled[expired], Stage.TAKEN.value, Stage.GUESSED.value)
    by_time = np.flatnonzero(~expired)[np.argsort(new.times[~expired], kind="stable")]
    _count_scores(watch, watch.export.drift_reference, new[by_time])

    # Where no row is ahead of them, ready rows are written once, as taken, and never read back.
    mature = (new.times <= watch.mature_through) & ~expired
    guesses = watch.settings.missing_label is not None and (mature & ~labeled).any()
    ready = mature & labeled
    if ready.any() and not guesses and not watch.has_backlog:
        watch.take(new[by_time[ready[by_time]]])
        stages[ready] = Stage.TAKEN
    return stages


def _count_scores(watch: Watch, reference: Reference, rows: Stream) -> None:
    """A bucket at a time, but never splitting rows of one time: they may be sorted by score."""
    cuts = np.unique(rows.times.searchsorted(rows.times[BUCKET::BUCKET]))
    for ranks in np.split(reference.ranks(rows.scores), cuts):
        watch.count_scores(reference.count(ranks))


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
