"""First answers to requests that carried an Idempotency-Key, and the work that leads to them."""

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from calibrant import clock
from calibrant.store.tables import replies

KEPT_FOR = clock.DAY


def find(connection: Connection, key: str) -> tuple[str, str] | None:
    """The fingerprint of the first request, and its answer."""
    query = select(replies.c.request, replies.c.reply).where(replies.c.key == key)
    row = connection.execute(query).first()
    return (row.request, row.reply) if row else None


def add(connection: Connection, key: str, model_id: str | None, request: str, reply: str) -> None:
    row = {"key": key, "model_id": model_id, "request": request, "reply": reply}
    connection.execute(insert(replies), row | {"created_at": clock.now()})


def save(connection: Connection, key: str, model_id: str | None, request: str, reply: str) -> None:
    remove(connection, key)
    add(connection, key, model_id, request, reply)


def remove(connection: Connection, key: str) -> None:
    connection.execute(delete(replies).where(replies.c.key == key))


def forget_model(connection: Connection, model_id: str) -> None:
    connection.execute(delete(replies).where(replies.c.model_id == model_id))


def any_expired(connection: Connection) -> bool:
    return connection.scalar(select(replies.c.key).where(_expired()).limit(1)) is not None


def expire(connection: Connection) -> None:
    connection.execute(delete(replies).where(_expired()))


def _expired() -> ColumnElement[bool]:
    return replies.c.created_at < clock.now() - KEPT_FOR
