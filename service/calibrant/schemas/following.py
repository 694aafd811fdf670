"""What a caller that applies a version in its own process exchanges with the service."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field

from calibrant import limits
from calibrant.schemas.base import Name, Options, Result, ScoreRange, VersionNumber


class ActiveOptions(Options):
    classifier: Name | None = None
    """Asks for the version that was last active for this tag."""


class Active(Result):
    """The version that /calibrate serves, and what it checks scores against."""

    version: int
    model_key: int
    """A model that is deleted and fitted anew has another."""
    model_created_at: datetime | None = None
    """A model in another database may have the same key, but not the same time."""
    fitted_at: datetime | None = None
    """After a backup is restored, another fit may take the version's number."""
    score_range: ScoreRange | None
    score_columns: list[str] | None
    later_columns: list[str] | None
    """The version's own names for the score columns, where they are not the first fit's."""

    def is_same_model(self, other: Self) -> bool:
        times = {self.model_created_at, other.model_created_at} - {None}
        return self.model_key == other.model_key and len(times) < 2


class ScoreCounts(Options):
    version: VersionNumber
    """The one that served the scores."""
    tally: Annotated[
        list[Annotated[int, Field(ge=0, le=limits.COUNT // 1_000)]],
        Field(min_length=14, max_length=14),
    ]
    """By its export's `drift_reference`: in each of the ten deciles of `edges`; then below each of
    the first two `tail_edges`, and from each of the other two on."""
