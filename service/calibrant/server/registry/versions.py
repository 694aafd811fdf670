"""Changing the registry. Each change is one transaction, with its event in the history."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

from calibrant import clock
from calibrant.errors import ConflictError, InvalidInputError, Option, UnavailableError, quote, say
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


class Gate(Protocol):
    """The check before activation. The monitor implements it, because it reads production rows."""

    def check(
        self, connection: Connection, model_id: str, candidate: Export, *, default: bool = True
    ) -> HeldBack | None: ...

    def announce(self, connection: Connection, version: Version) -> None: ...


class Added(Version):
    repeated: bool = False
    """Whether the model had this version already."""


class Registry:
    def __init__(self, database: Database, cache: Cache, gate: Gate) -> None:
        self._database = database
        self._cache = cache
        self._gate = gate

    def add(
        self,
        model_id: str,
        export: Export,
        kind: EventKind,
        activate: bool | None,
        caller: Caller,
        default: bool = True,
    ) -> Added:
        """Store a fit or an import as the model's next version, creating the model if need be."""
        with self._database.write(model_id) as connection:
            if first := caller.first_reply(connection, Added):
                return first
            model = models.find(connection, model_id)
            model = model or models.create(connection, model_id, export.space)
            caller.require_unchanged(model)
            model.space.confirm(export)
            default = _is_default(connection, model, export.classifier, default)
            if version := kind == "import" and self._stored_already(connection, model, export):
                if activate and not version.active:
                    _reactivate(
                        connection, model, version, caller, "Activated by an import.", default
                    )
                    version = version.model_copy(update={"active": default})
                added = Added(**dict(version), repeated=True)
            else:
                held = None
                if activate is None:
                    held = self._gate.check(connection, model_id, export, default=default)
                    activate = held is None
                version = append(
                    connection,
                    model,
                    export,
                    kind,
                    caller,
                    activate=activate,
                    default=default,
                    held_back=held,
                )
                if held:
                    self._gate.announce(connection, version)
                added = Added(**dict(version))
            caller.remember(connection, added)
        self._cache.sync_after_write()
        return added

    def _stored_already(
        self, connection: Connection, model: StoredModel, export: Export
    ) -> Version | None:
        """Find a stored version that is the same fit as this export, preferring the active one.

        Database format 2 stored each import anew, so there may be several.
        """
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
            default = _is_default(connection, model, version.classifier, promotion.default)
            _reactivate(connection, model, version, caller, promotion.reason, default)
            activated = caller.remember(connection, models.get(connection, model_id).public())
        self._cache.sync_after_write()
        return activated

    def check(self, model_id: str, version: int) -> HeldBack | None:
        """Run the activation check on a stored version that skipped it, and has never served."""
        with self._database.snapshot() as connection:
            model = models.get(connection, model_id)
            export = self._cache.load(connection, model, version).export
            (lineage,) = models.lineages_of(connection, model, version)
            return (
                None if lineage.last_activation else self._gate.check(connection, model_id, export)
            )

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
        """Remove a batch of a deleted model's observations and, after the last, the model's row."""
        with self._database.write(f"/retired/{key}") as connection:
            removed = sum(
                observations.remove_some(connection, key, stage, limit=_SWEEP_ROWS)
                for stage in observations.Stage
            )
            if removed < _SWEEP_ROWS:
                models.forget(connection, key)


def _is_default(connection: Connection, model: StoredModel, tag: str | None, asked: bool) -> bool:
    """Return whether a version is to be the default, and refuse one that no caller could reach.

    A version that is not the default needs a classifier tag other than the default version's.
    """
    if asked:
        return True
    if tag is None:
        raise InvalidInputError(
            say(
                Option("default"),
                " is false, but the version has no ",
                Option("classifier"),
                " tag, so no caller could ask for it.",
            )
        )
    if model.active_version and Classifiers(connection, model).tag_of(model.active_version) == tag:
        raise ConflictError(
            say(
                Option("default"),
                f" is false, but {quote(tag)} is the default classifier. Give the challenger a "
                "tag of its own.",
            ),
            "classifier_is_default",
        )
    return False


