"""One queue of writes for each model. Those that wait together share a transaction.

A lone caller writes at once, so there is no timer. A model has at most one write on a thread, so
however slow it is, it cannot take the threads of the others.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from time import monotonic
from typing import Generic, TypeVar

from calibrant.server.jobs.threads import DatabaseThreads, HungUpError, OverloadedError, has_hung_up

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_WRITERS = 8  # of the database's threads; the others are for reads
_GROUP_ROWS = 5_000
_MOST_WAITING = 10_000
_LONGEST_WAIT = 30.0
_BEHIND = 0.25
"""Once a write has waited this many seconds, the newest go first. In the order of arrival, every
write of a long burst would be done just as its caller gives up."""


@dataclass(slots=True)
class _Write(Generic[Item, Outcome]):
    item: Item
    rows: int
    since: float
    left: Callable[[], bool]
    done: asyncio.Future[Outcome]


@dataclass
class _Queue(Generic[Item, Outcome]):
    waiting: deque[_Write[Item, Outcome]] = field(default_factory=deque)
    rows: int = 0
    seconds_a_row: float = 0.0
    longest_wait: float = _LONGEST_WAIT
    """The backlog, in seconds, beyond which writes are refused. It shrinks once callers have hung
    up, because more writes would only be read and dropped."""
    emptied_at: float = 0.0

    @property
    def behind(self) -> float:
        """The seconds that the oldest write may wait before the newest writes go first.

        It is longer once hang-ups have shown how long callers wait, because the queue is then kept
        short enough for all writes to be in time.
        """
        return _BEHIND if self.longest_wait == _LONGEST_WAIT else 1.5 * self.longest_wait


class WriteQueue(Generic[Item, Outcome]):
    def __init__(
        self,
        threads: DatabaseThreads,
        write: Callable[[str, list[Item]], Sequence[Outcome | Exception]],
    ) -> None:
        self._threads = threads
        self._write = write
        self._queues: dict[str, _Queue[Item, Outcome]] = {}
        self._impatient: dict[str, _Queue[Item, Outcome]] = {}
        """Empty queues whose callers hung up, kept so that ``longest_wait`` survives a lull."""
        self._ready: deque[str] = deque()
        self._writing: set[asyncio.Task[None]] = set()
        self._waiting = 0

    def require_room(self, model_id: str) -> None:
        """Refuse a write if the model's queue, or all the queues together, are too long.

        Call it early: in a burst, the work spent on refused calls is taken from the others.
        """
        queue = self._queues.get(model_id)
        backlog = queue.rows * queue.seconds_a_row if queue else 0
        if self._waiting >= _MOST_WAITING or (queue and backlog > queue.longest_wait):
            raise OverloadedError("writes", backlog)

    async def submit(self, model_id: str, item: Item, rows: int) -> Outcome:
        """Queue a write for a model, and return its outcome once it is durable."""
        self.require_room(model_id)
        left = has_hung_up.get()
        queue = self._queues.get(model_id)
        if queue or len(self._writing) >= _WRITERS:
            left()
        else:
            left = bool  # never waits, so its connection need not be watched
        if queue is None:
            queue = self._impatient.pop(model_id, None)
            if queue is None or monotonic() > queue.emptied_at + _BEHIND:
                queue = _Queue()
            self._queues[model_id] = queue
            self._ready.append(model_id)
        write = _Write(item, rows, monotonic(), left, asyncio.get_running_loop().create_future())
        queue.waiting.append(write)
        queue.rows = queue.rows + rows
        self._waiting = self._waiting + 1
        self._start_writers()
        outcome: Outcome = await write.done
        return outcome

    def _start_writers(self) -> None:
        """Start a writing task for each model with waiting writes, up to the limit of writers."""
        while self._ready and len(self._writing) < _WRITERS:
            waited = monotonic() - self._queues[self._ready[0]].waiting[0].since
            model_id = (
                self._ready.pop() if _BEHIND < waited < _LONGEST_WAIT else self._ready.popleft()
            )
            # The task gets a fresh context, because it works for all callers, not just the first.
            task = asyncio.create_task(self._write_group(model_id), context=Context())
            self._writing.add(task)
            task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._writing.remove(task)
        self._start_writers()

    async def _write_group(self, model_id: str) -> None:
        """Store a model's next group of writes in one transaction, and give each its outcome."""
        queue = self._queues[model_id]
        started = monotonic()
        group = self._next_group(queue)
        outcomes: Sequence[Outcome | Exception] = []
        try:
            if group:
                outcomes = await self._threads.run(self._write, model_id, [w.item for w in group])
        except Exception as error:
            outcomes = [error] * len(group)
        for write, outcome in zip(group, outcomes, strict=True):
            _settle(write, outcome)
        if (rows := sum(write.rows for write in group)) >= _GROUP_ROWS / 2:
            queue.seconds_a_row = (monotonic() - started) / rows
        if queue.waiting:
            self._ready.append(model_id)
        else:
            del self._queues[model_id]
            if queue.longest_wait < _LONGEST_WAIT:
                self._impatient[model_id] = queue
                queue.emptied_at = monotonic()

    def _next_group(self, queue: _Queue[Item, Outcome]) -> list[_Write[Item, Outcome]]:
        """Take the next writes off a queue, failing any that are too old or lost their caller."""
        group: list[_Write[Item, Outcome]] = []
        waiting = queue.waiting
        now = monotonic()
        rows = 0
        while waiting and rows < _GROUP_ROWS:
            waited = now - waiting[0].since
            stale = waited > _LONGEST_WAIT or waiting[0].left()
            write = waiting.pop() if waited > queue.behind and not stale else waiting.popleft()
            queue.rows = queue.rows - write.rows
            self._waiting = self._waiting - 1
            if write.left():
                queue.longest_wait = max(min(queue.longest_wait, (now - write.since) / 2), _BEHIND)
                _settle(write, HungUpError())
            elif stale:
                _settle(write, OverloadedError("writes"))
            else:
                group.append(write)
                rows += write.rows
        return sorted(group, key=lambda write: write.since)


def _settle(write: _Write[Item, Outcome], outcome: Outcome | Exception) -> None:
    """Hand a write's result or error to its caller, unless the wait was canceled."""
    if write.done.cancelled():
        return
    if isinstance(outcome, Exception):
        write.done.set_exception(outcome)
    else:
        write.done.set_result(outcome)
