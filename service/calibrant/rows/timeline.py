"""Rows in the order of their times."""

import numpy as np

from calibrant.numerics.arrays import Integers, run_starts
from calibrant.rows.container import Rows


def cuts_of(rows: Rows) -> Integers:
    """Where the rows may be cut in two. Counts of one time belong together."""
    if rows.counts is None:
        return np.arange(len(rows))
    return run_starts(rows.timestamps)[: len(rows)]


def newest(rows: Rows, n: int) -> Rows:
    """The fewest of the newest rows that hold ``n`` predictions."""
    cuts = cuts_of(rows)
    enough = cuts[np.cumsum(rows.sizes[::-1])[::-1][cuts] >= n]
    return rows[enough[-1] :] if len(enough) else rows


def merged(one: Rows, other: Rows) -> Rows:
    both = Rows.concatenate([one, other])
    return both[np.lexsort((both.turns, both.timestamps))]


def scrambled(numbers: Integers) -> Integers:
    """Distinct numbers, in an order that has nothing to do with their own."""
    mixed = numbers.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(31)
    return mixed.view(np.int64)
