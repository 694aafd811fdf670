"""Getting a last chance to send rows, however a process ends. Few servers run ``atexit``."""

import atexit
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.util import Finalize
from types import FrameType
from typing import Protocol

CLOSE_SECONDS = 10.0
PROMPT_SECONDS = 1.0
_SHUTDOWN_SECONDS = 60


class Buffered(Protocol):
    def close(self, timeout: float) -> None: ...

    def send_now(self) -> None: ...


_open: dict[Buffered, int] = {}  # with its process, since a forked child inherits this
_terminated_at: dict[int, float] = {}


def register(buffered: Buffered) -> None:
    """Have this buffer flushed and closed when the process ends."""
    _open[buffered] = os.getpid()
    _install_exit_hooks(os.getpid())


def unregister(buffered: Buffered) -> None:
    _open.pop(buffered, None)


def is_shutting_down() -> bool:
    """Say whether this process got SIGTERM a short while ago, so that rows must be sent at once.

    After SIGTERM, a server finishes its requests. uvicorn then dies without any exit hook.
    """
    if not _terminated_at:
        return False
    since = _terminated_at.get(os.getpid())
    return since is not None and time.monotonic() - since < _SHUTDOWN_SECONDS


def handle_sigterm() -> None:
    """Install a SIGTERM handler that sends the buffered rows, and then calls the previous handler.

    uWSGI is left alone: its handler is in C, where Python can neither see nor call it.
    """
    previous = signal.getsignal(signal.SIGTERM)
    is_ours = isinstance(previous, partial) and previous.func is _on_sigterm
    is_main = threading.current_thread() is threading.main_thread()
    if (
        is_main
        and not is_ours
        and previous not in (None, signal.SIG_IGN)
        and "uwsgi" not in sys.modules
    ):
        with suppress(ValueError):  # in a subinterpreter
            signal.signal(signal.SIGTERM, partial(_on_sigterm, previous))


def _on_sigterm(
    previous: Callable[[int, FrameType | None], object] | int, number: int, frame: FrameType | None
) -> None:
    """Send the buffered rows, and then pass SIGTERM on to the previous handler or the default."""
    if _may_hold_a_lock(frame):
        threading.Timer(0.005, os.kill, (os.getpid(), number)).start()
    elif callable(previous):
        _terminated_at[os.getpid()] = time.monotonic()
        with suppress(Exception):  # gevent's hub may not wait, but its servers run atexit
            for buffered in _own():
                buffered.send_now()
        previous(number, frame)
    else:
        try:
            _close_all()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def _may_hold_a_lock(frame: FrameType | None) -> bool:
    """Whether the signal interrupted code that the sending thread would wait for."""
    modules = (caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame))
    return frame is not None and "calibrant.client.backlog" in modules


@cache
def _install_exit_hooks(process: int) -> None:
    """Arrange, once in each process, for all buffers to be closed when it ends.

    Workers of ``multiprocessing`` and of Celery skip ``atexit``, so they get hooks too.
    """
    atexit.register(_close_all)
    Finalize(None, _close_all, exitpriority=0)
    if celery := sys.modules.get("celery.signals"):
        celery.worker_process_shutdown.connect(_close_all, weak=False)


def _close_all(**_: object) -> None:
    for buffered in _own():
        buffered.close(CLOSE_SECONDS)


def _own() -> list[Buffered]:
    """List the open buffers that this process registered, leaving out those inherited by a fork."""
    return [buffered for buffered, process in list(_open.items()) if process == os.getpid()]
