"""Applying a model's active version in the caller's own process."""

import asyncio
import atexit
import os
from collections.abc import Callable, Generator
from multiprocessing.util import Finalize, register_after_fork
from typing import Any, Self

from numpy.typing import ArrayLike

from calibrant.client.courier import Courier, Line
from calibrant.errors import InvalidInputError
from calibrant.numerics.arrays import Floats
from calibrant.rows.checking import read_rows
from calibrant.rows.checks.segments import SegmentsLike

BUFFER = 500_000
_FLUSH_SECONDS, _CLOSE_SECONDS = 60.0, 10.0


class _Following:
    def __init__(
        self, connect: Callable[[], Line], model_id: str, classifier: str | None, buffer: int
    ) -> None:
        self._connect, self._asked = connect, (model_id, classifier, buffer)
        self._running: Courier | None = None

    @property
    def _courier(self) -> Courier:
        if self._running is None:
            raise InvalidInputError("The follower has not started: await it, or use async with.")
        return self._running

    @property
    def version(self) -> int:
        """The version in use."""
        return self._courier.followed.active.version

    @property
    def dropped(self) -> int:
        """The rows with IDs that did not fit the buffer, or that the service refused."""
        return self._courier.backlog.dropped

    def apply(
        self,
        scores: ArrayLike,
        *,
        segments: SegmentsLike | None = None,
        ids: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Floats:
        """What ``Client.calibrate`` would answer, at once. Rows with IDs are recorded later."""
        courier = self._courier
        followed = courier.followed
        given = {
            "scores": scores,
            "segments": segments,
            "ids": ids,
            "timestamps": timestamps,
            "groups": groups,
        }
        rows = read_rows(given, followed.space, "scores")
        followed.export.missing_segments(rows)
        probabilities = rows.source.shaped(followed.export.apply(rows))
        courier.backlog.add(followed, rows)
        return probabilities

    def _start(self) -> None:
        """Also in a forked child, which keeps the version and leaves the backlog to its parent."""
        line, known = self._connect(), self._running.followed if self._running else None
        try:
            self._running = Courier(line, *self._asked, known)
        except BaseException:
            line.close()
            raise
        _OPEN.add(self)

    def _close(self, timeout: float = _CLOSE_SECONDS) -> None:
        _OPEN.discard(self)
        if self._running:
            self._running.stop(timeout)


class Follower(_Following):
    """Comes from ``Client.follow``. It is safe across threads, and after a fork."""

    def flush(self, timeout: float = _FLUSH_SECONDS) -> None:
        """Returns once the rows so far are stored. It raises on a refusal, or when time is up."""
        self._courier.flush(timeout)

    def close(self, timeout: float = _CLOSE_SECONDS) -> None:
        """Flush, and stop. Rows that are not stored in time count as ``dropped``."""
        self._close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncFollower(_Following):
    """Comes from ``AsyncClient.follow``. ``apply`` never waits, so it is not awaited."""

    async def flush(self, timeout: float = _FLUSH_SECONDS) -> None:
        await asyncio.to_thread(self._courier.flush, timeout)

    async def aclose(self, timeout: float = _CLOSE_SECONDS) -> None:
        await asyncio.to_thread(self._close, timeout)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._running is None:
            await asyncio.to_thread(self._start)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


_OPEN: set[_Following] = set()


@atexit.register
def _close_all() -> None:
    for follower in list(_OPEN):
        follower._close()


def _restart_all() -> None:
    for follower in list(_OPEN):
        follower._start()


def _at_worker_exit(work: Callable[[], None]) -> None:
    """A forked ``multiprocessing`` worker leaves without running ``atexit``."""
    Finalize(None, work, exitpriority=0)


_at_worker_exit(_close_all)
register_after_fork(_close_all, _at_worker_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
