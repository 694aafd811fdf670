"""Storing production scores and the labels that come before or after them, and erasing them."""

import asyncio

from calibrant.errors import InvalidInputError
from calibrant.formats.bodies import Upload
from calibrant.jobs import tasks
from calibrant.jobs.patience import see_it_through
from calibrant.monitor.arrivals import Arrival
from calibrant.monitor.records import Erasing
from calibrant.registry.idempotency import Caller
from calibrant.schemas.monitoring import Ingested
from calibrant.schemas.options import ObserveOptions
from calibrant.schemas.records import Erased, Erasure
from calibrant.usecases import telemetry
from calibrant.usecases.backend import Backend
from calibrant.validation import Batch, Space
from calibrant.validation.parts import Part

_INLINE_BYTES, _THREAD_BYTES = 1 << 12, 1 << 21
_PAUSE_SECONDS = 0.005  # between parts, so that another worker can take SQLite's one lock


async def observe(
    backend: Backend, model_id: str, upload: Upload[ObserveOptions], caller: Caller
) -> Ingested:
    known = backend.cache.model_space(model_id)
    if known is None:
        known = Space.of_model(await backend.threads.run(backend.catalog.model, model_id))
    try:
        if upload.is_under(_INLINE_BYTES):
            rows, tag = tasks.read_observed(upload, known)
        elif upload.is_under(_THREAD_BYTES):
            rows, tag = await asyncio.to_thread(tasks.read_observed, upload, known)
        else:  # parsing it here would keep every other request waiting
            rows, tag = await backend.jobs.run(tasks.read_observed, upload, known)
    except InvalidInputError:
        # A retry gets its first answer, even if the model has since become stricter.
        if first := await backend.first_reply(caller, Ingested):
            return first
        raise
    counts = await store(backend, model_id, rows, caller, classifier=tag)
    telemetry.rows("observe").inc(rows.n if isinstance(rows, Batch) else sum(p.rows for p in rows))
    return counts


async def erase(backend: Backend, model_id: str, asked: Erasure, caller: Caller) -> Erased:
    job = Erasing(model_id, asked, caller)
    while (done := await backend.threads.run(backend.records.erase_some, job)) is None:
        see_it_through()
        await asyncio.sleep(_PAUSE_SECONDS)
    return done


async def store(
    backend: Backend,
    model_id: str,
    rows: Batch | list[Part],
    caller: Caller | None = None,
    *,
    version: int | None = None,
    classifier: str | None = None,
) -> Ingested:
    if isinstance(rows, Batch):
        return await backend.writes.submit(
            model_id, Arrival(rows, caller, version, classifier), rows.n
        )
    for part in rows:
        counts = await backend.writes.submit(
            model_id, Arrival(part, caller, version, classifier), part.rows
        )
        see_it_through()
        await asyncio.sleep(_PAUSE_SECONDS)
    return counts
