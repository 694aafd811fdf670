"""Rows as fits and metrics take them."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.scored import Scored
from calibrant.rows.segments import Categories


@dataclass(slots=True)
class Cells(Scored):
    """A cell is one or more equal predictions with one known label.

    So a row of counts gives a cell for each outcome, and a multi-label row a binary cell for
    each of its labels.
    """

    labels: Integers
    masses: Floats
    """The total weight of each cell's predictions. They are positive, and sum to ``n``."""
    _: KW_ONLY
    counts: Integers | None = None
    """How many predictions each cell holds. A soft label divides one between two cells."""
    timestamps: Integers | None = None
    group_codes: Integers | None = None
    """Cells that are not independent share a code."""
    inflation: Floats | None = None
    """How many times more each count's positives vary than independent predictions would."""
    folds: NDArray[np.int8] | None = None
    """Set where the folds of a cross-validation are already fixed."""
    outputs: Categories | None = None
    """Of multi-label cells: which label each is about."""
    origins: Integers | None = None
    """Of multi-label cells: the row that each came from."""

    @property
    def n(self) -> int:
        """How many predictions the cells hold."""
        return len(self) if self.counts is None else round(self.counts.sum().item())

    @property
    def sizes(self) -> Integers:
        """The number of predictions in each cell."""
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    @property
    def unit_weights(self) -> Floats:
        """The weight of one prediction in each cell."""
        return self.masses if self.counts is None else self.masses / self.counts

    @property
    def independent_counts(self) -> Floats | Integers | None:
        """How many independent predictions each cell is worth, where that is not 1."""
        return self.counts if self.inflation is None else self.sizes / self.inflation

    @property
    def has_soft_labels(self) -> bool:
        return self.counts is not None and bool((self.counts % 1).any())

    @property
    def is_independent(self) -> bool:
        return self.group_codes is None and self.inflation is None

    @property
    def total_weight(self) -> float:
        return float(self.masses.sum())

    def grouped_by_row(self) -> Self:
        """Group the cells of each multi-label row, since its labels may be dependent."""
        if self.origins is None or self.group_codes is not None or self.counts is not None:
            return self
        _, firsts, rows = np.unique(self.origins, return_index=True, return_inverse=True)
        return replace(self, group_codes=firsts.argsort().argsort()[rows])

    def answers(self, apply: Callable[[Scored], Floats], rows: Scored) -> Floats:
        """Return each cell's probability under the map ``apply``.

        For multi-label cells, the map is applied to the whole ``rows`` that they came from.
        """
        if self.origins is None or self.outputs is None:
            return apply(self)
        return apply(rows)[self.origins, self.outputs.codes]
