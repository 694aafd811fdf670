"""What the detector reads: the totals of every view, step by step."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from calibrant import clock
from calibrant.maps.reference import ALL, Reference
from calibrant.monitoring import views
from calibrant.monitoring.sums import Sums, Table, by_segment
from calibrant.monitoring.timeline import steps_of
from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.rows.container import Observed
from calibrant.rows.segments import key_of
from calibrant.rows.space import Space
from calibrant.stats.periods import period_starts

MOST_DAYS = 1_100
"""The detector and tracking look back over this many days with rows, at most."""
Selection = slice | Booleans | Integers


@dataclass(frozen=True)
class Steps:
    """Stretches of time that follow each other, and none of which spans two days."""

    starts: Integers
    ends: Integers
    rows: Floats
    """The labeled rows of each."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, part: Selection) -> Self:
        return type(self)(self.starts[part], self.ends[part], self.rows[part])

    @cached_property
    def days(self) -> Integers:
        return self.starts // clock.DAY

    @cached_property
    def firsts(self) -> Integers:
        """The first step of each period."""
        return period_starts(self.days, self.rows)

    @cached_property
    def periods(self) -> Integers:
        """The period of each step."""
        return self.firsts.searchsorted(np.arange(len(self)), "right") - 1


@dataclass(frozen=True)
class Layout:
    """How sums become totals: which views there are, and how a missing label is read."""

    space: Space
    reference: Reference
    segments: dict[str, str]
    """The identity and the name of each segment that is watched."""
    guess: int | None = None
    censored_by_score: bool = False
    """Whether one end of the scores is censored whole, which says nothing of the other rows."""

    @cached_property
    def keys(self) -> list[str]:
        """The names of the segments, and then of a multi-label model's labels."""
        labels = self.space.classes if self.space.multilabel else ()
        return [*self.segments.values(), *(key_of("label", str(name)) for name in labels)]

    def stream(self, starts: Integers, ends: Integers, sums: Sums, segment_sums: Sums) -> "Stream":
        """Total the sums into each view, step by step.

        The places of ``sums`` are steps, and those of ``segment_sums`` step × keys + key.
        """
        task = self.space.task
        if self.censored_by_score:
            sums, segment_sums = sums.uncensored(), segment_sums.uncensored()
        size = len(starts)
        shape = size, len(self.segments)
        levels = segment_sums.only(Table.SCORES)
        by_key = views.totals_by(levels, levels.places, size * shape[1], task, self.guess)
        by_key = by_key.reshape(*shape, views.COLUMNS)
        key_rows = views.labeled_rows(segment_sums, size * shape[1], task, self.guess).reshape(
            shape
        )
        if self.space.multilabel:
            labels = views.output_views(sums, size, task, self.guess)
            by_key = np.concatenate([by_key, labels], axis=1)
            key_rows = np.concatenate([key_rows, labels[..., views.ROWS]], axis=1)
        return Stream(
            Steps(starts, ends, views.labeled_rows(sums, size, task, self.guess)),
            views.overall_views(sums, size, self.reference, task, self.guess),
            views.with_floor(by_key, self.reference.sizes[ALL]),
            key_rows,
        )

    def by_day(self, sums: Sums, segment_sums: Sums) -> "Stream":
        """Make a stream with one step for each day.

        The places of ``sums`` are days, and those of ``segment_sums`` day × keys + key.
        """
        days, steps = np.unique(sums.places, return_inverse=True)
        width = max(len(self.segments), 1)
        segment_sums = segment_sums[np.isin(segment_sums.places // width, days)]
        of_day, key = np.divmod(segment_sums.places, width)
        return self.stream(
            days * clock.DAY,
            (days + 1) * clock.DAY - 1,
            replace(sums, places=steps),
            replace(segment_sums, places=days.searchsorted(of_day) * width + key),
        )

    def by_rows(self, rows: Observed, score_bins: Integers, step_rows: int) -> "Stream":
        """Make a stream from rows in time order, in steps of about ``step_rows`` predictions."""
        firsts = steps_of(rows, step_rows)
        ends = np.append(firsts[1:], len(rows))[: len(firsts)]
        steps = np.arange(len(firsts)).repeat(ends - firsts)
        segment_sums = Sums.total([])
        if self.segments:
            segment_sums = by_segment(rows, steps).among(list(self.segments))
        sums = Sums.of(rows, steps, score_bins)
        return self.stream(rows.timestamps[firsts], rows.timestamps[ends - 1], sums, segment_sums)


@dataclass(frozen=True)
class Stream:
    steps: Steps
    overall: Floats
    """By step, view and column."""
    by_key: Floats
    """By step, segment or label, and column."""
    key_rows: Floats

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, part: Selection) -> Self:
        return type(self)(
            self.steps[part], self.overall[part], self.by_key[part], self.key_rows[part]
        )

    def _columns(self) -> list[Floats]:
        return [self.steps.rows, self.overall, self.by_key, self.key_rows]

    def followed_by(self, later: Self) -> Self:
        pairs = zip(self._columns(), later._columns(), strict=True)
        rows, *totals = map(np.concatenate, pairs)
        starts = np.append(self.steps.starts, later.steps.starts)
        return type(self)(
            Steps(starts, np.append(self.steps.ends, later.steps.ends), rows), *totals
        )

    def refined(self, fine: Self) -> Self:
        """Split the newest days into the steps of ``fine``. A day keeps a step for any rest."""
        fine = fine[np.isin(fine.steps.days, self.steps.days)]
        if not len(fine):
            return self
        places = self.steps.days.searchsorted(fine.steps.days)
        both = self.followed_by(fine)
        for rest, taken in zip(both._columns(), fine._columns(), strict=True):
            np.subtract.at(rest, places, taken)
        np.minimum.at(both.steps.ends, places, fine.steps.starts - 1)
        is_empty = np.zeros(len(both), bool)
        is_empty[places] = both.overall[places, ALL][:, [views.ROWS, views.OTHER_ROWS]].sum(1) < 0.5
        both = both[~is_empty]
        return both[both.steps.starts.argsort(kind="stable")]
