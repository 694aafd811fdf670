"""Models and their versions."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    insert,
    select,
    true,
    update,
)

from calibrant import clock
from calibrant.errors import Hint, NotFoundError, say
from calibrant.maps.correction import Correction
from calibrant.maps.export import Export
from calibrant.rows.space import ScoreType, Space
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import Model, ModelPage, Version, VersionPage
from calibrant.schemas.options import PageOptions
from calibrant.server.allowed import AllowedModels
from calibrant.server.store.paging import read_page
from calibrant.server.store.tables import alerts, models, monitors, outbox, posts, versions

_FIND = select(models).where(models.c.model_id == bindparam("model_id"))


@dataclass(frozen=True)
class StoredModel:
    key: int
    model_id: str
    score_type: ScoreType
    classes: list[int | str]
    score_range: list[float] | None
    latest_version: int
    active_version: int | None
    activation: int | None
    activated_at: int | None
    created_at: int
    classifiers: dict[str, int]
    score_columns: list[str] | None
    multilabel: bool
    upgraded_version: int | None
    paused_until: int | None
    held_back_version: int | None

    @cached_property
    def space(self) -> Space:
        return Space.of(self)

    def is_paused(self, now: int) -> bool:
        return self.paused_until is not None and self.paused_until > now

    def public(self) -> Model:
        """Convert the stored row to the model as the API shows it."""
        pause = self.paused_until if self.is_paused(clock.now()) else None
        times = {
            "created_at": clock.to_datetime(self.created_at),
            "paused_until": pause and clock.to_datetime(pause),
        }
        return Model(**vars(self) | times)


class Lineage(NamedTuple):
    """Which classifier a version belongs to. Versions of one classifier share their lineage."""

    version: int
    classifier: str | None
    lineage: int
    last_activation: int | None
    parent: int | None
    """For a version that tracking published, the fit that it was derived from."""


_TRACKED_SHOWN = 3


def no_such_model(model_id: str) -> NotFoundError:
    remedy = Hint(
        f"POST /models/{model_id}/fit creates it.",
        page="Check the model ID, or clear it to use the scores alone.",
    )
    detail = say(f'There is no model "{model_id}". ', remedy)
    return NotFoundError(detail, "model_not_found")


def find(connection: Connection, model_id: str) -> StoredModel | None:
    row = connection.execute(_FIND, {"model_id": model_id}).first()
    return StoredModel(**row._asdict()) if row else None


def find_space(connection: Connection, model_id: str) -> Space | None:
    """Return the model's score type, classes and score range, or None before its first fit."""
    model = find(connection, model_id)
    return model.space if model else None


def get(connection: Connection, model_id: str) -> StoredModel:
    if model := find(connection, model_id):
        return model
    raise no_such_model(model_id)


def find_all(connection: Connection, model_ids: Collection[str] | None) -> list[StoredModel]:
    """List the models with these IDs, or all models, the last activated first."""
    names = models.c.model_id
    wanted = names.is_not(None) if model_ids is None else names.in_(model_ids)
    query = select(models).where(wanted).order_by(models.c.activation.desc())
    return [StoredModel(*row) for row in connection.execute(query)]


def page(connection: Connection, options: PageOptions, allowed: AllowedModels) -> ModelPage:
    query = select(models).where(models.c.model_id.regexp_match(allowed.regex))
    rows, cursor = read_page(connection, query, models.c.model_id, options)
    return ModelPage(models=[StoredModel(*row).public() for row in rows], next_cursor=cursor)


def create(connection: Connection, model_id: str, space: Space) -> StoredModel:
    fields = {name: value for name, value in asdict(space).items() if name in models.c} | {
        "score_type": space.declared_type,
        "model_id": model_id,
        "latest_version": 0,
        "created_at": clock.now(),
    }
    row = connection.execute(insert(models).returning(models), fields).one()
    connection.execute(insert(monitors), {"model_key": row.key, "refit_due": False})
    return StoredModel(**row._asdict())


def add_version(
    connection: Connection, model: StoredModel, version: Version, export: Export, lineage: int
) -> None:
    """Store a model's newest version. A tracked version stores only what differs from its fit."""
    document = export.to_json()
    if version.tracked_from:
        inherited = orjson.loads(get_export(connection, model, version.tracked_from))
        fields = orjson.loads(document).items()
        changed = {name: value for name, value in fields if inherited.get(name) != value}
        changed["correction"] = orjson.loads(document)["correction"]  # it is also read alone
        document = orjson.dumps(changed).decode()
    # Segment effects follow from the fit and the correction, and there can be a thousand.
    derived = {"segment_effects"} if version.tracked_from else set()
    row = {
        "model_key": model.key,
        "version": version.version,
        "summary": version.model_dump_json(exclude={"active"} | derived),
        "export": document,
        "diagrams": export.diagrams and export.diagrams.model_dump_json(),
        "classifier": version.classifier,
        "lineage": lineage,
        "parent": version.tracked_from,
    }
    connection.execute(insert(versions), row)
    connection.execute(
        update(models).where(models.c.key == model.key), {"latest_version": version.version}
    )


def activate(
    connection: Connection, model: StoredModel, version: Version, event: int, *, default: bool
) -> None:
    """Activate a version. Unless it is the ``default``, it serves only callers naming its tag."""
    tagged = {version.classifier: version.version} if version.classifier else {}
    changes: dict[str, object] = {
        "activation": event,
        "activated_at": clock.now(),
        "classifiers": model.classifiers | tagged,
    }
    if default:
        changes["active_version"] = version.version
        changes["score_range"] = version.score_range or model.score_range
    connection.execute(
        update(versions).where(_is(model, version.version)), {"last_activation": event}
    )
    connection.execute(update(models).where(models.c.key == model.key), changes)
    connection.execute(update(monitors).where(monitors.c.model_key == model.key), {"due_at": 0})


