"""Production rows in time order, as the detector, the windows and refits take them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers, run_starts
from calibrant.numerics.sample import Sample
from calibrant.rows import NO_LABEL, Space
from calibrant.rows.reading.labels import of_rows
from calibrant.rows.segments import Segments
from calibrant.rows.tasks import BINARY


@dataclass(frozen=True)
class Stream:
    turns: Integers
    """The order among rows of one time."""
    times: Integers
    scores: Floats
    labels: Integers
    """Class indices, NO_LABEL or CENSORED; for a multi-label model, a row of them."""
    versions: Integers
    segments: Segments | None = None
    counts: Integers | None = None
    """How many predictions each row stands for. The order within one time is then unknown."""

    @classmethod
    def of(cls, scores: Floats, labels: Integers, times: Integers) -> Self:
        """Rows that were never stored, in this order."""
        return cls(np.arange(len(times)), times, scores, labels, np.ones(len(times), np.int64))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Integers | Booleans) -> Self:
        return replace(self, **{name: c[rows] for name, c in vars(self).items() if c is not None})

    @property
    def sizes(self) -> Integers:
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @property
    def row_labels(self) -> Integers:
        return of_rows(self.labels)

    def cuts(self) -> Integers:
        """Where the rows may be cut in two. Counts of one time belong together."""
        return np.arange(len(self)) if self.counts is None else run_starts(self.times)[: len(self)]

    def newest(self, n: int) -> Self:
        """The fewest of the newest rows that hold ``n`` predictions."""
        cuts = self.cuts()
        enough = cuts[np.cumsum(self.sizes[::-1])[::-1][cuts] >= n]
        return self[enough[-1] :] if len(enough) else self

    def with_positives(self, positives: Integers) -> Self:
        """Each row whose positives are given, not -1, as one row for each outcome."""
        given = (positives >= 0) & (self.labels >= 0)
        split, rows = np.flatnonzero(given), np.arange(len(self)).repeat(1 + given)
        both, firsts = self[rows], split + np.arange(len(split))
        labels, counts = both.labels.copy(), both.sizes.copy()
        labels[firsts], labels[firsts + 1] = 0, 1
        counts[firsts] -= positives[split]
        counts[firsts + 1] = positives[split]
        return replace(both, labels=labels, counts=counts)

    def merged(self, other: Self) -> Self:
        both = self.then(other)
        return both[np.lexsort((both.turns, both.times))]

    def then(self, other: Self) -> Self:
        parts = self, other
        both: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("turns", "times", "scores", "labels", "versions")
        }
        if self.counts is not None or other.counts is not None:
            both["counts"] = np.append(self.sizes, other.sizes)
        if self.segments is not None or other.segments is not None:
            both["segments"] = Segments.concatenate(
                [p.segments or Segments({}, len(p)) for p in parts]
            )
        return type(self)(**both)

    def with_outcomes(self, guess: int | None) -> Self:
        """The rows that have a label, or for which ``guess`` stands in."""
        rows = self[self.has_outcome(guess)]
        return (
            rows
            if guess is None
            else replace(rows, labels=np.where(rows.labels == NO_LABEL, guess, rows.labels))
        )

    def has_outcome(self, guess: int | None) -> Booleans:
        return (self.row_labels >= (0 if guess is None else NO_LABEL)) & (self.sizes > 0)

    def sample(self, space: Space, probabilities: Floats | None = None) -> Sample:
        """Of the scores, or of their ``probabilities``. Multi-label rows give their known cells."""
        values, kind = (
            (self.scores, space.score_type)
            if probabilities is None
            else (probabilities, "probability")
        )
        weights = self.sizes.astype(np.float64)
        whole = Sample(space.task, values, self.labels, weights, kind, counts=self.counts)
        if not space.multilabel:
            return whole
        rows, _ = known = np.nonzero(self.labels >= 0)
        groups = np.unique(rows, return_inverse=True)[1]
        return Sample(BINARY, values[known], self.labels[known], weights[rows], kind, groups=groups)


def scrambled(numbers: Integers) -> Integers:
    """Distinct numbers, in an order that has nothing to do with their own."""
    mixed = numbers.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(31)
    return mixed.view(np.int64)
