"""The one thing that a model's page says first, and how the overview sorts models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from calibrant.errors import quote
from calibrant.maps.export import Export
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Event, HeldBack, Version
from calibrant.schemas.monitoring import (
    Alert,
    CalibrationState,
    Drift,
    Health,
    MonitorSettings,
    Recent,
)
from calibrant.stats.selection.verdict import doubt_in
from calibrant.text import sentences
from calibrant.text.rates import duration
from calibrant.text.wording import on_a_page, worded


@dataclass(frozen=True)
class Banner:
    tone: str
    text: str
    needs_refit: bool = False
    code: str = ""
    """The code of the warning or alert behind the banner, so that the page can offer a remedy."""


def _is_off(calibration: str, recent: Recent) -> bool:
    """Say whether the newest rows are miscalibrated, although no drift has been detected."""
    return calibration == "ok" and recent.status == "miscalibrated" and not recent.too_few


TROUBLES: dict[str, Callable[[Health], bool]] = {
    "drift": lambda health: health.calibration == "drift",
    "no_active_version": lambda health: not health.is_serving,
    "held_back": lambda health: health.held_back,
    "miscalibrated": lambda health: _is_off(health.calibration, health.recent),
    "labels_censored": lambda health: health.labels_censored,
    "inconclusive": lambda health: health.calibration == "inconclusive",
    "stale": lambda health: health.calibration == "stale",
    "shifted": lambda health: health.scores == "shifted",
}
"""A test for each kind of trouble that a model can have, the most urgent first."""
STATUSES = TROUBLES | {
    "ok": lambda health: (
        health.calibration == "ok"
        and not (_is_off(health.calibration, health.recent) or health.recent.too_few)
    ),
    "too_few_rows": lambda health: health.calibration == "ok" and health.recent.too_few,
    "no_data": lambda health: health.calibration == "no_data",
}


def urgency(health: Health) -> int:
    """Rank a model by its most urgent status, for sorting. 0 is the most urgent."""
    return next(
        (rank for rank, holds in enumerate(STATUSES.values()) if holds(health)), len(STATUSES)
    )


def message(drift: Drift, alerts: list[Alert], settings: MonitorSettings) -> Banner | None:
    """Choose the banner for the top of a model's page. None while production has sent nothing."""
    state = drift.calibration
    raised = {a.kind: a.summary for a in alerts if not a.resolved_at}
    if drift.version is None:
        return Banner("warning", "No version is active, so calls fail.", code="no_active_version")
    if state.status == "inconclusive":
        why = worded(drift.warnings[0], on_a_page)
        return Banner(
            "warning", f"{sentences.calibration(state)} {why}", code=drift.warnings[0].code
        )
    if state.status == "drift":
        return Banner("bad", drift.summary, True)
    if _is_off(state.status, state.recent):
        return Banner("warning", sentences.calibration(state, with_remedy=False), True)
    for kind in ("labels_stale", "tracking_waits", "score_shift"):
        if kind in raised:
            return Banner("warning", raised[kind], code=kind)
    if state.status != "no_data":
        return Banner("" if state.recent.too_few else "ok", sentences.calibration(state))
    held = drift.labeled + drift.pending
    if held and settings.label_delay_seconds and not drift.windows:
        delay = duration(settings.label_delay)
        return Banner("", f"{held:,} predictions are waiting out the label delay of {delay}.")
    if drift.labeled:
        return Banner("", drift.summary)
    return Banner("", f"{held:,} predictions are waiting for their labels.") if held else None


def still_held_back(version: Version, events: list[Event]) -> HeldBack | None:
    """Return why a version was held back, or None if any version has been activated since.

    The events come newest first.
    """
    moved_on = version.active or any(
        event.kind == "activate"
        for event in takewhile(
            lambda e: e.kind == "activate" or e.version != version.version, events
        )
    )
    return None if moved_on else version.held_back


def class_behind(state: CalibrationState) -> str | None:
    """Return the class or label that a drift alarm names, if it names one."""
    column, _, value = (state.segment or "").partition("=")
    return value if column == "label" else None if state.class_ is None else str(state.class_)


def doubt_behind(held: HeldBack | None, version: Version | Export) -> Notice | None:
    """Return the warning about doubtful rows that held a refit back, if one did."""
    return doubt_in(version.warnings) if held and held.reason == "doubtful_rows" else None


def event_title(event: Event, events: Sequence[Event] = ()) -> str:
    """Word a history event as a title, such as "Promoted from version 1 to version 2".

    The other ``events`` show whether a version had served before, and so was rolled back to.
    """
    callers = f", for callers that name {quote(event.classifier)}" if event.classifier else ""
    if event.kind == "track":
        return f"Tracked to version {event.version}{callers}"
    if event.kind != "activate":
        return event.kind.capitalize() + (f": version {event.version}" if event.version else "")
    if event.previous_version is None:
        return f"Activated version {event.version}{callers}"
    if event.previous_version == event.version:
        return f"Dismissed any alarm, and kept version {event.version}{callers}"
    earlier = {
        e.kind for e in events if e.version == event.version and e.created_at < event.created_at
    }
    never_served = bool(earlier) and earlier.isdisjoint({"activate", "track"})
    is_rollback = (event.version or 0) < event.previous_version and not never_served
    verb = "Rolled back" if is_rollback else "Promoted"
    return f"{verb} from version {event.previous_version} to version {event.version}{callers}"
