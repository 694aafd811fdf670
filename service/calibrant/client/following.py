"""Applying a model's active version in the caller's own process."""

import asyncio
import os
import threading
import uuid
from collections.abc import Callable, Generator
from typing import Any, Self

from numpy.typing import ArrayLike

from calibrant.client import exits
from calibrant.client.polling import POLL_SECONDS, Poller, log
from calibrant.client.recording import Recorder
from calibrant.errors import InvalidInputError
from calibrant.numerics.arrays import Floats
from calibrant.rows.checking import read_rows
from calibrant.rows.checks.features import FeaturesLike
from calibrant.rows.checks.segments import SegmentsLike

BUFFER = 500_000
_FLUSH_SECONDS = 60.0


class _Threads:
    """The two threads of one follower in one process.

    They start on first use. So a server that loads the program and then forks has none in its
    master, and gevent has patched a worker before that worker has any.
    """

    def __init__(self, poller: Poller, capacity: int) -> None:
        self.recorder = Recorder(poller, capacity)
        self.is_ready = False
        self._poller = poller
        self._has_started = False
        self._lock = threading.Lock()
        self._polled = threading.Event()
        self._closed = threading.Event()

    def start(self) -> None:
        """Start the polling and recording threads, unless they are running.

        A forked worker may have inherited an outdated version, so this waits briefly for a poll.
        """
        with self._lock:
            if not self._has_started and not self._closed.is_set():
                self._has_started = True
                exits.register(self)
                for work in (self._keep_polling, self.recorder.run):
                    threading.Thread(target=work, name=log.name, daemon=True).start()
        if self._poller.is_due and not self._closed.is_set():
            self._polled.wait(exits.PROMPT_SECONDS)
        self.is_ready = True

    def _keep_polling(self) -> None:
        while not self._closed.wait(0 if self._poller.is_due else POLL_SECONDS):
            self._poller.poll()
            self._polled.set()

    def send_now(self) -> None:
        """Send the buffered rows and wait briefly, unless sending is already failing."""
        if not self.recorder.failure:
            self.recorder.wait_until_sent(exits.PROMPT_SECONDS)

    def close(self, timeout: float) -> None:
        exits.unregister(self)
        self._closed.set()
        if self._has_started:
            self.recorder.close(timeout)
        else:
            self.recorder.stop()
        self._poller.connection.close()


class _Following:
    def __init__(self, begin: Callable[[], Poller], buffer: int) -> None:
        self._begin = begin
        self._buffer = buffer
        self._begun: Poller | None = None
        self._by_process: dict[int, _Threads] = {}
        self._name = uuid.uuid4().hex
        self._is_closed = False
        self._warned: set[tuple[object, ...]] = set()
        exits.handle_sigterm()

    @property
    def _poller(self) -> Poller:
        if self._begun is None:
            raise InvalidInputError("The follower has not started: await it, or use async with.")
        return self._begun

    @property
    def _threads(self) -> _Threads:
        """Return this process's background threads, creating them anew after a fork.

        A fork is detected by the process ID, because Python's fork hooks would miss uWSGI's.
        """
        if (threads := self._by_process.get(os.getpid())) is None:
            threads = self._by_process.setdefault(os.getpid(), _Threads(self._poller, self._buffer))
            if self._is_closed:
                threads.close(0)
        return threads

    def _running(self) -> _Threads:
        """Return this process's background threads, starting them if need be."""
        if not (threads := self._threads).is_ready:
            threads.start()
        return threads

    @property
    def version(self) -> int:
        """The version in use."""
        if self._poller.is_due:
            self._running()
        return self._poller.followed.active.version

    @property
    def problem(self) -> str | None:
        """Why ``version`` may not be the active one: the service is away, or too new to read."""
        if self._poller.is_due:
            self._running()
        return self._poller.problem

    @property
    def dropped(self) -> int:
        """This process's rows with IDs that did not fit the buffer, or that the service refused."""
        return self._threads.recorder.dropped

    def apply(
        self,
        scores: ArrayLike,
        *,
        segments: SegmentsLike | None = None,
        features: FeaturesLike | None = None,
        ids: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Floats:
        """What ``Client.calibrate`` would answer, at once. Rows with IDs are recorded later."""
        threads = self._running()
        followed = self._poller.followed
        given = {
            "scores": scores,
            "segments": segments,
            "features": features,
            "ids": ids,
            "timestamps": timestamps,
            "groups": groups,
        }
        rows = read_rows(given, followed.space, "scores")
        followed.export.gaps_in(rows).warn(self._warned)
        probabilities = rows.source.shaped(followed.export.apply(rows))
        threads.recorder.record(followed, rows)
        if rows.ids and exits.is_shutting_down():
            threads.send_now()
        return probabilities

    def _flush(self, timeout: float) -> None:
        self._running().recorder.flush(timeout)

    def _close(self, timeout: float) -> None:
        if _UNPICKLED.get(self._name) is self:
            del _UNPICKLED[self._name]
        if self._begun and not self._is_closed:
            self._threads.close(timeout)
            self._is_closed = True

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _unpickled, (type(self), self._name, self._poller, self._buffer)


_UNPICKLED: dict[str, _Following] = {}


def _unpickled(kind: type[_Following], name: str, poller: Poller, buffer: int) -> _Following:
    """Rebuild a pickled follower, so that all its copies in one process are the same object.

    Spark and Ray send a copy with every task.
    """
    copy = kind(lambda: poller, buffer)
    copy._begun = poller
    copy._name = name
    return _UNPICKLED.setdefault(name, copy)


class Follower(_Following):
    """Comes from ``Client.follow``. It is safe across threads and forks, and can be pickled."""

    def flush(self, timeout: float = _FLUSH_SECONDS) -> None:
        """Returns once the rows so far are stored. It raises if any were dropped, or time is up."""
        self._flush(timeout)

    def close(self, timeout: float = exits.CLOSE_SECONDS) -> None:
        """Flush, and stop. Rows that are not stored in time count as ``dropped``."""
        self._close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncFollower(_Following):
    """Comes from ``AsyncClient.follow``. ``apply`` runs in memory, so it is not awaited."""

    async def flush(self, timeout: float = _FLUSH_SECONDS) -> None:
        await asyncio.to_thread(self._flush, timeout)

    async def aclose(self, timeout: float = exits.CLOSE_SECONDS) -> None:
        await asyncio.to_thread(self._close, timeout)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._begun is None:
            self._begun = await asyncio.to_thread(self._begin)
            self._running()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
