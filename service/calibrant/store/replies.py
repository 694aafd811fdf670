"""First answers to requests that carried an Idempotency-Key."""

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from calibrant import clock
from calibrant.store.tables import replies

KEPT_FOR = clock.DAY


def find(connection: Connection, key: str) -> tuple[str, str] | None:
    """The fingerprint of the first request, and its answer."""
    query = select(replies.c.request, replies.c.reply).where(replies.c.key == key)
    row = connection.execute(query).first()
    return (row.request, row.reply) if row else None


def add(connection: Connection, key: str, request: str, reply: str) -> None:
    row = {"key": key, "request": request, "reply": reply, "created_at": clock.now()}
    connection.execute(insert(replies), row)


def any_expired(connection: Connection) -> bool:
    return connection.scalar(select(replies.c.key).where(_expired()).limit(1)) is not None


def expire(connection: Connection) -> None:
    connection.execute(delete(replies).where(_expired()))


def _expired() -> ColumnElement[bool]:
    return replies.c.created_at < clock.now() - KEPT_FOR
