"""Yes-or-no outcomes in the order of their scores. One sort serves every metric."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibrant.numerics.arrays import Floats, Index, Integers, run_starts, run_sums, sort_rows
from calibrant.rows.cells import Cells
from calibrant.stats.evidence import residual_variances
from calibrant.stats.metrics.dependence import Dependence


@dataclass(frozen=True)
class Outcomes:
    predicted: Floats
    """In rising order."""
    happened: Floats
    """1 or 0."""
    masses: Floats
    """As in `Cells`."""
    groups: Integers | None = None
    counts: Integers | None = None
    inflation: Floats | None = None

    @classmethod
    def sort(cls, predicted: Floats, happened: NDArray[Any], cells: Cells) -> Self:
        if cells.group_codes is None and cells.counts is None:
            return cls(*sort_rows(predicted, happened, cells.masses))
        return cls.as_they_come(predicted, happened, cells, np.argsort(predicted))

    @classmethod
    def as_they_come(
        cls, predicted: Floats, happened: NDArray[Any], cells: Cells, rows: Index = slice(None)
    ) -> Self:
        """Build outcomes without sorting them, for sums over all rows, which need no order."""
        groups = cells.group_codes
        counts = cells.counts
        inflation = cells.inflation
        return cls(
            predicted[rows],
            happened[rows] * 1.0,
            cells.masses[rows],
            None if groups is None else groups[rows],
            None if counts is None else counts[rows],
            None if inflation is None else inflation[rows],
        )

    def __getitem__(self, rows: Index) -> Self:
        columns = (getattr(self, column.name) for column in fields(self))
        return type(self)(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @property
    def n(self) -> int:
        return len(self.predicted) if self.counts is None else round(self.counts.sum().item())

    @cached_property
    def dependence(self) -> Dependence:
        among = Dependence.among(self.groups, self.independent_counts, self.variances)
        return among.with_correlation(self.residuals, self.information, self.variances)

    @property
    def independent_counts(self) -> Floats | Integers | None:
        """How many independent predictions each row is worth. None means 1 each."""
        if self.counts is None or self.inflation is None:
            return self.counts
        return self.counts / self.inflation

    @property
    def design_effect(self) -> float:
        """How many of these rows are worth one independent row."""
        if self.groups is None and self.inflation is None:
            return 1.0
        alone = self.variances if self.inflation is None else self.variances / self.inflation
        return float(
            (self.dependence.expected(self.variances)[0] + 1e-300) / (alone.sum() + 1e-300)
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether each prediction weighs the same, and no group holds more than one."""
        units = self.masses if self.counts is None else self.masses / self.counts
        alone = self.groups is None or len(np.unique(self.groups)) == self.n
        return alone and bool(units.max() <= units.min() * (1 + 1e-9))

    @cached_property
    def total(self) -> float:
        return float(self.masses.sum())

    @cached_property
    def cumulative_masses(self) -> Floats:
        return np.cumsum(self.masses)

    @cached_property
    def positives(self) -> Floats:
        return self.masses * self.happened

    @cached_property
    def expected(self) -> Floats:
        return self.masses * self.predicted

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
        alone = residual_variances(self.predicted, self.happened, self.masses, self.counts)
        return alone if self.inflation is None else alone * self.inflation

    @cached_property
    def ties(self) -> Integers:
        """The index at which each run of equal predictions begins."""
        return run_starts(self.predicted)

    def by_tie(self, values: Floats) -> Floats:
        """Sum the values over each run of equal predictions."""
        return run_sums(values, self.ties)

    def by_row(self, values: Floats) -> Floats:
        """Expand one value for each run of equal predictions to one for each row."""
        n = len(self.predicted)
        return values if len(values) == n else values.repeat(np.diff(self.ties, append=n))
