"""What rows have in common at every stage: scores, segments and features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from calibrant.numerics.arrays import Floats, Index
from calibrant.rows.features import Features
from calibrant.rows.segments import Segments
from calibrant.rows.source import Source
from calibrant.rows.space import ScoreType, Space
from calibrant.rows.tasks import Task

_UNKNOWN_SOURCE = Source()
_NOT_COLUMNS = ("space", "source")


@dataclass(slots=True)
class Scored:
    """Columns of one length, which are indexed together. One that the rows lack is None."""

    space: Space
    scores: Floats
    """Flat for two classes, however they came; otherwise one column for each class or label."""
    segments: Segments | None = field(default=None, kw_only=True)
    features: Features | None = field(default=None, kw_only=True)
    source: Source = field(default=_UNKNOWN_SOURCE, kw_only=True)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Index) -> Self:
        columns = {name: _take(column, index) for name, column in self.columns().items()}
        return replace(self, **columns)

    def columns(self) -> dict[str, Any]:
        """Return the columns that are present and not empty, by field name."""
        every = (
            (name, getattr(self, name))
            for name in self.__dataclass_fields__
            if name not in _NOT_COLUMNS
        )
        return {name: column for name, column in every if column is not None and len(column)}

    @property
    def task(self) -> Task:
        return self.space.task

    @property
    def score_type(self) -> ScoreType:
        return self.space.score_type

    def with_ranges(self, edges: Mapping[str, Sequence[float]]) -> Self:
        """The same rows, with each feature's ranges as one more segment column."""
        if not (ranges := self.features.ranges(edges) if self.features else None):
            return self
        columns = self.segments.columns if self.segments else {}
        return replace(self, segments=Segments(columns | ranges, len(self)))

    def with_probabilities(self, probabilities: Floats) -> Self:
        """Return the same rows, with these probabilities in place of their scores."""
        space = replace(self.space, score_type="probability", as_logs=False)
        return replace(self, space=space, scores=probabilities)


def _take(column: Any, index: Index) -> Any:
    if isinstance(column, list) and not isinstance(index, slice):
        places = np.flatnonzero(index) if index.dtype == bool else index
        return [column[place] for place in places.tolist()]
    return column[index]
