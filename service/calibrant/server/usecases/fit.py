"""Adding a version: a fit on posted rows, or a refit on stored observations."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from calibrant import clock
from calibrant.errors import UnavailableError
from calibrant.formats.bodies import Upload
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import FitOptions
from calibrant.server.jobs import tasks
from calibrant.server.jobs.processes import finished
from calibrant.server.jobs.threads import HungUpError, has_hung_up, ignore_hang_up
from calibrant.server.monitor.repair.refits import Attempt
from calibrant.server.registry.idempotency import Caller, Reply
from calibrant.server.store import leases, models
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend

_POLL_SECONDS = 0.25


async def _once(
    backend: Backend,
    caller: Caller,
    kind: type[Reply],
    work: Callable[[], Coroutine[Any, Any, Reply]],
) -> Reply:
    """Run long work only once for an idempotency key, by holding a lease on the key.

    A duplicate request waits for the first one's reply, or takes over if that one fails.
    """
    if (key := caller.idempotency_key) is None:
        return await work()
    holder = uuid.uuid4().hex
    hung_up = has_hung_up.get()

    def take_lease() -> Reply | bool:
        """Return the stored reply if there is one, or else whether this request got the lease."""
        with backend.database.write(caller.model_id or "") as connection:
            return caller.first_reply(connection, kind) or leases.take(connection, key, holder)

    def release_lease() -> None:
        with backend.database.write(caller.model_id or "") as connection:
            leases.release(connection, key, holder)

    ignore_hang_up()  # if this caller leaves, its retry will collect the result
    while (outcome := await backend.threads.run(take_lease)) is False:
        if hung_up():
            raise HungUpError
        await asyncio.sleep(_POLL_SECONDS)
    if outcome is not True:
        return outcome
    task = asyncio.create_task(work())
    while not (await asyncio.wait([task], timeout=leases.SECONDS / 3))[0]:
        with suppress(UnavailableError):
            await backend.threads.run(take_lease)
    with suppress(UnavailableError):  # the lease will run out instead
        await backend.threads.run(release_lease)
    return task.result()


async def fit(backend: Backend, model_id: str, rows: Upload[FitOptions], caller: Caller) -> Version:
    """Fit uploaded rows in a job process, and store the result as the model's next version."""

    async def work() -> Version:
        run = backend.threads.run
        known = await backend.read(models.find_space, model_id)
        delay = known and (await run(backend.monitors.settings, model_id)).label_delay
        mature_until = clock.now() - delay if delay else None
        export, options = await backend.jobs.run(tasks.fit, rows, known, mature_until)
        choices = options.activate, caller, options.default
        version = await run(backend.registry.add, model_id, export, "fit", *choices)
        telemetry.rows("fit").inc(version.n)
        return version

    return await _once(backend, caller, Version, work)


async def refit(backend: Backend, model_id: str, options: RefitOptions, caller: Caller) -> Version:
    """Fit on the model's stored observations, and store the result as its next version."""

    async def work() -> Version:
        attempt = await attempt_refit(backend, model_id, options)
        return await backend.threads.run(backend.refits.finish, attempt, options.activate, caller)

    return await _once(backend, caller, Version, work)


async def attempt_refit(backend: Backend, model_id: str, options: RefitOptions) -> Attempt:
    """Run a refit on stored observations until its job has finished, but store nothing."""
    async with backend.wide_reads.of(model_id):
        attempt = await backend.threads.run(backend.refits.start, model_id, options)
    await finished(attempt.job)
    return attempt
