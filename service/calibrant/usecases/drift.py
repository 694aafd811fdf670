"""Reading a model's state in production."""

from contextlib import nullcontext

from calibrant.schemas.monitoring import Drift, DriftOptions
from calibrant.usecases.backend import Backend


async def drift(backend: Backend, model_id: str, options: DriftOptions) -> Drift:
    async with backend.wide_reads if options.since else nullcontext():
        return await backend.threads.run(backend.monitors.drift, model_id, options)
