"""Connections, transactions and locks, on SQLite and on PostgreSQL."""

import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url, text

from calibrant.errors import ConflictError, InvalidInputError, UnavailableError

CONNECTIONS = 12
_LOCK_SECONDS = 30
_LOCK_CLASS = 0x43414C49  # keeps our advisory locks apart from other programs'
# Set for one transaction, because PgBouncer hands the session to someone else afterwards.
_POSTGRES_LOCK = text(
    f"SELECT set_config('lock_timeout', '{_LOCK_SECONDS}s', true),"
    " set_config('idle_in_transaction_session_timeout', '60s', true),"
    f" pg_advisory_xact_lock({_LOCK_CLASS}, CAST(:lock AS integer))"
)

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Set by a caller that has given up and reported a failure. Its write must then not commit."""


class DatabaseAwayError(UnavailableError):
    code = "database_unavailable"

    def __init__(self) -> None:
        super().__init__("The database is out of reach, busy or full. Try again shortly.")


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self._writer: _SqliteWriter | None = None
        if parsed.get_backend_name() == "sqlite":
            self._engine, self._writer = _sqlite_engine(parsed), _SqliteWriter(parsed)
        else:
            self._engine = _postgres_engine(parsed)
        self._driver = self._engine.dialect.loaded_dbapi

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._outages(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, lock: str) -> Iterator[Connection]:
        """One transaction, during which no other writer in any process holds ``lock``."""
        turn: AbstractContextManager[None] = self._writer.turn() if self._writer else nullcontext()
        with self._outages(), turn, self._engine.begin() as connection:
            if self._writer:
                # A deferred read-then-write would fail at once, whatever the busy timeout.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(_POSTGRES_LOCK, {"lock": zlib.crc32(lock.encode()) >> 1})
            yield connection
            if (given_up := abandoned.get()) and given_up.is_set():
                raise DatabaseAwayError

    def migrate(self) -> None:
        """Bring the schema up to date. Alembic takes no lock, so simultaneous starts need ours."""
        config = Config()
        location = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", location.replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.write("/schema") as connection:
            current = MigrationContext.configure(connection).get_current_revision()
            if current is not None and current not in known:
                raise ConflictError(
                    f"The database has schema {current}, from a newer release of Calibrant. "
                    "Upgrade Calibrant, or restore a backup from before that release."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise  # our own fault, which no retry would mend
        except (exc.DBAPIError, exc.TimeoutError, OSError, self._driver.OperationalError) as error:
            raise DatabaseAwayError from getattr(error, "orig", error)


class _SqliteWriter:
    """One writer at a time, commit included: before 3.51.3, writers could race a checkpoint."""

    def __init__(self, url: URL) -> None:
        self._threads = threading.Lock()  # queues this process's writers without polling
        self._processes = FileLock(f"{url.database}.lock", thread_local=False)

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._threads.acquire(timeout=_LOCK_SECONDS):
            raise TimeoutError("another write held the database too long")
        try:
            with self._processes.acquire(_LOCK_SECONDS, poll_interval=0.002):
                yield
        finally:
            self._threads.release()


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        parsed = URL.create("unknown")
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed
    raise InvalidInputError(
        "CALIBRANT_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."
    )


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        pool_size=CONNECTIONS,
        hide_parameters=True,
        connect_args={"isolation_level": None, "timeout": _LOCK_SECONDS},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    patience = {"connect_timeout": "2", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
    try:
        return create_engine(
            url.update_query_dict(patience | dict(url.query)),
            pool_size=CONNECTIONS,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args={"prepare_threshold": None},  # prepared statements break on PgBouncer
        )
    except ImportError:
        raise InvalidInputError('PostgreSQL needs an extra: pip install ".[postgres]".') from None
