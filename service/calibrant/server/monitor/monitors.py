"""The monitor's use cases."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, takewhile

from calibrant import clock
from calibrant.errors import (
    CalibrantError,
    NotFoundError,
    UnavailableError,
)
from calibrant.schemas.monitoring import (
    AlertPage,
    Drift,
    DriftOptions,
    Ingested,
    MonitorPatch,
    MonitorSettings,
)
from calibrant.schemas.options import PageOptions
from calibrant.server.monitor import schedule, upkeep
from calibrant.server.monitor.configuring import configure
from calibrant.server.monitor.drift import drift_of, recorded_scores
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.observations.arrivals import Arrival, store
from calibrant.server.monitor.reviewing import alert_on_scores, note_review, review_model
from calibrant.server.monitor.schedule import changing
from calibrant.server.monitor.traffic import Traffic
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.idempotency import Caller
from calibrant.server.settings import Webhook
from calibrant.server.store import Database, alerts, monitors
from calibrant.stats.decisions.traffic import Recorded

# Caps on background writes. Under load there are always score counts to flush, and flushing 25
# models on each tick would take a fifth of the worker's time.
_MODELS_A_TICK = 25
_FLUSHES_A_TICK = 5
_URGENT_SECONDS = 0.5
_YIELD_SECONDS = 0.01  # between the steps of long work, so that a writer can take SQLite's lock


class Monitors:
    def __init__(self, database: Database, cache: Cache, webhooks: Sequence[Webhook] = ()) -> None:
        self._database = database
        self._cache = cache
        self._webhooks = webhooks
        self.traffic = Traffic()

    @contextmanager
    def change(self, model_id: str, *, may_defer: bool = False) -> Iterator[ModelMonitor]:
        """Open a monitor for writing. Its state is saved in the same transaction as the rows."""
        with (
            self._database.write(model_id) as connection,
            changing(
                connection, self._cache, model_id, self._webhooks, may_defer=may_defer
            ) as monitor,
        ):
            yield monitor

    @contextmanager
    def current(self, model_id: str) -> Iterator[ModelMonitor]:
        """Open a monitor for reading, once its overdue work is done and its review is fresh."""
        asked_at = clock.now()
        self._flush(model_id)
        tries_left = 2  # whoever beats a second try began after this call did
        while True:
            with self._database.snapshot() as connection:
                monitor = ModelMonitor(connection, self._cache, model_id)
                busy = schedule.has_work(monitor, asked_at)
                if not busy and not (tries_left and schedule.needs_review(monitor)):
                    yield monitor
                    return
            if busy:
                self._do_due_work(model_id)
            else:
                tries_left = 0 if self._review(model_id) else tries_left - 1

    def observe(self, model_id: str, group: list[Arrival]) -> list[Ingested | CalibrantError]:
        with self.change(model_id, may_defer=True) as monitor:
            return store(monitor, group)

    def settings(self, model_id: str) -> MonitorSettings:
        with self._database.read() as connection:
            return ModelMonitor(connection, self._cache, model_id).settings

    def configure(
        self, model_id: str, patch: MonitorPatch, caller: Caller, most_erased: float
    ) -> MonitorSettings:
        with self.change(model_id) as monitor:
            configure(monitor, patch, caller, most_erased)
        return monitor.settings

    def drift(self, model_id: str, options: DriftOptions, only_class: int | None = None) -> Drift:
        with self.current(model_id) as monitor:
            return drift_of(monitor, options, only_class)

    def recorded_scores(self, model_id: str, lineage: int) -> Recorded | None:
        with self.current(model_id) as monitor:
            return recorded_scores(monitor, lineage)

    def alerts(self, model_id: str, options: PageOptions) -> AlertPage:
        with self.current(model_id) as monitor:
            listed, cursor = alerts.page(monitor.connection, monitor.model.key, options)
        return AlertPage(alerts=listed, next_cursor=cursor)

    def tick(self) -> bool:
        """Do the work that time brings: rows mature, labels go stale, and rows expire.

        Returns whether more is waiting.
        """
        with self._database.read() as connection:
            due = monitors.due(connection, clock.now(), _MODELS_A_TICK)
        failure = None
        summing = False
        for model_id in due:
            try:
                with suppress(NotFoundError):
                    monitor = self._do_due_work(model_id)
                    summing |= monitor.state.unsummed is not None
                    if (
                        due_at := schedule.review_due_at(monitor)
                    ) is not None and due_at <= monitor.now:
                        self._review(model_id)
            except UnavailableError:
                raise
            except Exception as error:  # one model's fault must not stop the others' monitors
                failure = error
        self.flush(_FLUSHES_A_TICK)
        if failure:
            raise failure
        return summing

    def _do_due_work(self, model_id: str) -> ModelMonitor:
        with self.change(model_id) as monitor:
            upkeep.sum_older_formats(monitor)
        if monitor.state.unsummed:
            time.sleep(_YIELD_SECONDS)
        return monitor

    def flush(self, limit: int) -> None:
        """Store the score counts that would change a status, and then ``limit`` of the others."""
        deadline = time.monotonic() + _URGENT_SECONDS
        urgent = takewhile(
            lambda _: time.monotonic() < deadline, self.traffic.with_changed_status()
        )
        for model_id in chain(urgent, self.traffic.longest_waiting(limit)):
            with suppress(NotFoundError):
                self._flush(model_id)

    def _review(self, model_id: str) -> bool:
        """Review a model outside its lock, so that writers do not wait. Say if it was stored."""
        started = time.process_time()
        with self._database.snapshot() as connection:
            seen = ModelMonitor(connection, self._cache, model_id)
            is_behind = seen.state.activation != seen.model.activation
            if is_behind or not schedule.can_review(seen):
                return False
            reviewed = review_model(seen)
        with self.change(model_id) as monitor:
            if kept := _position(monitor) == _position(seen):
                monitor.state.changes -= seen.state.changes
                note_review(monitor, reviewed)
                schedule.rest_after_review(monitor, time.process_time() - started)
        return kept

    def _flush(self, model_id: str) -> None:
        """Move a model's score counts from memory to the database."""
        if tally := self.traffic.pop(model_id):
            with self.change(model_id) as monitor:
                counted_for = tally.served.model_key, tally.served.version
                if tally.rows and counted_for == (monitor.model.key, monitor.model.active_version):
                    monitor.memory.traffic.add(tally.total(), monitor.now)
                    if not monitor.state.unsummed:
                        alert_on_scores(monitor)
                scores = monitor.scores
            self.traffic.note(model_id, shifted=bool(scores and scores.shift.severity >= 1))


def _position(monitor: ModelMonitor) -> tuple[object, ...]:
    """What must not change during a review: the model, its activation and its last review."""
    return monitor.model.key, monitor.state.activation, monitor.review.at