def _not_activated(held: HeldBack, model_id: str, number: int, default: bool) -> Notice:
    """Build the warning that says why a version was held back, and how to activate it anyway."""
    body = f'"version": {number}' + ', "default": false' * (not default)
    detail = (
        f"{held.detail} Version {held.active_version} stays active. To serve this one all the "
        f"same, send {{{body}}} to PUT /models/{model_id}/active."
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
    default: bool = True,
    held_back: HeldBack | None = None,
    comparison: Contest | None = None,
    reason: str | None = None,
    lineage: int | None = None,
    tracked_from: int | None = None,
) -> Version:
    """Add the next version, inside a transaction that holds the model's lock."""
    held_back = held_back and held_back.model_copy(update={"default": default})
    number = (model.latest_version or history.last_version(connection, model.model_id)) + 1
    identity = {"model_id": model.model_id, "version": number, "classes": model.classes}
    summary = {name: getattr(export, name) for name in Fit.model_fields} | identity
    if held_back:
        summary["warnings"] = [
            *export.warnings,
            _not_activated(held_back, model.model_id, number, default),
        ]
    if tracked_from:
        summary["evaluation"] = None  # the fit's evaluation does not apply to the corrected map
    version = Version(
        **summary,
        active=activate and default,
        comparison=comparison,
        columns=export.columns,
        held_back=held_back,
        tracked_from=tracked_from,
    )
    if lineage is None and export.classifier:
        lineage = Classifiers(connection, model).of_tag(export.classifier)
    document = export.model_copy(update=identity)
    models.add_version(connection, model, version, document, lineage or number)
    only_for = None if default else export.classifier
    note = reason or export.description
    if held_back and held_back.reason != "no_win":
        note = f"It was held back. {held_back.detail} {note or ''}".strip()
    event = record(connection, model, kind, number, caller, note, only_for)
    if kind == "track":  # may happen daily, so one event covers adding and activating
        models.activate(connection, model, version, event, default=default)
    elif activate:
        _activate(
            connection, model, version, caller, reason or f"Activated with its {kind}.", default
        )
    return version


def _reactivate(
    connection: Connection,
    model: StoredModel,
    version: Version,
    caller: Caller,
    reason: str | None,
    default: bool,
) -> None:
    """Activate a stored version. If that undoes a change by auto_refit, pause auto_refit."""
    (lineage,) = models.lineages_of(connection, model, version.version)
    only_for = None if default else version.classifier
    since = version.version, lineage.last_activation or 0
    if history.has_automatic_change(connection, model.model_id, *since, only_for):
        models.set_pause(connection, model, clock.now() + _PAUSE)
    _activate(connection, model, version, caller, reason, default)


def _activate(
    connection: Connection,
    model: StoredModel,
    version: Version,
    caller: Caller,
    reason: str | None,
    default: bool,
) -> None:
    """Activate a version, record that in the history, and clear the model's held-back version."""
    only_for = None if default else version.classifier
    event = record(connection, model, "activate", version.version, caller, reason, only_for)
    models.activate(connection, model, version, event, default=default)
    models.set_held_back(connection, model, None)


def record(
    connection: Connection,
    model: StoredModel,
    kind: EventKind,
    version: int | None,
    caller: Caller,
    reason: str | None,
    only_for: str | None = None,
) -> int:
    """Add an event to the model's history, and return its ID.

    ``only_for`` is the classifier tag of a change that leaves the default version alone.
    """
    event = Event(
        kind=kind,
        model_id=model.model_id,
        version=version,
        previous_version=model.classifiers.get(only_for) if only_for else model.active_version,
        classifier=only_for,
        actor=caller.actor,
        reason=reason,
        created_at=datetime.now(UTC),
    )
    return history.record(connection, event)
