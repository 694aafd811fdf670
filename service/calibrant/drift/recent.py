"""A running ECE over the latest few thousand rows, for gauges. No alarm rests on it."""

from typing import Self

import numpy as np
from pydantic import Field

from calibrant.numerics.arrays import Floats, Parameters, Vector

HALF_LIFE = 2_000
_BINS = 10


class RunningEce(Parameters):
    residuals: Vector = Field(default_factory=lambda: np.zeros(_BINS))
    mass: float = 0.0

    @property
    def ece(self) -> float | None:
        return float(np.abs(self.residuals).sum() / self.mass) if self.mass else None

    def advance(self, predicted: Floats, happened: Floats) -> Self:
        weights = np.exp2(np.arange(1 - len(predicted), 1).clip(-1e6) / HALF_LIFE)
        bins = np.minimum((predicted * _BINS).astype(np.int64), _BINS - 1)
        kept = 2.0 ** (-len(predicted) / HALF_LIFE)
        added = np.bincount(bins, weights * (happened - predicted), _BINS)
        return type(self)(
            residuals=kept * self.residuals + added, mass=kept * self.mass + weights.sum()
        )
