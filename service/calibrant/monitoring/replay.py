"""Playing the service's part on past rows: serve a day, review, repair, and go on."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError
from calibrant.maps.export import Export
from calibrant.monitoring.alarms import Alarm
from calibrant.monitoring.corrections import Corrector
from calibrant.monitoring.label_delays import LEARNED_DAYS, Delays
from calibrant.monitoring.refit import Plan, recipe_after, refit, segment_columns
from calibrant.monitoring.review import (
    LIVE_DAYS,
    Evidence,
    Judgment,
    review,
    rows_for_the_next_refit,
    rows_to_review,
)
from calibrant.monitoring.stream import MOST_DAYS, Layout, Stream
from calibrant.monitoring.sums import Sums, Table, by_segment
from calibrant.monitoring.tracked_day import Day, Share, Shifts
from calibrant.monitoring.tracking import Tracker
from calibrant.numerics.arrays import Floats, Integers, run_starts
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed
from calibrant.schemas.decisions import BacktestAlarm
from calibrant.schemas.monitoring import MonitorSettings, RefitOptions


class Replayed(NamedTuple):
    served: Floats
    alarms: list[BacktestAlarm]
    updates: list[int]
    """When tracking or a refit changed a version."""


@dataclass
class _YoungSums:
    """The daily sums of the rows that are not mature, as they stood at the last review."""

    sums: Sums = field(default_factory=lambda: Sums.total([]))
    served: int = 0
    """How many rows had been served by then."""
    at: int = 0


@dataclass
class _Watched:
    """One classifier, or all together, with what the service would have stored about it."""

    active: Export
    members: Integers
    """Its rows."""
    layout: Layout
    judged_from: int = 0
    """The first row that counts."""
    days: Stream | None = None
    alarmed_at: int | None = None
    next_refit_rows: int = 0
    young: _YoungSums = field(default_factory=_YoungSums)


@dataclass
class _Classifier(_Watched):
    corrector: Corrector = field(kw_only=True)
    tracker: Tracker = field(kw_only=True)
    shifts: Shifts = field(kw_only=True)


class Replay:
    def __init__(
        self,
        rows: Observed,
        tags: Integers,
        fits: list[Export],
        settings: MonitorSettings,
        *,
        tracks: bool,
    ) -> None:
        """``rows`` are in time order, and ``tags`` number each one's first fit."""
        self._rows = replace(
            rows, served=rows.served.copy(), versions=np.zeros(len(rows), np.int64)
        )
        self._tags = tags
        self._settings = settings
        self._tracks = tracks
        self._bins = np.zeros(rows.labels.shape, np.int64)
        self._shifts: list[Shifts] = []
        """Those that served each part of the rows, by the number in their ``versions``."""
        every = by_segment(rows, np.zeros(len(rows), np.int64))
        self._segments = {
            key: every.names[key] for key in sorted(every.largest(limits.WATCHED_SEGMENTS))
        }
        self._classifiers = [
            self._classifier(fit, np.flatnonzero(tags == k)) for k, fit in enumerate(fits)
        ]
        self._together = _Watched(fits[0], np.arange(len(rows)), self._layout(fits[0]))
        self._all = replace(self._together, young=_YoungSums())
        """For the label delays, which are learned from all rows, whatever was activated."""
        self._mature_sums: list[Sums] = []
        self._days_seen = 0
        self._unlearned = 0, 0
        """The rows that have matured, and that tracking has not seen yet."""
        self._alarms: list[BacktestAlarm] = []
        self._updates: list[int] = []

    def run(self) -> Replayed:
        """There is a review each time that a day has matured, or has brought young labels."""
        times = self._rows.timestamps
        delay = self._settings.label_delay
        midnights = (np.unique(times // clock.DAY) + 1) * clock.DAY
        reviews = midnights + delay
        if self._rows.label_timestamps is not None:
            reviews = np.union1d(reviews, midnights + delay % clock.DAY)
        served = matured = 0
        for now in reviews.tolist():
            self._serve(served, served := int(times.searchsorted(now)))
            self._mature(matured, matured := int(times.searchsorted(now - delay)))
            self._review(now, matured, served)
        return Replayed(self._rows.served, self._alarms, self._updates)

    def _layout(self, fit: Export) -> Layout:
        return Layout(self._rows.space, fit.drift_reference, self._segments)

    def _classifier(self, fit: Export, members: Integers) -> _Classifier:
        given = self._rows.segments.columns if self._rows.segments else ()
        columns = [name for name in given if name not in fit.feature_columns]
        corrector = Corrector.of(fit, self._segments, columns)
        tracker = Tracker(corrector.parts, self._settings.label_delay / clock.DAY)
        shifts = corrector.shifts_of(None)
        return _Classifier(
            fit, members, self._layout(fit), corrector=corrector, tracker=tracker, shifts=shifts
        )

    def _among(self, watched: _Watched, start: int, end: int) -> Integers | slice:
        """The positions of one classifier's rows between two positions of the whole stream."""
        if len(self._classifiers) == 1:
            return slice(start, max(start, end))
        return watched.members[slice(*watched.members.searchsorted([start, end]))]

    def _serve(self, start: int, end: int) -> None:
        """Calibrate a range of rows, each with its classifier's active version."""
        for tag in np.unique(self._tags[start:end]).tolist():
            classifier = self._classifiers[tag]
            if tag and 0 < start <= classifier.members[0]:  # a retrain: it takes over the record
                classifier.tracker = copy.deepcopy(self._classifiers[self._tags[start - 1]].tracker)
                classifier.tracker.start_again(retrained=True)
            places = self._among(classifier, start, end)
            rows = self._rows[places]
            self._rows.served[places] = classifier.active.apply(rows)
            self._rows.versions[places] = len(self._shifts)
            self._shifts.append(classifier.shifts)
            self._bins[places] = classifier.active.drift_reference.bins(rows.scores)

    def _mature(self, start: int, end: int) -> None:
        """Sum the rows of the day that has just matured."""
        if start == end:
            return
        self._days_seen += 1
        present = [self._classifiers[tag] for tag in np.unique(self._tags[start:end])]
        for watched in [*present, *[self._together] * (len(self._classifiers) > 1)]:
            places = self._among(watched, max(start, watched.judged_from), end)
            if len(rows := self._rows[places]):
                days = rows.timestamps // clock.DAY
                segments = (
                    by_segment(rows, days).among(list(self._segments))
                    if self._segments
                    else Sums.total([])
                )
                day = watched.layout.by_day(Sums.of(rows, days, self._bins[places]), segments)
                watched.days = (
                    watched.days[1 - MOST_DAYS :].followed_by(day) if watched.days else day
                )
        if self._rows.label_timestamps is not None:
            rows = self._rows[start:end]
            sums = Sums.of(rows, rows.timestamps // clock.DAY, self._bins[start:end])
            needed = sums[np.isin(sums.tables, (Table.SCORES, Table.DELAYS))]
            self._mature_sums = [*self._mature_sums[-LEARNED_DAYS:], needed]
        self._unlearned = start, end

    def _young(self, places: Integers | slice, now: int) -> Observed:
        """These rows with only the labels that were known by ``now``."""
        rows = self._rows[places]
        assert rows.label_timestamps is not None
        is_known = (rows.label_timestamps != NO_TIME) & (rows.label_timestamps < now)
        labels = np.where(is_known, rows.labels.T, NO_LABEL).T
        return replace(
            rows, labels=labels, label_timestamps=np.where(is_known, rows.label_timestamps, NO_TIME)
        )

    def _young_sums(self, watched: _Watched, now: int, matured: int, served: int) -> Sums:
        """Bring the sums of the young rows up to date, as the service does with each new label."""
        known_at = self._rows.label_timestamps
        first = max(matured, watched.judged_from)
        if known_at is None or first >= served:
            return Sums.total([])

        def sums_at(places: Integers | slice, at: int) -> Sums:
            rows = self._young(places, at)
            return Sums.of(rows, rows.timestamps // clock.DAY, self._bins[places])

        last = watched.young
        earlier = watched.members[slice(*watched.members.searchsorted([first, last.served]))]
        labeled = earlier[(last.at <= known_at[earlier]) & (known_at[earlier] < now)]
        parts = [
            last.sums[last.sums.places >= self._rows.timestamps[first] // clock.DAY],
            -sums_at(labeled, last.at),
            sums_at(labeled, now),
            sums_at(self._among(watched, max(first, last.served), served), now),
        ]
        watched.young = _YoungSums(Sums.total([part for part in parts if len(part)]), served, now)
        return watched.young.sums

    def _review(self, now: int, matured: int, served: int) -> None:
        """Review each live classifier, record new alarms, and then track or refit."""
        delays = None
        if self._mature_sums:
            sums = Sums.total(
                [*self._mature_sums, self._young_sums(self._all, now, matured, served)]
            )
            delays = Delays.learn(sums, (now - self._settings.label_delay) // clock.DAY, None)
        times = self._rows.timestamps
        lately = int(times.searchsorted(times[max(served - 1, 0)] - LIVE_DAYS * clock.DAY))
        live = [self._classifiers[tag] for tag in np.unique(self._tags[lately:served])]
        streams: list[_Watched] = [*live, *[self._together] * bool(self._tags[:served].any())]
        evidence = [self._evidence(watched, now, matured, served) for watched in streams]
        judgments = review(evidence, delays, self._settings, now)
        was_alarmed = any(watched.alarmed_at is not None for watched in streams)
        for watched, judgment in zip(streams, judgments, strict=True):
            watched.alarmed_at = judgment.alarm.at if judgment.alarm else None
            watched.next_refit_rows *= judgment.alarm is not None
            if judgment.alarm and not was_alarmed:
                was_alarmed = True
                tag = watched.active.classifier if watched is not self._together else None
                self._record_alarm(judgment.alarm, tag, now)
        start, end = self._unlearned
        self._unlearned = end, end
        for classifier, judgment in zip(live, judgments, strict=False):
            if self._tracks:
                for day in self._days(
                    classifier,
                    self._rows[self._among(classifier, max(start, classifier.judged_from), end)],
                    judgment,
                ):
                    classifier.tracker.add(day)
                self._track(
                    classifier,
                    judgment,
                    self._among(classifier, max(matured, classifier.judged_from), served),
                )
            if judgment.refit_due and not (self._tracks and classifier.tracker.waiting):
                self._refit(classifier, judgment, matured, served)

    def _evidence(self, watched: _Watched, now: int, matured: int, served: int) -> Evidence:
        """Gather what the service would have read from its database for one review."""
        judged = watched.members[
            slice(*watched.members.searchsorted([watched.judged_from, matured]))
        ]
        newest = judged[-rows_to_review(watched.layout.reference) :][:1]
        times = self._rows.timestamps
        first = (
            max(int(times.searchsorted(times[newest[0]])), watched.judged_from)
            if len(newest)
            else matured
        )
        places = self._among(watched, first, matured)
        nothing = Sums.total([])
        return Evidence(
            version=watched.active,
            layout=watched.layout,
            days=watched.days or watched.layout.by_day(nothing, nothing),
            rows=self._rows[places],
            score_bins=self._bins[places],
            young=self._young_sums(watched, now, matured, served),
            alarmed_at=watched.alarmed_at,
            next_refit_rows=watched.next_refit_rows,
        )

    def _record_alarm(self, alarm: Alarm, tag: str | None, now: int) -> None:
        change = alarm.change(self._rows.space, tag)
        known_at = clock.to_datetime(now)
        self._alarms.append(
            BacktestAlarm(**dict(change), summary=alarm.sentence(change), known_at=known_at)
        )

    def _days(
        self,
        classifier: _Classifier,
        rows: Observed,
        judgment: Judgment,
        delays: Delays | None = None,
    ) -> list[Day]:
        """Sum rows into tracking's days. Given ``delays``, the rows are young, and count less."""
        corrector = classifier.corrector
        days = rows.timestamps // clock.DAY
        firsts = np.union1d(run_starts(days), run_starts(rows.versions))[: len(rows)].tolist()
        shares: dict[int, list[Share]] = {}
        for first, end in zip(firsts, [*firsts[1:], len(rows)], strict=False):
            part = rows[first:end]
            sums = Sums.of(part, days[first:end], np.zeros(part.labels.shape, np.int64))
            segments = Sums.total([])
            if corrector.segments and not delays:
                segments = by_segment(part, 0 * days[first:end]).among(list(corrector.segments))
            sums = delays.of_young(sums) if delays else sums
            shares.setdefault(int(days[first]), []).append(
                Share(self._shifts[part.versions[0]], sums, segments)
            )
        return [
            Day.of(day, served, rows.task, None, judgment.design_effect, corrector.columns)
            for day, served in shares.items()
        ]

    def _track(self, classifier: _Classifier, judgment: Judgment, young: Integers | slice) -> None:
        """Publish tracking's update, if there is one and the labels can be trusted."""
        tracker = classifier.tracker
        if judgment.delays and judgment.delays.reads_young_rows:
            rows = self._young(young, judgment.now)
            tracker = tracker.with_young(self._days(classifier, rows, judgment, judgment.delays))
        if (shifts := tracker.update(classifier.shifts)) and not judgment.warnings:
            classifier.active = classifier.corrector.version(shifts, judgment.now)
            classifier.shifts = classifier.corrector.shifts_of(classifier.active.correction)
            self._updates.append(judgment.now)

    def _refit(
        self, classifier: _Classifier, judgment: Judgment, matured: int, served: int
    ) -> None:
        """Try an automatic refit on the rows since the change, and activate it if it passes."""
        assessment = judgment.assessment
        assert assessment.alarm
        classifier.next_refit_rows = rows_for_the_next_refit(assessment.rows, assessment.alarm)
        since = int(self._rows.timestamps.searchsorted(assessment.alarm.changed_at))
        rows = self._rows[
            self._among(classifier, max(since, matured - limits.STORED_ROWS), matured)
        ]
        active = classifier.active
        plan = Plan(
            recipe_after(active, RefitOptions(), active.score_range),
            tolerance=self._settings.tolerance,
            segment_columns=segment_columns(rows, active, assessment),
            stream_days=self._days_seen,
            by_hand=False,
            label_delay=self._settings.label_delay,
        )
        with suppress(ConflictError):  # it is too early, or the refit does not win
            if not (result := refit(rows, active, plan)).held_back:
                self._activate(classifier, result.export, served, judgment.now)

    def _activate(self, classifier: _Classifier, fit: Export, served: int, now: int) -> None:
        """Replace a classifier's version with a refit, and start its evidence afresh."""
        fresh = self._classifier(fit.model_copy(update={"version": 1}), classifier.members)
        fresh.judged_from = served
        if fresh.corrector.segments.keys() == classifier.corrector.segments.keys():
            fresh.tracker = classifier.tracker
        fresh.tracker.start_again(retrained=False)
        self._classifiers[self._tags[classifier.members[0]]] = fresh
        self._together = _Watched(fresh.active, self._together.members, fresh.layout, served)
        self._alarms[-1] = self._alarms[-1].model_copy(update={"refit_at": clock.to_datetime(now)})
        self._updates.append(now)
