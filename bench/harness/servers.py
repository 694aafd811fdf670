"""Throwaway servers on loopback: Calibrant, PostgreSQL, PgBouncer and nginx."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx2
import psycopg

import calibrant
from harness.forked import Forked

# PostgreSQL and PgBouncer refuse to run as root.
_UNPRIVILEGED: dict[str, Any] = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], Any], seconds: float = 30) -> Any:
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still not so after {seconds} seconds.")
        time.sleep(0.02)
    return outcome


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_tool(name: str) -> str | None:
    """Debian keeps PostgreSQL's tools, and PgBouncer, off a user's PATH."""
    extra = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*map(str, extra), os.environ["PATH"]]))


def clean_environment(**settings: object) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CALIBRANT_")}
    return kept | {f"CALIBRANT_{name.upper()}": str(value) for name, value in settings.items()}


class Server:
    """`calibrant serve`, in a process group of its own. Keywords become its settings."""

    forks = False
    """Whether to start quickly, where start-up and memory are not what is measured."""

    def __init__(
        self,
        database_url: str | None = None,
        *,
        workers: int = 1,
        prefix: Sequence[str] = (),
        **settings: object,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="calibrant-"))
        self.database_url = database_url or f"sqlite:///{self.folder / 'calibrant.db'}"
        self.port, self.log = free_port(), self.folder / "log"
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = str(settings.get("admin_keys", "")).partition(",")[0] or None
        self._environment = clean_environment(database_url=self.database_url, **settings)
        self._environment["TMPDIR"] = str(self.folder)
        self._arguments = ["serve", "--port", str(self.port), "--workers", str(workers)]
        self._command = [*prefix, sys.executable, "-m", "calibrant", *self._arguments]
        self._forked = self.forks and workers == 1 and not prefix
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=300)
        self.client = calibrant.Client(self.url, self.key, retries=0)

    def launch(self) -> None:
        if self._forked:
            self.log.touch()
            self.process = Forked(
                self._arguments, self._environment, self.folder, [self.log] * 2, serves=True
            )
            return
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )

    def wait(self) -> None:
        def answers() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"The server exited:\n{self.log.read_text()}")
            with suppress(httpx2.TransportError):
                return self.http.get("/healthz", timeout=1).is_success
            return False

        wait_until(answers, 120)

    def start(self) -> Self:
        self.launch()
        self.wait()
        return self

    def upgrade(self) -> None:
        """From a release that a prefix named, to the working tree."""
        self.stop()
        self._command = self._command[self._command.index(sys.executable) :]
        self.start()

    def restart_on(self, database_url: str) -> None:
        self.database_url = self._environment["CALIBRANT_DATABASE_URL"] = database_url
        self.start()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(60)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self) -> None:
        self.http.close()
        self.client.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.terminate()  # first, so that its job processes free their semaphores
            self.process.wait(5)
        self.kill()
        shutil.rmtree(self.folder)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()


class Postgres:
    def __init__(self, standby_of: "Postgres | None" = None) -> None:
        self.folder, self.port = _unprivileged_folder(), free_port()
        place = ("-D", self.folder / "data", "-U", "calibrant", "--no-sync")
        if standby_of:
            source = ("-h", "127.0.0.1", "-p", standby_of.port, "--checkpoint", "fast")
            self._run("pg_basebackup", *place, *source, "--write-recovery-conf")
        else:
            self._run("initdb", *place, "-A", "trust", "-E", "UTF8")

    def execute(self, *statements: str, database: str = "postgres") -> Any:
        """The first value of the last statement, if it has one."""
        url = f"postgresql://calibrant@127.0.0.1:{self.port}/{database}"
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.description and (cursor.fetchone() or [None])[0]

    def wait_for_standby(self) -> None:
        """From now on, a commit returns only once the standby has it."""
        self.execute("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
        wait_until(lambda: self.execute("SELECT sync_state FROM pg_stat_replication") == "sync")

    def promote(self) -> None:
        self._run("pg_ctl", "-D", self.folder / "data", "promote")

    def start(self) -> Self:
        options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1 -N 300"
        self._run(
            "pg_ctl", "-D", self.folder / "data", "-o", options, "-l", self.folder / "log", "start"
        )
        return self

    def stop(self) -> None:
        self._run("pg_ctl", "-D", self.folder / "data", "-m", "immediate", "stop")

    def new_database(self, options: str = "") -> str:
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return f"postgresql://calibrant@127.0.0.1:{self.port}/{name}"

    def _run(self, tool: str, *arguments: object) -> None:
        command = [find_tool(tool), *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **_UNPRIVILEGED)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        if is_listening(self.port):
            self.stop()
        shutil.rmtree(self.folder)


class PgBouncer:
    """In transaction mode, with few server connections and no help with prepared statements."""

    def __init__(self, postgres: Postgres) -> None:
        self.folder, self.port, self._behind = _unprivileged_folder(), free_port(), postgres.port

    def route(self, database_url: str) -> str:
        return database_url.replace(f":{self._behind}/", f":{self.port}/")

    def __enter__(self) -> Self:
        (self.folder / "users").write_text('"calibrant" ""\n')
        (self.folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._behind}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self.folder / 'users'}\n"
            "pool_mode = transaction\ndefault_pool_size = 8\nserver_login_retry = 1\n"
        )
        command = [find_tool("pgbouncer"), "-q", self.folder / "ini"]
        self._process = subprocess.Popen(command, **_UNPRIVILEGED)
        wait_until(lambda: is_listening(self.port))
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)


def _unprivileged_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="calibrant-postgres-"))
    if _UNPRIVILEGED:
        shutil.chown(folder, _UNPRIVILEGED["user"])
    return folder


@contextmanager
def nginx(prefix: str, upstream: str) -> Iterator[str]:
    """Serves only ``prefix``, and takes it off if ``upstream`` ends with a slash."""
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        Path(folder, "conf").write_text(
            "daemon off; master_process off; pid pid; events {} http { access_log off; "
            + "".join(f"{kind}_temp_path {kind}; " for kind in spools)
            + f"server {{ listen 127.0.0.1:{port}; location {prefix}/ {{ "
            "client_max_body_size 256m; "
            f"proxy_set_header Host $http_host; proxy_pass {upstream}; }} }} }}"
        )
        command = [find_tool("nginx"), "-p", folder, "-c", "conf", "-e", "stderr"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield f"http://127.0.0.1:{port}{prefix}"
            finally:
                process.terminate()
