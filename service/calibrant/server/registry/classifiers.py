"""Which versions belong to one classifier, where several have been served under one model ID.

Versions with one tag share a lineage, and a refit joins that of the version that it repairs. A fit
or an import without a tag may be of a new classifier, so it starts a lineage of its own.
"""

import numpy as np

from calibrant.errors import ConflictError, NotFoundError, quote
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Integers
from calibrant.server.store import Connection, models
from calibrant.server.store.models import Lineage, StoredModel
from calibrant.server.store.sums import Scope


class Classifiers:
    def __init__(self, connection: Connection, model: StoredModel) -> None:
        self._model_id = model.model_id
        self._versions = models.lineages_of(connection, model)
        self._by_number = {version.version: version for version in self._versions}

    def tag_of(self, version: int) -> str | None:
        return self._by_number[version].classifier

    def lineage_of(self, export: Export) -> int:
        return self._by_number[export.version or 0].lineage

    def fit_of(self, version: int) -> int:
        """Return the fit that a tracked version was derived from, or else the version itself."""
        return self._by_number[version].parent or version

    def updates_of(self, fit: int) -> list[int]:
        """List the versions that tracking has derived from this fit."""
        return [version.version for version in self._versions if version.parent == fit]

    def has_served(self, version: int) -> bool:
        return self._by_number[version].last_activation is not None

    def activated_after(self, event: int) -> list[Lineage]:
        """List the versions last activated after a history event, in order of activation."""
        later = [version for version in self._versions if (version.last_activation or 0) > event]
        return sorted(later, key=lambda version: version.last_activation or 0)

    def scope(self, lineages: list[int], skipped_days: list[int]) -> Scope:
        """Return a filter for the rows that these lineages served, without the skipped days."""
        versions = [version.version for version in self._versions if version.lineage in lineages]
        return Scope(0, versions, skipped_days)

    def lineages(self, versions: Integers) -> Integers:
        """Map an array of version numbers to their lineages."""
        numbers, lineages = np.array([(v.version, v.lineage) for v in self._versions]).T
        by_version: Integers = lineages[numbers.searchsorted(versions)]
        return by_version

    def known(self, versions: Integers) -> Integers:
        """Replace version numbers from before this model's first version with that first one.

        Database format 2 could store a row under a deleted model's version.
        """
        return np.maximum(versions, self._versions[0].version)

    def versions_tagged(self, tag: str | None) -> list[int]:
        return [version.version for version in self._versions if version.classifier == tag]

    def untagged(self) -> list[int]:
        """List the lineage of each version that has no classifier tag."""
        return [version.lineage for version in self._versions if version.classifier is None]

    def of_tag(self, tag: str | None) -> int | None:
        """Return the lineage of the classifier with this tag, if any version has the tag."""
        return next((v.lineage for v in self._versions if tag and v.classifier == tag), None)

    def version_for(self, tag: str | None) -> int:
        """Return the tag's version that was last active or, if none has been, its newest."""
        tagged = [version for version in self._versions if version.classifier == tag]
        if not tagged:
            raise NotFoundError(
                f'Model "{self._model_id}" has no version for the classifier {quote(tag)}. '
                "Fit one with that tag.",
                "classifier_not_found",
            )
        return max(tagged, key=lambda v: (v.last_activation or 0, v.version)).version


def last_active(connection: Connection, model: StoredModel, tag: str) -> int:
    """Return the version that was last active for a classifier tag, or raise if none has been."""
    if tag in model.classifiers:
        return model.classifiers[tag]
    version = Classifiers(connection, model).version_for(tag)
    raise ConflictError(
        f"No version for the classifier {quote(tag)} has been active yet. Activate version "
        f"{version}, or name it.",
        "no_active_version",
    )
