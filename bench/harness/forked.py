"""The `calibrant` command in a process of its own, without the seconds that its imports take."""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

from calibrant.server.jobs import processes

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(
            f"calibrant.{name}"
            for name in ("cli.commands", "client", "server.app", "server.launch")
        ),
        *(f"sqlalchemy.dialects.{name}" for name in ("postgresql.psycopg", "sqlite")),
        "alembic.command",
        "psycopg",
        "pyarrow.parquet",
        "uvloop",
    ]
)


def _run(
    arguments: list[str],
    environment: dict[str, str],
    folder: Path,
    outputs: Sequence[Path],
    serves: bool,
) -> None:
    gc.freeze()  # a collection would copy every page that it shares with the fork server
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    if serves:
        _fork_first_job_process()
    sys.argv = ["calibrant", *arguments]
    runpy.run_module("calibrant", run_name="__main__", alter_sys=True)


def _fork_first_job_process() -> None:
    """While the server has no threads yet. Any later one starts in the usual way."""
    fork, start = multiprocessing.get_context("fork"), processes._start
    first = ProcessPoolExecutor(
        1, context=fork, initializer=processes._settle, initargs=[os.getpid()]
    )
    first.submit(int).result()
    ready = [first]
    processes._start = lambda: ready.pop() if ready else start()


class Forked:
    """As much of ``Popen`` as the tests use. ``outputs`` are for stdout and stderr."""

    def __init__(
        self,
        arguments: list[str],
        environment: dict[str, str],
        folder: Path,
        outputs: Sequence[Path],
        *,
        serves: bool = False,
    ) -> None:
        self._process = _CONTEXT.Process(
            target=_run, args=(arguments, environment, folder, outputs, serves)
        )
        self._process.start()
        self.pid, self.terminate = self._process.pid, self._process.terminate

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("calibrant", timeout)
        return self.returncode
