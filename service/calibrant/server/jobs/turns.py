"""Taking turns at heavy work, so that one model's callers cannot take the threads of the others."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from calibrant.server.jobs.patience import CallerLeftError, has_left


class Turns:
    """A model has one turn at a time, and ``at_once`` models may have theirs together."""

    def __init__(self, at_once: int) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def of(self, model_id: str) -> AsyncIterator[None]:
        line, left = self._lines.setdefault(model_id, asyncio.Lock()), has_left.get()
        left()
        async with line, self._places:
            if left():
                raise CallerLeftError
            yield
