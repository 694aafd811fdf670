"""Score shift: the population stability index of recent scores, over the fit's deciles."""

import numpy as np

from calibrant.maps.reference import DECILES, Reference
from calibrant.numerics.arrays import Integers

BUCKET = 1_000
RECENT = 10_000
"""Old buckets are dropped as long as this many scores remain."""
MIN_SCORES = 200

Buckets = list[list[int]]


def add_counts(buckets: Buckets, counts: Integers) -> Buckets:
    if buckets and sum(buckets[-1]) < BUCKET:
        buckets, counts = buckets[:-1], counts + buckets[-1]
    buckets = [*buckets, counts.tolist()]
    while sum(map(sum, buckets[1:])) >= RECENT:
        buckets = buckets[1:]
    return buckets


def stability_index(reference: Reference, buckets: Buckets) -> float:
    counts = np.sum(buckets, axis=0)
    # An empty decile counts as half a row of the smaller side, the same on both.
    least = 0.5 / min(reference.rows, counts.sum())
    recent, fitted = np.maximum(counts / counts.sum(), least), np.maximum(reference.shares, least)
    return float(((recent - fitted) * np.log(recent / fitted)).sum())


def shift_threshold(reference: Reference, n_recent: int) -> float:
    """The customary 0.1, on top of what two samples of these sizes show by chance."""
    return 0.1 + (DECILES - 1) * (1 / reference.rows + 1 / n_recent)
