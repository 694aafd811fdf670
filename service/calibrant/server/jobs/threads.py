"""Threads for work that waits on the database."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from calibrant.server.jobs.patience import CallerLeftError, OverloadedError, has_left
from calibrant.server.store.database import DatabaseAwayError, abandoned
from calibrant.server.store.engines import CONNECTIONS

Arguments = TypeVarTuple("Arguments")
Outcome = TypeVar("Outcome")
_MOST_CALLS = 2_000


class DatabaseThreads:
    def __init__(self, is_away: Callable[[], bool]) -> None:
        self._is_away, self._calls = is_away, 0
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database")

    async def run(self, work: Callable[[*Arguments], Outcome], *arguments: *Arguments) -> Outcome:
        """Run what needs the database on a thread, and give up once the database is away."""
        if self._is_away():
            raise DatabaseAwayError
        if self._calls >= _MOST_CALLS:
            raise OverloadedError("requests for the database")
        given_up, left = threading.Event(), has_left.get()
        queued = self._calls >= CONNECTIONS

        def in_thread() -> Outcome:
            if queued and left():
                raise CallerLeftError
            abandoned.set(given_up)
            return work(*arguments)

        if queued and left():
            raise CallerLeftError
        future = asyncio.wrap_future(self._threads.submit(in_thread))
        self._calls += 1
        try:
            while not (await asyncio.wait([future], timeout=0.25))[0]:
                if self._is_away():
                    given_up.set()
                    future.cancel()
                    raise DatabaseAwayError
        finally:
            self._calls -= 1
        return future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
