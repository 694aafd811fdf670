"""Refitting on stored observations: gather the rows, run the job, store its result."""

import logging
import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant import clock
from calibrant.errors import ConflictError, NotFoundError
from calibrant.maps.export import Export
from calibrant.monitoring.label_quality import weighted_as_traffic
from calibrant.monitoring.refit import (
    DATED_DAYS,
    Plan,
    Refit,
    recipe_after,
    refit,
    segment_columns,
)
from calibrant.monitoring.review import rows_for_the_next_refit
from calibrant.monitoring.timeline import MIN_ROWS
from calibrant.rows.checks.scores import within
from calibrant.rows.container import Observed
from calibrant.schemas.base import Result
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import AUTO_REFIT, Contest, HeldBack, Version
from calibrant.schemas.monitoring import RefitOptions
from calibrant.server.jobs.processes import Jobs
from calibrant.server.monitor import ledger, reading, schedule
from calibrant.server.monitor.activation import Gatekeeper
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.repair import tracking
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import append
from calibrant.server.store import Database, models, monitors, replies, sums
from calibrant.server.store.models import StoredModel
from calibrant.server.store.sums import Span

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    model: StoredModel
    lineage: int
    job: Future[Refit]


class _Finished(Result):
    """A refit, with the state of the model that it was compared in."""

    model_id: str
    activation: int | None
    lineage: int
    export: Export
    diagrams: Diagrams | None
    comparison: Contest
    held_back: HeldBack | None

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        result = attempt.job.result()
        model = attempt.model
        place = {
            "model_id": model.model_id,
            "activation": model.activation,
            "lineage": attempt.lineage,
        }
        return cls(**place, **vars(result), diagrams=result.export.diagrams)


