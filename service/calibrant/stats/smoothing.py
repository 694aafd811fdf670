"""A smooth rate along a score: logistic regression on a restricted cubic spline (Harrell 2015)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import expit
from calibrant.stats.logistic import fit_logistic, standardize

_KNOT_LEVELS = {  # by the least number of the rarer outcome
    100: (0.05, 0.275, 0.5, 0.725, 0.95),
    50: (0.05, 0.35, 0.65, 0.95),
    15: (0.1, 0.5, 0.9),
    0: (),
}
_RIDGE = 1e-4  # keeps the curve finite where a range of scores has one outcome only


@dataclass(frozen=True)
class SmoothRate:
    center: float
    scale: float
    knots: Floats
    """On the standardized scale."""
    coefficients: Floats

    @classmethod
    def fit(cls, x: Floats, rates: Floats, sizes: Floats) -> Self:
        """``x`` rises, and each has the rate of that many predictions."""
        center, scale = standardize(x, sizes)
        events = sizes * rates if sizes @ rates < sizes.sum() / 2 else sizes * (1 - rates)
        levels = next(own for least, own in _KNOT_LEVELS.items() if events.sum() >= least)
        # Half the mass follows the rarer outcome, whose scores would otherwise get no knot.
        mass = np.cumsum(sizes / sizes.sum() + events / max(events.sum(), 1e-100))
        knots = np.unique(x[mass.searchsorted(mass[-1] * np.array(levels))] - center) / scale
        knots = knots if len(knots) > 2 and knots[-1] - knots[0] > 1e-6 else knots[:0]
        features = cls(center, scale, knots, np.empty(0)).design(x)[:-1]
        return cls(center, scale, knots, fit_logistic(list(features), rates, sizes, ridge=_RIDGE))

    def design(self, x: Floats) -> Floats:
        """One row a coefficient, the intercept's last. The spline is straight beyond its knots."""
        x = (x - self.center) / self.scale
        rows = [x]
        if len(knots := self.knots):
            cubes = (x - knots[:, None]).clip(0) ** 3 / (knots[-1] - knots[0]) ** 2
            ends = (
                cubes[-2] * (knots[-1] - knots[:-2, None])
                - cubes[-1] * (knots[-2] - knots[:-2, None])
            ) / (knots[-1] - knots[-2])
            rows += list(cubes[:-2] - ends)
        return np.array([*rows, np.ones(len(x))])

    def logits(self, x: Floats) -> Floats:
        return np.asarray(self.coefficients @ self.design(x))

    def at(self, x: Floats) -> Floats:
        return expit(self.logits(x))
