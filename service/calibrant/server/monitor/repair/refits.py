"""Refitting on stored observations: gather the rows, run the job, store its result."""

import logging
import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant import clock
from calibrant.errors import ConflictError, NotFoundError
from calibrant.library.period import MIN_ROWS
from calibrant.library.repair.refit import (
    DATED_DAYS,
    Plan,
    Refit,
    recipe_after,
    refit,
    segment_columns,
)
from calibrant.maps.export import Export
from calibrant.rows.checks.scores import within
from calibrant.schemas.base import Result
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import AUTO_REFIT, Contest, HeldBack, Version
from calibrant.schemas.monitoring import RefitOptions
from calibrant.server.jobs.processes import Jobs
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
    def __init__(self, database: Database, cache: Cache, watching: Monitors, jobs: Jobs) -> None:
        self._database = database
        self._cache = cache
        self._monitors = watching
        self._jobs = jobs

    def start(self, model_id: str, options: RefitOptions, *, by_hand: bool = True) -> Attempt:
        with self._monitors.current(model_id) as monitor:
            served = self._cache.load(monitor.connection, monitor.model)
            active = served.export
            assessment = monitor.review.assessment
            since = assessment.alarm.changed_at if assessment.alarm else None
            if options.since is not None:
                since = clock.from_datetime(options.since)
            rows = monitor.read_newest(monitor.most_rows, since)
            # Without tags, only the caller can know that the classifier has stayed the same.
            trusted = monitor.classifiers.untagged() if by_hand and not active.classifier else []
            lineages = monitor.classifiers.lineages(rows.versions)
            ever = range(sums.FIRST_PERIOD, monitor.mature_until // clock.DAY + 1)
            days = sums.sizes(monitor.connection, monitor.model.key, Span.DAY, ever, DATED_DAYS)
        others = np.unique(rows.versions[lineages != served.lineage])
        own = rows[lineages == served.lineage]
        if options.since is None and own.with_outcomes(monitor.guess).n >= MIN_ROWS:
            trusted = []
        rows = rows[np.isin(lineages, [served.lineage, *trusted])]
        if monitor.model.score_range:  # rows from before the range was set
            rows = rows[within(rows.scores, monitor.model.space)]
        plan = Plan(
            recipe_after(active, options, monitor.model.score_range),
            monitor.guess,
            from_last_change=options.since is None,
            tolerance=monitor.settings.tolerance,
            segment_columns=segment_columns(rows, active, assessment, options.segments),
            other_versions=tuple(others.tolist()),
            drops_segments=options.segments is False,
            dated=len(days) >= (DATED_DAYS if by_hand else 2) and options.since is None,
            period_noise=assessment.period_noise or 0,
            by_hand=by_hand,
            label_delay=round(monitor.settings.label_delay_seconds * clock.SECOND),
        )
        return Attempt(monitor.model, served.lineage, self._jobs.submit(refit, rows, active, plan))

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
            found = replies.find(connection, f"/preview/{model_id}/{token}")
        if found is None:
            raise ConflictError(
                "That preview is over a day old. Nothing was stored.", "stale_preview"
            )
        result = _Finished.model_validate_json(found[1])
        export = result.export.model_copy(
            update={"description": reason, "diagrams": result.diagrams}
        )
        return self._store(result.model_copy(update={"export": export}), activate, caller)

    def _store(self, result: _Finished, activate: bool | None, caller: Caller) -> Version:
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
            )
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
                if self._claim(model_id):
                    self._refit_if_better(model_id)
            except (ConflictError, NotFoundError) as error:
                log.info("auto_refit of %s waits: %s", model_id, error)

    def _track(self, model_id: str) -> None:
        """The day is claimed first, so that no other worker repeats the work, or a fault."""
        with self._monitors.current(model_id):
            pass
        with self._monitors.change(model_id) as claimed:
            if not claimed.tracking_due:
                return
            claimed.state.episode.tracked_day = claimed.review.whole_day
        with self._database.snapshot() as connection:
            export = tracking.next_version(ModelMonitor(connection, self._cache, model_id))
        if export:
            with self._monitors.change(model_id) as monitor:
                if monitor.model.activation == claimed.model.activation:
                    tracking.publish(monitor, export)
            self._cache.sync_after_write()

    def _claim(self, model_id: str) -> bool:
        with self._monitors.change(model_id) as monitor:
            ours = monitor.refit_due
            if ours:
                monitor.postpone_refit()
        return ours

    def _refit_if_better(self, model_id: str) -> None:
        attempt = self.start(model_id, RefitOptions(), by_hand=False)
        result = attempt.job.result()
        log.info("auto_refit of %s: %s", model_id, result.comparison.advice)
        if result.wins:
            self.finish(attempt, None, Caller(actor=AUTO_REFIT))
