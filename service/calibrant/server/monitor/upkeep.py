"""Work on stored rows, in steps: erasing them, and summing those of older formats."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from calibrant import clock
from calibrant.server.monitor import ledger
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.observations.late_labels import rows_of
from calibrant.server.monitor.state import Expiry
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import record
from calibrant.server.store import history, observations, posts, sums, timeline
from calibrant.server.store.observations import Known, Stage

_STEP_ROWS = 10_000  # a transaction's share of a backlog, so that other writers get their turn
_STEP_SCORES = 1_000_000


def step_rows(monitor: ModelMonitor) -> int:
    return min(_STEP_ROWS, _STEP_SCORES // len(monitor.model.classes))


def erase_ids(monitor: ModelMonitor, ids: list[str]) -> int:
    """Erase the observations with these IDs, and return how many there were."""
    known = observations.find(monitor.connection, monitor.model.key, ids)
    if known:
        posts.note_erasure(monitor.connection, monitor.model.key)
    return _erase(monitor, list(known.values()))


def erase_unmatched(monitor: ModelMonitor) -> int:
    """Erase one batch of the labels that have no score, and return how many went."""
    asked = monitor.connection, monitor.model.key, Stage.UNMATCHED
    known = observations.oldest(*asked, before=monitor.end_of_time, limit=step_rows(monitor))
    if known:
        posts.note_erasure(monitor.connection, monitor.model.key)
    return _erase(monitor, known)


def _erase(monitor: ModelMonitor, known: Sequence[Known], *, expired: bool = False) -> int:
    """Delete stored rows, and take them out of the counts and the sums."""
    observations.remove(monitor.connection, [row.seq for row in known])
    losses = Counter[Stage]()
    for row in known:
        losses[row.stage] -= row.size
    monitor.state.count(losses)
    monitor.state.changes += len(known)
    rows = rows_of(monitor.model.space, known)
    ledger.enter(monitor, removed=rows)
    if expired and monitor.settings.auto_refit and len(rows):
        ledger.keep_for_tracking(monitor, rows)
    return len(known)


def erase_before(monitor: ModelMonitor, time: int, *, expired: bool = False) -> int:
    """Erase one batch of the rows from before a time, and return how many went."""
    connection = monitor.connection
    key = monitor.model.key
    limit = step_rows(monitor)
    erased = sum(
        _erase(
            monitor,
            observations.oldest(connection, key, stage, before=time, limit=limit),
            expired=expired,
        )
        for stage in Stage
    )
    if not expired:
        sums.forget_expired(connection, key, time)
    if erased:
        posts.note_erasure(connection, key, time)
    return erased


def expire(monitor: ModelMonitor) -> int | None:
    """Erase what is past retention, and return when the next row will be."""
    if (days := monitor.settings.retention_days) is None:
        return None
    if erased := erase_before(monitor, monitor.kept_from(), expired=True):
        _record_expiry(monitor, erased, days)
    oldest = timeline.earliest(monitor.connection, monitor.model.key, Stage)
    return None if oldest is None else oldest + 1 + monitor.now - monitor.kept_from()


def _record_expiry(monitor: ModelMonitor, erased: int, days: float) -> None:
    """Count expired rows in the history. They expire all day, so there is one event a day."""
    expiry = monitor.state.expiry
    today = monitor.now // clock.DAY
    if expiry is None or expiry.day != today:
        event = record(monitor.connection, monitor.model, "erase", None, Caller("retention"), None)
        expiry = monitor.state.expiry = Expiry(event=event, day=today)
    expiry.erased += erased
    reason = f"{erased_in_words(expiry.erased)} older than the retention of {days:g} days."
    history.revise_reason(monitor.connection, expiry.event, reason)


def erased_in_words(count: int) -> str:
    return f"Erased {count:,} observation{'' if count == 1 else 's'}"


def sum_older_formats(monitor: ModelMonitor) -> None:
    """Add one batch of rows from a database of format 1 or 2 to the sums, newest first.

    Those formats kept neither the served probability nor the episode. The row's version gives the
    one, and the number of rows that the detector had read gives the other.
    """
    if (unsummed := monitor.state.unsummed) is None:
        return
    connection = monitor.connection
    model = monitor.model
    known = observations.newest_unsummed(
        connection, model.key, through=unsummed.through, limit=step_rows(monitor) // 2
    )
    if not known:
        monitor.state.unsummed = None
        return
    for row in known:
        row.version = row.version or model.upgraded_version
        row.episode = 0
        row.served = row.score
        if unsummed.judged > 0 and row.version == model.active_version:
            row.episode = unsummed.activation or 0
            is_read = row.label >= 0 or (row.stage is Stage.UNLABELED and monitor.guess is not None)
            unsummed.judged -= row.size * (is_read and row.time < monitor.mature_until)
    rows = rows_of(model.space, known)
    rows.versions = monitor.classifiers.known(rows.versions)
    for version in np.unique(rows.versions).tolist():
        members = rows.versions == version
        rows.served[members] = monitor.export_of(version).apply(rows[members])
    observations.mark_summed(connection, [row.seq for row in known], rows)
    ledger.enter(monitor, added=rows)
    unsummed.through = known[-1].time
