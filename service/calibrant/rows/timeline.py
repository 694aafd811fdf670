"""Rows in the order of their times."""

import numpy as np

from calibrant import clock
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


def steps_of(rows: Rows, size: int) -> Integers:
    """Where steps of about this many predictions begin. None spans two days or parts a tie."""
    ties = run_starts(rows.timestamps)[: len(rows)]
    later = np.cumsum(rows.sizes[::-1])[::-1][ties]
    begins = np.diff((later - 1) // size, prepend=-1) != 0
    begins |= np.diff(rows.timestamps[ties] // clock.DAY, prepend=0) != 0
    return np.asarray(ties[begins])


def days_in(rows: Rows) -> int:
    return len(run_starts(rows.timestamps // clock.DAY)[: len(rows)])


def day_codes(rows: Rows) -> Integers:
    """For taking each day as one group: its rows share more than their customers."""
    return np.unique(rows.timestamps // clock.DAY, return_inverse=True)[1]
