"""Gathering a model's sums and newest rows for `monitoring.review`, and acting on its answer."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant import clock, limits
from calibrant.library.activation.rules import fitted_shares
from calibrant.maps.export import Export
from calibrant.maps.reference import counts_in
from calibrant.monitoring import score_shift
from calibrant.monitoring.alarms import SEGMENT_DAYS
from calibrant.monitoring.detector import CLEARED
from calibrant.monitoring.label_delays import Delays
from calibrant.monitoring.label_quality import is_censored_by_score
from calibrant.monitoring.review import (
    LIVE_DAYS,
    MOST_ROWS,
    Activation,
    Evidence,
    Judgment,
    review,
    rows_to_review,
)
from calibrant.monitoring.score_shift import Spread
from calibrant.monitoring.stream import MOST_DAYS, Layout
from calibrant.monitoring.sums import BINNED_OUTPUTS, WP, N, Sums, Table, W, by_segment
from calibrant.monitoring.timeline import MIN_ROWS
from calibrant.rows.container import Observed
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import AlertKind
from calibrant.server.monitor import ledger, reading
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.state import Review, Watch
from calibrant.server.store import sums as stored
from calibrant.server.store import timeline
from calibrant.server.store.observations import SCORED, Stage
from calibrant.server.store.sums import Scope, Span
from calibrant.text.alarms import summarize_shift
from calibrant.text.wording import advised

_TOGETHER_DAYS = 90
"""All classifiers are judged together until the labels of all but one are this old."""
_DOUBT_ALERTS: dict[AlertKind, str] = {
    "labels_censored": "No range of scores has only guessed labels.",
    "labels_unmatched": "Labels find their scores again.",
}


@dataclass(frozen=True)
class Reviewed:
    review: Review
    answered: list[str | None]
    """The tags whose evidence begins again with their last activation. None is all together."""


def review_model(monitor: ModelMonitor) -> Reviewed:
    """Review each classifier with traffic. It writes nothing, so it needs no lock."""
    connection = monitor.connection
    key = monitor.model.key
    result = Review(at=monitor.now, unmatched=timeline.count(connection, key, Stage.UNMATCHED))
    tags, has_several = _live_classifiers(monitor)
    if not tags:
        return Reviewed(result, [])
    delays = ledger.delays_of(monitor)
    streams: list[str | None] = [*tags, *[None] * has_several]
    gatherers = [_Gatherer.of(monitor, tag, tags[0], delays) for tag in streams]
    evidence = [gatherer.evidence() for gatherer in gatherers]
    judgments = review(evidence, delays, monitor.settings, monitor.now)
    answered = [
        tag for tag, judgment in zip(streams, judgments, strict=True) if judgment.is_answered
    ]
    if answered:
        answered = list(dict.fromkeys([*answered, None]))
        for place, tag in enumerate(streams):
            if tag in answered:
                evidence[place] = gatherers[place].from_the_activation().evidence()
        judgments = review(evidence, delays, monitor.settings, monitor.now)

    result.classifiers = [judgment.verdict() for judgment in judgments[: len(tags)]]
    if has_several:
        sole = _sole_classifier(monitor, judgments[-1])
        result.together = judgments[-1].verdict().model_copy(update={"classifier": sole})
    result.segments_truncated = any(gatherer.has_more_segments for gatherer in gatherers)
    result.join_warning = _join_warning(monitor, result.unmatched)
    result.scores = _spread_of_scores(monitor)
    result.label_delays = delays.curve() if delays else []
    if delays and delays.reads_young_rows and monitor.settings.label_delay:
        result.label_day = delays.complete_day
    result.matures_at = _next_maturity(monitor)
    return Reviewed(result, answered)


def _live_classifiers(monitor: ModelMonitor) -> tuple[list[str], bool]:
    """The tags to judge one by one, the default first; and whether to judge them together too."""
    last = stored.last_served(monitor.connection, monitor.model.key)
    newest = max((served.day for served in last), default=0)
    live = {monitor.export.classifier or ""} if monitor.export else set()
    default = list(live)
    recent = set(live)
    for served in last:
        tag = monitor.classifiers.tag_of(served.version) or ""
        retired_by = monitor.memory.watch(tag).retired_by or 0
        if served.day > newest - LIVE_DAYS and served.episode >= retired_by:
            live.add(tag)
        oldest = min(newest, monitor.mature_until // clock.DAY) - _TOGETHER_DAYS
        if served.day > oldest and served.episode >= monitor.memory.together.judged_from:
            recent.add(tag)
    return default + sorted(live - set(default)), len(recent) > 1


@dataclass
class _Gatherer:
    """Reads from the database what the review of one classifier needs."""

    monitor: ModelMonitor
    watch: Watch
    scope: Scope
    version: Export
    delays: Delays | None
    has_more_segments: bool = False

    @classmethod
    def of(
        cls, monitor: ModelMonitor, tag: str | None, default: str, delays: Delays | None
    ) -> "_Gatherer":
        """A ``tag`` of None is all classifiers together."""
        memory = monitor.memory
        if tag is None:
            scope = Scope(memory.together.judged_from, None, memory.discarded_days)
            return cls(monitor, memory.together, scope, monitor.in_force(default or None), delays)
        watch = memory.watch(tag)
        scope = monitor.scope(tag or None, watch.judged_from)
        return cls(monitor, watch, scope, monitor.in_force(tag or None), delays)

    def from_the_activation(self) -> "_Gatherer":
        """A copy that reads only the rows since the last activation."""
        changes = {"judged_from": self.watch.activation, "alarmed_at": None, "next_refit_rows": 0}
        scope = replace(self.scope, episode=self.watch.activation)
        return replace(self, watch=self.watch.model_copy(update=changes), scope=scope)

    def evidence(self) -> Evidence:
        monitor = self.monitor
        scope = self.scope
        reference = self.version.drift_reference
        until = monitor.mature_until
        most_days = SEGMENT_DAYS if len(self.version.classes) > BINNED_OUTPUTS else MOST_DAYS
        days = _days_with_rows(monitor, scope, until, most_days)
        since = days.start * clock.DAY
        most = min(MOST_ROWS, monitor.most_rows // 10)
        limit = min(rows_to_review(reference), most)
        rows, complete_from = reading.newest_mature(monitor, scope, limit, most=most, since=since)
        sums = ledger.between(monitor, since, until, Span.DAY, scope)
        segments, segment_sums = self._segments(days, rows)
        if self.delays:
            segment_sums = self.delays.of_censored(sums, segment_sums, max(len(segments), 1))
            sums = self.delays.of_censored(sums)
        by_score = is_censored_by_score(rows, reference)
        layout = Layout(monitor.model.space, reference, segments, monitor.guess, by_score)
        young = Sums.total([])
        if self.delays and monitor.settings.label_delay:
            young = ledger.between(monitor, until, monitor.end_of_time, Span.DAY, scope)
        return Evidence(
            version=self.version,
            layout=layout,
            days=layout.by_day(sums, segment_sums),
            rows=rows,
            score_bins=ledger.score_bins(monitor, rows),
            complete_from=complete_from,
            rows_period=ledger.sums_beside(monitor, rows, scope),
            young=young,
            fit_episode=self.watch.activation,
            activation=self._activation(rows),
            alarmed_at=self.watch.alarmed_at,
            next_refit_rows=self.watch.next_refit_rows,
        )

    def _segments(self, days: range, rows: Observed) -> tuple[dict[str, str], Sums]:
        """Choose the segments to watch, and read their sums by day."""
        monitor = self.monitor
        asked = monitor.connection, monitor.model.key
        whole_days = range(days.stop - SEGMENT_DAYS - 1, monitor.mature_until // clock.DAY)
        with_the_last = range(whole_days.start, whole_days.stop + 1)
        names = stored.largest_segments(
            *asked, with_the_last, self.scope, limits.WATCHED_SEGMENTS + 1
        )
        self.has_more_segments = len(names) > limits.WATCHED_SEGMENTS
        watched = sorted(list(names)[: limits.WATCHED_SEGMENTS])
        if not watched:
            return {}, Sums.total([])
        # Segments have no sums by the hour, so a day that is partly mature comes from its rows.
        rest = rows[rows.timestamps >= whole_days.stop * clock.DAY]
        parts = [
            stored.read_segments(*asked, whole_days, self.scope, watched),
            by_segment(rest, rest.timestamps // clock.DAY).among(watched),
        ]
        return {identity: names[identity] for identity in watched}, Sums.total(parts)

    def _activation(self, rows: Observed) -> Activation | None:
        """Describe the last activation, if rows from before it are still being judged."""
        monitor = self.monitor
        watch = self.watch
        if watch.activation <= watch.judged_from:
            return None
        before = rows.episodes < watch.activation
        was_judged = watch.replaced is None or bool((rows.episodes >= watch.replaced).any())
        scope = replace(self.scope, episode=watch.activation)
        days = _days_with_rows(monitor, scope, monitor.end_of_time, LIVE_DAYS)
        since = stored.read(monitor.connection, monitor.model.key, Span.DAY, days, scope)
        served = since.only(Table.SCORES).values.sum(axis=0)
        rate_ratio = 1.0
        if before.any() and rows.task.binary:
            earlier = monitor.export_of(int(rows.versions[before][-1]))
            now, was = fitted_shares(self.version), fitted_shares(earlier)
            rate_ratio = (
                float(now.of_classes[1] / max(was.of_classes[1], 1e-12)) if now and was else 1
            )
        return Activation(
            at=watch.activated_at,
            ends_any_alarm=watch.is_new and was_judged,
            mature_until=watch.activated_at + monitor.mature_until - monitor.now,
            served_rate=served[WP] / served[W] if served[N] >= MIN_ROWS and served[W] else None,
            rate_ratio=rate_ratio,
        )


def _days_with_rows(monitor: ModelMonitor, scope: Scope, until: int, most: int) -> range:
    """The range of days that holds the newest ``most`` days with rows."""
    last = -(-until // clock.DAY)
    ever = range(stored.FIRST_PERIOD, last)
    held = stored.sizes(monitor.connection, monitor.model.key, Span.DAY, ever, most, scope)
    return range(min(held, default=last), max(held, default=last) + 1)


def _sole_classifier(monitor: ModelMonitor, together: Judgment) -> str | None:
    """The tag of the classifier that served all the rows since the change, if only one did."""
    rows = together.evidence.rows
    if not together.alarm or together.alarm.provisional or not len(rows):
        return None
    scope = Scope(monitor.memory.together.judged_from, None, [])
    last = stored.last_served(
        monitor.connection, monitor.model.key, scope, int(rows.timestamps[-1])
    )
    since = together.alarm.changed_at // clock.DAY
    tags = {monitor.classifiers.tag_of(served.version) for served in last if served.day >= since}
    return tags.pop() if len(tags) == 1 else None


def _join_warning(monitor: ModelMonitor, unmatched: int) -> Notice | None:
    """Warn if labels have stopped finding their scores by ID."""
    state = monitor.state
    has_scores = state.pending or state.labeled or monitor.memory.traffic.recent
    if not (has_scores and state.join_is_broken(unmatched)):
        return None
    finding = (
        f"{unmatched:,} labels have found no score, and {state.pending:,} scores wait for a label."
    )
    return advised("labels_unmatched", finding)


def _spread_of_scores(monitor: ModelMonitor) -> Spread:
    """Count the active classifier's scores since the activation, by decile and time."""
    if (active := monitor.export) is None:
        return Spread()
    scope = replace(monitor.scope(active.classifier, monitor.memory.scores_from), skipped_days=[])

    def counts(span: Span, periods: range) -> score_shift.Buckets:
        scores = stored.read(monitor.connection, monitor.model.key, span, periods, scope)
        scores = scores.only(Table.SCORES)
        parts = {at: scores[scores.places == at] for at in np.unique(scores.places).tolist()}
        return [
            [at * ledger.LENGTHS[span], *counts_in(part.bins, part.values[:, N]).tolist()]
            for at, part in parts.items()
        ]

    until = monitor.end_of_time
    days = _days_with_rows(monitor, scope, until, score_shift.DAYS)
    since = _days_with_rows(monitor, scope, until, MOST_DAYS).start * clock.DAY
    most = min(MOST_ROWS, monitor.most_rows // 10)
    limit = min(score_shift.RECENT, most)
    rows, complete_from = reading.newest(
        monitor, SCORED, limit, most=most, since=since, until=until, scope=scope
    )
    recent = score_shift.buckets_of(rows, active.drift_reference)
    if len(rows) and rows.timestamps[0] < complete_from:
        recent = counts(Span.HOUR, range((complete_from - 1) // clock.HOUR, stored.LAST_PERIOD))
    return Spread(recent=recent, days=counts(Span.DAY, days))


def _next_maturity(monitor: ModelMonitor) -> int | None:
    """When the next row matures or, for tracking, the next whole day does."""
    delay = monitor.settings.label_delay
    today = (monitor.now - delay) // clock.DAY * clock.DAY
    after = today - 1 if monitor.settings.auto_refit else monitor.mature_until - 1
    if (first := timeline.earliest(monitor.connection, monitor.model.key, SCORED, after)) is None:
        return None
    young = timeline.earliest(
        monitor.connection, monitor.model.key, SCORED, monitor.mature_until - 1
    )
    times = [first // clock.DAY * clock.DAY + clock.DAY] * monitor.settings.auto_refit
    return min(times + ([] if young is None else [young])) + delay


def note_review(monitor: ModelMonitor, reviewed: Reviewed) -> None:
    """Store a review's findings in the monitor's state, and raise or resolve the alerts."""
    memory = monitor.memory
    review = memory.review = reviewed.review
    for tag in reviewed.answered:
        watch = memory.together if tag is None else memory.watch(tag)
        watch.judged_from = max(watch.activation, watch.judged_from)
        watch.next_refit_rows = 0
    for tag, watch in memory.watches.items():
        watch.alarmed_at = review.of(tag or None).assessment.alarmed_at
    memory.together.alarmed_at = review.together.assessment.alarmed_at if review.together else None
    for watch in (memory.together, *memory.watches.values()):
        watch.is_new = False
        watch.next_refit_rows *= watch.alarmed_at is not None
    alert_on_scores(monitor)
    _alert_on_drift(monitor, was_answered=bool(reviewed.answered))
    verdicts = [review.with_join_warning(verdict) for verdict in review.classifiers]
    details = {notice.code: notice.detail for verdict in verdicts for notice in verdict.warnings}
    for kind, resolution in _DOUBT_ALERTS.items():
        if kind in details:
            monitor.alerts.begin(kind, details[kind])
        else:
            monitor.alerts.resolve(kind, resolution)


def _alert_on_drift(monitor: ModelMonitor, *, was_answered: bool) -> None:
    """Resolve the drift alert if its alarm has ended, and raise one for a new alarm."""
    memory = monitor.memory
    review = memory.review
    worst = review.worst
    named = review.of(memory.alarmed_tag)
    names_another = not named.assessment.alarm and any(
        v.assessment.alarm for v in review.classifiers
    )
    if was_answered and not named.assessment.alarm:
        how = f"Version {memory.together.version} was activated."
        monitor.alerts.resolve("calibration_drift", how, memory.together.activated_at)
    elif not worst.assessment.alarm or (
        names_another and named.version and named.assessment.evidence < CLEARED
    ):
        why = (
            "The labels cannot show it any more."
            if worst.warnings
            else "The rows no longer show it."
        )
        monitor.alerts.resolve("calibration_drift", why)
    if (alarm := worst.assessment.alarm) and "calibration_drift" not in monitor.state.open_alerts:
        change = alarm.change(monitor.model.space, worst.classifier)
        details = dict(change) | ({"version": worst.version} if worst.classifier else {})
        monitor.alerts.begin("calibration_drift", alarm.sentence(change), **details)
        memory.alarmed_tag = worst.classifier


def alert_on_scores(monitor: ModelMonitor) -> None:
    if (scores := monitor.scores) is None:
        return
    shift = scores.shift
    if scores.are_shifted:
        monitor.alerts.begin("score_shift", summarize_shift(shift), psi=shift.psi, n=shift.n)
    elif shift.severity < CLEARED:
        monitor.alerts.resolve("score_shift", "The scores are distributed as in the fit again.")
