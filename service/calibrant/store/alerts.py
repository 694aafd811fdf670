"""Alerts, and the outbox that their webhooks wait in."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select, update

from calibrant import clock
from calibrant.schemas.monitoring import Alert, AlertKind
from calibrant.schemas.options import PageOptions
from calibrant.store.paging import read_page
from calibrant.store.tables import alerts, outbox


@dataclass(frozen=True)
class Message:
    id: str
    payload: str
    attempts: int


def add(connection: Connection, key: int, alert: Alert) -> None:
    row = {"model_key": key, "kind": alert.kind, "document": alert.model_dump_json()}
    connection.execute(insert(alerts), row)


def resolve(connection: Connection, key: int, kind: AlertKind, at: int) -> None:
    is_open = (alerts.c.model_key == key) & (alerts.c.kind == kind) & alerts.c.resolved_at.is_(None)
    connection.execute(update(alerts).where(is_open), {"resolved_at": at})


def page(connection: Connection, key: int, options: PageOptions) -> tuple[list[Alert], str | None]:
    query = select(alerts).where(alerts.c.model_key == key)
    rows, cursor = read_page(connection, query, alerts.c.seq, options)
    return [
        Alert.model_validate_json(row.document).model_copy(
            update={"resolved_at": row.resolved_at and clock.to_datetime(row.resolved_at)}
        )
        for row in rows
    ], cursor


def enqueue(connection: Connection, key: int, message_id: str, payload: str) -> None:
    row = {"id": message_id, "model_key": key, "payload": payload, "attempts": 0}
    connection.execute(insert(outbox), row | {"due_at": clock.now()})


def next_message(connection: Connection) -> Message | None:
    query = select(outbox.c.id, outbox.c.payload, outbox.c.attempts)
    due = query.where(outbox.c.due_at <= clock.now()).order_by(outbox.c.due_at).limit(1)
    row = connection.execute(due).first()
    return Message(*row) if row else None


def postpone(connection: Connection, message: Message, delay: int) -> None:
    changes = {"attempts": message.attempts + 1, "due_at": clock.now() + delay}
    connection.execute(update(outbox).where(outbox.c.id == message.id), changes)


def dequeue(connection: Connection, message: Message) -> None:
    connection.execute(delete(outbox).where(outbox.c.id == message.id))


def count_messages(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(outbox)).scalar_one()
