"""Outcomes that take time: how labels arrive, and what a row says before its time is up.

By some age, only a share F of the positives are known. A row of that age without a positive is
weak evidence of a negative. It counts as a negative of weight F (1 - p) / (1 - p F), which makes
its expected residual zero (Chapelle 2014). That covers both a young row and one that was censored
at that age. F is learned from the rows that are old enough, as in the actuaries' chain ladder.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import median_filter

from calibrant import clock
from calibrant.monitoring.sums import DELAY_EDGES, WP, N, Outcome, Sums, Table, W
from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.rows.checks.labels import CENSORED
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed
from calibrant.rows.tasks import BINARY
from calibrant.schemas.monitoring import LabelDelay
from calibrant.stats.censoring import still_followed, weights_by_stratum

LEARNED_DAYS = 180
"""The delays are learned from this many of the newest mature days."""
_LEAST_POSITIVES = 30
_LEAST_DAYS = 7  # so that labels in weekly batches have been seen at every age
_NEARLY_ALL = 0.9
_TRICKLE = 0.2  # of the median day's labels, over the last _USUAL_DAYS
_USUAL_DAYS = 15
_BINS = len(DELAY_EDGES) + 1
_AGES = np.append(DELAY_EDGES, DELAY_EDGES[-1])
"""The greatest delay in each bin."""


def _entries(sums: Sums, table: Table, outcome: Outcome) -> Sums:
    return sums[(sums.tables == table) & (sums.outcomes(BINARY, None) == outcome)]


@dataclass(frozen=True)
class Delays:
    by_bin: Floats
    """The share of the positives that are known by the end of each bin of `DELAY_EDGES`."""
    by_day: Floats
    """The share that a batch of labels has brought, by the days from the prediction to it."""
    positives: float
    """How many they were learned from."""
    complete_day: int
    """The last day whose labels have all come. The newest day's may still be on their way."""
    reads_young_rows: bool
    """False until a week of rows has shown the delays, or if only some rows get a label."""

    @classmethod
    def learn(cls, sums: Sums, mature_day: int, guess: int | None) -> Self | None:
        """Learn how late the positives arrive, from daily sums. None if too few have a time."""
        timed = _entries(sums, Table.DELAYS, Outcome.YES)
        if not len(timed):
            return None
        label_days = _days_of_the_feed(timed)
        # A day is old enough once nearly all delays have passed, whatever the settings say.
        longest = np.quantile(
            timed.outputs, 0.99, weights=timed.values[:, N], method="inverted_cdf"
        )
        old_enough = timed.places <= label_days[-1] - longest
        if timed.values[old_enough, N].sum() >= _LEAST_POSITIVES:
            mature_day = min(mature_day, int(label_days[-1] - longest) + 1)
        last = timed.places[timed.places < mature_day].max(initial=timed.places.min() - 1)
        old = sums[(sums.places <= last) & (sums.places > last - LEARNED_DAYS)]
        # Days from before the labels had times say nothing of their delays.
        old = old[np.isin(old.places, _timed_days(old))]
        timed = _entries(old, Table.DELAYS, Outcome.YES)
        if timed.values[:, N].sum() < _LEAST_POSITIVES or not timed.values[:, W].any():
            return None

        lost = _entries(old, Table.DELAYS, Outcome.CENSORED)
        outcomes = old.only(Table.SCORES)
        weights = np.bincount(outcomes.outcomes(BINARY, guess), outcomes.values[:, W], len(Outcome))
        known = weights[Outcome.NO] + weights[Outcome.YES]
        events, losses = (
            np.bincount(part.bins, part.values[:, W], _BINS).astype(np.float64)
            for part in (timed, lost)
        )
        followed = still_followed(events, losses, float(known + losses.sum()))
        # Censoring hides late positives more often than early ones.
        amounts = timed.values[:, W] / np.maximum(followed[timed.bins], 1e-3)
        return cls(
            by_bin=np.bincount(timed.bins, amounts, _BINS).cumsum() / amounts.sum(),
            by_day=_development(timed.places, timed.outputs, amounts, label_days),
            positives=float(timed.values[:, N].sum()),
            complete_day=int(label_days[-2:][0]),
            reads_young_rows=guess != 1
            and int(np.ptp(timed.places)) + 1 >= _LEAST_DAYS
            and known >= _NEARLY_ALL * (known + weights[Outcome.PENDING]),
        )

    def known_by(self, age: int) -> float:
        """At most this share of the positives are known at that age."""
        return float(self.by_bin[DELAY_EDGES.searchsorted(age)])

    def age_of(self, share: float) -> int:
        """The age by which this share of the positives are known."""
        return int(_AGES[min(int(self.by_bin.searchsorted(share - 1e-9)), _BINS - 1)])

    def curve(self) -> list[LabelDelay]:
        rises = np.flatnonzero(np.diff(self.by_bin, prepend=0) > 0)
        return [
            LabelDelay(seconds=round(_AGES[b] / clock.SECOND), share=min(self.by_bin[b], 1))
            for b in rises
        ]

    def known_on(self, days: Integers) -> Floats:
        """The share of the positives of each day's predictions that have come."""
        ages = self.complete_day - days
        return np.where(ages < 0, 0, self.by_day[ages.clip(0, len(self.by_day) - 1)])

    def error(self, share: Floats) -> Floats:
        """The relative standard error of a share that is known."""
        return np.asarray(np.sqrt((1 - share).clip(0) / (share * self.positives).clip(1e-9)))

    def of_censored(
        self,
        sums: Sums,
        segment_sums: Sums | None = None,
        segments: int = 1,
        *,
        keep_rest: bool = False,
    ) -> Sums:
        """Count each row that was censored at a known time as a negative of partial weight.

        Given ``segment_sums``, with so many places a day, those are changed instead. With
        ``keep_rest``, the remainder of a row's weight stays, as that of a censored row.
        """
        changed = sums if segment_sums is None else segment_sums
        lost = _entries(sums, Table.DELAYS, Outcome.CENSORED)
        if not len(lost):
            return changed
        is_lost = (changed.outcomes(BINARY, None) == Outcome.CENSORED) & _counts_events(changed)
        censored = changed[is_lost]
        places = censored.places // segments
        every = _entries(sums, Table.SCORES, Outcome.CENSORED)
        timed = _by_place(lost, lost.values[:, W], places)
        share = (timed / _by_place(every, every.values[:, W], places).clip(1e-300)).clip(0, 1)
        known = _by_place(lost, lost.values[:, W] * self.by_bin[lost.bins], places)
        worth = share * _worth(censored, known / timed.clip(1e-300))
        rest = 1 - (worth if keep_rest else share)
        parts = [censored.read_as(Outcome.NO, worth), censored.read_as(Outcome.CENSORED, rest)]
        return Sums.total([changed[~is_lost], *(part[part.values[:, N] > 1e-9] for part in parts)])

    def of_young(self, sums: Sums, per_day: int = 1, *, keep_rest: bool = False) -> Sums:
        """Count each young row without a positive as a negative, weighted for its age.

        A day has ``per_day`` places. With ``keep_rest``, the remainder of each row's weight stays,
        as that of a censored row.
        """
        sums = self.of_censored(sums, keep_rest=keep_rest)
        outcomes = sums.outcomes(BINARY, None)
        counts = sums[(sums.tables == Table.ROWS) & (outcomes != Outcome.CENSORED)]
        timed = _entries(sums, Table.DELAYS, Outcome.YES)
        is_early = timed.places // per_day + timed.outputs > self.complete_day
        events = sums[_counts_events(sums)]
        outcomes = events.outcomes(BINARY, None)
        positives = events[outcomes == Outcome.YES]
        every = positives.only(Table.SCORES)
        # Positives of a day that is not complete are set aside, as if they had not come.
        early = _by_place(timed, timed.values[:, W] * is_early, positives.places)
        early /= np.maximum(_by_place(every, every.values[:, W], positives.places), 1e-300)
        early = early.clip(0, 1)
        waiting = Sums.total(
            [
                events[(outcomes == Outcome.NO) | (outcomes == Outcome.PENDING)],
                replace(positives, values=positives.values * early[:, None]),
            ]
        )
        worth = _worth(waiting, self.known_on(waiting.places // per_day))
        parts = [
            counts.read_as(Outcome.NO, np.ones(len(counts))),
            replace(positives, values=positives.values * (1 - early)[:, None]),
            waiting.read_as(Outcome.NO, worth),
        ]
        if keep_rest:
            parts += [waiting.read_as(Outcome.CENSORED, 1 - worth)]
            parts += [events[outcomes == Outcome.CENSORED]]
        return Sums.total([part[part.values[:, N] > 1e-9] for part in parts])


def _days_of_the_feed(timed: Sums) -> Integers:
    """The days on which labels came in earnest. A trickle during an outage makes no such day."""
    days, entries = np.unique(timed.places + timed.outputs, return_inverse=True)
    counts = np.bincount(entries, timed.values[:, N])
    usual = median_filter(counts, size=_USUAL_DAYS, origin=_USUAL_DAYS // 2, mode="nearest")
    return days[counts >= _TRICKLE * usual]


def _timed_days(sums: Sums) -> Integers:
    """The days on which nearly every positive's label has a time, or that have no positive."""
    days = np.unique(sums.places)
    timed, every = (
        _by_place(part, part.values[:, N], days)
        for part in (_entries(sums, table, Outcome.YES) for table in (Table.DELAYS, Table.SCORES))
    )
    return days[timed >= _NEARLY_ALL * every]


def _development(days: Integers, ages: Integers, amounts: Floats, label_days: Integers) -> Floats:
    """The share of the positives that are known at each age, on the days on which labels came.

    Labels that come in weekly batches are further along on the day of a batch than on average.
    """
    cohorts, rows = np.unique(days, return_inverse=True)
    triangle = np.zeros((len(cohorts), int(ages.max()) + 1))
    np.add.at(triangle, (rows, ages), amounts)
    known = triangle.cumsum(axis=1)
    every_age = np.arange(triangle.shape[1])
    had_labels = np.isin(cohorts[:, None] + every_age, label_days)
    due = (had_labels * known[:, -1:]).sum(axis=0)
    seen = due > 0
    shares = (had_labels * known).sum(axis=0)[seen] / due[seen]
    return np.asarray(np.interp(every_age, every_age[seen], shares))


def _counts_events(sums: Sums) -> Booleans:
    return np.asarray((sums.tables != Table.ROWS) & (sums.tables != Table.DELAYS))


def _by_place(sums: Sums, values: Floats, places: Integers) -> Floats:
    """The total of ``values`` at each of these places."""
    held, entries = np.unique(np.append(sums.places, places), return_inverse=True)
    totals = np.bincount(entries[: len(sums)], values, len(held)).astype(np.float64)
    return totals[entries[len(sums) :]]


def _worth(sums: Sums, known: Floats) -> Floats:
    """The weight of a row without a positive so far, when the share ``known`` would have come."""
    p = (sums.values[:, WP] / np.maximum(sums.values[:, W], 1e-300)).clip(0, 1 - 1e-9)
    return np.asarray(known * (1 - p) / (1 - p * known))


def with_censoring_weights(rows: Observed, guess: int | None) -> Observed:
    """Drop the rows that were censored at a known time, and weight the others up for them."""
    times = rows.label_timestamps
    if times is None or not rows.task.cell_task.binary:
        return rows
    is_timed = times != NO_TIME
    censored = is_timed & (rows.row_labels == CENSORED)
    happened = rows.row_labels == 1
    if not censored.any() or (is_timed & happened).sum() < _NEARLY_ALL * happened.sum():
        return rows
    counted = rows.has_outcome(guess) | censored
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.copy()
    ages = np.where(is_timed, times - rows.timestamps, 0).astype(np.float64)
    masses = weights * rows.sizes
    strata = rows.segments[counted].strata() if rows.segments else []
    weights[counted] *= weights_by_stratum(
        strata, ages[counted], happened[counted], censored[counted], masses[counted]
    )
    return replace(rows, weights=weights)[~censored]
