"""Gathering what a person on call needs to see of one model."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from calibrant import clock
from calibrant.errors import ConflictError
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.reporting import report_with_diagrams
from calibrant.maps.export import Export
from calibrant.monitoring.refit import Refit
from calibrant.monitoring.stream import MOST_DAYS
from calibrant.schemas.decisions import ThresholdOptions, Thresholds
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import DriftOptions, RefitOptions, TrackingState, Window
from calibrant.schemas.options import ReportRecipe
from calibrant.schemas.reports import Report
from calibrant.server.monitor import reading
from calibrant.server.monitor.drift import series_of, tracking_state
from calibrant.server.monitor.repair.recent import Performance, RecentRows, read_recent
from calibrant.server.store import models, observations, sums, timeline
from calibrant.server.store.observations import SCORED, Stage
from calibrant.server.store.sums import Scope, Span
from calibrant.server.usecases.backend import Backend
from calibrant.server.usecases.fit import attempt_refit


@dataclass(frozen=True)
class Compared:
    present: RecentRows | None
    exports: dict[int, Export]
    standings: dict[int, Performance | None]


def compare_versions(backend: Backend, model_id: str, versions: list[Version]) -> Compared:
    """Evaluate each of these versions on the model's recent labeled production rows."""
    with backend.monitors.current(model_id) as monitor:
        present = read_recent(monitor)
        exports = {v.version: monitor.export_of(v.version) for v in versions}
    standings = {
        v.version: present.evaluate(v, exports[v.version]) if present else None for v in versions
    }
    return Compared(present, exports, standings)


async def recent_report(backend: Backend, model_id: str) -> tuple[RecentRows, Report, Diagrams]:
    """Report on the active version with the model's recent labeled production rows."""
    present = await _required(backend, model_id)
    recipe = ReportRecipe(tolerance=present.tolerance)
    return present, *await backend.jobs.run(
        report_with_diagrams, present.batch(), recipe, present.active
    )


async def recent_thresholds(
    backend: Backend, model_id: str, goal: ThresholdOptions
) -> tuple[RecentRows, Thresholds]:
    """Find the cutoff for a goal on recent production rows, unless their labels are in doubt."""
    present = await _required(backend, model_id)
    if present.doubts:
        detail = f"No promise can rest on these labels. {present.doubts[0].detail}"
        raise ConflictError(detail, "doubtful_rows")
    find = partial(thresholds_of, fitted_on=present.fitted_on, is_traffic=present.is_traffic)
    return present, await asyncio.to_thread(
        find, present.batch(), goal, present.active, present.recorded
    )


async def preview_refit(
    backend: Backend, model_id: str, options: RefitOptions
) -> tuple[Refit, str, bool]:
    """Run a refit without making it a version.

    The result is the refit, the token by which it can be stored later, and whether the active
    version was also fitted on some of the recent rows.
    """
    attempt = await attempt_refit(backend, model_id, options)
    token = await backend.threads.run(backend.refits.set_aside, attempt)
    present = await _present(backend, model_id)
    return attempt.job.result(), token, bool(present and present.fitted_on)


@dataclass(frozen=True)
class Stored:
    """What a chart and its filters need to know of a model's observations."""

    span: tuple[datetime, datetime]
    has_segments: bool
    served: set[int]
    """The versions that have ever been active."""
    example_ids: list[str | None]
    """The IDs of a label without a score, and of a score without a label."""


def stored(backend: Backend, model_id: str) -> Stored:
    """Summarize a model's stored observations, for the dashboard's chart and its filters."""
    with backend.monitors.current(model_id) as monitor:
        first = timeline.earliest(monitor.connection, monitor.model.key, SCORED) or monitor.now
        last = reading.read(monitor, SCORED, 1).timestamps.max(initial=first)
        key = monitor.model.key
        served = {
            one.version
            for one in models.lineages_of(monitor.connection, monitor.model)
            if one.last_activation
        }
        stages = Stage.UNMATCHED, Stage.UNLABELED
        examples = [observations.newest_id(monitor.connection, key, stage) for stage in stages]
    return Stored(
        (clock.to_datetime(first), clock.to_datetime(last)),
        monitor.state.has_segments or monitor.state.has_features,
        served,
        examples,
    )


@dataclass(frozen=True)
class Tracked:
    first_fit: int
    served: list[Window]
    untracked: list[Window]
    """The same windows, with the probabilities that the first fit would have given."""


def tracking(backend: Backend, model_id: str) -> TrackingState:
    with backend.monitors.current(model_id) as monitor:
        return tracking_state(monitor)


def tracked(backend: Backend, model_id: str) -> Tracked | None:
    """Return the time windows as served with tracking, and as the fit alone would have served them.

    They start on the first day that a tracked version served. None if there is no such day.
    """
    with backend.monitors.current(model_id) as monitor:
        if monitor.model.active_version is None:
            return None
        fit = monitor.classifiers.fit_of(monitor.model.active_version)
        scope = Scope(0, monitor.classifiers.updates_of(fit), [])
        ever = range(sums.FIRST_PERIOD, sums.LAST_PERIOD)
        days = sums.sizes(monitor.connection, monitor.model.key, Span.DAY, ever, MOST_DAYS, scope)
        if not days:
            return None
        since = clock.to_datetime(min(days) * clock.DAY)
        tag = monitor.classifiers.tag_of(fit)
        options = DriftOptions(since=since, classifier=tag, version=fit)
        shadow, truncated = series_of(monitor, options)
        untracked = shadow.measured()[truncated:]  # the oldest window may be incomplete
        options = DriftOptions(since=since, classifier=tag, window=shadow.size)
        served = series_of(monitor, options)[0].measured()
    # Keep the windows with the same rows in both: one may also hold another classifier's rows.
    same = {(w.start, w.n) for w in served} & {(w.start, w.n) for w in untracked}
    return Tracked(
        fit,
        [w for w in served if (w.start, w.n) in same],
        [w for w in untracked if (w.start, w.n) in same],
    )


async def _present(backend: Backend, model_id: str) -> RecentRows | None:
    """Read the recent labeled rows of a classifier with an alarm, or else of the active one."""

    def read() -> RecentRows | None:
        with backend.monitors.current(model_id) as monitor:
            alarmed = (v.classifier for v in monitor.review.classifiers if v.assessment.alarm)
            return read_recent(monitor, next(alarmed, None))

    async with backend.reads.of(model_id):
        return await backend.threads.run(read)


async def _required(backend: Backend, model_id: str) -> RecentRows:
    """Read the model's recent labeled production rows, and raise if it has none."""
    if present := await _present(backend, model_id):
        return present
    await backend.served(model_id, None)  # refuses a model without an active version
    raise ConflictError(
        "This needs labeled production rows of the active version's classifier, and none has "
        "matured yet. After a fit without a tag, earlier rows do not count.",
        "too_few_rows",
    )
