"""Connections, transactions and locks, on SQLite and on PostgreSQL."""

import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from filelock import FileLock
from pydantic import ValidationError
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url, text

from calibrant import clock
from calibrant.errors import InvalidInputError, UnavailableError
from calibrant.server.store import replies, schema

CONNECTIONS = 12
LOCK_SECONDS = 30
_OLDEST_SQLITE = (3, 35)  # for RETURNING
_HOST_LIST = re.compile(r"(postgres[^:]*://(?:.*@)?)([^/@?]*,[^/@?]*)(/.*)")
_LOCK_CLASS = 0x43414C49  # keeps our advisory locks apart from other programs'
# Set for one transaction, because PgBouncer hands the session to someone else afterwards.
_POSTGRES_LOCK = (
    "SELECT current_setting('transaction_read_only'),"
    " CAST(extract(epoch FROM statement_timestamp()) * 1000000 AS bigint), ({}),"
    f" set_config('lock_timeout', '{LOCK_SECONDS}s', true),"
    " set_config('idle_in_transaction_session_timeout', '60s', true),"
    f" pg_advisory_xact_lock({_LOCK_CLASS}, %s::integer)"
)
_READ_ONLY = "25006"
_UNTRANSLATABLE = "22P05"
_DEADLOCK = "40P01"
_MIGRATION_ATTEMPTS = 5
_CANNOT_WRITE = (_READ_ONLY, "53100", "58030", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")
_PROBE_BYTES = 1 << 20

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Set by a caller that has given up and reported a failure. Its write must then not commit."""


def parse_url(url: str) -> URL:
    """Parse the database URL, and refuse all but a SQLite file or PostgreSQL."""
    try:
        if several := _HOST_LIST.fullmatch(url):  # libpq's spelling, which SQLAlchemy lacks
            parsed = make_url(several[1] + several[3])
            hosts = [re.fullmatch(r"\[?(.*?)]?(?::(\d+))?", host) for host in several[2].split(",")]
            names, ports = zip(*(host.groups("5432") for host in hosts if host), strict=True)
            parsed = parsed.update_query_dict({"host": ",".join(names), "port": ",".join(ports)})
        else:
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


def sqlite_engine(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise InvalidInputError(
            f"This Python has SQLite {sqlite3.sqlite_version}, but Calibrant needs 3.35 or later. "
            "Use a newer Python build, or PostgreSQL."
        )
    engine = create_engine(
        url,
        pool_size=CONNECTIONS,
        hide_parameters=True,
        connect_args={"isolation_level": None, "timeout": LOCK_SECONDS},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "foreign_keys=ON",
            "secure_delete=ON",
        ):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def postgres_engine(url: URL) -> Engine:
    defaults = {"connect_timeout": "2", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
    if "," in ",".join(url.normalized_query.get("host", ())):
        defaults["target_session_attrs"] = "read-write"
    try:
        return create_engine(
            url.update_query_dict(defaults | dict(url.query) | {"client_encoding": "utf8"}),
            pool_size=CONNECTIONS,
            pool_pre_ping=True,
            hide_parameters=True,
            # A write must see what was committed while it waited for its lock.
            isolation_level="READ COMMITTED",
            connect_args={"prepare_threshold": None},  # prepared statements break on PgBouncer
        )
    except ImportError:
        raise InvalidInputError('PostgreSQL needs an extra: pip install ".[postgres]".') from None


class DatabaseAwayError(UnavailableError):
    code = "database_unavailable"

    def __init__(self) -> None:
        super().__init__(
            "The database is out of reach, busy, read-only or full. Try again shortly."
        )


class NewerSchemaError(UnavailableError):
    code = "newer_schema"

    def __init__(self) -> None:
        super().__init__(
            "A newer release of Calibrant has upgraded the database, so this replica only serves "
            "what it can still read. Send the request to an upgraded replica, or upgrade this one."
        )


def clock_offset(connection: Connection) -> int:
    """Return the microseconds to add to this machine's clock to compare it with other replicas'."""
    offset: int = connection.info.get("clock_offset", 0)
    return offset


class Database:
    def __init__(self, url: str) -> None:
        parsed = parse_url(url)
        self._writer: _SqliteWriter | None = None
        if parsed.get_backend_name() == "sqlite":
            self._engine = sqlite_engine(parsed)
            self._writer = _SqliteWriter(parsed)
        else:
            self._engine = postgres_engine(parsed)
        self._driver = self._engine.dialect.loaded_dbapi
        self.refuses_writes = False
        """Whether the database is full or read-only, going by the last write or probe."""

        self.has_newer_schema = False

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self._outages(), self._engine.connect() as connection:
                yield connection
        except ValidationError:  # a document that a newer release wrote, or else a fault of ours
            self.watch_schema()
            if self.has_newer_schema:
                raise NewerSchemaError from None
            raise

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Open a read connection whose queries all see the database at one moment."""
        with self.read() as connection:
            repeatable = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql("BEGIN" if self._writer else repeatable)
            yield connection

    @contextmanager
    def write(self, lock: str) -> Iterator[Connection]:
        """Open a transaction, during which no other writer in any process holds ``lock``."""
        with self._locked(lock, schema.VERSION_QUERY) as (connection, version):
            self.has_newer_schema = version != schema.NEWEST
            if self.has_newer_schema:
                raise NewerSchemaError
            yield connection
            if (given_up := abandoned.get()) and given_up.is_set():
                raise DatabaseAwayError

    def migrate(self) -> None:
        """Create or upgrade the schema, retrying after a deadlock with a replica's reads."""
        for attempts_left in reversed(range(_MIGRATION_ATTEMPTS)):
            try:
                with self._locked("/schema", "SELECT NULL") as (connection, _):
                    schema.upgrade(connection)
                return
            except DatabaseAwayError as error:
                if getattr(error.__cause__, "sqlstate", None) != _DEADLOCK or not attempts_left:
                    raise

    def watch_schema(self) -> None:
        """Check whether a newer release has upgraded the schema, and set ``has_newer_schema``."""
        with self.read() as connection:
            self.has_newer_schema = connection.scalar(text(schema.VERSION_QUERY)) != schema.NEWEST

    def probe(self) -> None:
        """Notice a demoted server before a write does, and notice when writes work again."""
        with suppress(UnavailableError):
            if self.refuses_writes:
                with self.write("/probe") as connection:
                    # A disk with room for one row is still full.
                    replies.save(connection, "/probe", None, "", os.urandom(_PROBE_BYTES).hex())
                    replies.remove(connection, "/probe")
                self.refuses_writes = False
            elif not self._writer:
                with self.write(f"/probe/{os.getpid()}"):
                    pass

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _locked(self, lock: str, query: str) -> Iterator[tuple[Connection, str]]:
        """Open a transaction that holds ``lock``, and yield it with the value of ``query``."""
        with self._outages(), ExitStack() as stack:
            if self._writer:
                stack.enter_context(self._writer.turn())
                connection = stack.enter_context(self._engine.begin())
                # A deferred read-then-write would fail at once, whatever the busy timeout.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection, connection.exec_driver_sql(query).scalar_one()
            else:
                yield self._lock_on_the_primary(stack, lock, query)

    def _lock_on_the_primary(
        self, stack: ExitStack, lock: str, query: str
    ) -> tuple[Connection, str]:
        """Begin a PostgreSQL transaction with the advisory lock, and read the value of ``query``.

        After a failover, the pool's sessions may be on a server that has become read-only, so this
        reconnects once.
        """
        statement = _POSTGRES_LOCK.format(query)
        number = zlib.crc32(lock.encode()) >> 1
        for _ in range(2):
            connection = stack.enter_context(self._engine.begin())
            asked_at = clock.exact()
            read_only, its_time, value, *_ = connection.exec_driver_sql(statement, (number,)).one()
            if read_only == "off":
                # The least correction that puts the server's time between request and response.
                offset = min(max(0, its_time - clock.exact()), its_time - asked_at)
                connection.info["clock_offset"] = offset
                return connection, value
            stack.close()
            self._engine.dispose()
        self.refuses_writes = True
        raise DatabaseAwayError from OSError("the server is read-only")

    @contextmanager
    def _outages(self) -> Iterator[None]:
        """Turn database errors into ``DatabaseAwayError``, and note when writes are being refused.

        Bulk reads and writes use the driver directly, so the driver's errors are caught too.
        """
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, OSError, self._driver.Error) as error:
            cause = getattr(error, "orig", error)
            code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")
            if code == _UNTRANSLATABLE:
                raise InvalidInputError(
                    "The request holds a character that the database's encoding lacks."
                ) from None
            if code == _READ_ONLY:
                self._engine.dispose()
            self.refuses_writes |= code.startswith(_CANNOT_WRITE)
            raise DatabaseAwayError from cause


class _SqliteWriter:
    """One writer at a time, commit included: before 3.51.3, writers could race a checkpoint."""

    def __init__(self, url: URL) -> None:
        self._threads = threading.Lock()  # queues this process's writers without polling
        self._processes = FileLock(f"{url.database}.lock", thread_local=False)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold SQLite's one write lock, against other threads and other processes."""
        if not self._threads.acquire(timeout=LOCK_SECONDS):
            raise TimeoutError("another write held the database too long")
        try:
            with self._processes.acquire(LOCK_SECONDS, poll_interval=0.002):
                yield
        finally:
            self._threads.release()
