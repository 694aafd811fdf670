"""Which production rows speak for the present."""

import numpy as np

from calibrant.maps.export import Export
from calibrant.numerics.arrays import run_starts
from calibrant.stats.drift.changepoint import last_change
from calibrant.stats.drift.stream import Stream

MIN_ROWS = 200


def in_fair_order(rows: Stream, active: Export) -> Stream:
    """Shuffle rows of one time if they came sorted: that order would pass for a change."""
    if rows.counts is not None or active.multilabel or not len(rows):
        return rows
    together = rows.times[1:] == rows.times[:-1]
    steps = np.sign(np.diff(active.drift_reference.ranks(rows.scores)))[together]
    flips = int((np.diff(rows.labels) != 0)[together].sum())
    shares = np.unique(rows.labels, return_counts=True)[1] / len(rows)
    by_score = abs(steps.sum()) > np.abs(steps).sum() / 2
    if not by_score and flips >= len(steps) * (1 - shares @ shares) / 10:
        return rows
    return rows[np.lexsort((np.random.default_rng(0).random(len(rows)), rows.times))]


def is_sorted_by_label(rows: Stream) -> bool:
    """Whether the label changes from row to row a tenth as often as in a random order."""
    if rows.counts is not None or not len(rows):
        return False
    shares = np.bincount(rows.labels) / len(rows)
    flips = np.count_nonzero(np.diff(rows.labels))
    return bool(flips - 1 < len(rows) * (1 - shares @ shares) / 10)


def since_last_change(
    observed: Stream, active: Export, guess: int | None, tolerance: float
) -> Stream:
    rows = observed.with_outcomes(guess)
    if rows.n <= MIN_ROWS:
        return observed
    sample = rows.sample(active.space, active.apply(rows))
    firsts = rows.cuts() if sample.groups is None else run_starts(sample.groups)
    start = last_change(sample, firsts, tolerance, MIN_ROWS * sample.n // rows.n)
    start = start if sample.groups is None else int(sample.groups[start])
    return observed[np.flatnonzero(observed.has_outcome(guess))[start] :] if start else observed
