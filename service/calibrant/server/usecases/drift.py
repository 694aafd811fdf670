"""Reading a model's state in production."""

from calibrant.schemas.monitoring import AlertPage, Drift, DriftOptions
from calibrant.schemas.options import PageOptions
from calibrant.server.usecases.backend import Backend


async def drift(backend: Backend, model_id: str, options: DriftOptions) -> Drift:
    async with (backend.wide_reads if options.since else backend.reads).of(model_id):
        return await backend.threads.run(backend.monitors.drift, model_id, options)


async def alerts(backend: Backend, model_id: str, options: PageOptions) -> AlertPage:
    async with backend.reads.of(model_id):
        return await backend.threads.run(backend.monitors.alerts, model_id, options)
