"""Gathering what a person on call needs to see of one model."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from calibrant import clock
from calibrant.errors import ConflictError
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.repair.refit import Refit
from calibrant.library.reporting import report_with_diagrams
from calibrant.maps.export import Export
from calibrant.schemas.decisions import ThresholdOptions, Thresholds
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import DriftOptions, RefitOptions, Window
from calibrant.schemas.options import ReportRecipe
from calibrant.schemas.reports import Report
from calibrant.server.monitor import windows
from calibrant.server.monitor.repair.present import Present, Standing, read_present
from calibrant.server.store import timeline
from calibrant.server.store.observations import SCORED
from calibrant.server.usecases.backend import Backend
from calibrant.server.usecases.fit import attempt_refit


@dataclass(frozen=True)
class Compared:
    present: Present | None
    exports: dict[int, Export]
    standings: dict[int, Standing | None]


def compare_versions(backend: Backend, model_id: str, versions: list[Version]) -> Compared:
    with backend.monitors.current(model_id) as monitor:
        present = read_present(monitor)
        exports = {v.version: monitor.export_of(v.version) for v in versions}
    standings = {
        v.version: present.standing(v, exports[v.version]) if present else None for v in versions
    }
    return Compared(present, exports, standings)


async def recent_report(backend: Backend, model_id: str) -> tuple[Present, Report, Diagrams]:
    present = await _required(backend, model_id)
    recipe = ReportRecipe(tolerance=present.tolerance)
    return present, *await backend.jobs.run(
        report_with_diagrams, present.batch(), recipe, present.active
    )


async def recent_thresholds(
    backend: Backend, model_id: str, goal: ThresholdOptions
) -> tuple[Present, Thresholds]:
    present = await _required(backend, model_id)
    return present, await asyncio.to_thread(
        thresholds_of, present.batch(), goal, present.active, fitted_on=present.fitted_on
    )


async def preview_refit(
    backend: Backend, model_id: str, options: RefitOptions
) -> tuple[Refit, str, bool]:
    """A refit that is no version yet; its token; and whether the active one saw its rows too."""
    attempt = await attempt_refit(backend, model_id, options)
    token = await backend.threads.run(backend.refits.set_aside, attempt)
    present = await _present(backend, model_id)
    return attempt.job.result(), token, bool(present and present.fitted_on)


@dataclass(frozen=True)
class Stored:
    """What a chart and its filters need to know of a model's observations."""

    span: tuple[datetime, datetime]
    has_segments: bool


def stored(backend: Backend, model_id: str) -> Stored:
    with backend.monitors.current(model_id) as monitor:
        first = timeline.earliest(monitor.connection, monitor.model.key, SCORED) or monitor.now
        last = monitor.read(SCORED, limit=1, newest=True, mature=False).timestamps.max(
            initial=first
        )
    return Stored((clock.to_datetime(first), clock.to_datetime(last)), monitor.state.has_segments)


@dataclass(frozen=True)
class Tracked:
    first_fit: int
    served: list[Window]
    untracked: list[Window]
    """The same windows, as the first fit would have answered."""


def tracked(backend: Backend, model_id: str) -> Tracked | None:
    """None unless tracking has moved the map since the last activation."""
    with backend.monitors.current(model_id) as monitor:
        episode = monitor.state.episode
        if not (episode.is_tracked and episode.origin):
            return None
        shadow = windows.read(monitor, DriftOptions(version=episode.origin))
        untracked = shadow.measured[shadow.truncated :]  # the oldest may be a part
        served = windows.read(monitor, DriftOptions(window=shadow.size)).measured
    # A window with another classifier's rows would not be the same rows.
    same = {(w.start, w.n) for w in served} & {(w.start, w.n) for w in untracked}
    return Tracked(
        episode.origin,
        [w for w in served if (w.start, w.n) in same],
        [w for w in untracked if (w.start, w.n) in same],
    )


async def _present(backend: Backend, model_id: str) -> Present | None:
    def read() -> Present | None:
        with backend.monitors.current(model_id) as monitor:
            return read_present(monitor)

    async with backend.reads.of(model_id):
        return await backend.threads.run(read)


async def _required(backend: Backend, model_id: str) -> Present:
    if present := await _present(backend, model_id):
        return present
    await backend.served(model_id, None)  # refuses a model without an active version
    raise ConflictError(
        "This needs labeled production rows of the active version's classifier, and none has "
        "matured yet. After a fit without a tag, earlier rows do not count.",
        "too_few_rows",
    )
