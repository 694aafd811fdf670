"""Measuring labeled scores."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from calibrant.formats.bodies import Upload
from calibrant.jobs import tasks
from calibrant.schemas.options import ReportOptions
from calibrant.schemas.reports import Report
from calibrant.usecases import telemetry
from calibrant.usecases.backend import Backend

_SMALL_BYTES = 1 << 17


async def report(backend: Backend, rows: Upload[ReportOptions]) -> Report:
    """A small report is made in this process, so that it never queues behind a fit."""

    def run(small: bool, step: Callable[..., Any], *arguments: object) -> Awaitable[Any]:
        if small:
            return asyncio.to_thread(step, *arguments)
        return backend.jobs.run(step, *arguments)

    small = rows.is_under(_SMALL_BYTES)
    options, payload = await run(small, rows.read)
    export = known = None
    if options.model_id:
        served = await backend.served(options.model_id, options.version, options.classifier)
        export, known = served.export, backend.cache.space(served)
    small = small and "segments" not in payload.rows
    result: Report = await run(small, tasks.report, options, payload, export, known)
    telemetry.rows("report").inc(result.n)
    return result
