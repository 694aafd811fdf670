"""Doing long work once, however many requests carry its Idempotency-Key."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from calibrant.errors import UnavailableError
from calibrant.server.jobs.patience import CallerLeftError, has_left, see_it_through
from calibrant.server.registry.idempotency import Caller, Reply
from calibrant.server.usecases.backend import Backend

_POLL_SECONDS = 0.25


async def once(
    backend: Backend,
    caller: Caller,
    kind: type[Reply],
    work: Callable[[], Coroutine[Any, Any, Reply]],
) -> Reply:
    """A duplicate waits for the first request's answer, or takes over if that one fails."""
    if caller.idempotency_key is None:
        return await work()
    run, claims, holder, left = (
        backend.threads.run,
        backend.claims,
        uuid.uuid4().hex,
        has_left.get(),
    )
    see_it_through()  # if this caller leaves, its retry will collect the result
    while (claim := await run(claims.take, caller, kind, holder)) is False:
        if left():
            raise CallerLeftError
        await asyncio.sleep(_POLL_SECONDS)
    if claim is not True:
        return claim
    task = asyncio.create_task(work())
    while not (await asyncio.wait([task], timeout=claims.LEASE_SECONDS / 3))[0]:
        with suppress(UnavailableError):
            await run(claims.take, caller, kind, holder)
    with suppress(UnavailableError):  # the lease will run out instead
        await run(claims.release, caller)
    return task.result()
