"""Yes-or-no outcomes in the order of their scores. One sort serves every metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibrant.numerics.arrays import Floats, Integers, run_starts, run_sums, sort_rows
from calibrant.rows.container import Rows
from calibrant.stats.metrics.dependence import Dependence
from calibrant.stats.variance import residual_variances


@dataclass(frozen=True)
class Outcomes:
    predicted: Floats
    """In rising order."""
    happened: Floats
    """1 or 0."""
    weights: Floats
    groups: Integers | None = None
    counts: Integers | None = None

    @classmethod
    def sort(cls, predicted: Floats, happened: NDArray[Any], sample: Rows) -> Self:
        groups, counts = sample.group_codes, sample.counts
        if groups is None and counts is None:
            return cls(*sort_rows(predicted, happened, sample.masses))
        order = np.argsort(predicted)
        groups, counts = (None if column is None else column[order] for column in (groups, counts))
        return cls(predicted[order], happened[order] * 1.0, sample.masses[order], groups, counts)

    @property
    def n(self) -> int:
        return len(self.predicted) if self.counts is None else int(self.counts.sum())

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence.estimate(self.groups, self.counts, self.residuals, self.variances)

    @property
    def design_effect(self) -> float:
        return 1.0 if self.groups is None else self.dependence.design_effect(self.variances)

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def cumulative_weights(self) -> Floats:
        return np.cumsum(self.weights)

    @cached_property
    def positives(self) -> Floats:
        return self.weights * self.happened

    @cached_property
    def expected(self) -> Floats:
        return self.weights * self.predicted

    @cached_property
    def residuals(self) -> Floats:
        return self.positives - self.expected

    @cached_property
    def information(self) -> Floats:
        """w p (1 - p): how far a row's residual moves when its logit does."""
        return self.expected * (1 - self.predicted)

    @cached_property
    def variances(self) -> Floats:
        """The variance of each residual where the probabilities are right."""
        return residual_variances(self.predicted, self.happened, self.weights, self.counts)

    @cached_property
    def ties(self) -> Integers:
        return run_starts(self.predicted)

    def by_tie(self, values: Floats) -> Floats:
        return run_sums(values, self.ties)

    def by_row(self, values: Floats) -> Floats:
        """The reverse of ``by_tie``: each row gets its tie's value."""
        n = len(self.predicted)
        return values if len(values) == n else values.repeat(np.diff(self.ties, append=n))
