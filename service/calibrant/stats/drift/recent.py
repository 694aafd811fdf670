"""A running ECE over the latest few thousand rows, for gauges. No alarm rests on it."""

from typing import Self

import numpy as np
from pydantic import Field

from calibrant.numerics.arrays import Parameters, Vector
from calibrant.numerics.sample import Sample

HALF_LIFE = 2_000
_BINS = 10


class RunningEce(Parameters):
    residuals: Vector = Field(default_factory=lambda: np.zeros(_BINS))
    mass: float = 0.0

    @property
    def ece(self) -> float | None:
        return float(np.abs(self.residuals).sum() / self.mass) if self.mass else None

    def advance(self, calibrated: Sample) -> Self:
        predicted, happened = calibrated.task.event(calibrated.scores, calibrated.labels)
        # Counts have no order among themselves, so they all weigh as the newest.
        ages = np.arange(1 - len(predicted), 1).clip(-1e6) * (calibrated.counts is None)
        weights = calibrated.weights * np.exp2(ages / HALF_LIFE)
        bins = np.minimum((predicted * _BINS).astype(np.int64), _BINS - 1)
        kept = 2.0 ** (-calibrated.n / HALF_LIFE)
        added = np.bincount(bins, weights * (happened - predicted), _BINS)
        return type(self)(
            residuals=kept * self.residuals + added, mass=kept * self.mass + weights.sum()
        )
