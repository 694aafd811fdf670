"""Calibrators in memory, kept in step with the database by one revision counter."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from calibrant.errors import ConflictError, Hint, NotFoundError, UnavailableError, say
from calibrant.maps.export import Export
from calibrant.rows.space import Space
from calibrant.server.registry.classifiers import last_active
from calibrant.server.store import Connection, Database, history, models
from calibrant.server.store.models import StoredModel

_PATIENCE_SECONDS = 2.0
_WARM_AT_ONCE = 25
_RELOAD_ALL = 5_000  # revisions behind; also keeps the list of IDs within SQL's limits


@dataclass(frozen=True, slots=True)
class Served:
    """A version as the cache holds it. ``size`` estimates its memory, in bytes."""

    model_key: int
    model_id: str
    version: int
    export: Export
    size: int
    lineage: int = 0
    model_created_at: int = 0


class Cache:
    """Every model's row, and the most recently used versions that fit the budget."""

    def __init__(self, database: Database, budget: int) -> None:
        self._database = database
        self._budget = budget
        self._models: dict[str, StoredModel] = {}
        self._versions: OrderedDict[tuple[int, int | None], Served] = OrderedDict()
        self._size = 0
        self._cold: list[StoredModel] = []
        self._revision: int | None = None
        self._syncing = threading.Lock()
        self._admitting = threading.Lock()
        self._unanswered_since: float | None = None

    def peek(self, model_id: str, version: int | None, tag: str | None = None) -> Served | None:
        """Return a version, by default the active one, if it is in memory. This never waits."""
        try:
            model = self._models[model_id]
            slot = model.key, version or (model.classifiers[tag] if tag else model.active_version)
            self._versions.move_to_end(slot)
            return self._versions[slot]
        except KeyError:
            return None

    def space(self, served: Served) -> Space:
        """Describe the scores that a version accepts, from its own settings and the model's.

        A version without a score range inherits the model's current range.
        """
        model = self._models.get(served.model_id)
        if model is None or model.key != served.model_key:
            return served.export.space
        fitted = served.export.space
        space = model.space
        if fitted.score_range not in (None, space.score_range):
            space = replace(space, score_range=fitted.score_range)
        if fitted.score_columns not in (None, space.score_columns):
            space = replace(space, later_columns=fitted.score_columns)
        return space

    def peek_model(self, model_id: str) -> StoredModel | None:
        return self._models.get(model_id)

    def fetch_model(self, model_id: str) -> StoredModel:
        with self._database.read() as connection:
            return models.get(connection, model_id)

    def fetch(self, model_id: str, version: int | None, tag: str | None = None) -> Served:
        """Return a version after a cache miss, reading it from the database."""
        self.sync()
        if model_id not in self._models:
            raise models.no_such_model(model_id)
        with self._database.read() as connection:
            model = models.get(connection, model_id)
            if tag and not version:
                version = last_active(connection, model, tag)
            return self.load(connection, model, version)

    def load(
        self, connection: Connection, model: StoredModel, version: int | None = None
    ) -> Served:
        """Return a version, by default the active one, reading and caching it if need be.

        ``model`` must just have been read on ``connection``.
        """
        version = version or model.active_version
        if version is None:
            remedy = Hint(
                f"Activate one with PUT /models/{model.model_id}/active or, to calibrate or "
                "report, name a version.",
                page="Promote one on the model's overview.",
            )
            raise ConflictError(
                say(f'Model "{model.model_id}" has no active version. ', remedy),
                "no_active_version",
            )
        if served := self._versions.get((model.key, version)):
            return served
        lineages_of = models.lineages_of(connection, model, version)
        text = models.get_export(connection, model, version)  # raises where there is none
        size = 5 * len(text) + 16_384  # arrays and the grid index, and the objects around them
        export = Export.model_validate_json(text)
        served = Served(
            model.key,
            model.model_id,
            version,
            export,
            size,
            lineages_of[0].lineage,
            model.created_at,
        )
        with self._admitting:
            if self._versions.setdefault((model.key, version), served) is served:
                self._size += size
            while self._size > self._budget and len(self._versions) > 1:
                self._size -= self._versions.popitem(last=False)[1].size
        return served

    def sync(self) -> None:
        """Bring the cache up to date with all that was committed before this call.

        Workers poll with this, because LISTEN fails on PgBouncer.
        """
        with self._syncing:
            self._unanswered_since = self._unanswered_since or time.monotonic()
            with self._database.read() as connection:
                revision = history.current_revision(connection)
                self._unanswered_since = None
                if revision != self._revision:
                    self._follow(connection, revision)

    def warm(self) -> bool:
        """Load a few more of the versions that start-up left for later, while there is room."""
        if self._size >= self._budget:
            self._cold = []
        if not self._cold:
            return False
        with self._syncing, self._database.read() as connection:
            unchanged = (m for m in self._cold[:_WARM_AT_ONCE] if self._models.get(m.model_id) is m)
            self._load_ahead(connection, unchanged)
            del self._cold[:_WARM_AT_ONCE]
        return True

    def sync_after_write(self) -> None:
        """Update the cache after a committed write, ignoring a database outage.

        The write stands either way, and the next poll will catch up.
        """
        with suppress(UnavailableError):
            self.sync()

    @property
    def database_is_away(self) -> bool:
        """Whether polls have hung or failed for a while. A pooler does both during an outage."""
        since = self._unanswered_since
        return since is not None and time.monotonic() - since > _PATIENCE_SECONDS

    def _follow(self, connection: Connection, revision: int) -> None:
        """Reload the models that have changed up to ``revision``, and drop the deleted ones."""
        changed = None
        if self._revision is not None and 0 < revision - self._revision < _RELOAD_ALL:
            changed = history.changed_since(connection, self._revision)
        elif self._revision is not None and revision < self._revision:  # a backup was restored
            self._forget({key for key, _ in list(self._versions)})
        current = {model.model_id: model for model in models.find_all(connection, changed)}
        # Loaded ahead of need, so that they keep serving if the database goes away.
        active = [model for model in current.values() if model.active_version]
        if not changed:
            active, self._cold = active[:_WARM_AT_ONCE], active[_WARM_AT_ONCE:]
        self._load_ahead(connection, active)
        known = [self._models[name] for name in changed or self._models if name in self._models]
        self._models.update(current)
        for model in known:
            if model.model_id not in current:
                del self._models[model.model_id]
        if deleted := {model.key for model in known} - {model.key for model in current.values()}:
            self._forget(deleted)
        self._revision = revision

    def _load_ahead(self, connection: Connection, wanted: Iterable[StoredModel]) -> None:
        """Cache these models' active versions before any request needs them."""
        for model in wanted:
            # Skip a model that was just deleted, or whose version is in a newer release's format.
            with suppress(NotFoundError, ValidationError):
                self.load(connection, model)

    def _forget(self, model_keys: set[int]) -> None:
        """Evict all cached versions of these models."""
        with self._admitting:
            for slot in list(self._versions):  # a copy, because ``peek`` reorders without the lock
                if slot[0] in model_keys:
                    self._size -= self._versions.pop(slot).size
