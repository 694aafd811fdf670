"""A monitor's transaction: following activations at its start, and planning work at its end."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from calibrant import clock
from calibrant.monitoring.review import Verdict
from calibrant.monitoring.score_shift import Spread
from calibrant.server.monitor import ledger, upkeep
from calibrant.server.monitor.model_monitor import EVER, ModelMonitor
from calibrant.server.monitor.reviewing import Reviewed, note_review, review_model
from calibrant.server.monitor.state import Review
from calibrant.server.registry.cache import Cache
from calibrant.server.settings import Webhook
from calibrant.server.store import Connection, models, monitors, posts

PROMPT_CHANGES = 200
_REST = 50
_BURST = 5 * clock.SECOND
_LONGEST_REST = 15 * clock.SECOND
_PATIENCE = 600 * clock.SECOND


@contextmanager
def changing(
    connection: Connection,
    cache: Cache,
    model_id: str,
    webhooks: Sequence[Webhook],
    *,
    may_defer: bool = False,
) -> Iterator[ModelMonitor]:
    """Open a monitor under the model's lock, and save it with its next due work afterward.

    Only ingest ``may_defer`` its sums.
    """
    monitor = ModelMonitor(connection, cache, model_id, webhooks)
    is_behind = monitor.state.activation != monitor.model.activation
    if is_behind or not may_defer:
        ledger.catch_up(monitor)
    if is_behind:
        _follow_activations(monitor)
    changes = monitor.state.changes
    yield monitor
    only_deferred = monitor.state.deferred and monitor.state.changes == changes and not is_behind
    stored = _with_deferred_rows(monitor) if only_deferred else _planned(monitor)
    memory = None if only_deferred else monitor.memory.model_dump_json()
    monitors.save(connection, monitor.model.key, stored, memory)


def _follow_activations(monitor: ModelMonitor) -> None:
    """Catch up with the versions that were activated since the monitor last looked.

    The registry does not tell the monitor, so this runs before it takes any new row.
    """
    memory = monitor.memory
    model = monitor.model
    at = model.activated_at or monitor.now
    how = ""
    for activated in monitor.classifiers.activated_after(monitor.state.activation or 0):
        event = activated.last_activation or 0
        watch = memory.watch(activated.classifier)
        version = models.get_version(monitor.connection, model, activated.version)
        is_retrain = activated.version > watch.version and not version.comparison
        concerned = [watch, memory.together]
        replaced = watch.activation
        if activated.version == model.active_version:
            if memory.default_tag not in (None, activated.classifier or ""):
                former = memory.watch(memory.default_tag)
                former.retired_by = event
                replaced = former.activation
                concerned.append(former)
            memory.default_tag = activated.classifier or ""
            memory.scores_from = event
            memory.traffic = memory.review.scores = Spread()
            monitor.alerts.resolve("score_shift", f"Version {activated.version} was activated.", at)
        watch.retired_by = None
        watch.version = max(watch.version, activated.version)
        watch.tracked_day = None
        memory.together.version = activated.version
        for one in concerned:
            one.activation = event
            one.activated_at = at
            one.replaced = replaced if is_retrain else None
            one.is_new = True
        how = f"Version {activated.version} was activated."
    monitor.state.activation = model.activation
    monitor.alerts.resolve("version_held_back", how, at)
    if can_review(monitor):
        note_review(monitor, review_model(monitor))
        monitor.state.changes = 0
    else:
        answered: list[str | None] = [tag for tag, watch in memory.watches.items() if watch.is_new]
        note_review(monitor, Reviewed(Review(), [*answered, None]))
        monitor.state.changes += PROMPT_CHANGES


def can_review(monitor: ModelMonitor) -> bool:
    """False while a large post or an upgrade is half done, since its rows are no fair sample."""
    return not (monitor.state.unsummed or posts.unfinished(monitor.connection, monitor.model.key))


def has_work(monitor: ModelMonitor, by: int) -> bool:
    """Whether anything but a review was due at that time."""
    state = monitor.state
    due = _earliest(state.work_due_at, state.deferred.since if state.deferred else None)
    is_behind = state.unsummed is not None or state.activation != monitor.model.activation
    return is_behind or (due is not None and due <= by)


def needs_review(monitor: ModelMonitor) -> bool:
    return bool(monitor.state.changes) or (monitor.review.matures_at or math.inf) <= monitor.now


def review_due_at(monitor: ModelMonitor) -> int | None:
    """When to review next. A review reads thousands of rows, so a few changes can wait."""
    review = monitor.review
    state = monitor.state
    due = []
    if state.changes:
        is_prompt = state.changes >= min(PROMPT_CHANGES, review.worst.recent.n / 4)
        due.append(state.rested_at - _BURST if is_prompt else review.at + _PATIENCE)
    if review.matures_at:
        due.append(max(review.matures_at, review.at + _PATIENCE // 10))
    return None if state.unsummed else _earliest(*due)


def rest_after_review(monitor: ModelMonitor, seconds: float) -> None:
    """Put off the next review by a multiple of this one's duration, to cap their cost."""
    rested_at = max(monitor.state.rested_at, monitor.now) + round(_REST * seconds * clock.SECOND)
    monitor.state.rested_at = min(rested_at, monitor.now + _LONGEST_REST)


