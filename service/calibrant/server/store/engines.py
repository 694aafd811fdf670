"""Engines for SQLite and PostgreSQL, from a URL."""

import re
import sqlite3

from sqlalchemy import URL, Engine, create_engine, event, exc, make_url

from calibrant.errors import InvalidInputError

CONNECTIONS = 12
LOCK_SECONDS = 30
_OLDEST_SQLITE = (3, 35)  # for RETURNING
_HOST_LIST = re.compile(r"(postgres[^:]*://(?:.*@)?)([^/@?]*,[^/@?]*)(/.*)")


def parse_url(url: str) -> URL:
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
