"""The export: a fitted calibrator as one self-contained JSON document."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Protocol, Self

from pydantic import Field, ValidationError, model_validator
from pydantic.json_schema import SkipJsonSchema

from calibrant.errors import InvalidInputError, quote
from calibrant.maps import StoredMap
from calibrant.maps.reference import Reference
from calibrant.numerics.arrays import Floats
from calibrant.schemas.base import Columns, ModelId, VersionNumber, explain
from calibrant.schemas.models import Fit
from calibrant.validation import Space

FORMAT_VERSION = 2
_NEEDS_FORMAT_2 = ("classifier", "groups")
_NEW_FIGURE = {"predicted_over_observed"}
_NOT_IN_FORMAT_1: dict[str, Any] = dict.fromkeys(_NEEDS_FORMAT_2, True) | {
    "evaluation": {
        "log_loss_gain": True,
        "log_loss_gain_interval": True,
        "raw": _NEW_FIGURE,
        "calibrated": _NEW_FIGURE,
    }
}


class Scored(Protocol):
    """Validated rows: a batch, a sample, or stored observations."""

    @property
    def scores(self) -> Floats: ...


class Export(Fit):
    """A version with all that is needed to serve and monitor it."""

    format_version: Literal[1, 2]
    model_id: ModelId | None = None
    version: VersionNumber | None = None
    map: StoredMap
    drift_reference: Reference
    columns: SkipJsonSchema[Columns] = Field(None, exclude=True)
    """For the version that a fit becomes. They describe its file, and are not exported."""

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
        return Space.of(
            self.score_type, self.classes, self.score_range, (self.columns or {}).get("scores")
        )

    def apply(self, rows: Scored) -> Floats:
        """Calibrated probabilities. Everything that applies a version does so through here."""
        return self.map.apply(rows.scores)

    def to_json(self) -> str:
        """In format 1 unless it uses something newer, so that older releases can read it."""
        newer = any(getattr(self, name) for name in _NEEDS_FORMAT_2)
        document = self.model_copy(update={"format_version": 2 if newer else 1})
        return document.model_dump_json(exclude=None if newer else _NOT_IN_FORMAT_1)


def read_export(document: object) -> Export:
    """Check a parsed export. Each format only adds optional fields, so one model reads them all."""
    if not isinstance(document, Mapping) or "format_version" not in document:
        raise InvalidInputError("format_version is missing, so this is not a Calibrant export.")
    if type(number := document["format_version"]) is int and number > FORMAT_VERSION:
        raise InvalidInputError(
            f"format_version is {quote(number)}, but this release reads formats up to "
            f"{FORMAT_VERSION}. A newer export needs a newer Calibrant: upgrade it.",
            "unknown_format",
        )
    try:
        return Export.model_validate(document, extra="forbid")
    except ValidationError as error:
        raise explain(error, list(Export.model_fields)) from None
