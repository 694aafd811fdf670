"""Storing production scores and the labels that come before or after them, and erasing them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.formats.bodies import Upload
from calibrant.rows.container import Rows
from calibrant.rows.parts import Parts
from calibrant.rows.space import Space
from calibrant.schemas.monitoring import Ingested
from calibrant.schemas.options import ObserveOptions
from calibrant.schemas.records import Erased, Erasure
from calibrant.server.jobs import tasks
from calibrant.server.jobs.threads import HungUpError, has_hung_up, ignore_hang_up
from calibrant.server.monitor.observations.arrivals import Arrival, ModelReplacedError
from calibrant.server.monitor.observations.erasure import Erasing, erase_some
from calibrant.server.monitor.observations.posts import Posting
from calibrant.server.registry.idempotency import Caller
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend

_INLINE_BYTES = 1 << 12
_THREAD_BYTES = 1 << 21
_WAIT_SECONDS = 0.1
_PAUSE_SECONDS = 0.005  # between parts, so that another worker can take SQLite's one lock


Outcome = TypeVar("Outcome")


async def observe(
    backend: Backend, model_id: str, upload: Upload[ObserveOptions], caller: Caller
) -> Ingested:
    """Check and store posted scores and labels, and count what became of the rows."""
    arrived_at = clock.exact()
    cache = backend.cache

    async def attempt() -> Ingested:
        model = cache.peek_model(model_id) or await backend.threads.run(cache.fetch_model, model_id)
        try:
            rows, options = await _read(backend, upload, model.space)
        except InvalidInputError:
            # A retry gets the first reply, even if the model has since become stricter.
            if first := await backend.first_reply(caller, Ingested):
                return first
            raise
        arrival = Arrival(
            head_of(rows), model.key, arrived_at, caller, options.version, options.classifier
        )
        counts = await store(backend, model_id, rows, arrival)
        telemetry.rows("observe").inc(len(rows))
        return counts

    return await for_the_current_model(backend, attempt)


async def _read(
    backend: Backend, upload: Upload[ObserveOptions], space: Space
) -> tuple[Rows | Parts, ObserveOptions]:
    """Parse posted observations inline, on a thread or in a job process, according to size."""
    if upload.is_under(_INLINE_BYTES):
        return tasks.read_observed(upload, space)
    if upload.is_under(_THREAD_BYTES):
        return await asyncio.to_thread(tasks.read_observed, upload, space)
    # Parsing it here would keep every other request waiting.
    return await backend.jobs.run(tasks.read_observed, upload, space)


async def for_the_current_model(
    backend: Backend, attempt: Callable[[], Awaitable[Outcome]]
) -> Outcome:
    """Run ``attempt``, and retry once if this worker's cache held an already replaced model."""
    try:
        return await attempt()
    except ModelReplacedError as error:
        if not error.before_arrival:
            raise
    await backend.threads.run(backend.cache.sync)
    return await attempt()


async def erase(backend: Backend, model_id: str, asked: Erasure, caller: Caller) -> Erased:
    """Erase observations in several short transactions, so that other writers get their turn."""
    job = Erasing(model_id, asked, caller)
    while (done := await backend.threads.run(erase_some, backend.monitors, job)) is None:
        ignore_hang_up()
        await asyncio.sleep(_PAUSE_SECONDS)
    return done


def head_of(rows: Rows | Parts) -> Rows:
    """Return the rows themselves or, for a post that is split into parts, only its first row."""
    return rows if isinstance(rows, Rows) else rows.head


async def store(backend: Backend, model_id: str, rows: Rows | Parts, arrival: Arrival) -> Ingested:
    """Store observations, a large post part by part, and return once all the rows are durable."""
    if isinstance(rows, Rows):
        return await backend.writes.submit(model_id, arrival, len(rows))
    posting = Posting(model_id, arrival, rows)
    left = has_hung_up.get()
    run = backend.threads.run
    ignore_hang_up()
    while True:
        async with backend.large_posts.of(model_id):
            posting.caller_left = left()
            if posting.caller_left and (posting.waiting or not posting.accepted):
                await run(backend.posts.withdraw, posting)
                raise HungUpError
            try:
                if answer := await run(backend.posts.advance, posting):
                    return answer
            except InvalidInputError:
                await run(backend.posts.withdraw, posting)
                raise
        await asyncio.sleep(_WAIT_SECONDS if posting.waiting else _PAUSE_SECONDS)
