"""Stored observations, read back or erased."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator

from calibrant import limits
from calibrant.schemas.base import Moment, Name, Options, Result
from calibrant.schemas.models import Page
from calibrant.schemas.options import PageOptions


class RecordOptions(PageOptions):
    since: Moment | None = None
    """The first prediction time to list."""
    until: Moment | None = None
    """The prediction time to stop before."""
    id: Name | None = None
    """List only the observation with this ID."""


class Observation(Result):
    id: str | None
    score: float | list[float] | None
    """Null for a label whose score has not arrived. Its timestamp is that of its arrival."""
    label: int | str | list[int | None] | None
    """A class; for a multi-label model, 0, 1 or null for each label. Never a guess."""
    timestamp: datetime
    segments: dict[str, str] | None
    version: int | None
    censored: bool
    count: int | None
    positives: int | float | None
    """A fraction is a soft label."""
    weight: float | None = None
    label_timestamp: datetime | None = None
    group: str | None = None
    features: dict[str, float] | None = None
    classifier: str | None = None
    """The tag of its version."""


class ObservationPage(Page):
    observations: list[Observation]


class Erasure(Options):
    ids: Annotated[list[Name | int], Field(max_length=limits.ERASED_IDS)] | None = None
    """Erase the observations with these IDs."""
    until: Moment | None = None
    """Erase all that were predicted before this time."""
    unmatched: bool = False
    """Erase the labels that have found no score."""

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.ids is not None) + (self.until is not None) + self.unmatched != 1:
            raise ValueError("it needs one of ids, until and unmatched")
        return self


class Erased(Result):
    erased: int
    """How many stored rows went."""
