"""Each model's monitor: its settings, its state, and when it next has work."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from calibrant.reach import Reach
from calibrant.schemas.monitoring import Health
from calibrant.store.tables import models, monitors

_OWNED = monitors.c.model_key == bindparam("key")
_GET = select(*(column for column in monitors.c if not column.primary_key)).where(_OWNED)
_SAVE = update(monitors).where(_OWNED)


@dataclass(frozen=True)
class StoredMonitor:
    due_at: int | None
    refit_due: bool
    health: str | None
    settings: str | None
    state: str | None


def get(connection: Connection, key: int) -> StoredMonitor | None:
    row = connection.execute(_GET, {"key": key}).first()
    return StoredMonitor(*row) if row else None


def save(connection: Connection, key: int, monitor: StoredMonitor) -> None:
    connection.execute(_SAVE, vars(monitor) | {"key": key})


def due(connection: Connection, now: int, limit: int) -> list[str]:
    return _model_ids(connection, monitors.c.due_at <= now, limit)


def due_for_refit(connection: Connection, limit: int) -> list[str]:
    return _model_ids(connection, monitors.c.refit_due.is_(True), limit)


def healths(connection: Connection, reach: Reach) -> list[tuple[str, int | None, Health]]:
    """Each model's ID, active version and health."""
    query = select(models.c.model_id, models.c.active_version, monitors.c.health).join(monitors)
    found = connection.execute(query.where(models.c.model_id.regexp_match(reach.regex)))
    return [
        (model_id, version, Health.model_validate_json(health or "{}"))
        for model_id, version, health in found
    ]


def _model_ids(connection: Connection, wanted: ColumnElement[bool], limit: int) -> list[str]:
    query = select(models.c.model_id).join(monitors).where(wanted)
    return list(connection.scalars(query.order_by(monitors.c.due_at).limit(limit)))
