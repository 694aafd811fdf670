"""Refitting on stored observations: gather the rows, run the job, store its result."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass

from calibrant import clock, limits
from calibrant.errors import ConflictError, NotFoundError
from calibrant.jobs.processes import Jobs
from calibrant.library import refit
from calibrant.maps.export import Export
from calibrant.monitor.monitors import Monitors
from calibrant.registry.cache import Cache
from calibrant.registry.idempotency import Caller
from calibrant.registry.versions import append
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Contest, Version
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import FitRecipe
from calibrant.store import Database, models, monitors
from calibrant.store.models import StoredModel
from calibrant.validation.scores import within

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    model: StoredModel
    job: Future[tuple[Export, Contest]]


class Refits:
    def __init__(
        self, database: Database, cache: Cache, all_monitors: Monitors, jobs: Jobs
    ) -> None:
        self._database, self._cache, self._monitors, self._jobs = (
            database,
            cache,
            all_monitors,
            jobs,
        )

    def start(self, model_id: str, options: RefitOptions) -> Attempt:
        with self._monitors.current(model_id) as monitor:
            active = self._cache.load(monitor.connection, monitor.model).export
            detector = monitor.state.episode.detector
            since = detector.alarm.changed_at if detector and detector.alarm else None
            if options.since is not None:
                since = clock.from_datetime(options.since)
            limit = min(limits.STORED_ROWS, limits.READ_SCORES // len(active.classes))
            rows = monitor.read_mature(
                monitor.readable_stages, limit=limit, since=since, newest=True
            )
        if monitor.model.score_range:  # rows from before the range was set
            rows = rows[within(rows.scores, monitor.model.score_range)]
        refit.require_rows(rows.labels)
        recipe = FitRecipe(
            # An uncorrected model is what a refit is there to correct.
            method=options.method or ("auto" if active.method == "identity" else active.method),
            score_range=monitor.model.score_range,
            bins=options.bins or (None if options.method else active.bins),
            description=options.description,
        )
        job = self._jobs.submit(refit.refit, rows.scores, rows.labels, active, recipe)
        return Attempt(monitor.model, job)

    def finish(self, attempt: Attempt, activate: bool | None, caller: Caller) -> Version:
        export, comparison = attempt.job.result()
        with self._database.write(attempt.model.model_id) as connection:
            if first := caller.first_reply(connection, Version):
                return first
            model = models.get(connection, attempt.model.model_id)
            if model.activation != attempt.model.activation:
                raise ConflictError(
                    "A version was activated while the refit ran, so its comparison is out of "
                    "date. Nothing was stored.",
                    "active_version_changed",
                )
            wins = comparison.verdict == "helps"
            version = append(
                connection,
                model,
                export,
                "refit",
                caller,
                activate=wins and activate is not False,
                notice=None if wins else Notice(code="not_activated", detail=comparison.advice),
                comparison=comparison,
                reason=comparison.advice,
            )
            caller.remember(connection, version)
        self._cache.sync_after_write()
        return version

    def run_automatic(self) -> None:
        """Refit a drifting model that asks for it. Only a winner is stored."""
        with self._database.read() as connection:
            due = monitors.due_for_refit(connection, limit=1)
        for model_id in due:
            try:
                if self._claim(model_id):
                    self._refit_if_better(model_id)
            except (ConflictError, NotFoundError) as error:
                log.info("auto_refit of %s waits: %s", model_id, error)

    def _claim(self, model_id: str) -> bool:
        with self._monitors.change(model_id) as monitor:
            ours = monitor.refit_due
            if ours:
                monitor.postpone_refit()
        return ours

    def _refit_if_better(self, model_id: str) -> None:
        attempt = self.start(model_id, RefitOptions())
        comparison = attempt.job.result()[1]
        log.info("auto_refit of %s: %s", model_id, comparison.advice)
        if comparison.verdict == "helps":
            self.finish(attempt, True, Caller(actor="auto_refit"))
