"""Changing the registry. Each change is one transaction, with its event in the history."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from calibrant import clock
from calibrant.errors import UnavailableError
from calibrant.maps.export import Export
from calibrant.schemas.base import Notice, Result
from calibrant.schemas.models import Contest, Event, EventKind, Fit, HeldBack, Model, Version
from calibrant.schemas.options import Promotion
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.classifiers import Classifiers
from calibrant.server.registry.idempotency import Caller
from calibrant.server.store import (
    Connection,
    Database,
    history,
    leases,
    models,
    observations,
    replies,
)
from calibrant.server.store.models import StoredModel

_SWEEP_ROWS = 5_000
_PAUSE = 14 * clock.DAY

Check = Callable[[Connection, str, Export], HeldBack | None]
"""Why an export may not replace that model's active version, if it may not."""


class Added(Version):
    repeated: bool = False
    """Whether the model had this version already."""


class Registry:
    def __init__(self, database: Database, cache: Cache, check: Check) -> None:
        self._database = database
        self._cache = cache
        self._check = check

    def add(
        self, model_id: str, export: Export, kind: EventKind, activate: bool | None, caller: Caller
    ) -> Added:
        """Store a fit or an import as the model's next version, creating the model if need be."""
        with self._database.write(model_id) as connection:
            if first := caller.first_reply(connection, Added):
                return first
            model = models.find(connection, model_id)
            model = model or models.create(connection, model_id, export.space)
            caller.require_unchanged(model)
            model.space.confirm(export)
            if version := kind == "import" and self._stored_already(connection, model, export):
                if activate and not version.active:
                    _reactivate(connection, model, version, caller, "Activated by an import.")
                    version = version.model_copy(update={"active": True})
                added = Added(**dict(version), repeated=True)
            else:
                held = self._check(connection, model_id, export) if activate is None else None
                activate = held is None if activate is None else activate
                version = append(
                    connection, model, export, kind, caller, activate=activate, held_back=held
                )
                added = Added(**dict(version))
            caller.remember(connection, added)
        self._cache.sync_after_write()
        return added

    def _stored_already(
        self, connection: Connection, model: StoredModel, export: Export
    ) -> Version | None:
        """Format 2 stored each import anew, so there may be several: the active one wins."""
        numbers = models.versions_fitted_on(connection, model, export.data_sha256)
        for number in sorted(numbers, key=lambda number: number != model.active_version):
            stored = Export.model_validate_json(models.get_export(connection, model, number))
            if export.is_same_fit(stored):
                return models.get_version(connection, model, number)
        return None

    def activate(self, model_id: str, promotion: Promotion, caller: Caller) -> Model:
        with self._database.write(model_id) as connection:
            if first := caller.first_reply(connection, Model):
                return first
            model = models.get(connection, model_id)
            caller.require_unchanged(model)
            version = models.get_version(connection, model, promotion.version)
            _reactivate(connection, model, version, caller, promotion.reason)
            activated = caller.remember(connection, models.get(connection, model_id).public())
        self._cache.sync_after_write()
        return activated

    def check(self, model_id: str, version: int) -> HeldBack | None:
        """What the check says today of a fit that was stored without it, and has never served."""
        with self._database.snapshot() as connection:
            model = models.get(connection, model_id)
            export = self._cache.load(connection, model, version).export
            (descent,) = models.lineages_of(connection, model, version)
            return None if descent.last_activation else self._check(connection, model_id, export)

    def delete(self, model_id: str, caller: Caller) -> None:
        with self._database.write(model_id) as connection:
            if caller.first_reply(connection, Result):
                return
            model = models.get(connection, model_id)
            models.retire(connection, model)
            replies.forget_model(connection, model_id)
            record(connection, model, "delete", None, caller, None)
            caller.remember(connection, Result())
        self._cache.sync_after_write()
        with suppress(UnavailableError):  # the delete stands, and the background sweep goes on
            self._sweep(model.key)

    def sweep(self) -> bool:
        """Forget old idempotency keys, and remove a share of the deleted models' observations."""
        with self._database.read() as connection:
            keys = models.retired_keys(connection)
            expired = replies.any_expired(connection)
        if expired:
            with self._database.write("/replies") as connection:
                replies.expire(connection)
                leases.forget_expired(connection)
        for key in keys[:1]:
            self._sweep(key)
        return bool(keys)

    def _sweep(self, key: int) -> None:
        with self._database.write(f"/retired/{key}") as connection:
            removed = sum(
                observations.remove_some(connection, key, stage, limit=_SWEEP_ROWS)
                for stage in observations.Stage
            )
            if removed < _SWEEP_ROWS:
                models.forget(connection, key)


def _not_activated(held: HeldBack, model_id: str, number: int) -> Notice:
    detail = (
        f"{held.detail} Version {held.active_version} stays active. To serve this one all the "
        f'same, send {{"version": {number}}} to PUT /models/{model_id}/active.'
    )
    return Notice(code="not_activated", detail=detail)


def append(
    connection: Connection,
    model: StoredModel,
    export: Export,
    kind: EventKind,
    caller: Caller,
    *,
    activate: bool,
    held_back: HeldBack | None = None,
    comparison: Contest | None = None,
    reason: str | None = None,
    lineage: int | None = None,
    tracked_from: int | None = None,
) -> Version:
    """Add the next version, inside a transaction that holds the model's lock."""
    number = (model.latest_version or history.last_version(connection, model.model_id)) + 1
    identity = {"model_id": model.model_id, "version": number, "classes": model.classes}
    summary = {name: getattr(export, name) for name in Fit.model_fields} | identity
    if held_back:
        summary["warnings"] = [*export.warnings, _not_activated(held_back, model.model_id, number)]
    if tracked_from:
        summary["evaluation"] = None  # the fit's says nothing about the corrected map
    version = Version(
        **summary,
        active=activate,
        comparison=comparison,
        columns=export.columns,
        held_back=held_back,
        tracked_from=tracked_from,
    )
    if lineage is None and export.classifier:
        lineage = Classifiers(connection, model).of_tag(export.classifier)
    document = export.model_copy(update=identity)
    models.add_version(connection, model, version, document, lineage or number)
    event = record(connection, model, kind, number, caller, reason or export.description)
    if kind == "track":  # there may be one a day, so one event stands for both
        models.activate(connection, model, version, event)
    elif activate:
        _activate(connection, model, version, caller, reason or f"Activated with its {kind}.")
    return version


def _reactivate(
    connection: Connection, model: StoredModel, version: Version, caller: Caller, reason: str | None
) -> None:
    """Activate a stored version. If that undoes a change by auto_refit, pause auto_refit."""
    (descent,) = models.lineages_of(connection, model, version.version)
    last_served = descent.last_activation or 0
    if history.has_automatic_change(connection, model.model_id, version.version, last_served):
        models.set_pause(connection, model, clock.now() + _PAUSE)
    _activate(connection, model, version, caller, reason)


def _activate(
    connection: Connection, model: StoredModel, version: Version, caller: Caller, reason: str | None
) -> None:
    event = record(connection, model, "activate", version.version, caller, reason)
    models.activate(connection, model, version, event)


def record(
    connection: Connection,
    model: StoredModel,
    kind: EventKind,
    version: int | None,
    caller: Caller,
    reason: str | None,
) -> int:
    event = Event(
        kind=kind,
        model_id=model.model_id,
        version=version,
        previous_version=model.active_version,
        actor=caller.actor,
        reason=reason,
        created_at=datetime.now(UTC),
    )
    return history.record(connection, event)
