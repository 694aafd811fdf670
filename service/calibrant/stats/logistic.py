"""Logistic regression on one or two features, by Newton's method."""

import math

import numpy as np

from calibrant.numerics.arrays import Floats, chunks, dot
from calibrant.numerics.links import expit

_WARM_START_ROWS = 50_000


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
    """The coefficients, intercept last, of least total log loss + ridge |slopes|² / 2."""
    penalty = np.append(np.full(len(features), ridge), 0.0)

    def evaluate(coefficients: Floats) -> tuple[float, Floats, Floats]:
        loss = dot(penalty, coefficients**2) / 2
        gradient, information = penalty * coefficients, np.diag(penalty)
        for rows in chunks(len(targets)):
            y, w = targets[rows], weights[rows]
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
    """What to add to the logits for their mean probability to be ``rate``, inside (0, 1)."""
    target, total = math.log(rate / (1 - rate)), float(weights.sum())
    low, high = target - float(logits.max()), target - float(logits.min())
    shift = min(max(0, low), high)
    for _ in range(1_000):  # Newton's method, with bisection where it leaves the bracket
        probabilities = expit(logits + shift)
        expected = weights * probabilities
        gap = rate * total - float(expected.sum())
        low, high = (shift, high) if gap > 0 else (low, shift)
        step = gap / max(dot(expected, 1 - probabilities), 1e-200)
        if abs(step) < 1e-6:
            return shift + step
        if high - low < 1e-12 * (1 + abs(shift)):
            break
        shift = shift + step if low < shift + step < high else (low + high) / 2
    return shift
