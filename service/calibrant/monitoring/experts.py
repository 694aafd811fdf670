"""Prediction with expert advice: the mixture of discounted fits that tracking serves.

An expert is a fit on past days that forgets with one half-life, offered at a share of its size.
"No change" is an expert too. Each is weighted by the loss that it would really have had, with the
learning rate of AdaHedge (de Rooij et al. 2014).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from calibrant.numerics.arrays import Floats

_HALF_LIVES = np.array([1, 3, 10, 30, 100, 300, 3_000])
HALF_LIVES = np.tile(_HALF_LIVES, 2)
"""In days. There are two fits for each: one forgets everything at a retrain, and one does not."""
OUTLIVES_A_RETRAIN = np.arange(len(HALF_LIVES)) >= len(_HALF_LIVES)
RIDGE = 10
"""Pulls each fit toward no change, as this much information would."""
_SHARES = np.array([0.25, 0.5, 1])
_OF_FITS = np.tile(np.where(OUTLIVES_A_RETRAIN, 0.1, 0.9), len(_SHARES))
_LOG_PRIOR = np.log(np.append(1, _OF_FITS / _OF_FITS.sum()))[:, None]
"""No change has half."""
_MEMORY = 0.995
"""Of past losses, each day."""


def offered(fits: Floats) -> Floats:
    """Every expert's forecast, from each fit's. The first is no change."""
    return np.concatenate([0 * fits[:1], *(share * fits for share in _SHARES)])


@dataclass(frozen=True)
class Weights:
    """The experts' record on each of several quantities."""

    losses: Floats
    """By expert and quantity."""
    variance: Floats
    """How far the experts' daily losses have differed from the mixture's."""

    @classmethod
    def start(cls, quantities: int) -> Self:
        return cls(np.zeros((len(_LOG_PRIOR), quantities)), np.zeros(quantities))

    def shares(self, delay_days: float) -> Floats:
        """Each expert's weight in the mixture.

        Forecasts that overlap in time err together, so a label delay slows the learning.
        """
        rate = np.sqrt(np.log(len(_LOG_PRIOR)) / ((1 + delay_days) * self.variance + 1e-9))
        logs = _LOG_PRIOR - np.minimum(rate, 1) * self.losses
        shares = np.exp(logs - logs.max(axis=0))
        return np.asarray(shares / shares.sum(axis=0))

    def after(self, losses: Floats, days: float, delay_days: float) -> Self:
        """Add one day's losses to the record, which has faded for so many ``days``."""
        shares = self.shares(delay_days)
        regrets = losses - (shares * losses).sum(axis=0)
        kept = _MEMORY**days
        variance = kept * self.variance + (shares * regrets**2).sum(axis=0)
        return type(self)(kept * self.losses + regrets, variance)


def fit_lines(bins: Floats, center: float, start: Floats, ridge: float) -> Floats:
    """Logistic regressions logit p = z + a + b (z - center), by a few steps of Newton's method.

    ``bins`` has the rows, the positives and the sum of z, each by fit and bin. Returns a and b.
    """
    rows, positives, sums = bins
    logits = sums / np.maximum(rows, 1e-300)
    x = logits - center
    a, b = start.T
    for _ in range(12):
        p = expit(logits + a[:, None] + b[:, None] * x)
        residuals = positives - rows * p
        information = rows * p * (1 - p)
        aa = information.sum(axis=1) + ridge
        ab = np.vecdot(information, x)
        bb = np.vecdot(information, x * x) + ridge
        along_a = residuals.sum(axis=1) - ridge * a
        along_b = np.vecdot(residuals, x) - ridge * b
        step = np.array([bb * along_a - ab * along_b, aa * along_b - ab * along_a]) / (
            aa * bb - ab**2
        )
        size = np.abs(step[0]) + 3 * np.abs(step[1])
        step /= np.maximum(size, 1)
        a = a + step[0]
        b = b + step[1]
        if size.max() < 0.05:
            break
    return np.column_stack([a, b])
