"""Alerts, and the outbox that their webhooks wait in."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from calibrant import clock
from calibrant.schemas.monitoring import Alert, AlertKind
from calibrant.schemas.options import PageOptions
from calibrant.server.store.paging import read_page
from calibrant.server.store.tables import alerts, outbox


@dataclass(frozen=True)
class OutboxMessage:
    id: str
    payload: str
    attempts: int


def add(connection: Connection, key: int, alert: Alert) -> None:
    row = {"model_key": key, "kind": alert.kind, "document": alert.model_dump_json()}
    connection.execute(insert(alerts), row)


def resolve(
    connection: Connection, key: int, kind: AlertKind, at: int, resolution: str
) -> list[Alert]:
    """Mark a model's open alerts of this kind as resolved, and return them."""
    is_open = (alerts.c.model_key == key) & (alerts.c.kind == kind) & alerts.c.resolved_at.is_(None)
    change = update(alerts).where(is_open).values(resolved_at=at, resolution=resolution)
    return list(map(_alert, connection.execute(change.returning(alerts)).all()))


def page(connection: Connection, key: int, options: PageOptions) -> tuple[list[Alert], str | None]:
    query = select(alerts).where(alerts.c.model_key == key)
    rows, cursor = read_page(connection, query, alerts.c.seq, options)
    return list(map(_alert, rows)), cursor


def _alert(row: Any) -> Alert:
    resolved_at = row.resolved_at and clock.to_datetime(row.resolved_at)
    return Alert.model_validate_json(row.document).model_copy(
        update={"resolved_at": resolved_at, "resolution": row.resolution}
    )


def enqueue(
    connection: Connection,
    key: int,
    target: str,
    payload: str,
    message_id: str,
    follows: str | None = None,
) -> None:
    """Add a webhook message to the outbox, to be sent after the message that it ``follows``."""
    row = {"id": message_id, "model_key": key, "target": target, "payload": payload, "attempts": 0}
    connection.execute(insert(outbox), row | {"due_at": clock.now(), "follows": follows})


def next_message(connection: Connection, target: str) -> OutboxMessage | None:
    """Return the webhook's message that is longest overdue and waits for no earlier message."""
    earlier = outbox.alias()
    query = select(outbox.c.id, outbox.c.payload, outbox.c.attempts).where(
        outbox.c.due_at <= clock.now(),
        outbox.c.target == target,
        ~exists().where(earlier.c.id == outbox.c.follows),
    )
    row = connection.execute(query.order_by(outbox.c.due_at).limit(1)).first()
    return OutboxMessage(*row) if row else None


def address_unnamed(connection: Connection, target: str) -> None:
    """Assign the outbox messages that have no target to this webhook.

    Database formats 1 and 2 stored the messages for CALIBRANT_WEBHOOK_URL without a target.
    """
    connection.execute(update(outbox).where(outbox.c.target.is_(None)), {"target": target})


def drop_abandoned(connection: Connection, targets: list[str]) -> None:
    """Delete the messages for webhooks that no replica has had in its settings for days."""
    unknown = func.coalesce(outbox.c.target, "").not_in(targets)
    connection.execute(delete(outbox).where(unknown, outbox.c.due_at < clock.now() - 3 * clock.DAY))


def postpone(connection: Connection, message: OutboxMessage, delay: int) -> None:
    """Count a delivery attempt, and schedule the next one ``delay`` microseconds from now."""
    changes = {"attempts": message.attempts + 1, "due_at": clock.now() + delay}
    connection.execute(update(outbox).where(outbox.c.id == message.id), changes)


def dequeue(connection: Connection, message: OutboxMessage) -> None:
    connection.execute(delete(outbox).where(outbox.c.id == message.id))


def count_messages(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(outbox)).scalar_one()
