"""The answer of `/drift`: the last review, with calibration over time."""

from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError, Hint, InvalidInputError, say
from calibrant.maps.export import Export
from calibrant.monitoring import score_shift
from calibrant.monitoring.review import Verdict
from calibrant.monitoring.summary import summary_of
from calibrant.monitoring.sums import Sums
from calibrant.monitoring.tracking import WAIT_DAYS
from calibrant.monitoring.windows import USEFUL_COUNT, Series, useful_size
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.container import Observed
from calibrant.rows.segments import identities_in
from calibrant.rows.space import YES_OR_NO
from calibrant.schemas.monitoring import (
    CalibrationState,
    CalibrationStatus,
    ClassifierState,
    Drift,
    DriftOptions,
    SegmentState,
    TrackingState,
    WindowSize,
)
from calibrant.server.monitor import ledger, reading
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import sums as stored
from calibrant.server.store.observations import SCORED
from calibrant.server.store.sums import Scope, Span
from calibrant.stats.decisions.traffic import Recorded
from calibrant.text.warnings import sampled_labels

_FAR = 2**20 * clock.DAY


def drift_of(monitor: ModelMonitor, options: DriftOptions, only_class: int | None = None) -> Drift:
    """Build the response of `/drift` from the last review and the sums over time."""
    state = monitor.state
    review = monitor.review
    verdict = review.worst
    if options.classifier:
        monitor.classifiers.version_for(options.classifier)  # or there is no such classifier
        verdict = review.of(options.classifier)
    series, truncated = series_of(monitor, options, only_class)
    windows = series.measured()
    whole = next(iter(replace(series, as_one=True).measured()), None)
    assessment = verdict.assessment
    alarm = assessment.alarm
    status = monitor.status_of(verdict)
    calibration = CalibrationState(
        status=status,
        evidence=assessment.evidence,
        rows=assessment.rows,
        period_noise=assessment.period_noise,
        recent=verdict.recent,
        rows_at_alarm=alarm.rows if alarm else None,
        **(dict(alarm.change(monitor.model.space, verdict.classifier)) if alarm else {}),
    )
    quiet: CalibrationStatus = "inconclusive" if status == "inconclusive" else "ok"
    segments = [
        SegmentState(
            segment=segment.key,
            n=segment.n,
            status="drift"
            if segment.evidence >= 1 or (alarm and alarm.segment == segment.key)
            else quiet,
            evidence=segment.evidence,
        )
        for segment in assessment.segments
    ]
    asked = identities_in(options.segment or "")
    return Drift(
        summary=summary_of(calibration, verdict, monitor.settings, state.labeled + state.pending),
        model_id=monitor.model.model_id,
        version=monitor.model.active_version,
        labeled=state.labeled,
        pending=state.pending,
        censored=state.censored,
        unmatched=review.unmatched,
        last_label_received_at=_moment(state.last_label_at),
        evaluated_through=_moment(verdict.evaluated_through),
        paused_until=monitor.model.public().paused_until,
        calibration=calibration,
        scores=monitor.score_state(),
        classifiers=[
            ClassifierState(
                classifier=one.classifier,
                version=monitor.in_force(one.classifier).version or 0,
                n=one.assessment.rows,
                status=monitor.status_of(review.with_join_warning(one)),
                evidence=one.assessment.evidence,
            )
            for one in review.classifiers
            if options.classifier in (None, one.classifier)
        ],
        tracking=tracking_state(monitor, options.classifier),
        label_delays=review.label_delays,
        segments=segments,
        segments_truncated=review.segments_truncated,
        segment_status=options.segment
        and next((s.status for s in segments if asked & identities_in(s.segment)), "no_data"),
        estimated_rate=whole and whole.estimated_rate,
        estimated_rate_interval=whole and whole.estimated_rate_interval,
        windows=windows[-limits.WINDOWS :],
        expected=series.expected()[-limits.WINDOWS :],
        windows_truncated=truncated or len(windows) > limits.WINDOWS,
        # Where the labels are in doubt, so is a rate that is estimated from them.
        warnings=verdict.warnings or list(filter(None, [sampled_labels(windows)])),
    )


