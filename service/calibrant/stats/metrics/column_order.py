"""Whether score columns go with other classes than their positions say."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from calibrant import limits
from calibrant.rows.cells import Cells

_LEAST_ROWS = 5  # of a class that is to change its column


def likely_order(cells: Cells) -> list[int] | None:
    """Infer each score column's class, if another order fits the labels beyond doubt."""
    k = cells.task.n_classes
    counts = np.bincount(cells.labels, minlength=cells.task.n_classes)
    if k > limits.MATRIX_CLASSES or cells.counts is not None:
        return None
    claimed = cells.task.claimed(cells.scores, cells.score_type)
    members = csr_array(
        (np.ones(len(cells)), (cells.labels, np.arange(len(cells)))), (k, len(cells))
    )
    # By how many standard deviations each column is raised, in all, on each class's rows.
    lift = (members @ claimed - np.outer(counts, claimed.mean(axis=0))) / (
        claimed.std(axis=0) + 1e-12
    )
    lift *= (counts >= _LEAST_ROWS)[:, None]
    columns = linear_sum_assignment(lift + 1e-9 * np.eye(k), maximize=True)[1]
    moved = np.flatnonzero(columns != np.arange(k))
    as_given = lift[moved, moved].sum()
    other = lift[moved, columns[moved]].sum()
    by_chance = (3 + np.sqrt(2 * len(moved) * np.log(k))) * np.sqrt(counts[moved].sum())
    sure = other - as_given > by_chance and as_given < other / 4
    return np.argsort(columns).tolist() if sure else None