def set_pause(connection: Connection, model: StoredModel, until: int | None) -> None:
    connection.execute(update(models).where(models.c.key == model.key), {"paused_until": until})


def set_held_back(connection: Connection, model: StoredModel, version: int | None) -> None:
    values = {"held_back_version": version}
    connection.execute(update(models).where(models.c.key == model.key), values)


def get_version(connection: Connection, model: StoredModel, version: int) -> Version:
    return _version(connection, model, _row(connection, model, version, versions.c.summary).summary)


def get_export(connection: Connection, model: StoredModel, version: int) -> str:
    """Return a version's export as JSON, completing a tracked version's from that of its fit."""
    row = _row(connection, model, version, versions.c.export, versions.c.parent)
    if row.parent is None:
        return str(row.export)
    inherited = orjson.loads(get_export(connection, model, row.parent))
    return orjson.dumps(inherited | orjson.loads(row.export)).decode()


def get_portable_export(connection: Connection, model: StoredModel, version: int) -> str:
    """Return a version's export as JSON for use outside the service, with its score columns' names.

    The service matches score columns by the first fit's names, so the export needs them too.
    """
    export = Export.model_validate_json(get_export(connection, model, version))
    names = export.score_columns or model.score_columns
    return export.model_copy(update={"score_columns": names}).to_json()


def versions_fitted_on(connection: Connection, model: StoredModel, data_sha256: str) -> list[int]:
    """List the versions that were fitted on the data with this hash, newest first."""
    query = select(versions.c.version).where(
        versions.c.model_key == model.key, versions.c.summary.contains(data_sha256, autoescape=True)
    )
    return list(connection.scalars(query.order_by(versions.c.version.desc())))


def get_diagrams(connection: Connection, model: StoredModel, version: int) -> Diagrams | None:
    document = connection.scalar(select(versions.c.diagrams).where(_is(model, version)))
    return Diagrams.model_validate_json(document) if document else None


def lineages_of(connection: Connection, model: StoredModel, *only: int) -> list[Lineage]:
    """List the lineage of each version in ``only``, or of all versions, oldest first."""
    query = select(*(versions.c[name] for name in Lineage._fields)).order_by(versions.c.version)
    wanted = versions.c.version.in_(only) if only else true()
    rows = connection.execute(query.where(versions.c.model_key == model.key, wanted))
    return [Lineage(*row) for row in rows]


def corrections(connection: Connection, model: StoredModel) -> dict[int, Correction]:
    """Return the correction of each version that tracking has published, by version number."""
    query = select(versions.c.version, versions.c.export).where(
        versions.c.model_key == model.key, versions.c.parent.is_not(None)
    )
    return {
        number: Correction.model_validate(orjson.loads(changed)["correction"])
        for number, changed in connection.execute(query)
    }


def page_versions(connection: Connection, model: StoredModel, options: PageOptions) -> VersionPage:
    """Return a page of versions, with only the active and the newest few of the tracked ones."""
    tracked = versions.c.parent.is_not(None) & (versions.c.model_key == model.key)
    newest = select(versions.c.version).where(tracked).order_by(versions.c.version.desc())
    shown = [model.active_version or 0, *connection.scalars(newest.limit(_TRACKED_SHOWN))]
    query = select(versions.c.version, versions.c.summary).where(
        versions.c.model_key == model.key, ~tracked | versions.c.version.in_(shown)
    )
    rows, cursor = read_page(connection, query, versions.c.version, options)
    return VersionPage(
        versions=[_version(connection, model, row.summary) for row in rows], next_cursor=cursor
    )


def retire(connection: Connection, model: StoredModel) -> None:
    """Free a deleted model's ID, and drop all its data but the observations.

    Observations may be too many for one transaction.
    """
    for table in (versions, monitors, alerts, outbox, posts):
        connection.execute(delete(table).where(table.c.model_key == model.key))
    connection.execute(update(models).where(models.c.key == model.key), {"model_id": None})


def retired_keys(connection: Connection) -> list[int]:
    """List the keys of deleted models whose observations have yet to be swept away."""
    return list(connection.scalars(select(models.c.key).where(models.c.model_id.is_(None))))


def forget(connection: Connection, key: int) -> None:
    """Remove a deleted model's row for good."""
    connection.execute(delete(models).where(models.c.key == key))


def _is(model: StoredModel, version: int) -> ColumnElement[bool]:
    return (versions.c.model_key == model.key) & (versions.c.version == version)


def _row(
    connection: Connection, model: StoredModel, version: int, *columns: ColumnElement[Any]
) -> Row[Any]:
    """Read these columns of a version, or raise if the model has no such version."""
    row = connection.execute(select(*columns).where(_is(model, version))).first()
    if row is None:
        detail = f'Model "{model.model_id}" has no version {version}.'
        raise NotFoundError(detail, "version_not_found")
    return row


def _version(connection: Connection, model: StoredModel, summary: str) -> Version:
    """Parse a stored summary as a ``Version``, restoring a tracked version's segment effects."""
    fields = orjson.loads(summary)
    number = fields["version"]
    if fields.get("tracked_from") and fields.get("segment_columns"):
        export = Export.model_validate_json(get_export(connection, model, number))
        fields["segment_effects"] = export.served_effects
    return Version(**fields, active=number == model.active_version)
