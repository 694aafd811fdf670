"""Score shift: how recent scores are spread over the fit's deciles and its tails."""

from dataclasses import dataclass

import numpy as np

from calibrant import clock
from calibrant.maps.reference import DECILES, Reference, counts_in
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.timeline import steps_of

BUCKET = 1_000
RECENT = 10_000
"""The newest buckets count until they hold this many scores."""
MIN_SCORES = 200
CUSTOMARY_PSI = 0.1
DAYS = 14
"""How many days' counts are worth keeping."""

Buckets = list[list[int]]
"""Each is a time, and then counts as `Reference.count` gives them. The oldest comes first."""

TAILS = ("lowest 1%", "lowest 5%", "highest 5%", "highest 1%")
_COUNTED_ROWS = 500
_TAIL_FACTOR = 2.5
_TAIL_Z = 5
_LONG_WEEKEND = 3
_GROSS = 5


@dataclass(frozen=True)
class Shift:
    n: int
    psi: float
    severity: float
    """1 is the line for an alert."""
    tail: tuple[str, float] | None
    """Where the deciles alone would not show it: the tail, and the share of scores now in it."""


def add_counts(buckets: Buckets, counts: Integers, at: int) -> Buckets:
    if buckets and _size(buckets[-1]) < BUCKET:
        buckets, counts = buckets[:-1], counts + buckets[-1][1:]
    return latest([*buckets, [at, *counts.tolist()]], RECENT)


def counts_of(rows: Rows, reference: Reference) -> Integers:
    bins = reference.bins(rows.scores).ravel()
    return counts_in(bins, rows.sizes.repeat(len(bins) // max(len(rows), 1)))


def buckets_of(rows: Rows, reference: Reference) -> Buckets:
    """Of rows in time order."""
    firsts = steps_of(rows, max(rows.n // 10, BUCKET))
    if rows.counts is not None:  # one count can fill a bucket, but shows nothing of the spread
        later = (len(rows) - firsts) // _COUNTED_ROWS
        firsts = firsts[(np.diff(later, prepend=-1) != 0) & ((later > 0) | (firsts == 0))]
    buckets: Buckets = []
    for part in map(slice, firsts, np.append(firsts[1:], len(rows))):
        counts = counts_of(rows[part], reference)
        if buckets and _size(buckets[-1]) < BUCKET // 2:  # a thin stream has a step for every day
            counts += buckets.pop()[1:]
        buckets.append([int(rows.timestamps[part.stop - 1]), *counts.tolist()])
    return buckets


def add_to_days(days: Buckets, counts: Integers, at: int) -> Buckets:
    day = at - at % clock.DAY
    if days and days[-1][0] == day:
        days, counts = days[:-1], counts + days[-1][1:]
    return [*days, [day, *counts.tolist()]][-DAYS:]


def latest(buckets: Buckets, scores: int) -> Buckets:
    """The fewest of the newest buckets that hold this many scores."""
    kept: Buckets = []
    for bucket in sorted(buckets, reverse=True):
        if scores > 0 or bucket[0] == kept[-1][0]:
            kept.append(bucket)
            scores -= _size(bucket)
    return kept[::-1]


def total(buckets: Buckets) -> Integers:
    counts = np.array([bucket[1:] for bucket in buckets], np.int64)
    return np.asarray(counts.reshape(-1, DECILES + len(TAILS)).sum(axis=0))


def shift_in(reference: Reference, counts: Integers) -> Shift:
    n = int(counts[:DECILES].sum())
    if not n:
        return Shift(0, 0, 0, None)
    # An empty decile counts as half a row of the smaller side, the same on both.
    least = 0.5 / min(reference.rows, n)
    recent = np.maximum(counts[:DECILES] / n, least)
    fitted = np.maximum(reference.shares, least)
    psi = float(((recent - fitted) * np.log(recent / fitted)).sum())
    chance = 1 / reference.rows + 1 / n
    severity = psi / psi_threshold(reference, n)
    tail = None
    for name, count, usual in zip(TAILS, counts[DECILES:], reference.tail_shares, strict=False):
        share = float(count / n)
        z = 2 * abs(np.sqrt(share) - np.sqrt(usual)) / np.sqrt(chance)
        factor = abs(np.log((share + least) / (usual + least)))
        own = float(min(z / _TAIL_Z, factor / np.log(_TAIL_FACTOR))) ** 2
        if severity < min(own, 1):
            severity = own
            tail = (name, share)
    return Shift(n, psi, severity if n >= MIN_SCORES else 0, tail)


def psi_threshold(reference: Reference, n: int) -> float:
    """The customary line, on top of what two samples of these sizes show by chance."""
    return CUSTOMARY_PSI + (DECILES - 1) * (1 / reference.rows + 1 / n)


def is_lasting(reference: Reference, found: Shift, recent: Buckets, days: Buckets) -> bool:
    """Whether it is no mere weekend: it is gross, or was there some days before."""
    first, last = (recent[end][0] // clock.DAY for end in (0, -1))
    if found.severity >= _GROSS or last - first >= 7 or len({day[0] for day in days}) < 2:
        return True
    before = [day for day in days if day[0] // clock.DAY <= first - _LONG_WEEKEND]
    return shift_in(reference, total(latest(before, BUCKET))).severity >= 1


def _size(bucket: list[int]) -> int:
    return sum(bucket[1 : 1 + DECILES])
