"""Two calibration errors that need no bins."""

import numpy as np
from scipy.fft import dct, idct
from scipy.optimize import brentq

from calibrant.numerics.arrays import chunks, dot
from calibrant.stats.metrics.outcomes import Outcomes

_MMCE_WIDTH = 0.4
_CELLS = 2_048
_NARROWEST = 1 / _CELLS


def mmce(outcomes: Outcomes) -> float:
    """Return the maximum mean calibration error (Kumar et al. 2018).

    It is √ Σ rᵢ rⱼ exp(-|pᵢ - pⱼ| / 0.4), with r = w (y - p) / Σw.

    In sorted order the kernel is a product of one factor a row, so a running sum does it.
    """
    factors = np.exp(outcomes.predicted / _MMCE_WIDTH)
    residuals = outcomes.residuals
    below = np.cumsum(residuals * factors)
    square = 2 * dot(residuals / factors, below) - dot(residuals, residuals)
    return float(np.sqrt(max(square, 0)) / outcomes.total)


def smooth_ece(outcomes: Outcomes) -> float:
    """The integral of |smoothed residual|, at the bandwidth that equals it (Błasiok, Nakkiran).

    A Gaussian reflected at 0 and 1 damps each cosine wave on [0, 1] by a known factor, so one
    cosine transform of the residuals serves every bandwidth.
    """
    grid = np.zeros(_CELLS)
    for rows in chunks(len(outcomes.predicted)):
        position = (outcomes.predicted[rows] * _CELLS - 0.5).clip(0, _CELLS - 1)
        cells = np.minimum(position.astype(np.int64), _CELLS - 2)
        residuals = outcomes.residuals[rows]
        spill = np.bincount(cells, residuals * (position - cells), minlength=_CELLS)
        grid += np.bincount(cells, residuals, minlength=_CELLS) - spill + np.roll(spill, 1)
    waves = dct(grid / outcomes.total)
    decay = -0.5 * (np.pi * np.arange(_CELLS)) ** 2

    def error(bandwidth: float) -> float:
        return float(np.abs(idct(waves * np.exp(decay * bandwidth**2))).sum())

    if error(_NARROWEST) <= _NARROWEST:
        return error(_NARROWEST)
    return float(brentq(lambda width: error(width) - width, _NARROWEST, 1.001, xtol=1e-9))
