"""Labeled rows, as every fit and metric takes them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers


@dataclass(frozen=True)
class Sample:
    scores: Floats
    """Flat for two classes; otherwise one column a class."""
    labels: Integers
    """Class indices."""
    weights: Floats
    """Positive. They sum to the number of rows that the sample stands for."""
    score_type: str
    rising: bool = True
    """Whether binary maps rise with the score. Only raw scores may fall."""

    @property
    def binary(self) -> bool:
        return self.scores.ndim == 1

    @property
    def n_classes(self) -> int:
        return 2 if self.binary else int(self.scores.shape[1])

    @property
    def n(self) -> float:
        return float(self.weights.sum())

    def class_counts(self) -> Integers:
        return np.bincount(self.labels, minlength=self.n_classes)

    def take(self, rows: Integers | Booleans) -> Self:
        return replace(
            self, scores=self.scores[rows], labels=self.labels[rows], weights=self.weights[rows]
        )