def tracking_state(monitor: ModelMonitor, tag: str | None = None) -> TrackingState:
    """Say whether tracking runs for a classifier and, if not, why and until when."""
    if not monitor.settings.auto_refit:
        return TrackingState()
    if until := monitor.model.public().paused_until:
        detail = "It is paused, because one of its versions was rolled back."
        return TrackingState(status="paused", detail=detail, until=until)
    tag = tag or monitor.memory.default_tag or None
    verdict: Verdict = monitor.review.of(tag)
    if monitor.is_stale:
        return TrackingState(
            status="blocked", detail="It waits for labels, which have stopped arriving."
        )
    if verdict.warnings:
        detail = f"It stands still until the labels can be believed. {verdict.warnings[0].detail}"
        return TrackingState(status="blocked", detail=detail)
    watch = monitor.memory.watch(tag)
    if not watch.waiting_days:
        detail = (
            ""
            if verdict.whole_day is not None
            else "It waits for the first whole day of mature labels."
        )
        return TrackingState(status="on", detail=detail)
    days = [clock.to_datetime(day * clock.DAY).date() for day in watch.waiting_days]
    finding = (
        f"The labels from {days[0]} on are far from the usual, so tracking has not followed them."
    )
    choice = "Confirm those days if their labels are right, or discard them."
    if watch.is_feed_broken:
        detail = f"{finding} Their feed seems broken. {choice}"
        return TrackingState(status="waiting", detail=detail, waiting_days=days)
    ends = (
        watch.waiting_days[-1] + 1 + WAIT_DAYS - len(days)
    ) * clock.DAY + monitor.settings.label_delay
    detail = f"{finding} It will if they last {WAIT_DAYS} days. {choice}"
    return TrackingState(status="waiting", detail=detail, until=_moment(ends), waiting_days=days)


def recorded_scores(monitor: ModelMonitor, lineage: int) -> Recorded | None:
    """The distribution of the newest scores, if the active classifier is this one."""
    active = monitor.export
    if active is None or monitor.classifiers.lineage_of(active) != lineage:
        return None
    state = monitor.state
    # The counts are of rows, and a weighted sample's rows are not the traffic.
    is_sample = state.has_weights and state.pending < state.labeled
    buckets = monitor.memory.traffic.recent + ([] if is_sample else monitor.review.scores.recent)
    counts = score_shift.total(score_shift.latest(buckets, score_shift.RECENT))
    return Recorded(active.drift_reference, counts)


def series_of(
    monitor: ModelMonitor, options: DriftOptions, only_class: int | None = None
) -> tuple[Series, bool]:
    """Read the sums for the time windows, and say whether older rows were left out."""
    since = clock.from_datetime(options.since) if options.since else -_FAR
    until = clock.from_datetime(options.until) if options.until else _FAR
    if options.since and options.until and since > until:
        order = Hint(
            "since is after until",
            command="--since is after --until",
            page="“From” is after “Before”",
        )
        raise InvalidInputError(say(order, ", but it must come first."))
    scope = None
    if options.classifier:
        scope = Scope(0, monitor.classifiers.versions_tagged(options.classifier), [])
    if options.version or options.segment or only_class is not None:
        series, truncated = _from_rows(monitor, options, since, until, scope, only_class)
    else:
        series, truncated = _from_sums(monitor, options.window, since, until, scope)
    # One class's labels may come faster than the others', and only all of theirs are learned.
    delays = ledger.delays_of(monitor) if only_class is None else None
    return replace(
        series, design_effect=monitor.review.worst.design_effect, delays=delays
    ), truncated


