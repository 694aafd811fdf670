"""Logistic regression on a few features: a shift, a line, or a smooth curve."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq

from calibrant.numerics.arrays import Floats, chunks, dot
from calibrant.numerics.links import expit

_WARM_START_ROWS = 50_000
_KNOT_LEVELS = {  # by the least number of the rarer outcome
    100: (0.05, 0.275, 0.5, 0.725, 0.95),
    50: (0.05, 0.35, 0.65, 0.95),
    15: (0.1, 0.5, 0.9),
    0: (),
}
_RIDGE = 1e-4  # keeps the curve finite where a range of scores has one outcome only


def standardize(values: Floats, weights: Floats) -> tuple[float, float]:
    """The center and scale that make a fit blind to the units of ``values``."""
    low, high = float(values.min()), float(values.max())
    if high - low < 1e-90:
        return low, 1.0
    shares = weights / weights.sum()
    center = low + dot(values - low, shares)
    spread = np.sqrt(dot(np.square((values - center) / (high - low)), shares))
    return center, (high - low) * max(float(spread), 1e-9)


def fit_logistic(
    features: list[Floats], targets: Floats, weights: Floats, *, ridge: float = 0.0
) -> Floats:
    """Fit a weighted logistic regression, and return its coefficients, intercept last.

    Newton's method minimizes the total log loss + ridge |slopes|² / 2.
    """
    penalty = np.append(np.full(len(features), ridge), 0.0)

    def evaluate(coefficients: Floats) -> tuple[float, Floats, Floats]:
        loss = dot(penalty, coefficients**2) / 2
        gradient = penalty * coefficients
        information = np.diag(penalty)
        for rows in chunks(len(targets)):
            y = targets[rows]
            w = weights[rows]
            x = np.array([*(feature[rows] for feature in features), np.ones_like(y)])
            logits = coefficients @ x
            tail = np.exp(-np.abs(logits))
            likelier = 1 / (1 + tail)
            rarer = tail * likelier
            loss += dot(w, np.maximum(logits, 0) + np.log1p(tail) - y * logits)
            gradient += x @ (w * (np.where(logits > 0, likelier, rarer) - y))
            information += (x * (w * likelier * rarer)) @ x.T
        return loss, gradient, information

    coefficients = np.zeros(len(penalty))
    if len(targets) > _WARM_START_ROWS:  # a thinned fit leaves two or three steps on all rows
        thin = slice(None, None, 32)
        thinned = [feature[thin] for feature in features]
        coefficients = fit_logistic(thinned, targets[thin], weights[thin], ridge=1.0).clip(-20, 20)
    loss, gradient, information = evaluate(coefficients)
    for _ in range(100):
        step: Floats = np.linalg.lstsq(information, gradient)[0].astype(np.float64)
        if dot(step, gradient) < 1e-9:
            return coefficients - step
        for _ in range(30):
            trial = evaluate(coefficients - step)
            if trial[0] < loss:
                break
            step = step / 2
        else:
            break
        coefficients = coefficients - step
        loss, gradient, information = trial
    return coefficients


def fit_shift(logits: Floats, weights: Floats, rate: float) -> float:
    """Find the logit shift that makes the mean probability ``rate``, inside (0, 1)."""
    target = math.log(rate / (1 - rate))
    expected = rate * float(weights.sum())

    def excess(shift: float) -> float:
        return dot(weights, expit(logits + shift)) - expected

    # At these shifts, every probability is below the rate, or above it.
    low, high = target - float(logits.max()) - 1, target - float(logits.min()) + 1
    near = max(low, -2), min(high, 2)
    for bracket in (near, (low, high)):
        with suppress(ValueError):  # the root is outside
            return float(brentq(excess, *bracket, xtol=1e-10, maxiter=1_000, disp=False))
    return low if excess(low) > 0 else high


@dataclass(frozen=True)
class SmoothRate:
    """An event rate as a smooth function of x: a logistic restricted cubic spline."""

    center: float
    scale: float
    knots: Floats
    """On the standardized scale."""
    coefficients: Floats

    @classmethod
    def fit(cls, x: Floats, rates: Floats, sizes: Floats) -> Self:
        """Fit the curve to ``rates`` at ascending ``x``, each from ``sizes`` predictions."""
        center, scale = standardize(x, sizes)
        events = sizes * rates if sizes @ rates < sizes.sum() / 2 else sizes * (1 - rates)
        levels = next(
            quantiles for least, quantiles in _KNOT_LEVELS.items() if events.sum() >= least
        )
        # Half the mass follows the rarer outcome, whose scores would otherwise get no knot.
        mass = np.cumsum(sizes / sizes.sum() + events / max(events.sum(), 1e-100))
        knots = np.unique(x[mass.searchsorted(mass[-1] * np.array(levels))] - center) / scale
        knots = knots if len(knots) > 2 and knots[-1] - knots[0] > 1e-6 else knots[:0]
        features = cls(center, scale, knots, np.empty(0)).design(x)[:-1]
        return cls(center, scale, knots, fit_logistic(list(features), rates, sizes, ridge=_RIDGE))

    def design(self, x: Floats) -> Floats:
        """Return the spline basis at ``x``: a row for each coefficient, the intercept last.

        The spline is straight beyond its knots.
        """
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