class Refits:
    def __init__(
        self,
        database: Database,
        cache: Cache,
        watching: Monitors,
        jobs: Jobs,
        gatekeeper: Gatekeeper,
    ) -> None:
        self._gatekeeper = gatekeeper
        self._database = database
        self._cache = cache
        self._monitors = watching
        self._jobs = jobs

    def start(self, model_id: str, options: RefitOptions, *, by_hand: bool = True) -> Attempt:
        """Read the rows for a refit, and hand them to a job process."""
        with self._monitors.current(model_id) as monitor:
            model = monitor.model
            active = self._version_to_repair(monitor, options.classifier)
            verdict = monitor.review.of(active.classifier)
            assessment = verdict.assessment
            alarm = assessment.alarm
            since = alarm.changed_at if alarm and not alarm.provisional else None
            if options.since is not None:
                since = clock.from_datetime(options.since)
            classifiers = monitor.classifiers
            lineage = classifiers.lineage_of(active)
            rows = _rows_of(monitor, [lineage], since)
            has_too_few = options.since or rows.with_outcomes(monitor.guess).n < MIN_ROWS
            if has_too_few and by_hand and not active.classifier:
                # Without tags, only the caller can know that the classifier has stayed the same.
                rows = _rows_of(monitor, classifiers.untagged(), since)
            others = np.unique(rows.versions[classifiers.lineages(rows.versions) != lineage])
            ever = range(sums.FIRST_PERIOD, -(-monitor.mature_until // clock.DAY))
            days = sums.sizes(monitor.connection, model.key, Span.DAY, ever, DATED_DAYS)
        plan = Plan(
            recipe_after(active, options, model.score_range),
            monitor.guess,
            from_last_change=options.since is None,
            tolerance=monitor.settings.tolerance,
            segment_columns=segment_columns(rows, active, assessment, options.segments),
            other_versions=tuple(others.tolist()),
            drops_segments=options.segments is False,
            stream_days=len(days) if options.since is None else 1,
            period_noise=assessment.period_noise or 0,
            by_hand=by_hand,
            label_delay=monitor.settings.label_delay,
            doubts=tuple(verdict.warnings),
        )
        return Attempt(model, lineage, self._jobs.submit(refit, rows, active, plan))

    def _version_to_repair(self, monitor: ModelMonitor, tag: str | None) -> Export:
        """The version of the named classifier, or of one with an alarm, or the active one."""
        alarmed = (v.classifier for v in monitor.review.classifiers if v.assessment.alarm)
        if tag := tag or next(alarmed, None):
            return monitor.in_force(tag)
        return self._cache.load(monitor.connection, monitor.model).export

    def finish(self, attempt: Attempt, activate: bool | None, caller: Caller) -> Version:
        return self._store(_Finished.of(attempt), activate, caller)

    def set_aside(self, attempt: Attempt) -> str:
        """Keep a previewed refit for a day, where any worker finds it by the token."""
        token = uuid.uuid4().hex
        model_id = attempt.model.model_id
        text = _Finished.of(attempt).model_dump_json()
        with self._database.write(model_id) as connection:
            replies.save(connection, f"/preview/{model_id}/{token}", model_id, "", text)
        return token

    def keep(
        self, model_id: str, token: str, reason: str, activate: bool | None, caller: Caller
    ) -> Version:
        """Store the very map that was previewed."""
        with self._database.read() as connection:
            kept = replies.find(connection, f"/preview/{model_id}/{token}")
        if kept is None:
            raise ConflictError(
                "That preview is over a day old. Nothing was stored.", "stale_preview"
            )
        result = _Finished.model_validate_json(kept[1])
        export = result.export.model_copy(
            update={"description": reason, "diagrams": result.diagrams}
        )
        return self._store(result.model_copy(update={"export": export}), activate, caller)

    def _store(self, result: _Finished, activate: bool | None, caller: Caller) -> Version:
        """Store a finished refit as a version, and activate it unless it is held back."""
        with self._database.write(result.model_id) as connection:
            if first := caller.first_reply(connection, Version):
                return first
            model = models.get(connection, result.model_id)
            if model.activation != result.activation:
                raise ConflictError(
                    "A version was activated after the refit began, so its comparison is out of "
                    "date. Nothing was stored.",
                    "active_version_changed",
                )
            wins = result.comparison.verdict == "helps"
            held_back = None if wins and activate else result.held_back
            note = result.export.description
            advice = result.comparison.advice
            version = append(
                connection,
                model,
                result.export,
                "refit",
                caller,
                activate=held_back is None and activate is not False,
                held_back=held_back,
                comparison=result.comparison,
                reason=f"{note.rstrip('.')}. {advice}" if note else advice,
                lineage=result.lineage,
                default=result.comparison.active_version == model.active_version,
            )
            if held_back and held_back.reason != "no_win" and activate is not False:
                self._gatekeeper.announce(connection, version)
            caller.remember(connection, version)
        self._cache.sync_after_write()
        return version

    def run_automatic(self) -> None:
        """Track a model that asks for it, and refit it if it drifts. Only a winner is stored."""
        with self._database.read() as connection:
            due = monitors.due_for_refit(connection, limit=1)
        for model_id in due:
            try:
                self._track(model_id)
                for tag in self._claim_refits(model_id):
                    self._refit_if_better(model_id, tag)
            except (ConflictError, NotFoundError) as error:
                log.info("auto_refit of %s waits: %s", model_id, error)

    def _track(self, model_id: str) -> None:
        """Take tracking's daily step. The day is claimed first, so no other worker repeats it."""
        with self._monitors.current(model_id):
            pass
        tags = []
        with self._monitors.change(model_id) as claimed:
            for verdict in schedule.repairable(claimed):
                if (day := schedule.day_to_track(claimed, verdict)) is not None:
                    claimed.memory.watch(verdict.classifier).tracked_day = day
                    tags.append(verdict.classifier)
        for tag in tags:
            with self._database.snapshot() as connection:
                seen = ModelMonitor(connection, self._cache, model_id)
                if seen.state.activation != seen.model.activation:
                    return
                step = tracking.next_step(seen, tag)
            with self._monitors.change(model_id) as monitor:
                if monitor.model.activation == seen.model.activation and schedule.repairable(
                    monitor
                ):
                    tracking.take_step(monitor, tag, step)
            self._cache.sync_after_write()

    def _claim_refits(self, model_id: str) -> list[str | None]:
        """Claim a classifier whose refit is due. Only one, since activating it outdates others."""
        with self._monitors.change(model_id) as monitor:
            due = [v for v in schedule.repairable(monitor) if schedule.refit_due(monitor, v)][:1]
            for verdict in due:
                rows = rows_for_the_next_refit(verdict.assessment.rows, verdict.assessment.alarm)
                monitor.memory.watch(verdict.classifier).next_refit_rows = rows
        return [verdict.classifier for verdict in due]

    def _refit_if_better(self, model_id: str, tag: str | None) -> None:
        attempt = self.start(model_id, RefitOptions(classifier=tag), by_hand=False)
        log.info("auto_refit of %s: %s", model_id, attempt.job.result().comparison.advice)
        self.finish(attempt, None, Caller(actor=AUTO_REFIT))


def _rows_of(monitor: ModelMonitor, lineages: list[int], since: int | None) -> Observed:
    """Read the mature rows of these classifiers, weighted to represent their traffic."""
    scope = monitor.classifiers.scope(lineages, monitor.memory.discarded_days)
    rows, _ = reading.newest_mature(monitor, scope, monitor.most_rows, since=since)
    rows = weighted_as_traffic(rows, ledger.sums_beside(monitor, rows, scope), monitor.guess)
    # Some rows may be from before the model had a range.
    return rows[within(rows.scores, monitor.model.space)] if monitor.model.score_range else rows
