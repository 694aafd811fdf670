"""Waiting for the database: its threads, each model's turn, and callers who hang up."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from calibrant.errors import UnavailableError
from calibrant.server.store.database import CONNECTIONS, DatabaseAwayError, abandoned

has_hung_up: ContextVar[Callable[[], bool]] = ContextVar("has_hung_up", default=lambda: False)
"""The first call starts watching the connection, so make one before a wait."""
Arguments = TypeVarTuple("Arguments")
Outcome = TypeVar("Outcome")
_MOST_CALLS = 2_000


class HungUpError(UnavailableError):
    code = "caller_left"

    def __init__(self) -> None:
        super().__init__("The caller hung up before the work began, so it was dropped.")


class OverloadedError(UnavailableError):
    code = "overloaded"

    def __init__(self, what: str, retry_after: float = 1) -> None:
        super().__init__(f"Too many {what} are waiting. Try again shortly.")
        self.retry_after = retry_after


def ignore_hang_up() -> None:
    """From here on, this request's work goes on even if its caller leaves."""
    has_hung_up.set(lambda: False)


class DatabaseThreads:
    def __init__(self, is_away: Callable[[], bool]) -> None:
        self._is_away = is_away
        self._calls = 0
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database")

    async def run(self, work: Callable[[*Arguments], Outcome], *arguments: *Arguments) -> Outcome:
        """Run what needs the database on a thread, and give up once the database is away."""
        if self._is_away():
            raise DatabaseAwayError
        if self._calls >= _MOST_CALLS:
            raise OverloadedError("requests for the database")
        given_up = threading.Event()
        left = has_hung_up.get()
        queued = self._calls >= CONNECTIONS

        def in_thread() -> Outcome:
            if queued and left():
                raise HungUpError
            abandoned.set(given_up)
            return work(*arguments)

        if queued and left():
            raise HungUpError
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


class Turns:
    """A model has one turn at a time, and ``at_once`` models may have theirs together.

    anyio's limiter would refuse a model's second request, where this makes it wait.
    """

    def __init__(self, at_once: int) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def of(self, model_id: str) -> AsyncIterator[None]:
        line = self._lines.setdefault(model_id, asyncio.Lock())
        left = has_hung_up.get()
        left()
        async with line, self._places:
            if left():
                raise HungUpError
            yield