def _from_sums(
    monitor: ModelMonitor, size: WindowSize | None, since: int, until: int, scope: Scope | None
) -> tuple[Series, bool]:
    """Read the windows from the stored sums, choosing their size if none is given."""

    def sizes(span: Span, end: int, limit: int) -> dict[int, int]:
        length = ledger.LENGTHS[span]
        periods = range(since // length, -(-end // length))
        by_period = stored.sizes(monitor.connection, monitor.model.key, span, periods, limit, scope)
        return {period * length: n for period, n in by_period.items()}

    mature_until = min(until, monitor.mature_until)
    if size is None:
        end = mature_until if sizes(Span.DAY, mature_until, 1) else until
        days = sizes(Span.DAY, end, 2**31 - 1)
        hours = sizes(Span.HOUR, end, USEFUL_COUNT + 1)
        n = sum(days.values())
        n = min(n, monitor.state.labeled or n) if monitor.guess is None else n
        size = useful_size(np.array(list(hours), np.int64), np.array(list(days), np.int64), n)
    span = Span.HOUR if size == "hour" else Span.DAY
    most = limits.WINDOWS * {"week": 7, "month": 31}.get(size, 1)

    def newest(start: int, end: int) -> tuple[Sums, bool]:
        starts = sorted(sizes(span, end, most + 1))
        first = max(start, starts[-most:][0]) if starts else end
        return ledger.between(monitor, first, end, span, scope), len(starts) > most

    mature, truncated = newest(since, mature_until)
    young = Sums.total([])
    if monitor.settings.label_delay and mature_until < until:
        young, _ = newest(max(since, mature_until), until)
    return Series(size, mature, young, monitor.model.space.task, monitor.guess), truncated


def _from_rows(
    monitor: ModelMonitor,
    options: DriftOptions,
    since: int,
    until: int,
    scope: Scope | None,
    only_class: int | None,
) -> tuple[Series, bool]:
    """Sum the stored rows for a segment, class or shadow run, which the stored sums lack."""
    limit = monitor.most_rows
    segment = options.segment
    guess = monitor.guess
    newest = partial(
        reading.read, monitor, SCORED, limit + 1, since=since, until=until, scope=scope
    )
    rows = newest(segment=segment)
    truncated = len(rows) > limit
    if segment and not len(rows):  # the index holds only the flat column's usual spellings
        rows = newest()
        truncated = len(rows) > limit
        rows = rows[rows.segments.having(segment) if rows.segments else slice(0)]
    rows = rows[-limit:] if rows.counts is None else rows
    if options.version:
        rows = _shadowed(monitor, rows, monitor.export_of(options.version))
    if only_class is not None and len(rows):
        known = (
            rows.labels if guess is None else np.where(rows.labels == NO_LABEL, guess, rows.labels)
        )
        served = rows.served[:, only_class]
        labels = rows.task.labels_of(known, only_class)
        guess = None
        rows = replace(rows, space=YES_OR_NO, scores=served, served=served, labels=labels)
    is_mature = rows.timestamps < monitor.mature_until
    sized_by = rows[is_mature].with_outcomes(guess) or rows
    size = options.window or useful_size(sized_by.timestamps, sized_by.timestamps, sized_by.n)
    length = clock.HOUR if size == "hour" else clock.DAY
    mature, young = (
        Sums.of(part, part.timestamps // length, np.zeros(part.labels.shape, np.int64))
        for part in (rows[is_mature], rows[~is_mature])
    )
    return Series(size, mature, young, rows.task, guess), truncated


def _shadowed(monitor: ModelMonitor, rows: Observed, shadow: Export) -> Observed:
    """Keep the rows of a version's classifier, with the probabilities that it would give.

    Without tags, the caller vouches that it is the active version's classifier.
    """
    classifiers = monitor.classifiers
    active = monitor.export or shadow
    lineages = [classifiers.lineage_of(shadow)]
    if not active.classifier and not shadow.classifier:
        lineages.append(classifiers.lineage_of(active))
    kept = rows[np.isin(classifiers.lineages(rows.versions), lineages)]
    if len(rows) and not len(kept) and shadow.classifier != active.classifier:
        raise ConflictError(
            f"Version {shadow.version} is for another classifier than these rows, so it cannot "
            "score them.",
            "classifier_mismatch",
        )
    return replace(kept, served=shadow.apply(kept)) if len(kept) else kept


def _moment(at: int | None) -> datetime | None:
    return None if at is None else clock.to_datetime(at)
