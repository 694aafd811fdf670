"""How far calibration moves from one period to the next, without any lasting change.

Rows share their day's weather or campaign, so a period's gap has the variance 1/I + τ². Successive
differences of the gaps show τ, and a lasting shift touches only one of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, run_starts

TAUS = np.append(0, np.geomspace(0.015, 3, 47))
_LEAST_ROWS = 40
_OVERLAP = 2 / 3  # neighboring differences share a period, so each is worth this much
_WILD = 16  # times the typical square, beyond which a difference is a break and no noise
# With few periods, τ is presumed small: an exponential prior of this rate, which fades.
_PRIOR_RATE = 40
_PRIOR_DIFFERENCES = 3


def period_starts(days: Integers, rows: Floats) -> Integers:
    """The first step of each period: a day, or as many days as it takes to gather a few rows."""
    firsts = run_starts(days)
    starts = []
    gathered = np.inf
    for first, size in zip(firsts.tolist(), np.add.reduceat(rows, firsts).tolist(), strict=True):
        if gathered >= _LEAST_ROWS:
            starts.append(first)
            gathered = 0
        gathered += size
    return np.array(starts)


def differences(
    residuals: Floats, information: Floats, dispersion: Floats | float
) -> tuple[Floats, Floats]:
    """Of successive periods' gaps, with their sampling variances. NaN beside too small a period."""
    information = np.where(information >= dispersion, information, np.nan)
    variances = dispersion / information
    return np.diff(residuals / information, axis=0), variances[1:] + variances[:-1]


@dataclass(frozen=True)
class Noise:
    costs: Floats
    """By τ, period and view: -2 log likelihood of the difference that leads into the period."""
    counted: Floats
    """By period and view: 1 where there is such a difference."""
    fit_costs: Floats
    fit_count: int

    @classmethod
    def learn(
        cls, changes: Floats, variances: Floats, fit_changes: Floats, fit_variances: Floats
    ) -> Self:
        edge = np.zeros((1, changes.shape[1]))
        costs = np.pad(_costs(changes, variances), ((0, 0), (1, 1), (0, 0)))
        counted = np.concatenate([edge, ~np.isnan(changes), edge])
        of_fit = _costs(fit_changes[:, None], fit_variances[:, None]).sum(axis=1)
        return cls(costs, counted, of_fit, len(fit_changes))

    def of_view(self, view: int) -> Self:
        own = slice(view, view + 1)
        return type(self)(
            self.costs[:, :, own], self.counted[:, own], self.fit_costs, self.fit_count
        )

    def penalties(self, periods: Integers, inside: Floats) -> Floats:
        """By τ, start and view: how much less likely than the best τ, in units of z².

        A change at a start is no noise, so the difference that leads into its period is left out,
        and the next one too where the start is ``inside`` the period.
        """

        def others(terms: Floats) -> Floats:
            own = terms[..., periods, :] + inside[:, None] * terms[..., periods + 1, :]
            return np.asarray(terms.sum(axis=-2, keepdims=True) - own)

        rate = _PRIOR_RATE / (1 + (others(self.counted) + self.fit_count) / _PRIOR_DIFFERENCES)
        costs = others(self.costs) + self.fit_costs[:, None] + 2 * rate * TAUS[:, None, None]
        return np.asarray(costs - costs.min(axis=0))

    def estimate(self, view: int) -> float | None:
        if not self.counted[:, view].any() and not self.fit_count:
            return None
        return float(TAUS[(self.costs[:, :, view].sum(axis=1) + self.fit_costs[:, 0]).argmin()])


def _costs(changes: Floats, variances: Floats) -> Floats:
    known = ~np.isnan(changes)
    squares = np.where(known, changes**2, 0)
    variances = np.where(known, variances, 1)
    if len(squares):
        ranked = np.sort(np.where(known, squares, np.inf), axis=0)
        median = np.take_along_axis(ranked, known.sum(axis=0, keepdims=True) // 2 % len(ranked), 0)
        squares = np.minimum(squares, _WILD * (median / 0.455 + variances))  # the median of χ²
    spread = variances + 2 * TAUS[:, None, None] ** 2
    return np.asarray(_OVERLAP * known * (np.log(spread) + squares / spread))
