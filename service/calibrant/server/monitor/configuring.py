"""Changing a monitor's settings. Each change is in the history, and none erases rows by a slip."""

import math
from dataclasses import replace
from datetime import datetime
from typing import Any

from calibrant import clock
from calibrant.errors import (
    ConflictError,
    Hint,
    InvalidInputError,
    InvalidRowError,
    Option,
    listed,
    quote,
    say,
)
from calibrant.rows.checks.column_names import ClassNames
from calibrant.rows.checks.labels import read_labels
from calibrant.schemas.monitoring import MonitorPatch, MonitorSettings
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.schedule import PROMPT_CHANGES
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import record
from calibrant.server.store import models, timeline
from calibrant.text.rates import duration


class WouldEraseError(ConflictError):
    code = "would_erase"

    def __init__(self, rows: int, days: float) -> None:
        super().__init__(
            f"A retention_days of {days:g} would erase {rows:,} stored "
            f"observation{'' if rows == 1 else 's'} for good, so nothing was changed. To go ahead, "
            "send confirm_erase: true with an admin's key."
        )
        self.rows = rows


def configure(
    monitor: ModelMonitor, patch: MonitorPatch, caller: Caller, most_erased: float
) -> None:
    """Apply a change of settings. It may erase at most ``most_erased`` rows, if confirmed."""
    before = monitor.settings
    given = patch.model_dump(exclude_unset=True)
    confirmed = most_erased if given.pop("confirm_erase", False) else 0
    if given.pop("resume", False) and monitor.model.is_paused(monitor.now):
        _resume(monitor, caller)
    _judge_days(monitor, given.pop("confirm_days", []), given.pop("discard_days", []), caller)
    after = _checked(before.model_copy(update=given), monitor.model.space.outcomes)
    if after.retention_days and confirmed < math.inf:
        cut_off = monitor.kept_from(), monitor.kept_from(after)
        rows = timeline.count_between(monitor.connection, monitor.model.key, *cut_off)
        if rows > confirmed:
            raise WouldEraseError(rows, after.retention_days)
    changes = [
        _change_in_words(name, getattr(before, name), value)
        for name, value in after
        if value != getattr(before, name)
    ]
    if not changes:
        return
    reason = f"Changed {', '.join(changes)}."
    record(monitor.connection, monitor.model, "settings", None, caller, reason)
    monitor.settings = after
    monitor.state.expiry = None  # what the new settings erase gets an event of its own
    monitor.state.changes += PROMPT_CHANGES  # it may read the same rows differently


def _change_in_words(name: str, before: Any, after: Any) -> str:
    if name.endswith("_seconds"):
        was, now = (duration(seconds * clock.SECOND) for seconds in (before, after))
        return f"{name.removesuffix('_seconds')} from {was} to {now}"
    return f"{name} from {quote(before)} to {quote(after)}"


def _resume(monitor: ModelMonitor, caller: Caller) -> None:
    connection = monitor.connection
    model = monitor.model
    models.set_pause(connection, model, None)
    record(connection, model, "settings", None, caller, "Ended the pause of auto_refit.")
    monitor.model = replace(model, paused_until=None)


def _judge_days(
    monitor: ModelMonitor, confirm: list[datetime], discard: list[datetime], caller: Caller
) -> None:
    """Record which days' labels a person has confirmed or discarded. The latest word counts."""
    right, wrong = (
        {clock.from_datetime(at) // clock.DAY for at in days} for days in (confirm, discard)
    )
    if right & wrong:
        raise InvalidInputError("A day cannot be in both confirm_days and discard_days.")
    if not (right or wrong):
        return
    memory = monitor.memory
    memory.confirmed_days = sorted((set(memory.confirmed_days) - wrong) | right)
    memory.discarded_days = sorted((set(memory.discarded_days) - right) | wrong)
    for watch in memory.watches.values():
        watch.tracked_day = None
        watch.waiting_days = [day for day in watch.waiting_days if day not in right | wrong]
    monitor.state.changes += PROMPT_CHANGES
    for verb, days in (("Confirmed", confirm), ("Discarded", discard)):
        if days:
            reason = f"{verb} the labels of {listed(f'{at:%Y-%m-%d}' for at in days)}."
            record(monitor.connection, monitor.model, "settings", None, caller, reason)


def _checked(settings: MonitorSettings, classes: ClassNames) -> MonitorSettings:
    """Refuse settings that contradict each other, and spell missing_label as its class."""
    delay = settings.label_delay_seconds
    retention = settings.retention_days
    if retention is not None and retention * 86_400 < delay:
        raise InvalidInputError(
            say(
                Option("retention_days"),
                f" is {retention:g}, but it cannot be below ",
                Option("label_delay_seconds"),
                f", which is {delay / 86_400:.4g} days: rows would go before they mature.",
            )
        )
    if settings.missing_label is None:
        return settings
    if not delay:
        raise InvalidInputError(
            say(
                Option("missing_label"),
                " needs ",
                Hint("a label_delay_seconds", page="a label delay"),
                " above 0, or every row would be read as that class before its label could arrive.",
            )
        )
    try:
        (index,) = read_labels([settings.missing_label], classes, allow_blank=False)
    except InvalidRowError as error:
        raise InvalidInputError(say(Option("missing_label"), " ", error.complaint)) from None
    return settings.model_copy(update={"missing_label": classes[index]})
