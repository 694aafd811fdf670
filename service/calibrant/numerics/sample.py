"""Labeled rows, as every fit and metric takes them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.numerics.task import Task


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

    def __len__(self) -> int:
        """The length of the arrays. For the amount of evidence, ask ``n``."""
        return len(self.labels)

    @property
    def n(self) -> int:
        """How many predictions the sample holds."""
        return len(self)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def class_counts(self) -> Integers:
        return np.bincount(self.labels, minlength=self.task.n_classes)

    def take(self, rows: slice | Integers | Booleans) -> Self:
        return replace(
            self, scores=self.scores[rows], labels=self.labels[rows], weights=self.weights[rows]
        )
