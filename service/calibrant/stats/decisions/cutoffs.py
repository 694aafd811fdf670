"""What each cutoff flags, and the same cutoff on the scores as given."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import cached_property
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, run_starts
from calibrant.rows.cells import Cells
from calibrant.schemas.decisions import OperatingPoint

_CURVE_POINTS = 50


@dataclass(frozen=True)
class Cutoffs:
    """Every distinct value, falling, and what lies at or above it. Ties are never split."""

    values: Floats
    cells: Cells
    happened: Floats
    order: Integers
    """The cells, from the highest value down."""
    ends: Integers
    """Where in that order each value ends."""

    @classmethod
    def of(cls, values: Floats, happened: Floats, cells: Cells) -> Self:
        order = np.argsort(-values, kind="stable")
        ends = np.append(run_starts(values[order])[1:], len(values)) - 1
        return cls(values[order][ends], cells, happened, order, ends)

    def running(self, terms: Floats | Integers) -> Floats:
        """For each value, the sum of the cells' ``terms`` at or above it."""
        return np.cumsum(terms[self.order], dtype=np.float64)[self.ends]

    @cached_property
    def flagged(self) -> Floats:
        """For each cutoff, the weight of the cells at or above it."""
        return self.running(self.cells.masses)

    @cached_property
    def hits(self) -> Floats:
        """For each cutoff, the weight of the positives at or above it."""
        return self.running(self.cells.masses * self.happened)

    def at(self, threshold: float, sums: Floats) -> float:
        """Look up a running sum, such as ``flagged`` or ``hits``, at any threshold."""
        reached = int((self.values >= threshold).sum())
        return float(sums[reached - 1]) if reached else 0.0

    def curve(self, *, benefits: bool) -> list[OperatingPoint]:
        """List precision, recall and optional net benefit at up to 50 cutoffs, ascending."""
        total = self.flagged[-1]
        positives = self.hits[-1]
        shares = np.linspace(0, 1, _CURVE_POINTS + 1)[1:] ** 2  # finer at the top
        shown = np.unique(self.flagged.searchsorted(shares * total * (1 - 1e-10)))[::-1]
        values = self.values[shown]
        flagged = self.flagged[shown]
        hits = self.hits[shown]
        gains = net_benefit(flagged / total, hits / total, values.clip(0, 1))
        return [
            OperatingPoint(
                threshold=values[i],
                flagged=flagged[i] / total,
                precision=hits[i] / flagged[i],
                recall=hits[i] / positives if positives else None,
                net_benefit=gains[i] if benefits and values[i] < 1 else None,
            )
            for i in range(len(shown))
        ]


def net_benefit(flagged: Floats, hits: Floats, thresholds: Floats) -> Floats:
    """Return the net benefit of flagging at each threshold (Vickers and Elkin 2006).

    ``flagged`` and ``hits`` are shares of all rows. A false flag costs the threshold's odds.
    At a threshold of 1 the odds are infinite, and the result is NaN.
    """
    return hits - (flagged - hits) * thresholds / np.where(thresholds < 1, 1 - thresholds, np.nan)


def shortest(threshold: float, values: Floats) -> float:
    """Round a threshold to the fewest digits that keep the same ``values`` at or above it."""
    highest = values.min(where=values >= threshold, initial=np.inf)
    below = values.max(where=values < threshold, initial=-np.inf)
    exact = Decimal(repr(float(threshold)))
    for digits in range(1, 17):
        sides = (Context(digits, way).create_decimal(exact) for way in (ROUND_FLOOR, ROUND_CEILING))
        if same := [float(side) for side in sides if below < float(side) <= highest]:
            return min(same, key=lambda side: abs(side - threshold))
    return float(threshold)


def first_reaching(
    rising: Callable[[Floats], Floats], threshold: float, low: float, high: float
) -> float | None:
    """Find the lowest float from ``low`` to ``high`` where ``rising`` reaches the threshold."""

    def as_float(rank: int) -> float:
        return float(np.copysign(np.int64(abs(rank)).view(np.float64), rank))

    def reaches(rank: int) -> bool:
        return bool(rising(np.array([as_float(rank)]))[0] >= threshold)

    # The bits of floats count them in order, so 64 halvings find the exact one.
    first, last = (int(np.sign(x)) * int(np.float64(abs(x)).view(np.int64)) for x in (low, high))
    if not reaches(last):
        return None
    while first < last:
        middle = (first + last) // 2
        first, last = (first, middle) if reaches(middle) else (middle + 1, last)
    return as_float(last)
