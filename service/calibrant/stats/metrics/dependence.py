"""The variance of sums over rows that are not independent: groups, and overdispersed counts."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from calibrant.numerics.arrays import Floats, Integers, dot, effective_size, group_sums
from calibrant.rows.cells import Cells

ALL_ROWS = np.zeros(1, np.int64)
MANY_GROUPS = 100
"""From here on, the corrections for few groups change an interval by under 2%, and are left out."""


@dataclass(frozen=True)
class Dependence:
    """How rows depend on each other. ``starts`` cuts the rows into runs, each with its own sum."""

    groups: Integers | None = None
    counts: Floats | Integers | None = None
    """Each row is worth this many independent, equal terms."""
    correlation: float = 0.0
    """Between the residuals of two rows in one group."""
    few_groups: float | None = None
    """The effective number of groups, where it is under MANY_GROUPS."""

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """Describe the cells' groups and counts, which is enough for the sandwich estimate."""
        return cls.among(cells.group_codes, cells.independent_counts, cells.masses)

    @classmethod
    def among(
        cls, groups: Integers | None, counts: Floats | Integers | None, sizes: Floats
    ) -> Self:
        """Describe grouped rows, counting the effective groups by the rows' ``sizes``."""
        if groups is None:
            return cls(None, counts)
        effective = effective_size(group_sums(sizes + 1e-100, groups))
        return cls(groups, counts, few_groups=effective if effective < MANY_GROUPS else None)

    def with_correlation(self, residuals: Floats, information: Floats, variances: Floats) -> Self:
        """Estimate the correlation of residuals within groups.

        Their products within groups are compared with those of exact repeats.

        The gap that all groups share is taken out first, or it would pass for their noise.
        """
        if self.groups is None:
            return self
        sizes = 1 if self.counts is None else self.counts

        def excess(values: Floats, together: float) -> float:
            return together / max(dot(values, values / sizes), 1e-300) - 1

        repeats = np.sqrt(variances * sizes)
        most = excess(repeats, float(self.observed(repeats)[0]))
        seen = excess(residuals, float(self.centered(residuals, information)[0]))
        return replace(self, correlation=min(max(seen / most, 0), 1) if most > 1e-9 else 0)

    @property
    def is_measurable(self) -> bool:
        """Whether there are enough groups to estimate a variance. One group is too few."""
        return self.few_groups is None or self.few_groups >= 1.5

    def observed(self, values: Floats, starts: Integers = ALL_ROWS) -> Floats:
        """Return the sandwich variance of each run's sum: Σ over groups of (group sum)²."""
        if self.groups is None:
            squared = values * values
            return np.add.reduceat(
                squared if self.counts is None else squared / self.counts, starts
            )
        runs, members = self._cells(starts)
        return np.asarray(np.bincount(runs, np.bincount(members, values) ** 2, len(starts)), float)

    def centered(self, values: Floats, leverage: Floats, starts: Integers = ALL_ROWS) -> Floats:
        """Return the sandwich variance of each run's sum, centered on that sum.

        Each group's share of the sum, by its ``leverage``, is subtracted before squaring.
        Without this, a test statistic on G groups cannot pass √G. Dividing by 1 - share makes it
        unbiased (Bell and McCaffrey 2002).
        """
        if self.few_groups is None:
            return self.observed(values, starts)
        runs, members = self._cells(starts)
        sums = np.bincount(members, values)
        sizes = np.bincount(members, leverage + 1e-100)
        shares = sizes / np.bincount(runs, sizes)[runs]
        rest = sums - shares * np.bincount(runs, sums)[runs]
        squares = np.where(shares < 1 - 1e-9, rest**2 / np.maximum(1 - shares, 1e-9), sums**2)
        return np.asarray(np.bincount(runs, squares, len(starts)), float)

    def _cells(self, starts: Integers) -> tuple[Integers, Integers]:
        """Split the groups by run, and return each part's run and each row's part."""
        assert self.groups is not None
        width = int(self.groups.max()) + 1
        if len(starts) == 1 and width <= len(self.groups):
            return np.zeros(width, np.int64), self.groups
        runs = np.arange(len(starts)).repeat(np.diff(starts, append=len(self.groups)))
        cells, members = np.unique(runs * width + self.groups, return_inverse=True)
        return cells // width, members

    def expected(
        self, variances: Floats, starts: Integers = ALL_ROWS, factors: Floats | float = 1.0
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

    def covariance(self, scores: Floats) -> Floats:
        """Return the sandwich estimator's middle matrix. ``scores`` has a row an estimate."""
        if self.groups is None:
            return (scores if self.counts is None else scores / self.counts) @ scores.T
        sums = np.array([group_sums(row, self.groups) for row in scores])
        return sums @ sums.T

    def critical_value(self, alpha: float) -> float:
        """Return a two-sided test's critical value: normal, or Student's t for few groups."""
        if self.few_groups is None:
            return -float(ndtri(alpha / 2))
        return -float(stdtrit(max(self.few_groups - 1, 1), alpha / 2))

    @property
    def interval_multiplier(self) -> float:
        """The half-width of an estimate's 95% interval, in sandwich standard errors."""
        groups = self.few_groups
        lost = 1 if groups is None else math.sqrt(groups / max(groups - 1, 0.5))
        return self.critical_value(0.05) * lost
