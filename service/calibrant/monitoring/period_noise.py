"""How far calibration moves from one period to the next, without any lasting change.

A period's gap is a lasting level, plus sampling noise, plus period noise. Period noise follows an
AR(1) process, because weather comes in spells and a business day can straddle two UTC days. Its
size τ is the long-run standard deviation: the mean of n periods has a variance of about τ² / n.

The likelihood of τ and of the correlation comes from Haar contrasts, which compare the mean of k
periods with that of the k before them. They are nearly independent, and a lasting shift touches
only those that straddle it (Percival and Walden 2000, chapter 8).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import toeplitz

from calibrant.numerics.arrays import Floats, Integers

TAUS = np.append(0, np.geomspace(0.015, 4, 35))
_CORRELATIONS = np.array([0, 0.35, 0.6, 0.8])
_SCALES = np.array([1, 2, 4, 8])
_NOTICEABLE = 0.15  # in logits
_PERIODS = 180
"""The noise is learned from this many of the newest."""
_BREAK = 16
"""A difference whose square is this many times the typical one is a break, and no noise."""
# With few periods, τ is presumed small: an exponential prior of this rate, which fades.
_PRIOR_RATE = 40
_PRIOR_DIFFERENCES = 3


def _contrast_variance(scale: int, correlation: float) -> float:
    """The variance of a Haar contrast of 2 × ``scale`` periods of AR(1) noise, for τ = 1."""
    weights = np.repeat([-1, 1], scale) / scale
    covariances = toeplitz(correlation ** np.arange(2 * scale))
    return float(weights @ covariances @ weights * (1 - correlation) / (1 + correlation))


_VARIANCES = np.array([[_contrast_variance(k, rho) for k in _SCALES] for rho in _CORRELATIONS])
_NOISE = (_VARIANCES[:, None] * TAUS[:, None] ** 2)[..., None, None]
"""By correlation, τ and scale, with room for the axes of the start and the view."""
# Akaike's price for one more parameter.
_CORRELATION_COSTS = 2.0 * (_CORRELATIONS > 0)[:, None, None, None]


class Contrasts(NamedTuple):
    """Weighted sums over contrasts. A contrast of thin periods has a low weight."""

    weights: Floats
    squared_weights: Floats
    squares: Floats
    variances: Floats
    """From sampling alone."""

    @property
    def effective(self) -> Floats:
        return self.weights**2 / np.maximum(self.squared_weights, 1e-12)

    def costs(self) -> Floats:
        """-2 log likelihood, by correlation, τ, start and view."""
        weights = np.maximum(self.weights, 1e-9)
        spread = np.maximum(self.variances / weights, 1e-15) + _NOISE
        # The contrasts overlap: about one in 2k is independent of the others.
        independent = np.where(self.weights > 1e-6, self.effective, 0) / (
            2 * _SCALES[:, None, None]
        )
        terms = np.log(spread) + self.squares.clip(0) / weights / spread
        return np.asarray((independent * terms).sum(axis=2))


def _contrasts(changes: Floats, variances: Floats) -> Floats:
    """Compute the terms of `Contrasts` from successive differences of the periods' gaps.

    The result is by term, scale, last difference and view.
    """
    known = ~np.isnan(changes)
    changes = np.where(known, changes, 0)
    variances = np.where(known, variances, 1)
    terms = np.zeros((4, len(_SCALES), *changes.shape))
    if not len(changes):
        return terms
    ranked = np.sort(np.where(known, changes**2, 1e9), axis=0)
    middle = known.sum(axis=0, keepdims=True) // 2 % len(ranked)
    typical = np.take_along_axis(ranked, middle, 0) / 0.455  # the median of χ²
    most = _BREAK * (typical + variances)
    # A break counts once, capped. The longer contrasts see the series with the break spliced out.
    start = np.zeros((1, changes.shape[1]))
    gaps = np.concatenate([start, changes * (changes**2 < most)]).cumsum(axis=0)
    running = np.concatenate([start, gaps]).cumsum(axis=0)
    running_variances = np.concatenate([start, variances]).cumsum(axis=0)
    running_unknown = np.concatenate([start, ~known]).cumsum(axis=0)
    for row, k in enumerate(_SCALES[len(changes) >= 2 * _SCALES - 1]):
        width = 2 * k - 1
        squares = ((running[2 * k :] - 2 * running[k:-k] + running[: -2 * k]) / k) ** 2
        if k == 1:
            squares = np.minimum(changes**2, most)
        sampling = (running_variances[width:] - running_variances[:-width]).clip(1e-15) / (
            width * k
        )
        is_whole = running_unknown[width:] == running_unknown[:-width]
        weights = is_whole / (1 + k * sampling / np.maximum(typical, variances.min(axis=0))) ** 2
        terms[:, row, width - 1 :] = weights, weights**2, weights * squares, weights * sampling
    return terms


@dataclass(frozen=True)
class FitNoise:
    """What the periods of a fit with timestamps say about τ."""

    costs: Floats
    differences: int
    day_to_day: Floats
    """The sum over its successive differences of their squares, less their sampling variances."""

    @classmethod
    def of(cls, changes: Floats, variances: Floats) -> Self:
        sums = Contrasts(*_contrasts(changes[:, None], variances[:, None]).sum(2, keepdims=True))
        return cls(sums.costs(), len(changes), _excess(sums)[0])


def _excess(sums: Contrasts) -> Floats:
    """The part of the squared day-to-day differences that sampling noise cannot explain."""
    excess = (sums.squares - sums.variances) / np.maximum(sums.weights, 1e-9)
    return np.asarray(excess[0] * sums.effective[0])


@dataclass(frozen=True)
class Noise:
    running: Floats
    """The running totals of `Contrasts`, by scale, difference and view."""
    skipped: int
    """How many older differences they leave out."""
    fit: FitNoise

    @classmethod
    def learn(cls, changes: Floats, variances: Floats, fit: FitNoise) -> Self:
        terms = _contrasts(changes[-_PERIODS:], variances[-_PERIODS:])
        running = np.zeros((*terms.shape[:2], terms.shape[2] + 1, terms.shape[3]))
        terms.cumsum(axis=2, out=running[:, :, 1:])
        return cls(running, max(len(changes) - _PERIODS, 0), fit)

    def of_view(self, view: int) -> Self:
        return replace(self, running=self.running[..., view : view + 1])

    @property
    def day_to_day(self) -> Floats:
        """For each view, the standard deviation that successive differences alone suggest."""
        return np.asarray(self._day_to_day(Contrasts(*self.running[:, :, -1:]))[0])

    def _day_to_day(self, sums: Contrasts) -> Floats:
        effective = np.maximum(sums.effective[0] + self.fit.differences, 1)
        return np.asarray(np.sqrt((_excess(sums) + self.fit.day_to_day).clip(0) / (2 * effective)))

    @property
    def is_known(self) -> bool:
        return bool(self.fit.differences or self.running[0, 0, -1, 0])

    def costs(self, periods: Integers, inside: Integers) -> Floats:
        """-2 log likelihood by τ, start and view, if a change began in these periods.

        The change is no noise, so the contrasts that straddle it are left out. One that begins
        ``inside`` a period touches the next difference too.
        """
        size = self.running.shape[2] - 1
        first = periods - 1 - self.skipped
        last = first + inside + 2 * _SCALES[:, None, None] - 2
        scales = np.arange(len(_SCALES))[:, None, None]
        views = np.arange(periods.shape[1])
        straddling = self.running[:, scales, (last + 1).clip(0, size), views]
        straddling -= self.running[:, scales, first.clip(0, size), views]
        sums = Contrasts(*(self.running[:, :, -1:] - straddling * ((periods > 0) | (inside > 0))))
        rate = _PRIOR_RATE / (1 + (sums.effective[0] + self.fit.differences) / _PRIOR_DIFFERENCES)
        costs = sums.costs() + self.fit.costs + _CORRELATION_COSTS + 2 * rate * TAUS[:, None, None]
        likeliest = costs.min(axis=1, keepdims=True).argmin(axis=0, keepdims=True)
        # A short series understates its correlation, so where days differ it may be stronger.
        days_differ = self._day_to_day(sums) > _NOTICEABLE
        stronger = np.minimum(likeliest + days_differ, len(_CORRELATIONS) - 1)
        either = (np.take_along_axis(costs, k, 0)[0] for k in (likeliest, stronger))
        return np.asarray(np.minimum(*either))
