"""The log of changes to models. It outlives them, and tells workers what changed."""

from sqlalchemy import Connection, func, insert, select, update

from calibrant import clock
from calibrant.schemas.models import AUTO_REFIT, Event, EventPage
from calibrant.schemas.options import PageOptions
from calibrant.server.store.models import no_such_model
from calibrant.server.store.paging import read_page
from calibrant.server.store.tables import history, revision

_REVISION = select(revision.c.number)


def record(connection: Connection, event: Event) -> int:
    """Store an event under the next revision number, and return that number."""
    raised = update(revision).values(number=revision.c.number + 1).returning(revision.c.number)
    number: int = connection.execute(raised).scalar_one()
    row = dict(event) | {"id": number, "created_at": clock.from_datetime(event.created_at)}
    row["active_before"] = row.pop("previous_version")
    connection.execute(insert(history), row)
    return number


def revise_reason(connection: Connection, event: int, reason: str) -> None:
    connection.execute(update(history).where(history.c.id == event), {"reason": reason})


def current_revision(connection: Connection) -> int:
    number: int = connection.execute(_REVISION).scalar_one()
    return number


def changed_since(connection: Connection, number: int) -> set[str]:
    """Return the IDs of the models that have changed since this revision number."""
    return set(connection.scalars(select(history.c.model_id).where(history.c.id > number)))


def last_version(connection: Connection, model_id: str) -> int:
    """Return the highest version number ever used under this model ID, or 0."""
    query = select(func.max(history.c.version)).where(history.c.model_id == model_id)
    return connection.scalar(query) or 0


def has_automatic_change(
    connection: Connection,
    model_id: str,
    after_version: int,
    after_event: int,
    only_for: str | None,
) -> bool:
    """Say whether auto_refit has activated a later version than this one since that event."""
    query = select(history.c.id).where(
        history.c.model_id == model_id,
        history.c.id > after_event,
        history.c.version > after_version,
        history.c.kind.in_(["track", "activate"]),
        history.c.actor == AUTO_REFIT,
        history.c.classifier == only_for,
    )
    return connection.scalar(query.limit(1)) is not None


def page(connection: Connection, model_id: str, options: PageOptions) -> EventPage:
    if not last_version(connection, model_id):
        raise no_such_model(model_id)
    query = select(history, history.c.active_before.label("previous_version"))
    query = query.where(history.c.model_id == model_id)
    rows, cursor = read_page(connection, query, history.c.id, options)
    events = [
        Event(**row._asdict() | {"created_at": clock.to_datetime(row.created_at)}) for row in rows
    ]
    return EventPage(events=events, next_cursor=cursor)
