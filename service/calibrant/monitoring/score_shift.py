"""Whether the scores have moved: those of the stored rows, and those that came without IDs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.maps.reference import DECILES, TAIL_LEVELS, Reference
from calibrant.monitoring.timeline import steps_of
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Observed
from calibrant.schemas.monitoring import ScoreState, ScoreStatus
from calibrant.stats.psi import Shift, counts_of, shift_in

BUCKET = 1_000
RECENT = 10_000
"""The newest buckets count until they hold this many scores."""
DAYS = 14
"""How many days' counts are worth keeping."""
Buckets = list[list[int]]
"""Each is a time, and then counts as `Reference.count` gives them. The oldest comes first."""
_COUNTED_ROWS = 500
_LONG_WEEKEND = 3
_GROSS = 5


class Spread(BaseModel):
    """How scores were spread: the latest ones, and those of each of the last days."""

    recent: Buckets = []
    days: Buckets = []

    def add(self, counts: Integers, at: int) -> None:
        self.recent = add_counts(self.recent, counts, at)
        self.days = _add_to_days(self.days, counts, at)


@dataclass(frozen=True)
class Scores:
    reference: Reference
    stored: Spread
    unstored: Spread

    @cached_property
    def recent(self) -> Buckets:
        return latest(self.stored.recent + self.unstored.recent, RECENT)

    @cached_property
    def shift(self) -> Shift:
        return shift_in(self.reference, total(self.recent))

    @property
    def are_shifted(self) -> bool:
        """Whether the scores have moved grossly, or for longer than a weekend."""
        if self.shift.severity < 1:
            return False
        days = self.stored.days + self.unstored.days
        first, last = (self.recent[end][0] // clock.DAY for end in (0, -1))
        if self.shift.severity >= _GROSS or last - first >= 7 or len({day[0] for day in days}) < 2:
            return True
        before = [day for day in days if day[0] // clock.DAY <= first - _LONG_WEEKEND]
        return shift_in(self.reference, total(latest(before, BUCKET))).severity >= 1

    def state(self) -> ScoreState:
        if not self.recent:
            return ScoreState(status="no_data", psi=None, n=0)
        status: ScoreStatus = "shifted" if self.are_shifted else "ok"
        return ScoreState(status=status, psi=self.shift.psi, n=self.shift.n)


def add_counts(buckets: Buckets, counts: Integers, at: int) -> Buckets:
    """Add counts to the newest bucket, or to a new one if it is full."""
    if buckets and _size(buckets[-1]) < BUCKET:
        buckets, counts = buckets[:-1], counts + buckets[-1][1:]
    return latest([*buckets, [at, *counts.tolist()]], RECENT)


def buckets_of(rows: Observed, reference: Reference) -> Buckets:
    """Count the scores of rows in time order, in buckets of about a thousand or more."""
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


def _add_to_days(days: Buckets, counts: Integers, at: int) -> Buckets:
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
    return np.asarray(counts.reshape(-1, DECILES + len(TAIL_LEVELS)).sum(axis=0))


def _size(bucket: list[int]) -> int:
    return sum(bucket[1 : 1 + DECILES])
