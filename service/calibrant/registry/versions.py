"""Changing the registry. Each change is one transaction, with its event in the history."""

from contextlib import suppress
from datetime import UTC, datetime

from calibrant.errors import UnavailableError
from calibrant.maps.export import Export
from calibrant.registry.cache import Cache
from calibrant.registry.classifiers import Classifiers
from calibrant.registry.idempotency import Caller
from calibrant.schemas.base import Notice, Result
from calibrant.schemas.models import Contest, Event, EventKind, Fit, Model, Version
from calibrant.schemas.options import Promotion
from calibrant.store import Connection, Database, history, models, observations, replies
from calibrant.store.models import StoredModel

_SWEEP_ROWS = 5_000
_FLAWS = {
    "scores_fall_with_label": "The scores seem to be in another order than the classes",
    "no_signal": "The scores carry no signal",
}


class Registry:
    def __init__(self, database: Database, cache: Cache) -> None:
        self._database, self._cache = database, cache

    def add(
        self, model_id: str, export: Export, kind: EventKind, activate: bool | None, caller: Caller
    ) -> Version:
        """Store a fit or an import as the model's next version, creating the model if need be."""
        with self._database.write(model_id) as connection:
            if first := caller.first_reply(connection, Version):
                return first
            model = models.find(connection, model_id)
            model = model or models.create(connection, model_id, export.space)
            model.space.confirm(export.score_type, export.classes, export.multilabel)
            notice = _why_not_activated(connection, model, export) if activate is None else None
            activate = notice is None if activate is None else activate
            version = append(
                connection, model, export, kind, caller, activate=activate, notice=notice
            )
            caller.remember(connection, version)
        self._cache.sync_after_write()
        return version

    def activate(self, model_id: str, promotion: Promotion, caller: Caller) -> Model:
        with self._database.write(model_id) as connection:
            if first := caller.first_reply(connection, Model):
                return first
            model = models.get(connection, model_id)
            version = models.get_version(connection, model, promotion.version)
            _activate(connection, model, version, caller, promotion.reason)
            activated = caller.remember(connection, models.get(connection, model_id).public())
        self._cache.sync_after_write()
        return activated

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
            keys, expired = models.retired_keys(connection), replies.any_expired(connection)
        if expired:
            with self._database.write("/replies") as connection:
                replies.expire(connection)
        for key in keys[:1]:
            self._sweep(key)
        return bool(keys)

    def _sweep(self, key: int) -> None:
        with self._database.write(f"/retired/{key}") as connection:
            removed = sum(
                observations.remove_oldest(connection, key, stage, limit=_SWEEP_ROWS)[0]
                for stage in observations.Stage
            )
            if removed < _SWEEP_ROWS:
                models.forget(connection, key)


def _why_not_activated(connection: Connection, model: StoredModel, export: Export) -> Notice | None:
    flaws = [notice.code for notice in export.warnings if notice.code in _FLAWS]
    if flaws and model.active_version:
        active = models.get_version(connection, model, model.active_version)
        if not any(notice.code in _FLAWS for notice in active.warnings):
            return _stays_active(_FLAWS[flaws[0]], active.version)
    # Another classifier's map is no alternative, however little this one helps.
    rival = model.classifiers.get(export.classifier) if export.classifier else model.active_version
    if rival and export.evaluation and export.evaluation.verdict == "hurts":
        return _stays_active("The verdict is hurts", rival)
    return None


def _stays_active(reason: str, version: int) -> Notice:
    detail = (
        f"{reason}, so version {version} stays active. To serve this one all the same, activate it."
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
    notice: Notice | None = None,
    comparison: Contest | None = None,
    reason: str | None = None,
    lineage: int | None = None,
) -> Version:
    """Add the next version, inside a transaction that holds the model's lock."""
    number = (model.latest_version or history.last_version(connection, model.model_id)) + 1
    identity = {"model_id": model.model_id, "version": number, "classes": model.classes}
    summary = {name: getattr(export, name) for name in Fit.model_fields} | identity
    summary["warnings"] = [*export.warnings, *filter(None, [notice])]
    version = Version(**summary, active=activate, comparison=comparison, columns=export.columns)
    if lineage is None and export.classifier:
        lineage = Classifiers(connection, model).of_tag(export.classifier)
    document = export.model_copy(update=identity)
    models.add_version(connection, model, version, document, number if lineage is None else lineage)
    record(connection, model, kind, number, caller, reason or export.description)
    if activate:
        _activate(connection, model, version, caller, reason or f"Activated with its {kind}.")
    return version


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
