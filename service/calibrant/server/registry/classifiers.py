"""Which versions belong to one classifier, where several have been served under one model ID.

Versions with one tag share a lineage, and a refit joins that of the version that it repairs. A fit
or an import without a tag may be of a new classifier, so it starts a lineage of its own.
"""

import numpy as np

from calibrant.errors import ConflictError, NotFoundError, quote
from calibrant.numerics.arrays import Integers
from calibrant.server.store import Connection, models
from calibrant.server.store.models import StoredModel


class Classifiers:
    def __init__(self, connection: Connection, model: StoredModel) -> None:
        self._model_id = model.model_id
        self._descents = models.lineages_of(connection, model)

    def lineages(self, versions: Integers) -> Integers:
        numbers, lineages = np.array([(d.version, d.lineage) for d in self._descents]).T
        by_version: Integers = lineages[numbers.searchsorted(versions)]
        return by_version

    def known(self, versions: Integers) -> Integers:
        """Format 2 could store a row under a deleted model's version. It counts as the first."""
        return np.maximum(versions, self._descents[0].version)

    def versions_tagged(self, tag: str | None) -> list[int]:
        return [descent.version for descent in self._descents if descent.classifier == tag]

    def untagged(self) -> list[int]:
        return [descent.lineage for descent in self._descents if descent.classifier is None]

    def of_tag(self, tag: str | None) -> int | None:
        return next((d.lineage for d in self._descents if tag and d.classifier == tag), None)

    def in_force(self, lineage: int) -> int:
        """The lineage's version that was last active or, if none has been, its newest."""
        members = (descent for descent in self._descents if descent.lineage == lineage)
        return max(
            members, key=lambda descent: (descent.last_activation or 0, descent.version)
        ).version

    def version_for(self, tag: str) -> int:
        if (lineage := self.of_tag(tag)) is None:
            raise NotFoundError(
                f'Model "{self._model_id}" has no version for the classifier {quote(tag)}. '
                "Fit one with that tag.",
                "classifier_not_found",
            )
        return self.in_force(lineage)


def last_active(connection: Connection, model: StoredModel, tag: str) -> int:
    if tag in model.classifiers:
        return model.classifiers[tag]
    version = Classifiers(connection, model).version_for(tag)
    raise ConflictError(
        f"No version for the classifier {quote(tag)} has been active yet. Activate version "
        f"{version}, or name it.",
        "no_active_version",
    )
