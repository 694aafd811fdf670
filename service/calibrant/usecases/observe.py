"""Storing production scores, and the labels that come before or after them."""

import asyncio

from calibrant.formats.bodies import Upload
from calibrant.registry.idempotency import Caller
from calibrant.schemas.monitoring import Ingested
from calibrant.schemas.options import ObserveOptions
from calibrant.usecases import telemetry
from calibrant.usecases.backend import Backend
from calibrant.validation import Batch, Space, read_observations


async def observe(
    backend: Backend, model_id: str, rows: Upload[ObserveOptions], caller: Caller
) -> Ingested:
    if first := await backend.first_reply(caller, Ingested):
        return first
    model = await backend.threads.run(backend.catalog.model, model_id)
    batch, tag = await asyncio.to_thread(_read, rows, Space.of_model(model))
    counts = await backend.threads.run(backend.monitors.observe, model_id, batch, caller, None, tag)
    telemetry.rows("observe").inc(batch.n)
    return counts


def _read(rows: Upload[ObserveOptions], known: Space) -> tuple[Batch, str | None]:
    options, payload = rows.read()
    return payload.validate(read_observations, Space.resolve(options, known)), options.classifier
