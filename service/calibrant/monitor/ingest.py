"""Storing a batch of observations, and showing the monitor what is new in it."""

import numpy as np

from calibrant import limits
from calibrant.batch import NO_LABEL, Batch
from calibrant.drift.shift import BUCKET
from calibrant.errors import ConflictError
from calibrant.monitor.joining import join
from calibrant.monitor.watch import Watch
from calibrant.numerics.arrays import Integers, chunks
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
    if scored:
        times = times if batch.timestamps is None else batch.timestamps[rows]
        stages = _show(watch, Stream(rows, times, batch.scores[rows], labels))
    observations.insert(
        connection,
        key,
        stages=stages,
        times=times,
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

    by_time = np.argsort(new.times, kind="stable")
    reference = watch.export.drift_reference
    ranks = reference.ranks(new.scores)[by_time]
    for part in chunks(len(ranks), BUCKET):
        watch.count_scores(reference.count(ranks[part]))

    # Where no row is ahead of them, ready rows are written once, as taken, and never read back.
    mature = new.times <= watch.mature_through
    guesses = watch.settings.missing_label is not None and (mature & ~labeled).any()
    ready = mature & labeled
    if ready.any() and not guesses and not watch.has_backlog:
        watch.take(new[by_time[ready[by_time]]])
        stages[ready] = Stage.TAKEN
    return stages


def _pick(names: list[str] | None, rows: Integers) -> list[str] | None:
    if names is None or len(names) == len(rows):
        return names
    return [names[row] for row in rows.tolist()]
