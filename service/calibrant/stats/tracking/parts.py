"""The lasting shift of each segment, class or label, beside the overall level.

As for the whole, a filter runs for each point of a grid. The parts pool what they learn of the
grid, so that one odd segment among many quiet ones needs more evidence.
"""

from itertools import product

import numpy as np
from scipy.special import softmax

from calibrant.numerics.arrays import Floats
from calibrant.stats.tracking.overall import MEMORY

_GRID = list(product((0, 0.01, 0.03, 0.1), (0, 0.3), (0, 0.1, 0.3, 0.8)))
_WALK, _START, _SWING = np.array(_GRID, np.float64).T[:, :, None]
_STILL = (_WALK == 0) & (_START == 0)
_PRIOR = np.where(_STILL, 0.8 / _STILL.sum(), 0.2 / (~_STILL).sum())
_PRIOR_PARTS = 4


class PartFilter:
    def __init__(self, shifts: Floats) -> None:
        self._means = np.tile(shifts, (len(_GRID), 1))
        self._variances = np.tile(_START**2, len(shifts))
        self._evidence = np.zeros(self._means.shape)
        self._seen = np.zeros(len(shifts), bool)

    def observe(self, days: float, shifts: Floats, information: Floats) -> None:
        """What one period shows of each part's shift. A part without rows has no information."""
        self._variances += days * _WALK**2
        precision = information / (1 + information * (self._variances + _SWING**2))
        surprise = shifts - self._means
        likelihood = np.log1p(information * (self._variances + _SWING**2)) + precision * surprise**2
        self._evidence = MEMORY * self._evidence - likelihood / 2
        self._means += self._variances * precision * surprise
        self._variances -= self._variances**2 * precision
        self._seen |= information > 0

    def forecast(self) -> Floats:
        alone = softmax(self._evidence + np.log(_PRIOR), axis=0)
        pooled = alone[:, self._seen].sum(axis=1, keepdims=True) + _PRIOR_PARTS * _PRIOR
        return np.asarray(
            (softmax(self._evidence + np.log(pooled), axis=0) * self._means).sum(axis=0)
        )
