"""Each model's monitor: its settings, its state, and when it next has work."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from calibrant.schemas.monitoring import Health
from calibrant.server.allowed import AllowedModels
from calibrant.server.store.models import StoredModel, no_such_model
from calibrant.server.store.tables import models, monitors

_GET = (
    select(models, *(column for column in monitors.c if column.name not in ("model_key", "memory")))
    .join(monitors)
    .where(models.c.model_id == bindparam("model_id"))
)
_MEMORY = select(monitors.c.memory).where(monitors.c.model_key == bindparam("key"))
_SAVE = update(monitors).where(monitors.c.model_key == bindparam("key"))


@dataclass(frozen=True)
class StoredMonitor:
    due_at: int | None
    refit_due: bool
    summary: str | None
    settings: str | None
    state: str | None


class ModelHealth(NamedTuple):
    model_id: str
    active_version: int | None
    health: Health


def get(connection: Connection, model_id: str) -> tuple[StoredModel, StoredMonitor]:
    if (row := connection.execute(_GET, {"model_id": model_id}).first()) is None:
        raise no_such_model(model_id)
    return StoredModel(*row[: len(models.c)]), StoredMonitor(*row[len(models.c) :])


def memory_of(connection: Connection, key: int) -> str | None:
    """Return the monitor's last review, as stored JSON."""
    memory: str | None = connection.scalar(_MEMORY, {"key": key})
    return memory


def save(connection: Connection, key: int, monitor: StoredMonitor, memory: str | None) -> None:
    """Update a model's monitor. Without a ``memory``, its stored last review is kept."""
    connection.execute(_SAVE, vars(monitor) | {"key": key} | ({"memory": memory} if memory else {}))


def due(connection: Connection, now: int, limit: int) -> list[str]:
    """List the IDs of the models whose monitors have scheduled work by ``now``, earliest first."""
    return _model_ids(connection, monitors.c.due_at <= now, limit)


def due_for_refit(connection: Connection, limit: int) -> list[str]:
    """List the IDs of the models that are marked for an automatic refit."""
    return _model_ids(connection, monitors.c.refit_due.is_(True), limit)


def healths(connection: Connection, allowed: AllowedModels) -> list[ModelHealth]:
    """List the stored health and the active version of each model that the key may see."""
    query = select(models.c.model_id, models.c.active_version, monitors.c.summary).join(monitors)
    rows = connection.execute(query.where(models.c.model_id.regexp_match(allowed.regex)))
    return [
        ModelHealth(
            model_id,
            version,
            Health.model_validate_json(health or "{}").model_copy(
                update={"is_serving": bool(version)}
            ),
        )
        for model_id, version, health in rows
    ]


def _model_ids(connection: Connection, wanted: ColumnElement[bool], limit: int) -> list[str]:
    query = select(models.c.model_id).join(monitors).where(wanted)
    return list(connection.scalars(query.order_by(monitors.c.due_at).limit(limit)))
