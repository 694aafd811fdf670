"""Labeled rows, as every fit and metric takes them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibrant.numerics.arrays import Booleans, Floats, Integers, dot, effective_size, group_sums
from calibrant.rows.segments import Segments
from calibrant.rows.tasks import Task

_COLUMNS = ("scores", "labels", "weights", "groups", "counts", "segments", "folds")


@dataclass(frozen=True)
class Sample:
    task: Task
    scores: Floats
    labels: Integers
    """Class indices."""
    weights: Floats
    """Positive. They sum to the number of rows that the sample stands for."""
    score_type: str = "probability"
    rising: bool = True
    """Whether binary maps rise with the score. Only raw scores may fall."""
    groups: Integers | None = None
    """Rows that are not independent share a code."""
    counts: Integers | None = None
    """How many predictions each row stands for. Its weight is then theirs together."""
    segments: Segments | None = None
    folds: NDArray[np.int8] | None = None
    """Where rows already belong to a fold."""

    def __len__(self) -> int:
        """The length of the arrays. For the amount of evidence, ask ``n``."""
        return len(self.labels)

    @property
    def n(self) -> int:
        """How many predictions the sample holds."""
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def unit_weights(self) -> Floats:
        """The weight of one prediction on each row."""
        return self.weights if self.counts is None else self.weights / self.counts

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def effective_size(self) -> float:
        """How many independent, equally weighted rows it is worth at least. A group counts once."""
        if self.groups is None:
            return self.total_weight**2 / dot(self.weights, self.unit_weights)
        return effective_size(group_sums(self.weights, self.groups))

    def class_counts(self) -> Integers:
        """The rows, or the groups, in which each class occurs."""
        labels, k = self.labels, self.task.n_classes
        if self.groups is not None:
            labels = np.unique(self.groups * k + labels) % k
        counts = self.counts if self.groups is None else None
        return np.bincount(labels, counts, minlength=k).astype(np.int64)

    def class_shares(self) -> Floats:
        totals = np.bincount(self.labels, self.weights, self.task.n_classes)
        return totals / float(totals.sum())

    def take(self, rows: slice | Integers | Booleans) -> Self:
        columns: dict[str, Any] = {name: getattr(self, name) for name in _COLUMNS}
        return replace(self, **{name: c[rows] for name, c in columns.items() if c is not None})

    def worth_of_a_weight(self) -> float:
        """How much evidence a unit of weight carries in a log loss: 1 where all are equal.

        Kish's effective size would undercount here. Under a small base rate the positives weigh
        little, yet there are many of them, and they carry most of the loss.
        """
        shares = np.bincount(self.labels, self.weights) / self.total_weight
        surprise = self.weights * np.maximum(1 - 2 * shares + shares @ shares, 1e-30)[self.labels]
        return float(surprise.sum()) / dot(surprise, self.unit_weights)
