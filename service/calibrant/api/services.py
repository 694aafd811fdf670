"""One worker's parts, wired together, with the loops that run beside its requests."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from calibrant.errors import UnavailableError
from calibrant.monitor.monitors import Monitors
from calibrant.monitor.refits import Refits
from calibrant.monitor.webhooks import Courier
from calibrant.registry.cache import Cache, Served
from calibrant.registry.callers import Caller, Reply
from calibrant.registry.catalog import Catalog
from calibrant.registry.jobs import Jobs
from calibrant.registry.versions import Registry
from calibrant.settings import Settings
from calibrant.store import Database
from calibrant.store.database import CONNECTIONS, DatabaseAwayError, abandoned

Arguments = TypeVarTuple("Arguments")
Outcome = TypeVar("Outcome")
_MOST_CALLS = 2_000

log = logging.getLogger(__name__)


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url.get_secret_value())
        self.cache = Cache(self.database, settings.cache_bytes)
        self.jobs = Jobs(
            settings.max_running_jobs, settings.max_queued_jobs, settings.job_timeout_seconds
        )
        self.catalog = Catalog(self.database)
        self.registry = Registry(self.database, self.cache)
        self.monitors = Monitors(self.database, self.cache, notify=bool(settings.webhook_url))
        self.refits = Refits(self.database, self.cache, self.monitors, self.jobs)
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database")
        self._calls = 0
        self._stopping = threading.Event()
        self._loops: list[threading.Thread] = []

    def start(self) -> None:
        self.database.migrate()
        self.cache.sync()
        self._repeat(self.cache.sync, 0.2)
        self._repeat(self.monitors.tick, 0.5)
        self._repeat(self.refits.run_automatic, 1)
        self._repeat(self.registry.sweep, 5)
        if self.settings.webhook_url and self.settings.webhook_secret:
            secret = self.settings.webhook_secret.get_secret_value()
            self._repeat(
                Courier(self.database, str(self.settings.webhook_url), secret).deliver_next, 0.5
            )

    def stop(self) -> None:
        self._stopping.set()
        if not self.cache.database_is_away:
            with suppress(UnavailableError):
                self.monitors.flush(1_000)
        for loop in self._loops:
            loop.join(1)
        self.jobs.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.database.close()

    async def call(self, work: Callable[[*Arguments], Outcome], *arguments: *Arguments) -> Outcome:
        """Run what needs the database on a thread, and give up once the database is away."""
        if self.cache.database_is_away:
            raise DatabaseAwayError
        if self._calls >= _MOST_CALLS:
            raise UnavailableError("Too many requests are waiting for the database.", "overloaded")
        given_up = threading.Event()

        def run() -> Outcome:
            abandoned.set(given_up)
            return work(*arguments)

        future = asyncio.wrap_future(self._threads.submit(run))
        self._calls += 1
        try:
            while not (await asyncio.wait([future], timeout=0.25))[0]:
                if self.cache.database_is_away:
                    given_up.set()
                    future.cancel()
                    raise DatabaseAwayError
        finally:
            self._calls -= 1
        return future.result()

    async def served(self, model_id: str, version: int | None) -> Served:
        return self.cache.peek(model_id, version) or await self.call(
            self.cache.fetch, model_id, version
        )

    async def first_reply(self, caller: Caller, kind: type[Reply]) -> Reply | None:
        """Spares a retry the work. The write itself checks again, under its lock."""

        def find() -> Reply | None:
            with self.database.read() as connection:
                return caller.first_reply(connection, kind)

        return await self.call(find) if caller.idempotency_key else None

    def _repeat(self, step: Callable[[], bool | None], pause: float) -> None:
        """Run ``step`` until shutdown. It returns true where it wants to run again at once."""

        def loop() -> None:
            again, failing = None, False
            while not self._stopping.wait(0 if again else pause):
                try:
                    again, failing = step(), False
                except Exception as error:
                    if not failing:  # once an outage, not five times a second
                        expected = isinstance(error, UnavailableError)
                        cause = error.__cause__ or error
                        log.warning("%s failed: %s", step.__name__, cause, exc_info=not expected)
                    again, failing = None, True

        self._loops.append(threading.Thread(target=loop, name=step.__name__, daemon=True))
        self._loops[-1].start()
