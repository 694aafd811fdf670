"""The features of rows: named columns of numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.rows.identity import identity
from calibrant.rows.segments import Categories


@dataclass(frozen=True)
class Features:
    columns: dict[str, Floats]
    """NaN is null."""
    n: int

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, float] | None]) -> Self | None:
        names = dict.fromkeys(name for row in rows for name in row or ())
        columns = {
            name: np.array([row.get(name) if row else None for row in rows], np.float64)
            for name in names
        }
        return cls(columns, len(rows)) if columns else None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = {
            name: np.concatenate([p.columns.get(name, np.full(p.n, np.nan)) for p in parts])
            for name in dict.fromkeys(name for part in parts for name in part.columns)
        }
        return cls(columns, sum(part.n for part in parts))

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, rows: slice | Integers | Booleans) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return type(self)(columns, len(np.empty(self.n, bool)[rows]))

    def get(self, name: str) -> Floats | None:
        """Find a column by name, ignoring letter case and padding."""
        if name in self.columns:
            return self.columns[name]
        return next((c for n, c in self.columns.items() if identity(n) == identity(name)), None)

    def only(self, names: Sequence[str]) -> Self | None:
        """Keep the named columns. None if there are none of them."""
        columns = {name: column for name in names if (column := self.get(name)) is not None}
        return type(self)(columns, self.n) if columns else None

    def rows(self) -> Iterator[dict[str, float] | None]:
        """Yield each row's non-null features by name, or None if it has none."""
        for row in zip(*(column.tolist() for column in self.columns.values()), strict=True):
            yield {name: x for name, x in zip(self.columns, row, strict=True) if x == x} or None

    def ranges(self, edges: Mapping[str, Sequence[float]]) -> dict[str, Categories]:
        """Bin each feature at its ``edges``, into a segment column of named ranges."""
        columns = {}
        for name, cuts in edges.items():
            if cuts and (values := self.get(name)) is not None:
                texts = [f"{cut:g}" for cut in cuts]
                between = (f"{low} to {high}" for low, high in pairwise(texts))
                names = [f"under {texts[0]}", *between, f"{texts[-1]} or more"]
                codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values, "right"))
                columns[name] = Categories(names, codes).compact()
        return columns

    def quartiles(self, counts: Floats | Integers) -> dict[str, list[float]]:
        """Return each feature's quartiles, rounded to read well and to outlast a retrain."""
        return {name: _quartiles(column, counts) for name, column in self.columns.items()}


def _quartiles(values: Floats, counts: Floats | Integers) -> list[float]:
    """Return the distinct weighted quartiles, with the fewest digits that keep them apart."""
    known = ~np.isnan(values) & (counts > 0)
    if not known.any():
        return []
    values = values[known]
    exact = np.quantile(values, [0.25, 0.5, 0.75], weights=counts[known], method="inverted_cdf")
    # A quartile at the lowest value would leave its range empty, so the next value takes its place.
    above = values[values > values.min()]
    exact = np.unique(np.maximum(exact, above.min())) if len(above) else exact[:0]
    for digits in range(2, 7):
        rounded = sorted({float(f"{edge:.{digits}g}") for edge in exact})
        if len(rounded) == len(exact) and all(values.min() < e <= values.max() for e in rounded):
            break
    return rounded
