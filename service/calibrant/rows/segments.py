"""The segments of rows: named columns, each as its distinct values and a code for every row."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import Any, Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Integers
from calibrant.rows.identity import Vocabulary, identity, tidy

FLAT = "segment"
"""The name of a column that came without one."""


@dataclass(frozen=True)
class Categories:
    values: list[str]
    codes: Integers
    """Places in ``values``, or -1 for null."""

    @classmethod
    def of(cls, cells: Sequence[Any]) -> Self:
        """Encode values as integer codes, in order of first appearance. None becomes -1."""
        places: dict[Any, int] = defaultdict(count().__next__, {None: -1})
        # Faster than map. The two extra Nones make itemgetter return a tuple for any length.
        codes = np.fromiter(itemgetter(*cells, None, None)(places), np.int64, len(cells))
        return cls(list(places)[1:], codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Integers | Booleans) -> Self:
        return type(self)(self.values, self.codes[rows])

    def renamed(self, names: Sequence[str | None]) -> Self:
        """Give each value a new name, or null. Values that get the same name merge."""
        new = type(self).of(names)
        return type(self)(new.values, np.append(new.codes, -1)[self.codes])

    def unified(self, known: Vocabulary | None = None) -> Self:
        """Merge each value's spellings into the ``known`` one, or else the commonest."""
        sizes = Counter[str]()
        chosen = dict[str, str]()
        for value, size in zip(self.values, self.sizes().tolist(), strict=True):
            sizes[tidy(value)] += size
        for value in sorted(sizes, key=lambda value: (-sizes[value], value)):
            chosen.setdefault(identity(value), value)
        names = [(known and known.spelled(v)) or chosen[identity(v)] for v in self.values]
        return self if names == self.values else self.renamed(names)

    def compact(self) -> Self:
        """Drop unused values and sort the rest, so that the order of rows leaves no trace."""
        used = sorted(np.flatnonzero(self.sizes()).tolist(), key=self.values.__getitem__)
        places = np.full(len(self.values) + 1, -1)
        places[used] = np.arange(len(used))
        return type(self)([self.values[code] for code in used], places[self.codes])

    def sizes(self, counts: Integers | None = None) -> Integers:
        """Count the rows of each value or, given ``counts``, its predictions."""
        return (
            np.bincount(self.codes + 1, counts, len(self.values) + 1)[1:].round().astype(np.int64)
        )

    def members(self) -> list[Integers]:
        """List the row indices of each value, in ascending order."""
        ends = np.cumsum(np.bincount(self.codes + 1, minlength=len(self.values) + 1))
        return np.split(np.argsort(self.codes, kind="stable"), ends[:-1])[1:]

    def cells(self) -> list[str | None]:
        """Decode the column into each row's value, with None for null."""
        cells: list[str | None] = np.array([*self.values, None], object)[self.codes].tolist()
        return cells


@dataclass(frozen=True)
class Segments:
    columns: dict[str, Categories]
    n: int

    @classmethod
    def of_rows(cls, rows: Sequence[dict[str, str] | None]) -> Self:
        names = dict.fromkeys(name for row in rows for name in row or ())
        return cls(
            {
                name: Categories.of([row.get(name) if row else None for row in rows])
                for name in names
            },
            len(rows),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = {}
        for name in dict.fromkeys(name for part in parts for name in part.columns):
            values: list[str] = []
            codes = []
            for part in parts:
                column = part.columns.get(name) or Categories([], np.full(part.n, -1))
                codes.append(np.where(column.codes < 0, -1, column.codes + len(values)))
                values += column.values
            columns[name] = Categories(values, np.concatenate(codes)).renamed(values)
        return cls(columns, sum(part.n for part in parts))

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, rows: slice | Integers | Booleans) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return type(self)(columns, len(np.empty(self.n, bool)[rows]))

    def compact(self) -> Self:
        return type(self)({name: c.compact() for name, c in self.columns.items()}, self.n)

    def unified(self, known: Mapping[str, Vocabulary] | None = None) -> Self:
        """Merge the spellings of each value, preferring those ``known`` for its column."""
        known = known or {}
        columns = {name: column.unified(known.get(name)) for name, column in self.columns.items()}
        return type(self)(columns, self.n)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Rename columns. Where two get one name, each row keeps its first non-null value."""
        if all(names.get(name, name) == name for name in self.columns):
            return self
        columns: dict[str, Categories] = {}
        for old, column in self.columns.items():
            if first := columns.get(name := names.get(old, old)):
                values = first.values + column.values
                others = np.where(column.codes < 0, -1, column.codes + len(first.values))
                codes = np.where(first.codes < 0, others, first.codes)
                column = Categories(values, codes).renamed(values)
            columns[name] = column
        return type(self)(columns, self.n)

    def only(self, names: Sequence[str]) -> Self:
        return type(self)({n: self.columns[n] for n in names if n in self.columns}, self.n)

    def strata(self) -> list[Integers]:
        """List the positions of the rows for each combination of the columns' values."""
        codes = np.column_stack([column.codes for column in self.columns.values()])
        _, combinations, sizes = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        return np.split(combinations.argsort(kind="stable"), sizes.cumsum()[:-1])

    def rows(self) -> Iterator[dict[str, str] | None]:
        """Yield each row's non-null segments by column, or None if it has none."""
        cells = [column.cells() for column in self.columns.values()]
        for row in zip(*cells, strict=True) if cells else [()] * self.n:
            yield {
                name: v for name, v in zip(self.columns, row, strict=True) if v is not None
            } or None

    def having(self, key: str) -> Booleans:
        """Mark the rows in the segment that ``key`` names, such as `country=BR`."""
        is_member = np.zeros(self.n, bool)
        for name, column in self.columns.items():
            codes = [
                code
                for code, value in enumerate(column.values)
                if identity_of(name, value) in identities_in(key)
            ]
            is_member |= np.isin(column.codes, codes)
        return is_member


def key_of(column: str, value: str) -> str:
    """Return a segment's key: `BR` for an unnamed column, `country=BR` for a named one."""
    return value if column == FLAT else f"{column}={value}"


def identity_of(column: str, value: str) -> str:
    """Return a segment's key in a form that is the same for every spelling."""
    return key_of(identity(column), identity(value))


def identities_in(key: str) -> set[str]:
    """Return the normalized keys that ``key`` may mean, since a value may contain "="."""
    column, _, value = key.partition("=")
    return {identity(key), identity_of(column, value)} if value else {identity(key)}
