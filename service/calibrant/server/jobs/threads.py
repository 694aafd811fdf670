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
"""Holds a function that says whether the request's caller has disconnected. Its first call starts
watching the connection, so call it once before a wait."""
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
        """Run database work on a thread, and give up if the database becomes unreachable."""
        if self._is_away():
            raise DatabaseAwayError
        if self._calls >= _MOST_CALLS:
            raise OverloadedError("requests for the database")
        given_up = threading.Event()
        caller_left = has_hung_up.get()
        queued = self._calls >= CONNECTIONS

        def in_thread() -> Outcome:
            if queued and caller_left():
                raise HungUpError
            abandoned.set(given_up)
            return work(*arguments)

        if queued and caller_left():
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
    """Limits concurrent work to one request for each model, and ``at_once`` models in all.

    anyio's limiter would refuse a model's second request, where this makes it wait.
    """

    def __init__(self, at_once: int) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def of(self, model_id: str) -> AsyncIterator[None]:
        """Wait for the model's turn and hold it. Raise if the caller hung up while waiting."""
        line = self._lines.setdefault(model_id, asyncio.Lock())
        caller_left = has_hung_up.get()
        caller_left()
        async with line, self._places:
            if caller_left():
                raise HungUpError
            yield
