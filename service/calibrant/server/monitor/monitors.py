"""The monitor's use cases."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, takewhile

from calibrant import clock
from calibrant.errors import (
    CalibrantError,
    NotFoundError,
    UnavailableError,
)
from calibrant.rows.segments import identities_in
from calibrant.schemas.monitoring import (
    AlertPage,
    CalibrationState,
    CalibrationStatus,
    Drift,
    DriftOptions,
    Ingested,
    MonitorPatch,
    MonitorSettings,
    SegmentState,
)
from calibrant.schemas.options import PageOptions
from calibrant.server.monitor import upkeep, windows
from calibrant.server.monitor.configuring import configure
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.observations.arrivals import Arrival, store
from calibrant.server.monitor.reviewing import review_rows
from calibrant.server.monitor.traffic import Traffic
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.idempotency import Caller
from calibrant.server.settings import Webhook
from calibrant.server.store import Database, alerts, monitors, posts
from calibrant.stats.decisions.traffic import Recorded
from calibrant.stats.drift import shift
from calibrant.stats.drift.diagnosis import describe
from calibrant.text.warnings import sampled_labels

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
    def change(self, model_id: str) -> Iterator[ModelMonitor]:
        """A write. The state is stored in the transaction that consumed the rows."""
        with self._database.write(model_id) as connection:
            monitor = ModelMonitor(connection, self._cache, model_id, self._webhooks)
            monitor.follow_activation()
            yield monitor
            monitor.save()

    @contextmanager
    def current(self, model_id: str) -> Iterator[ModelMonitor]:
        """A read, after all the work that was due when it was asked for, and a fresh review."""
        asked_at = clock.now()
        self._flush(model_id)
        tries_left = 2  # whoever beats a second try began after this call did
        while True:
            with self._database.snapshot() as connection:
                monitor = ModelMonitor(connection, self._cache, model_id)
                busy = monitor.has_work(asked_at)
                if not busy and not (tries_left and monitor.needs_review):
                    yield monitor
                    return
            if busy:
                self._do_due_work(model_id)
            else:
                tries_left = 0 if self._review(model_id) else tries_left - 1

    def observe(self, model_id: str, group: list[Arrival]) -> list[Ingested | CalibrantError]:
        with self.change(model_id) as monitor:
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
            found = windows.read(monitor, options, only_class)
        state = monitor.state
        review = monitor.review
        status = monitor.status
        assessment = review.assessment
        alarm = review.assessment.alarm
        quiet: CalibrationStatus = "inconclusive" if status == "inconclusive" else "ok"
        segments = [
            SegmentState(
                segment=own.key,
                n=own.n,
                status="drift" if own.evidence >= 1 else quiet,
                evidence=own.evidence,
            )
            for own in assessment.segments
        ]
        asked = identities_in(options.segment or "")
        return Drift(
            model_id=model_id,
            version=monitor.model.active_version,
            labeled=state.labeled,
            pending=state.pending,
            censored=state.censored,
            unmatched=review.unmatched,
            last_label_received_at=_moment(state.last_label_at),
            evaluated_through=_moment(review.evaluated_through),
            paused_until=monitor.model.public().paused_until,
            calibration=CalibrationState(
                status=status,
                evidence=assessment.evidence,
                rows=assessment.rows,
                period_noise=assessment.period_noise,
                recent=review.recent,
                rows_at_alarm=alarm.rows if alarm else None,
                **(dict(describe(alarm, monitor.model.space)) if alarm else {}),
            ),
            scores=monitor.score_state(),
            segments=segments,
            segments_truncated=review.segments_truncated,
            segment_status=options.segment
            and next((s.status for s in segments if asked & identities_in(s.segment)), "no_data"),
            windows=found.measured,
            expected=found.expected,
            windows_truncated=found.truncated,
            # Where the labels are in doubt, so is a rate that is estimated from them.
            warnings=review.warnings or list(filter(None, [sampled_labels(found.measured)])),
        )

    def recorded_scores(self, model_id: str, lineage: int) -> Recorded | None:
        """How the newest scores are spread, if they are those of that classifier."""
        with self.current(model_id) as monitor:
            if monitor.export is None or monitor.lineage != lineage:
                return None
            state = monitor.state
            episode = monitor.state.episode
        # The counts are of rows, and a weighted sample's rows are not the traffic.
        is_sample = state.has_weights and state.pending < state.labeled
        buckets = episode.traffic + ([] if is_sample else episode.review.scores)
        counts = shift.total(shift.latest(buckets, shift.RECENT))
        return Recorded(monitor.export.drift_reference, counts)

    def alerts(self, model_id: str, options: PageOptions) -> AlertPage:
        with self.current(model_id) as monitor:
            found, cursor = alerts.page(monitor.connection, monitor.model.key, options)
        return AlertPage(alerts=found, next_cursor=cursor)

    def tick(self) -> bool:
        """Rows mature, labels go stale and rows expire without any request. True asks for more."""
        with self._database.read() as connection:
            due = monitors.due(connection, clock.now(), _MODELS_A_TICK)
        failure = None
        summing = False
        for model_id in due:
            try:
                with suppress(NotFoundError):
                    monitor = self._do_due_work(model_id)
                    summing |= monitor.state.unsummed is not None
                    if (due_at := monitor.review_due_at) is not None and due_at <= monitor.now:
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
        urgent = takewhile(lambda _: time.monotonic() < deadline, self.traffic.surprising())
        for model_id in chain(urgent, self.traffic.longest_waiting(limit)):
            with suppress(NotFoundError):
                self._flush(model_id)

    def _review(self, model_id: str) -> bool:
        """Outside the lock, so that writers do not wait for it. Says whether it was kept."""
        started = time.process_time()
        with self._database.snapshot() as connection:
            seen = ModelMonitor(connection, self._cache, model_id)
            if seen.state.unsummed or posts.unfinished(connection, seen.model.key):
                return False  # a part of the rows is no fair sample
            found = review_rows(seen)
        with self.change(model_id) as monitor:
            if kept := _position(monitor) == _position(seen):
                found.changes = monitor.review.changes - seen.review.changes
                monitor.note_review(found, time.process_time() - started)
        return kept

    def _flush(self, model_id: str) -> None:
        if tally := self.traffic.pop(model_id):
            with self.change(model_id) as monitor:
                counted_for = tally.served.model_key, tally.served.version
                if tally.rows and counted_for == (monitor.model.key, monitor.model.active_version):
                    monitor.count_scores(tally.total())
            self.traffic.note(model_id, shifted=bool(monitor.export and monitor.scores.have_moved))


def _position(monitor: ModelMonitor) -> tuple[object, ...]:
    """A review is kept only if no other has been stored, and nothing activated, since it began."""
    return monitor.model.key, monitor.state.episode.activation, monitor.review.at


def _moment(at: int | None) -> datetime | None:
    return None if at is None else clock.to_datetime(at)
