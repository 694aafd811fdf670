"""Storing production scores, and the labels that come before or after them."""

import asyncio

from calibrant.formats.bodies import Upload
from calibrant.registry.idempotency import Caller
from calibrant.schemas.monitoring import Ingested
from calibrant.schemas.options import ScoreOptions
from calibrant.usecases import telemetry
from calibrant.usecases.backend import Backend
from calibrant.validation import Batch, Space, read_observations


async def observe(
    backend: Backend, model_id: str, rows: Upload[ScoreOptions], caller: Caller
) -> Ingested:
    if first := await backend.first_reply(caller, Ingested):
        return first
    model = await backend.threads.run(backend.catalog.model, model_id)
    batch = await asyncio.to_thread(_read, rows, Space.of_model(model))
    counts = await backend.threads.run(backend.monitors.observe, model_id, batch, caller)
    telemetry.rows("observe").inc(batch.n)
    return counts


def _read(rows: Upload[ScoreOptions], known: Space) -> Batch:
    options, payload = rows.read()
    return payload.validate(read_observations, Space.resolve(options, known))
