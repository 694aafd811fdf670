"""The variance of sums over rows that come in groups. Without groups, rows are independent."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from calibrant.numerics.arrays import Floats, Integers, dot, effective_size, group_sums

_ALL_ROWS = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Dependence:
    """How rows depend on each other. ``starts`` cuts the rows into runs, each with its own sum."""

    groups: Integers | None = None
    counts: Integers | None = None
    """Each row is the sum of this many equal terms."""
    correlation: float = 0.0
    """Between the residuals of two rows in one group."""
    degrees_of_freedom: float | None = None

    @classmethod
    def estimate(
        cls, groups: Integers | None, counts: Integers | None, residuals: Floats, variances: Floats
    ) -> Self:
        """Compare the residuals' products within groups with those of exact repeats."""
        if groups is None:
            return cls(None, counts)
        sizes = 1 if counts is None else counts

        def excess(values: Floats) -> float:
            sums = group_sums(values, groups)
            return dot(sums, sums) / max(dot(values, values / sizes), 1e-300) - 1

        most = excess(np.sqrt(variances * sizes))
        correlation = min(max(excess(residuals) / most, 0), 1) if most > 1e-9 else 0
        independent = effective_size(group_sums(variances + 1e-100, groups))
        return cls(groups, counts, correlation, max(independent - 1, 1))

    def observed(self, values: Floats, starts: Integers = _ALL_ROWS) -> Floats:
        """The sandwich estimate: each group's sum, squared."""
        if self.groups is None:
            squared = values * values
            return np.add.reduceat(
                squared if self.counts is None else squared / self.counts, starts
            )
        width = int(self.groups.max()) + 1
        runs = np.arange(len(starts)).repeat(np.diff(starts, append=len(values)))
        cells, members = np.unique(runs * width + self.groups, return_inverse=True)
        squares = np.bincount(members, values) ** 2
        return np.asarray(np.bincount(cells // width, squares, len(starts)), np.float64)

    def expected(
        self, variances: Floats, starts: Integers = _ALL_ROWS, factors: Floats | float = 1.0
    ) -> Floats:
        """The variance of Σ factor × residual, from each row's own variance and the correlation.

        Unlike the sandwich estimate, it holds where a rare class happens to be absent.
        """
        alone: Floats = np.add.reduceat(variances * factors**2, starts)
        if not self.correlation:
            return alone
        deviations = np.sqrt(variances if self.counts is None else variances * self.counts)
        together = self.observed(deviations * factors, starts)
        return (1 - self.correlation) * alone + self.correlation * together

    def design_effect(self, variances: Floats) -> float:
        """How many of these rows are worth one independent row."""
        if not self.correlation:
            return 1.0
        return float(self.expected(variances)[0] / variances.sum())

    def critical_value(self, alpha: float) -> float:
        """For a two-sided test."""
        if self.degrees_of_freedom is None:
            return -float(ndtri(alpha / 2))
        return -float(stdtrit(self.degrees_of_freedom, alpha / 2))
