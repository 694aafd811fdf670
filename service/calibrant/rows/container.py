"""Checked rows: as callers send them, and as the monitor has stored them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Index, Integers
from calibrant.rows.cells import Cells
from calibrant.rows.checks.labels import NO_LABEL, of_rows
from calibrant.rows.features import Features
from calibrant.rows.scored import Scored
from calibrant.rows.segments import Categories, Segments
from calibrant.rows.space import Space

_NO_FLOATS = np.empty(0)
_NO_INTEGERS = np.empty(0, np.int64)


def _floats() -> Floats:
    return _NO_FLOATS


def _integers() -> Integers:
    return _NO_INTEGERS


@dataclass(slots=True)
class Rows(Scored):
    scores: Floats = field(default_factory=_floats)
    labels: Integers = field(default_factory=_integers)
    """Class indices, NO_LABEL where an outcome is not known yet, or CENSORED."""
    weights: Floats | None = None
    ids: list[str] | None = None
    timestamps: Integers | None = None
    groups: list[str] | None = None
    censored: Integers | None = None
    """1, 0, or NO_LABEL where the row does not say."""
    counts: Integers | None = None
    """How many predictions each row represents."""
    positives: Integers | None = None
    """How many of each row's predictions came true, or negative where that is not known.

    When this is set, ``labels`` only shows whether a row's outcome is known.
    A soft label is a fraction, and then so are the counts of the rows that it is split into."""

    label_timestamps: Integers | None = None
    """When each label became known, or the row was censored. NO_TIME where that is not known."""
    durations: Floats | None = None
    """How long each row was followed. Its label says whether the event came at that time."""
    classifiers: list[str] | None = None

    def __len__(self) -> int:
        """Count the rows. ``n`` counts the predictions that they represent."""
        return len(self.scores) or len(self.labels) or len(self.ids or ())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join batches of rows end to end.

        They must have the same columns, except for counts, segments and features.
        """
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for name in dict.fromkeys(name for part in parts for name in part.columns()):
            pieces = [part.sizes if name == "counts" else getattr(part, name) for part in parts]
            if name == "segments":
                filled = [part.segments or Segments({}, len(part)) for part in parts]
                columns[name] = Segments.concatenate(filled)
            elif name == "features":
                blank = [part.features or Features({}, len(part)) for part in parts]
                columns[name] = Features.concatenate(blank)
            elif isinstance(pieces[0], list):
                columns[name] = list(chain(*pieces))
            else:
                columns[name] = np.concatenate(pieces)
        return replace(parts[0], **columns)

    @property
    def n(self) -> int:
        """The number of predictions that the rows represent."""
        return len(self) if self.counts is None else round(self.counts.sum().item())

    @property
    def sizes(self) -> Integers:
        """The number of predictions in each row: its count, or 1."""
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    @property
    def labels_or_blanks(self) -> Integers:
        if len(self.labels):
            return self.labels
        return np.full((len(self), *self.task.label_shape), NO_LABEL)

    @property
    def row_labels(self) -> Integers:
        """One label for each row. For a multi-label row, it shows whether any is known."""
        return of_rows(self.labels_or_blanks)

    def has_outcome(self, guess: int | None) -> Booleans:
        """Mark the nonempty rows that have a label, or that can take ``guess`` as theirs."""
        return (self.row_labels >= (0 if guess is None else NO_LABEL)) & (self.sizes > 0)

    def with_outcomes(self, guess: int | None) -> Self:
        """Keep the labeled rows, after filling in missing labels with ``guess``, if any."""
        rows = self[self.has_outcome(guess)]
        if guess is None:
            return rows
        return replace(rows, labels=np.where(rows.labels == NO_LABEL, guess, rows.labels))

    def with_positives_split(self) -> Self:
        """Split each row with known ``positives`` into a negative row and a positive row."""
        return self._split_positives()[0]

    def _split_positives(self) -> tuple[Self, Index]:
        """Split rows with ``positives`` by outcome, and give each new row's source index."""
        if (positives := self.positives) is None:
            return self, slice(None)
        is_split = (positives >= 0) & (self.labels >= 0)
        places = np.arange(len(self)).repeat(1 + is_split)
        split = np.flatnonzero(is_split)
        both = self[places]
        labels = both.labels
        counts = both.sizes.astype(positives.dtype)
        negatives = split + np.arange(len(split))
        labels[negatives] = 0
        labels[negatives + 1] = 1
        counts[negatives] -= positives[split]
        counts[negatives + 1] = positives[split]
        return replace(both, counts=counts, positives=None), places

    def unweighted_cells(self, group_codes: Integers | None) -> tuple[Cells, Index]:
        """Convert the rows to cells, with a weight of 1 for each prediction.

        The index gives the row that each cell came from.
        """
        rows, places = self._split_positives()
        space = rows.space
        scores = rows.scores
        labels = rows.labels
        kept: Index = slice(None)
        outputs = origins = None
        if space.multilabel:
            origins, columns = np.nonzero(labels >= 0)
            outputs = Categories(list(map(str, space.classes)), columns)
            scores = scores[origins, columns]
            labels = labels[origins, columns]
            space = replace(space, classes=(0, 1), multilabel=False)
            places = kept = origins
        counts = None if rows.counts is None else rows.counts[kept]
        cells = Cells(
            space,
            scores,
            labels,
            np.ones(len(labels)) if counts is None else counts.astype(np.float64),
            counts=counts,
            segments=rows.segments[kept] if rows.segments else None,
            features=rows.features[kept] if rows.features else None,
            timestamps=None if rows.timestamps is None else rows.timestamps[kept],
            group_codes=None if group_codes is None else group_codes[places],
            outputs=outputs,
            origins=origins,
            source=rows.source,
        )
        return cells, places

    def as_cells(
        self, probabilities: Floats | None = None, group_codes: Integers | None = None
    ) -> Cells:
        """Convert the rows to weighted cells for metrics, keeping their order.

        ``probabilities``, if given, replace the scores.
        """
        rows = self if probabilities is None else self.with_probabilities(probabilities)
        if group_codes is None and rows.groups is not None:
            group_codes = Categories.of(rows.groups).codes
        cells, places = rows.unweighted_cells(group_codes)
        if rows.weights is not None and len(cells):
            cells.masses *= np.maximum(rows.weights[places], 1e-12)
            cells.masses *= cells.n / cells.masses.sum()
        return cells.grouped_by_row()


@dataclass(slots=True)
class Observed(Rows):
    """Rows that a version has calibrated, with the probabilities that it served."""

    _: KW_ONLY
    timestamps: Integers
    served: Floats
    """The probabilities that went out."""
    versions: Integers
    episodes: Integers
    """The activation that was the model's last when each score arrived."""

    @classmethod
    def of(cls, rows: Rows, served: Floats, version: int = 1, episode: int = 0) -> Self:
        """Attach the served probabilities to rows. Missing timestamps become 0."""
        n = len(rows)
        columns: dict[str, Any] = rows.columns() | {
            "scores": rows.scores,
            "labels": rows.labels_or_blanks,
            "served": served,
            "versions": np.full(n, version),
            "episodes": np.full(n, episode),
        }
        columns.setdefault("timestamps", np.zeros(n, np.int64))
        return cls(rows.space, source=rows.source, **columns)

    @classmethod
    def none(cls, space: Space) -> Self:
        """Return an empty set of rows, in the shape of this space."""
        scores = np.empty(0 if space.task.binary else (0, space.task.n_classes))
        return cls.of(Rows(space, scores), scores)
