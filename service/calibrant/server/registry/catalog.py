"""Reading the registry."""

from calibrant.maps.export import Export
from calibrant.rows.space import Space
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import EventPage, Model, ModelPage, Version, VersionPage
from calibrant.schemas.options import PageOptions
from calibrant.server.reach import Reach
from calibrant.server.registry.idempotency import Caller, Reply
from calibrant.server.store import Database, history, models


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def models(self, options: PageOptions, reach: Reach) -> ModelPage:
        with self._database.read() as connection:
            found, cursor = models.page(connection, options, reach)
        return ModelPage(models=[model.public() for model in found], next_cursor=cursor)

    def model(self, model_id: str) -> Model:
        with self._database.read() as connection:
            return models.get(connection, model_id).public()

    def last_activation(self, model_id: str) -> int:
        """A form carries it, and is stale once it has changed. 0 before the first."""
        with self._database.read() as connection:
            return models.get(connection, model_id).activation or 0

    def space(self, model_id: str) -> Space | None:
        """What the model's scores are; None before its first fit."""
        with self._database.read() as connection:
            model = models.find(connection, model_id)
        return model.space if model else None

    def versions(self, model_id: str, options: PageOptions) -> VersionPage:
        with self._database.read() as connection:
            model = models.get(connection, model_id)
            found, cursor = models.page_versions(connection, model, options)
        return VersionPage(versions=found, next_cursor=cursor)

    def version(self, model_id: str, version: int) -> Version:
        with self._database.read() as connection:
            return models.get_version(connection, models.get(connection, model_id), version)

    def export(self, model_id: str, version: int) -> str:
        with self._database.read() as connection:
            model = models.get(connection, model_id)
            export = Export.model_validate_json(models.get_export(connection, model, version))
        # The service matches columns by the first fit's names, so the export must be able to.
        names = export.score_columns or model.score_columns
        return export.model_copy(update={"score_columns": names}).to_json()

    def diagrams(self, model_id: str, version: int) -> Diagrams | None:
        with self._database.read() as connection:
            return models.get_diagrams(connection, models.get(connection, model_id), version)

    def history(self, model_id: str, options: PageOptions) -> EventPage:
        with self._database.read() as connection:
            if not history.last_version(connection, model_id):
                raise models.no_such_model(model_id)
            events, cursor = history.page(connection, model_id, options)
        return EventPage(events=events, next_cursor=cursor)

    def first_reply(self, caller: Caller, kind: type[Reply]) -> Reply | None:
        with self._database.read() as connection:
            return caller.first_reply(connection, kind)
