"""Sums for each segment. Every spelling of a value counts for the same one."""

from dataclasses import dataclass

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.identity import tidy
from calibrant.rows.segments import identity_of, key_of
from calibrant.stats.drift.sums import N, Sums, Table


@dataclass(frozen=True)
class SegmentSums:
    names: dict[str, str]
    """Each segment's identity, and the key to show for it."""
    sums: Sums
    """Their places are the rows' place × the number of names + the segment's number."""

    def largest(self, limit: int) -> list[str]:
        rows = self.sums.only(Table.ROWS)
        count = len(self.names)
        sizes = np.bincount(rows.places % max(count, 1), rows.values[:, N], count)
        return [name for _, name in sorted(zip(-sizes, self.names, strict=True))[:limit]]

    def among(self, identities: list[str]) -> Sums:
        """Only these segments, numbered in this order."""
        numbers = {identity: number for number, identity in enumerate(identities)}
        new = np.array([numbers.get(identity, -1) for identity in self.names], np.int64)
        places, segments = np.divmod(self.sums.places, max(len(self.names), 1))
        kept = new[segments] >= 0
        return self.sums[kept].regrouped((places * len(identities) + new[segments])[kept])


def by_segment(rows: Rows, places: Integers) -> SegmentSums:
    names: dict[str, str] = {}
    columns = rows.segments.compact().columns if rows.segments else {}
    for name, column in columns.items():
        for value in column.values:
            identity = identity_of(name, value)
            key = key_of(name, tidy(value))
            names[identity] = min(key, names.get(identity, key))
    numbers = {identity: number for number, identity in enumerate(names)}
    parts = []
    for name, column in columns.items():
        own = np.array([numbers[identity_of(name, value)] for value in column.values], np.int64)
        members = np.flatnonzero(column.codes >= 0)
        slots = places[members] * len(names) + own[column.codes[members]]
        parts.append(Sums.of(rows[members], slots, None))
    return SegmentSums(names, Sums.total(parts))
