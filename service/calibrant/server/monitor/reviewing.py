"""A review: all that the monitor says, worked out afresh from the sums and the newest rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from calibrant import clock, limits
from calibrant.library.review import doubts, review
from calibrant.maps.export import Export
from calibrant.maps.reference import ALL, counts_in
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.timeline import days_in, merged, steps_of
from calibrant.server.monitor import ledger
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.sampling import as_traffic
from calibrant.server.monitor.state import Review
from calibrant.server.store import sums as stored
from calibrant.server.store import timeline
from calibrant.server.store.observations import SCORED, Stage
from calibrant.server.store.sums import Scope, Span
from calibrant.stats.drift import shift
from calibrant.stats.drift.assessment import SEGMENT_DAYS, Stream, design_effect_of
from calibrant.stats.drift.detector import Steps
from calibrant.stats.drift.segment_sums import by_segment
from calibrant.stats.drift.sums import BINNED_OUTPUTS, N, Sums, Table
from calibrant.text.wording import advised

_LEAST_ROWS = 5_000
_MOST_ROWS = 50_000
_INFORMATION = 1_000  # Σ p (1 - p), so the rarer the events, the more rows are read
_FINE_STEPS = 50
_EVER = -(2**62)


def review_rows(monitor: ModelMonitor) -> Review:
    connection = monitor.connection
    key = monitor.model.key
    settings = monitor.settings
    found = Review(at=monitor.now, unmatched=timeline.count(connection, key, Stage.UNMATCHED))
    if monitor.export is None:
        return found
    look = _Look(monitor, monitor.export, monitor.scope)
    rows = look.newest[0]
    (stream, found.segments_truncated) = look.stream()
    labeled = rows.with_outcomes(monitor.guess)
    found.design_effect = design_effect_of(labeled)
    rule = settings.tolerance, settings.false_alarms_per_year, found.design_effect
    found.assessment = stream.assess(*rule)
    swing = 2 * (found.assessment.period_noise or 0) / max(days_in(labeled), 1) ** 0.5
    tolerance = settings.tolerance + swing  # or a few odd days would pass for miscalibration
    found.recent, found.warnings = review(
        as_traffic(monitor, rows), monitor.export, monitor.guess, tolerance
    )
    found.warnings += doubts(found.assessment, labeled, monitor.export, found.warnings)
    if found.warnings:
        found.assessment = found.assessment.in_doubt()
    if monitor.state.join_is_broken(found.unmatched):
        waiting = f"{monitor.state.pending:,} scores wait for a label"
        finding = f"{found.unmatched:,} labels have found no score, while {waiting}."
        found.warnings.append(advised("labels_unmatched", finding))
    found.evaluated_through = int(labeled.timestamps[-1]) if len(labeled) else None
    found.scores = look.scores()
    found.score_days = look.score_days()
    delay = round(settings.label_delay_seconds * clock.SECOND)
    if delay and (young := timeline.earliest(connection, key, SCORED, monitor.mature_through)):
        found.matures_at = young + delay
    days = stream.steps.starts[stream.steps.rows > 0] // clock.DAY
    today = (monitor.now - delay) // clock.DAY
    found.whole_day = int(days[days < today][-1]) if (days < today).any() else None
    if settings.auto_refit and (days >= today).any():
        midnight = (today + 1) * clock.DAY + delay
        found.matures_at = min(midnight, found.matures_at or midnight)
    return found


@dataclass(frozen=True)
class _Look:
    monitor: ModelMonitor
    active: Export
    scope: Scope

    @cached_property
    def _most_rows(self) -> int:
        return min(_MOST_ROWS, self.monitor.most_rows // 10)

    @cached_property
    def _limit(self) -> int:
        reference = self.active.drift_reference
        wanted = _INFORMATION * reference.sizes[ALL] / reference.information[ALL]
        return int(min(max(wanted, _LEAST_ROWS), self._most_rows))

    def _read(
        self, stages: Sequence[Stage], limit: int, since: int, *, mature: bool = True
    ) -> tuple[Rows, int]:
        """The newest rows, and the time from which none is missing.

        Rows of one time are in no order, so they are read together or, if too many, sampled evenly.
        """
        read = partial(self.monitor.read, stages, newest=True, mature=mature)
        rows = read(limit=limit, since=since)
        if len(rows) < limit:
            return rows, since
        first = int(rows.timestamps[0])
        size = timeline.count_between(
            self.monitor.connection, self.monitor.model.key, first, first + 1, stages
        )
        one_in = -(-size // self._most_rows)
        tied = read(limit=2 * self._most_rows, since=first, until=first + 1, one_in=one_in)
        return merged(tied, rows[rows.timestamps > first]), first + (one_in > 1)

    @cached_property
    def newest(self) -> tuple[Rows, int]:
        """The newest mature rows that have an outcome, and those beside them that have none."""
        stages = self.monitor.readable_stages
        rows, whole_from = self._read(stages, self._limit, _EVER)
        if not len(rows):
            return rows, 2**62
        whole_from = max(whole_from, int(rows.timestamps[0]))
        unlabeled = [stage for stage in SCORED if stage not in stages]
        others, others_from = self._read(unlabeled, 2 * self._limit, int(rows.timestamps[0]))
        rows = merged(rows, others)
        return rows[self.scope.holds(rows)], max(whole_from, others_from)

    def _days(self, until: int, most: int) -> range:
        """Up to ``most`` days with rows."""
        monitor = self.monitor
        last = -(-until // clock.DAY)
        ever = range(stored.FIRST_PERIOD, last)
        held = stored.sizes(monitor.connection, monitor.model.key, Span.DAY, ever, most, self.scope)
        return range(min(held, default=last), max(held, default=last) + 1)

    def stream(self) -> tuple[Stream, bool]:
        """A step for each day, finer ones for the newest rows; and whether it lacks segments."""
        monitor = self.monitor
        (rows, whole_from) = self.newest
        until = monitor.mature_until
        many = len(self.active.classes) > BINNED_OUTPUTS
        days = self._days(until, SEGMENT_DAYS if many else stored.MOST_DAYS)
        by_day = ledger.between(monitor, days.start * clock.DAY, until, Span.DAY, self.scope)
        by_day = by_day[by_day.tables != Table.PROBABILITIES]
        rows = rows[rows.timestamps >= max(whole_from, days.start * clock.DAY)]
        cut = _Cut(np.unique(by_day.places), rows, steps_of(rows, self._limit // _FINE_STEPS))
        fine = Sums.of(rows, cut.fine_of_rows, ledger.score_bins(monitor, rows))
        sums = cut.combined(by_day, fine, 1, days)

        days = range(days.stop - SEGMENT_DAYS - 1, until // clock.DAY)
        asked = monitor.connection, monitor.model.key, range(days.start, days.stop + 1), self.scope
        names = stored.largest_segments(*asked, limits.WATCHED_SEGMENTS + 1)
        watched = sorted(list(names)[: limits.WATCHED_SEGMENTS])
        segment_sums = Sums.total([])
        if watched:
            by_day = stored.read_segments(*asked[:2], days, self.scope, watched)
            fine = by_segment(rows, cut.fine_of_rows).among(watched)
            segment_sums = cut.combined(by_day, fine, len(watched), days)
        keys = [names[identity] for identity in watched]
        space = monitor.model.space
        stream = Stream.of(
            cut.steps, sums, keys, segment_sums, self.active.drift_reference, space, monitor.guess
        )
        return stream, len(names) > len(watched)

    def scores(self) -> shift.Buckets:
        limit = min(shift.RECENT, self._most_rows)
        rows, whole_from = self._read(SCORED, limit, _EVER, mature=False)
        if len(rows) and rows.timestamps[0] < whole_from:
            return self._counts(
                Span.HOUR, range((whole_from - 1) // ledger.HOUR, stored.LAST_PERIOD)
            )
        return shift.buckets_of(rows[self.scope.holds(rows)], self.active.drift_reference)

    def score_days(self) -> shift.Buckets:
        return self._counts(Span.DAY, self._days(self.monitor.now + 2 * clock.DAY, shift.DAYS))

    def _counts(self, span: Span, periods: range) -> shift.Buckets:
        found = stored.read(
            self.monitor.connection, self.monitor.model.key, span, periods, self.scope
        )
        scores = found.only(Table.SCORES)
        parts = {at: scores[scores.places == at] for at in np.unique(scores.places).tolist()}
        return [
            [at * ledger.LENGTHS[span], *counts_in(own.bins, own.values[:, N]).tolist()]
            for at, own in parts.items()
        ]


@dataclass(frozen=True)
class _Cut:
    """Steps in time order: for each day, what its fine steps leave over, and then those."""

    days: Integers
    rows: Rows
    firsts: Integers
    """The first row of each fine step."""

    @cached_property
    def fine_of_rows(self) -> Integers:
        return self.firsts.searchsorted(np.arange(len(self.rows)), "right") - 1

    @cached_property
    def _starts(self) -> Integers:
        return np.append(self.days * clock.DAY, self.rows.timestamps[self.firsts])

    @cached_property
    def _order(self) -> Integers:
        return self._starts.argsort(kind="stable")

    @property
    def steps(self) -> Steps:
        starts = self._starts[self._order]
        times = self.rows.timestamps
        ends = np.minimum(np.append(starts[1:], 2**62), (starts // clock.DAY + 1) * clock.DAY) - 1
        lasts = times[np.append(self.firsts[1:], len(times))[: len(self.firsts)] - 1]
        ends[self._order >= len(self.days)] = lasts
        return Steps(starts, np.maximum(ends, starts), np.zeros(len(starts)))

    def combined(self, by_day: Sums, fine: Sums, width: int, covered: range) -> Sums:
        """Each day or step has ``width`` places. ``by_day`` holds only the ``covered`` days."""
        numbers = self._order.argsort()

        def at_days(sums: Sums, days: Integers) -> Sums:
            return sums.regrouped(
                numbers[self.days.searchsorted(days)] * width + sums.places % width
            )

        steps = len(self.days) + fine.places // width
        days = self._starts[steps] // clock.DAY
        counted = (days >= covered.start) & (days < covered.stop)
        own = fine.regrouped(numbers[steps] * width + fine.places % width)
        return Sums.total(
            [at_days(by_day, by_day.places // width), -at_days(fine[counted], days[counted]), own]
        )
