"""Adding a version: a fit on posted rows, or a refit on stored observations."""

from calibrant.formats.bodies import Upload
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import FitOptions
from calibrant.server.jobs import tasks
from calibrant.server.jobs.processes import finished
from calibrant.server.monitor.repair.refits import Attempt
from calibrant.server.registry.idempotency import Caller
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend
from calibrant.server.usecases.once import once


async def fit(backend: Backend, model_id: str, rows: Upload[FitOptions], caller: Caller) -> Version:
    async def work() -> Version:
        run = backend.threads.run
        known = await run(backend.catalog.space, model_id)
        export, activate = await backend.jobs.run(tasks.fit, rows, known)
        version = await run(backend.registry.add, model_id, export, "fit", activate, caller)
        telemetry.rows("fit").inc(version.n)
        return version

    return await once(backend, caller, Version, work)


async def refit(backend: Backend, model_id: str, options: RefitOptions, caller: Caller) -> Version:
    async def work() -> Version:
        attempt = await attempt_refit(backend, model_id, options)
        return await backend.threads.run(backend.refits.finish, attempt, options.activate, caller)

    return await once(backend, caller, Version, work)


async def attempt_refit(backend: Backend, model_id: str, options: RefitOptions) -> Attempt:
    """Its job has finished, and nothing is stored."""
    async with backend.wide_reads.of(model_id):
        attempt = await backend.threads.run(backend.refits.start, model_id, options)
    await finished(attempt.job)
    return attempt
