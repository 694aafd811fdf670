"""The monitor's use cases."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import numpy as np

from calibrant import clock, limits
from calibrant.drift.diagnosis import describe
from calibrant.errors import InvalidInputError, InvalidRowError, NotFoundError, UnavailableError
from calibrant.monitor import windows
from calibrant.monitor.ingest import ingest
from calibrant.monitor.model_monitor import ModelMonitor
from calibrant.monitor.traffic import Traffic
from calibrant.numerics.sample import Sample
from calibrant.registry.cache import Cache
from calibrant.registry.idempotency import Caller
from calibrant.schemas.base import ClassNames
from calibrant.schemas.monitoring import (
    AlertPage,
    CalibrationState,
    Drift,
    DriftOptions,
    Health,
    Ingested,
    MonitorSettings,
    Window,
)
from calibrant.schemas.options import PageOptions
from calibrant.store import Database, alerts, monitors
from calibrant.validation import Batch
from calibrant.validation.labels import read_labels

_DEFAULT_WINDOW_ROWS = 50_000
# Caps on background writes. Under load there are always score counts to flush, and flushing 25
# models on each tick would take a fifth of the worker's time.
_MODELS_A_TICK, _FLUSHES_A_TICK = 25, 5


class Monitors:
    def __init__(self, database: Database, cache: Cache, *, notify: bool) -> None:
        self._database, self._cache, self._notify = database, cache, notify
        self.traffic = Traffic()

    @contextmanager
    def change(self, model_id: str) -> Iterator[ModelMonitor]:
        """A write. The state is stored in the transaction that consumed the rows."""
        with self._database.write(model_id) as connection:
            monitor = ModelMonitor(connection, self._cache, model_id, notify=self._notify)
            monitor.follow_activation()
            yield monitor
            monitor.save()

    @contextmanager
    def current(self, model_id: str) -> Iterator[ModelMonitor]:
        """A read, after all the work that was due when it was asked for."""
        asked_at = clock.now()
        self._flush(model_id)
        while True:
            with self._database.read() as connection:
                monitor = ModelMonitor(connection, self._cache, model_id, notify=False)
                if monitor.due_at is None or monitor.due_at > asked_at:
                    yield monitor
                    return
            with self.change(model_id):
                pass

    def observe(
        self, model_id: str, batch: Batch, caller: Caller, version: int | None = None
    ) -> Ingested:
        with self.change(model_id) as monitor:
            first = caller.first_reply(monitor.connection, Ingested)
            return first or caller.remember(monitor.connection, ingest(monitor, batch, version))

    def settings(self, model_id: str) -> MonitorSettings:
        with self._database.read() as connection:
            return ModelMonitor(connection, self._cache, model_id, notify=False).settings

    def configure(self, model_id: str, patch: MonitorSettings) -> MonitorSettings:
        with self.change(model_id) as monitor:
            merged = monitor.settings.model_copy(update=patch.model_dump(exclude_unset=True))
            monitor.settings = _checked(merged, monitor.model.space.classes)
        return monitor.settings

    def drift(self, model_id: str, options: DriftOptions) -> Drift:
        with self.current(model_id) as monitor:
            found, truncated = _windows(monitor, options)
        state, health, detector = monitor.state, monitor.health(), monitor.state.episode.detector
        alarm = detector.alarm if detector else None
        return Drift(
            model_id=model_id,
            version=monitor.model.active_version,
            labeled=state.labeled,
            pending=state.pending,
            last_label_received_at=_moment(state.last_label_at),
            evaluated_through=_moment(state.episode.evaluated_through),
            calibration=CalibrationState(
                status=health.calibration,
                evidence=health.evidence,
                rows=detector.rows if detector else 0,
                rows_at_alarm=alarm.rows if alarm else None,
                **(dict(describe(alarm, monitor.model.space.classes)) if alarm else {}),
            ),
            scores=monitor.score_state(),
            windows=found,
            windows_truncated=truncated,
        )

    def alerts(self, model_id: str, options: PageOptions) -> AlertPage:
        with self.current(model_id) as monitor:
            found, cursor = alerts.page(monitor.connection, monitor.model.key, options)
        return AlertPage(alerts=found, next_cursor=cursor)

    def healths(self, model_ids: list[str] | None = None) -> list[tuple[str, int | None, Health]]:
        with self._database.read() as connection:
            return monitors.healths(connection, model_ids)

    def undelivered(self) -> int:
        with self._database.read() as connection:
            return alerts.count_messages(connection)

    def tick(self) -> None:
        """Rows mature, labels go stale and rows expire without any request."""
        with self._database.read() as connection:
            due = monitors.due(connection, clock.now(), _MODELS_A_TICK)
        failure = None
        for model_id in due:
            try:
                with suppress(NotFoundError), self.change(model_id):
                    pass
            except UnavailableError:
                raise
            except Exception as error:  # one model's fault must not stop the others' monitors
                failure = error
        self.flush(_FLUSHES_A_TICK)
        if failure:
            raise failure

    def flush(self, limit: int | None = None) -> None:
        for model_id in self.traffic.longest_waiting(limit):
            with suppress(NotFoundError):
                self._flush(model_id)

    def _flush(self, model_id: str) -> None:
        if tally := self.traffic.pop(model_id):
            with self.change(model_id) as monitor:
                counted_for = tally.served.model_key, tally.served.version
                if counted_for == (monitor.model.key, monitor.model.active_version):
                    monitor.count_scores(tally.total())


def _checked(settings: MonitorSettings, classes: ClassNames) -> MonitorSettings:
    delay, retention = settings.label_delay_seconds, settings.retention_days
    if retention is not None and retention * 86_400 < delay:
        raise InvalidInputError(
            f"retention_days is {retention:g}, but it cannot be below label_delay_seconds, "
            f"which is {delay / 86_400:.4g} days: rows would go before they mature."
        )
    if settings.missing_label is None:
        return settings
    if not delay:
        raise InvalidInputError(
            "missing_label needs a label_delay_seconds above 0, or every row would be read as "
            "that class before its label could arrive."
        )
    try:
        (index,) = read_labels([settings.missing_label], classes, allow_blank=False)
    except InvalidRowError as error:
        raise InvalidInputError(f"missing_label {error.complaint}") from None
    return settings.model_copy(update={"missing_label": classes[index]})


def _windows(monitor: ModelMonitor, options: DriftOptions) -> tuple[list[Window], bool]:
    since, until = (
        None if moment is None else clock.from_datetime(moment)
        for moment in (options.since, options.until)
    )
    if since is not None and until is not None and since > until:
        raise InvalidInputError("since is after until, but it must come before it.")
    if monitor.export is None:
        return [], False
    limit = _DEFAULT_WINDOW_ROWS if since is None else limits.STORED_ROWS
    limit = min(limit, limits.READ_SCORES // len(monitor.model.classes))
    rows = monitor.read_mature(
        monitor.readable_stages,
        limit=limit + 1,
        since=since,
        until=until,
        segment=options.segment,
        newest=True,
    )
    kept = rows[-limit:]
    if not len(kept):
        return [], False
    sample = Sample(
        monitor.model.space.task, monitor.export.apply(kept), kept.labels, np.ones(len(kept))
    )
    found, too_many = windows.split(kept.times, sample, options.window)
    return found, too_many or len(rows) > limit


def _moment(time: int | None) -> datetime | None:
    return None if time is None else clock.to_datetime(time)
