"""Replies to requests that carried an Idempotency-Key, and the work that leads to them."""

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from calibrant import clock
from calibrant.server.store.tables import models, replies

KEPT_FOR = clock.DAY


def find(connection: Connection, key: str, model_id: str | None = None) -> tuple[str, str] | None:
    """Return the fingerprint of the first request with this idempotency key, and its reply."""
    query = select(replies.c.request, replies.c.reply).where(replies.c.key == key)
    if model_id:
        # Database format 1 stored no model with a reply. One that is older than the model belongs
        # to a deleted model.
        created = select(models.c.created_at).where(models.c.model_id == model_id)
        query = query.where(
            replies.c.model_id.is_not(None) | (replies.c.created_at >= created.scalar_subquery())
        )
    row = connection.execute(query).first()
    return (row.request, row.reply) if row else None


def save(connection: Connection, key: str, model_id: str | None, request: str, reply: str) -> None:
    row = {"key": key, "model_id": model_id, "request": request, "reply": reply}
    remove(connection, key)
    connection.execute(insert(replies), row | {"created_at": clock.now()})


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
