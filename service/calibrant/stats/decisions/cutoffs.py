"""What each cutoff flags, and the same cutoff on the scores as given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Floats, run_starts
from calibrant.schemas.decisions import OperatingPoint

_CURVE_POINTS = 50


@dataclass(frozen=True)
class Cutoffs:
    """Every distinct value, falling, with the weight at or above it. Ties are never split."""

    values: Floats
    flagged: Floats
    hits: Floats

    @classmethod
    def of(cls, values: Floats, happened: Floats, weights: Floats) -> Self:
        order = np.argsort(-values, kind="stable")
        ends = np.append(run_starts(values[order])[1:], len(values)) - 1
        flagged, hits = (np.cumsum(part[order])[ends] for part in (weights, weights * happened))
        return cls(values[order][ends], flagged, hits)

    def at(self, threshold: float) -> tuple[float, float]:
        """The weight that is flagged, and that of the hits among it."""
        last = int((self.values >= threshold).sum()) - 1
        return (float(self.flagged[last]), float(self.hits[last])) if last >= 0 else (0, 0)

    def curve(self) -> list[OperatingPoint]:
        total, positives = self.flagged[-1], self.hits[-1]
        shares = np.linspace(0, 1, _CURVE_POINTS + 1)[1:] ** 2  # finer at the top
        return [
            OperatingPoint(
                threshold=self.values[i],
                flagged=self.flagged[i] / total,
                precision=self.hits[i] / self.flagged[i],
                recall=self.hits[i] / positives if positives else None,
            )
            for i in np.unique(self.flagged.searchsorted(shares * total))[::-1]
        ]


def first_reaching(
    rising: Callable[[Floats], Floats], threshold: float, low: float, high: float
) -> float | None:
    """The lowest float from ``low`` to ``high`` that a rising function takes to the threshold."""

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
