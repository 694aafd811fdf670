"""Checked rows. Every layer past the checks takes and returns them in this one form."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.rows.checks.labels import NO_LABEL, of_rows
from calibrant.rows.segments import Categories, Segments
from calibrant.rows.source import Source
from calibrant.rows.space import ScoreType, Space
from calibrant.rows.tasks import Task

Index = slice | Integers | Booleans
_UNKNOWN_SOURCE, _NO_FLOATS, _NO_INTEGERS = Source(), np.empty(0), np.empty(0, np.int64)


def _floats() -> Floats:
    return _NO_FLOATS


def _integers() -> Integers:
    return _NO_INTEGERS


@dataclass(slots=True)
class Rows:
    """Columns of one length. One that the rows lack is None or, where most rows have it, empty."""

    space: Space
    scores: Floats = field(default_factory=_floats)
    """Flat for two classes, however they came; otherwise one column for each class or label."""
    labels: Integers = field(default_factory=_integers)
    """Class indices, NO_LABEL where an outcome is not known yet, or CENSORED."""
    weights: Floats | None = None
    ids: list[str] | None = None
    segments: Segments | None = None
    timestamps: Integers = field(default_factory=_integers)
    groups: list[str] | None = None
    censored: Integers | None = None
    """1, 0, or NO_LABEL where the row does not say."""
    counts: Integers | None = None
    """How many predictions each row stands for."""
    positives: Integers | None = None
    """With it, ``labels`` only shows that a row's outcome is known. Negative where it is not."""

    # What the store adds.
    versions: Integers = field(default_factory=_integers)
    served: Floats = field(default_factory=_floats)
    """The probabilities that those versions gave."""
    episodes: Integers = field(default_factory=_integers)
    """The activation that was the model's last when each score arrived."""
    turns: Integers = field(default_factory=_integers)
    """The order among rows of one time."""

    # What is added to cells, for fits and metrics.
    masses: Floats = field(default_factory=_floats)
    """The weight of each cell's predictions together. They are positive, and sum to ``n``."""
    group_codes: Integers | None = None
    """Cells that are not independent share a code."""
    inflation: Floats | None = None
    """How many times more each count's positives vary than independent predictions would."""
    folds: NDArray[np.int8] | None = None
    origins: Integers = field(default_factory=_integers)
    outputs: Categories | None = None
    """The label of each multi-label cell, whose row is in ``origins``."""

    source: Source = _UNKNOWN_SOURCE

    def __len__(self) -> int:
        """The length of the columns. For the amount of evidence, ask ``n``."""
        return len(self.scores) or len(self.labels) or len(self.ids or ())

    def __getitem__(self, index: Index) -> Self:
        columns = {name: _take(column, index) for name, column in self.columns().items()}
        return replace(self, **columns)

    def columns(self) -> dict[str, Any]:
        """Those that the rows have."""
        every = ((name, getattr(self, name)) for name in _COLUMNS)
        return {name: column for name, column in every if column is not None and len(column)}

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """They must have the same columns, but for counts and segments."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for name in dict.fromkeys(name for part in parts for name in part.columns()):
            pieces = [part.sizes if name == "counts" else getattr(part, name) for part in parts]
            if name == "segments":
                filled = [part.segments or Segments({}, len(part)) for part in parts]
                columns[name] = Segments.concatenate(filled)
            elif isinstance(pieces[0], list):
                columns[name] = list(chain(*pieces))
            else:
                columns[name] = np.concatenate(pieces)
        return replace(parts[0], **columns)

    @property
    def task(self) -> Task:
        return self.space.task

    @property
    def score_type(self) -> ScoreType:
        return self.space.score_type

    @property
    def n(self) -> int:
        """How many predictions the rows stand for."""
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def sizes(self) -> Integers:
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    @property
    def unit_weights(self) -> Floats:
        """The weight of one prediction in each cell."""
        return self.masses if self.counts is None else self.masses / self.counts

    @property
    def independent_counts(self) -> Floats | Integers | None:
        return self.counts if self.inflation is None else self.sizes / self.inflation

    @property
    def is_independent(self) -> bool:
        return self.group_codes is None and self.inflation is None

    @property
    def total_weight(self) -> float:
        return float(self.masses.sum())

    @property
    def labels_or_blanks(self) -> Integers:
        if len(self.labels):
            return self.labels
        return np.full((len(self), *self.task.label_shape), NO_LABEL)

    @property
    def row_labels(self) -> Integers:
        return of_rows(self.labels_or_blanks)

    def has_outcome(self, guess: int | None) -> Booleans:
        return (self.row_labels >= (0 if guess is None else NO_LABEL)) & (self.sizes > 0)

    def with_outcomes(self, guess: int | None) -> Self:
        """The rows that have a label, or for which ``guess`` stands in."""
        rows = self[self.has_outcome(guess)]
        if guess is None:
            return rows
        return replace(rows, labels=np.where(rows.labels == NO_LABEL, guess, rows.labels))

    def with_positives_split(self) -> Self:
        """Each row whose positives are known, as one row for each outcome."""
        if (positives := self.positives) is None:
            return self
        given = (positives >= 0) & (self.labels >= 0)
        split, both = np.flatnonzero(given), self[np.arange(len(self)).repeat(1 + given)]
        firsts, labels, counts = split + np.arange(len(split)), both.labels, both.sizes
        labels[firsts], labels[firsts + 1] = 0, 1
        counts[firsts] -= positives[split]
        counts[firsts + 1] = positives[split]
        return replace(both, counts=counts, positives=None)

    def with_probabilities(self, probabilities: Floats) -> Self:
        return replace(
            self, space=replace(self.space, score_type="probability"), scores=probabilities
        )

    def as_cells(self, probabilities: Floats | None = None) -> "Rows":
        """For metrics of the scores, or of their ``probabilities``, in the rows' own order."""
        rows = self if probabilities is None else self.with_probabilities(probabilities)
        codes = rows.group_codes if rows.groups is None else Categories.of(rows.groups).codes
        cells = self.task.cells(replace(rows, groups=None, group_codes=codes, served=_NO_FLOATS))
        masses = cells.sizes.astype(np.float64)
        if cells.weights is not None and len(cells):
            masses *= np.maximum(cells.weights, 1e-12)
            masses *= cells.n / masses.sum()
        return self.task.grouped(replace(cells, masses=masses, weights=None))


_COLUMNS = [own.name for own in fields(Rows) if own.name not in ("space", "source")]


def _take(column: Any, index: Index) -> Any:
    if isinstance(column, list) and not isinstance(index, slice):
        places = np.flatnonzero(index) if index.dtype == bool else index
        return [column[place] for place in places.tolist()]
    return column[index]
