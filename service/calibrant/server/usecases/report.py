"""Measuring labeled scores."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from calibrant.formats.bodies import Upload
from calibrant.schemas.decisions import ThresholdOptions, Thresholds
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.options import ReportOptions
from calibrant.schemas.reports import Report
from calibrant.server.allowed import AllowedModels
from calibrant.server.jobs import tasks
from calibrant.server.registry.cache import Served
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend

_SMALL_BYTES = 1 << 17


async def report(backend: Backend, rows: Upload[ReportOptions], allowed: AllowedModels) -> Report:
    result: Report = await _measure(backend, rows, allowed, tasks.report)
    telemetry.rows("report").inc(result.n)
    return result


async def drawn_report(
    backend: Backend, rows: Upload[ReportOptions], allowed: AllowedModels
) -> tuple[Report, Diagrams]:
    """Measure uploaded labeled scores, and return the report with its reliability diagrams."""
    result: tuple[Report, Diagrams] = await _measure(backend, rows, allowed, tasks.drawn_report)
    telemetry.rows("report").inc(result[0].n)
    return result


async def thresholds(
    backend: Backend, rows: Upload[ThresholdOptions], allowed: AllowedModels
) -> Thresholds:
    """Find the cutoff for a goal on uploaded rows, given a named model's recorded scores too."""

    async def with_traffic(served: Served) -> Callable[..., Any]:
        async with backend.reads.of(served.model_id):
            read = backend.monitors.recorded_scores
            recorded = await backend.threads.run(read, served.model_id, served.lineage)
        return partial(tasks.thresholds, recorded=recorded)

    result: Thresholds = await _measure(backend, rows, allowed, tasks.thresholds, with_traffic)
    return result


async def _measure(
    backend: Backend,
    rows: Upload[Any],
    allowed: AllowedModels,
    task: Callable[..., Any],
    for_a_model: Callable[[Served], Awaitable[Callable[..., Any]]] | None = None,
) -> Any:
    """Parse an upload, look up the version that it names, if any, and run ``task`` on its rows.

    A small task is done in this process, so that it never queues behind a fit.
    """

    def run(small: bool, step: Callable[..., Any], *arguments: object) -> Awaitable[Any]:
        if small:
            return asyncio.to_thread(step, *arguments)
        return backend.jobs.run(step, *arguments)

    small = rows.is_under(_SMALL_BYTES)
    options, payload = await run(small, rows.read)
    export = known = None
    if options.model_id:
        allowed.require(options.model_id)
        served = await backend.served(options.model_id, options.version, options.classifier)
        export = served.export
        known = backend.cache.space(served)
        task = await for_a_model(served) if for_a_model else task
    small = small and "segments" not in payload.rows
    return await run(small, task, options, payload, export, known)
