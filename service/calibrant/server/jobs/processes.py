"""Heavy work in other processes, so that serving never waits for it."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from queue import LifoQueue
from typing import Any, TypeVar, TypeVarTuple

from joblib.externals.loky import ProcessPoolExecutor

from calibrant.errors import CalibrantError, UnavailableError
from calibrant.server.jobs.threads import (
    HungUpError,
    OverloadedError,
    has_hung_up,
    ignore_hang_up,
)

Arguments = TypeVarTuple("Arguments")
Outcome = TypeVar("Outcome")
_IDLE_SECONDS = 300
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Jobs:
    """Runs jobs in processes, one for each slot: in a shared pool, one death fails every job.

    pebble's pool isolates jobs too, but it keeps all its processes from the first job on. These
    start on demand, and give their memory back after five idle minutes.
    """

    def __init__(self, running: int, queued: int, timeout: float) -> None:
        self._timeout = timeout
        self._running = running
        self._places = running + queued
        self._unfinished = 0
        self._usual_seconds = 0.0
        self._counting = threading.Lock()
        self._waiters = ThreadPoolExecutor(running, "job")
        self._slots: LifoQueue[Any] = LifoQueue()  # last in, first out: a warm one if there is one
        for _ in range(running):
            self._slots.put(None)

    def submit(
        self, work: Callable[[*Arguments], Outcome], *arguments: *Arguments
    ) -> Future[Outcome]:
        """Queue a job for another process, or refuse it if too many are waiting."""
        # Refuse a job whose expected wait is longer than the time limit for running one.
        wait = self._unfinished // self._running * self._usual_seconds
        if self._unfinished >= self._places or wait > self._timeout:
            raise OverloadedError("fits and reports", self._usual_seconds)
        self._count(1)
        future = self._waiters.submit(self._run, work, arguments)
        future.add_done_callback(lambda _: self._count(-1))
        return future

    async def run(self, work: Callable[[*Arguments], Outcome], *arguments: *Arguments) -> Outcome:
        return await finished(self.submit(work, *arguments))

    def close(self) -> None:
        self._waiters.shutdown(cancel_futures=True)
        while not self._slots.empty():
            if process := self._slots.get():
                process.shutdown(kill_workers=True)

    def _count(self, change: int) -> None:
        with self._counting:
            self._unfinished += change

    def _run(self, work: Callable[..., Outcome], arguments: tuple[object, ...]) -> Outcome:
        """Run a job in a free slot's process. A process that times out or dies is discarded."""
        process = self._slots.get()
        started = time.monotonic()
        try:
            try:
                future = (process := process or _start()).submit(work, *arguments)
            except BrokenExecutor:  # it died while idle, which is not this job's fault
                future = (process := _start()).submit(work, *arguments)
            outcome: Outcome = future.result(self._timeout)
            return outcome
        except (TimeoutError, BrokenExecutor, MemoryError) as error:
            process.shutdown(kill_workers=True)
            process = None
            raise self._failure(error) from None
        finally:
            self._slots.put(process)
            self._usual_seconds += (time.monotonic() - started - self._usual_seconds) / 5

    def _failure(self, error: Exception) -> CalibrantError:
        if isinstance(error, TimeoutError):
            detail = f"The job ran past its limit of {self._timeout:g} seconds. Send fewer rows."
            return UnavailableError(detail, "job_timeout")
        detail = "The job's process died, perhaps for lack of memory. Nothing was stored."
        return UnavailableError(detail, "job_died")


async def finished(job: Future[Outcome]) -> Outcome:
    """Wait for a job. It is dropped if its caller leaves before it has begun."""
    caller_left = has_hung_up.get()
    waiting = asyncio.wrap_future(job)
    while not waiting.done():
        if caller_left() and job.cancel():
            raise HungUpError
        await asyncio.wait([waiting], timeout=0.05)
    ignore_hang_up()
    return waiting.result()


def _start() -> Any:
    """Create a pool of one job process, which exits when it has been idle for a while."""
    return ProcessPoolExecutor(
        1, timeout=_IDLE_SECONDS, initializer=_settle, initargs=(os.getpid(),), env=_ONE_THREAD
    )


def _settle(server: int) -> None:
    """Set up a job process to ignore stop signals, run at low priority and exit with the server."""
    # A signal to the whole group means "drain": the server still wants this job's result.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)  # serving comes first, but a saturated machine still finishes the job

    def die_with_the_server() -> None:
        while os.getppid() == server:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=die_with_the_server, daemon=True).start()