def repairable(monitor: ModelMonitor) -> list[Verdict]:
    """The classifiers that auto_refit may change now."""
    model = monitor.model
    if not monitor.settings.auto_refit or monitor.is_stale or model.is_paused(monitor.now):
        return []
    serving = {model.active_version, *model.classifiers.values()}
    verdicts = [monitor.review.with_join_warning(verdict) for verdict in monitor.review.classifiers]
    return [
        v for v in verdicts if not v.warnings and monitor.in_force(v.classifier).version in serving
    ]


def day_to_track(monitor: ModelMonitor, verdict: Verdict) -> int | None:
    """The newest day that is whole, or has brought young labels, unless tracking has seen it."""
    if verdict.whole_day is None:
        return None
    day = max(
        verdict.whole_day + monitor.settings.label_delay // clock.DAY,
        monitor.review.label_day or EVER,
    )
    return None if day == monitor.memory.watch(verdict.classifier).tracked_day else day


def refit_due(monitor: ModelMonitor, verdict: Verdict) -> bool:
    watch = monitor.memory.watch(verdict.classifier)
    is_time = verdict.refit_due and verdict.assessment.rows >= watch.next_refit_rows
    return is_time and not watch.waiting_days


def _with_deferred_rows(monitor: ModelMonitor) -> monitors.StoredMonitor:
    """The monitor to save when only scores came, which are to be summed within a second."""
    due_at = _earliest(monitor.stored.due_at, monitor.now + clock.SECOND)
    return replace(monitor.stored, due_at=due_at, state=monitor.state.model_dump_json())


def _planned(monitor: ModelMonitor) -> monitors.StoredMonitor:
    """Do one step of the scheduled work that is due, and say when the next is."""
    ledger.catch_up(monitor)
    model = monitor.model
    state = monitor.state
    pause_ends = model.paused_until if model.is_paused(monitor.now) else None
    state.work_due_at = _earliest(upkeep.expire(monitor), _check_staleness(monitor), pause_ends)
    summing = state.unsummed is not None
    return monitors.StoredMonitor(
        due_at=monitor.now if summing else _earliest(state.work_due_at, review_due_at(monitor)),
        refit_due=any(
            refit_due(monitor, verdict) or day_to_track(monitor, verdict) is not None
            for verdict in repairable(monitor)
        ),
        summary=monitor.stored.summary if summing else monitor.health().model_dump_json(),
        settings=monitor.settings.model_dump_json(),
        state=state.model_dump_json(),
    )


def _check_staleness(monitor: ModelMonitor) -> int | None:
    """Raise or resolve the alert for stale labels, and return when they will next be stale."""
    if not monitor.is_stale:
        monitor.alerts.resolve("labels_stale", "The last label is recent enough again.")
        return monitor.stale_at
    last = clock.to_datetime(monitor.state.last_label_at or 0)
    summary = f"No label has arrived since {last:%Y-%m-%d %H:%M} UTC, so drift may go unseen."
    monitor.alerts.begin("labels_stale", summary)
    return None


def _earliest(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)
