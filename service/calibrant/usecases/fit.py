"""Adding a version: a fit on posted rows, or a refit on stored observations."""

import asyncio

from calibrant.formats.bodies import Upload
from calibrant.jobs import tasks
from calibrant.registry.idempotency import Caller
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import FitOptions
from calibrant.usecases import telemetry
from calibrant.usecases.backend import Backend


async def fit(backend: Backend, model_id: str, rows: Upload[FitOptions], caller: Caller) -> Version:
    if first := await backend.first_reply(caller, Version):
        return first
    run = backend.threads.run
    known = await run(backend.catalog.space, model_id)
    export, activate = await asyncio.wrap_future(backend.jobs.submit(tasks.fit, rows, known))
    version = await run(backend.registry.add, model_id, export, "fit", activate, caller)
    telemetry.rows("fit").inc(version.n)
    return version


async def refit(backend: Backend, model_id: str, options: RefitOptions, caller: Caller) -> Version:
    if first := await backend.first_reply(caller, Version):
        return first
    attempt = await backend.threads.run(backend.refits.start, model_id, options)
    await asyncio.wrap_future(attempt.job)
    return await backend.threads.run(backend.refits.finish, attempt, options.activate, caller)
