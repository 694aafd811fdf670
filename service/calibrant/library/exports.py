"""The export: a fitted calibrator as one self-contained JSON document."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, Self

from pydantic import ValidationError, model_validator

from calibrant.batch import Space
from calibrant.calibrators.maps import StoredMap
from calibrant.drift.reference import Reference
from calibrant.errors import InvalidInputError, quote
from calibrant.schemas.base import ModelId, VersionNumber, explain
from calibrant.schemas.models import Fit

FORMAT_VERSION = 1


class Export(Fit):
    """A version with all that is needed to serve and monitor it."""

    format_version: Literal[1]
    model_id: ModelId | None = None
    version: VersionNumber | None = None
    map: StoredMap
    drift_reference: Reference

    @model_validator(mode="after")
    def _check(self) -> Self:
        k = len(self.classes)
        if not self.map.accepts(k) or not self.drift_reference.accepts(k):
            raise ValueError(f"its map and drift_reference must be for its {k} classes")
        if not self.map.takes(self.score_type):
            raise ValueError(f"its map must be for {self.score_type} scores")
        return self

    @cached_property
    def space(self) -> Space:
        return Space.of(self.score_type, self.classes, self.score_range)


def read_export(document: object) -> Export:
    """Check a parsed export, which may come from anywhere."""
    if not isinstance(document, Mapping) or "format_version" not in document:
        raise InvalidInputError("format_version is missing, so this is not a Calibrant export.")
    if document["format_version"] != FORMAT_VERSION:
        raise InvalidInputError(
            f"format_version is {quote(document['format_version'])}, but this release reads "
            f"format {FORMAT_VERSION}. A newer export needs a newer Calibrant.",
            "unknown_format",
        )
    try:
        return Export.model_validate(document, extra="forbid")
    except ValidationError as error:
        raise explain(error, list(Export.model_fields)) from None
