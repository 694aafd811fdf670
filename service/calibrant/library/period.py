"""Which production rows speak for the present."""

import numpy as np

from calibrant.maps.export import Export
from calibrant.numerics.arrays import run_starts
from calibrant.rows.container import Rows
from calibrant.rows.timeline import cuts_of
from calibrant.stats.drift.changepoint import last_change

MIN_ROWS = 200


def has_order_of_labels(rows: Rows) -> bool:
    """Whether each row is one outcome. Counts and multi-label rows hold several, in no order."""
    return rows.counts is None and rows.labels.shape == (len(rows),) != (0,)


def in_fair_order(rows: Rows, active: Export) -> Rows:
    """Shuffle rows of one time if they came sorted: that order would pass for a change."""
    if not has_order_of_labels(rows):
        return rows
    together = rows.timestamps[1:] == rows.timestamps[:-1]
    steps = np.sign(np.diff(active.drift_reference.ranks(rows.scores)))[together]
    flips = int((np.diff(rows.labels) != 0)[together].sum())
    shares = np.unique(rows.labels, return_counts=True)[1] / len(rows)
    by_score = abs(steps.sum()) > np.abs(steps).sum() / 2
    if not by_score and flips >= len(steps) * (1 - shares @ shares) / 10:
        return rows
    return rows[np.lexsort((np.random.default_rng(0).random(len(rows)), rows.timestamps))]


def is_sorted_by_label(rows: Rows) -> bool:
    """Whether the label changes from row to row a tenth as often as in a random order."""
    if not has_order_of_labels(rows):
        return False
    shares = np.bincount(rows.labels) / len(rows)
    flips = np.count_nonzero(np.diff(rows.labels))
    return bool(flips - 1 < len(rows) * (1 - shares @ shares) / 10)


def since_last_change(observed: Rows, active: Export, guess: int | None, tolerance: float) -> Rows:
    rows = observed.with_outcomes(guess)
    if rows.n <= MIN_ROWS:
        return observed
    cells = rows.as_cells(active.apply(rows))
    firsts = cuts_of(rows) if cells.group_codes is None else run_starts(cells.group_codes)
    start = last_change(cells, firsts, tolerance, MIN_ROWS * cells.n // rows.n)
    start = start if cells.group_codes is None else int(cells.group_codes[start])
    return observed[np.flatnonzero(observed.has_outcome(guess))[start] :] if start else observed
