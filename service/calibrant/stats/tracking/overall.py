"""The level and slope of a stream: logit p = z + a + b (z - center), where z is the fit's logit.

(a, b) is a lasting part, which walks at random, plus a passing part, which fades. Nobody knows how
fast, so a Kalman filter runs for each point of a grid, and they are weighed by their likelihood.
"""

import math
from itertools import product

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from calibrant.numerics.arrays import Floats

WALKS = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)  # logits in a day
SWINGS = (0, 0.1, 0.2, 0.4, 0.8, 1.5)
MEMORY = 0.998
"""Of the weights, each period: a stream can change its habits."""

_GRID = [(0, 0, 0, 0)] + [
    point
    for point in product(WALKS, SWINGS, (0, 0.7), (0.15, 0.5))
    if point[1] or (point[0] and not point[2])
]
_WALK, _SWING, _ECHO, _SLOPE_SHARE = np.array(_GRID, np.float64).T
_SCALES = np.column_stack([np.ones(len(_GRID)), _SLOPE_SHARE**2])
_PRIOR = np.log(np.append(0.5, np.full(len(_GRID) - 1, 0.5 / (len(_GRID) - 1))))
_STALE_DAYS, _FIT_PERIODS = 30, 10  # what a fit's age and its own swings are taken to be
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_BOTH = np.hstack([np.eye(2), np.eye(2)])  # the state is the lasting (a, b), then the passing


class OverallFilter:
    def __init__(self, center: float, fit_variance: float, slope: float, shift: float) -> None:
        self._center = center
        self._evidence = np.zeros(len(_GRID))
        self._means = np.zeros((len(_GRID), 4))
        self._means[:, :2] = shift + (slope - 1) * center, slope - 1
        lasting = fit_variance + _STALE_DAYS * _WALK**2 + _SWING**2 / _FIT_PERIODS
        self._covariances = _diagonal(lasting * (_PRIOR[0] > _PRIOR), _SWING**2)
        self._moments = np.zeros(3)

    def learn_from_fit(self, changes: Floats, variances: Floats) -> None:
        """How the gap moved between the fit's own periods, without a word on which part lasts."""
        spread = variances[:, None] + 2 * _SWING**2 * (1 - _ECHO) + _WALK**2
        self._evidence -= (np.log(spread) + changes[:, None] ** 2 / spread).sum(axis=0) / 3

    @property
    def swing_variance(self) -> float:
        return float(softmax(self._evidence + _PRIOR) @ _SWING**2)

    def observe(
        self, days: float, steps: float, logits: Floats, rows: Floats, positives: Floats
    ) -> None:
        """One period's bins, so many ``days`` and usual periods after the last."""
        self._means, self._covariances = self._ahead(days, steps)
        design = np.array([np.ones(len(logits)), logits - self._center])
        pairs = (design[:, None] * design).reshape(4, -1).T
        prior = self._means @ _BOTH.T
        spread = _BOTH @ self._covariances @ _BOTH.T
        pull = np.zeros(
            prior.shape
        )  # the mode is prior + spread @ pull, and spread may be singular
        for _ in range(30):
            moved = np.matvec(spread, pull)
            fitted = logits + (prior + moved) @ design
            p = expit(fitted)
            curvature = ((rows * p * (1 - p)) @ pairs).reshape(-1, 2, 2)
            damped = np.eye(2) + curvature @ spread
            target = (positives - rows * p) @ design.T + np.matvec(curvature, moved)
            change = np.matvec(np.linalg.inv(damped), target) - pull
            reach = np.abs(np.matvec(spread, change)) @ (1, 2)
            if reach.max() < 1e-3:
                break
            pull += change / np.maximum(reach, 1)[:, None]
        likelihood = log_expit(fitted) @ rows - fitted @ (rows - positives)
        likelihood -= (np.vecdot(moved, pull) + np.log(np.linalg.det(damped))) / 2
        self._evidence = MEMORY * self._evidence + likelihood - likelihood.max()

        gain = self._covariances @ _BOTH.T
        self._means = self._means + np.matvec(gain, pull + change / np.maximum(reach, 1)[:, None])
        left = self._covariances - gain @ np.linalg.solve(damped, curvature) @ gain.mT
        self._covariances = (left + left.mT) / 2  # or rounding would grow with every period
        information = rows * (p * (1 - p))[self._evidence.argmax()]
        self._moments = 0.9 * self._moments + [information @ logits**k for k in range(3)]

    @property
    def usual_logits(self) -> Floats:
        """A standard deviation below and above the mean of the recent rows that tell most."""
        _, mean, square = self._moments / max(self._moments[0], 1e-300)
        return np.asarray(mean + np.array([-1, 1]) * math.sqrt(max(square - mean**2, 0.01)))

    def forecast(self, days: float, steps: float) -> tuple[float, float]:
        """The slope and shift of the mean probability, which is milder than that of the mean."""
        means, covariances = self._ahead(days, steps)
        logits = self.usual_logits
        design = np.column_stack([np.ones(2), logits - self._center]) @ _BOTH
        centers = logits + means @ design.T
        spreads = np.sqrt(np.einsum("ki,gij,kj->gk", design, covariances, design).clip(0))
        each = expit(centers[..., None] + spreads[..., None] * _NODES) @ _NODE_WEIGHTS
        mean = softmax(self._evidence + _PRIOR) @ each / _NODE_WEIGHTS.sum()
        low, high = logit(mean.clip(1e-12, 1 - 1e-12))
        slope = float(np.clip((high - low) / (logits[1] - logits[0]), 0.05, 20))
        return slope, float((low + high - slope * logits.sum()) / 2)

    def _ahead(self, days: float, steps: float) -> tuple[Floats, Floats]:
        kept = _ECHO**steps
        decay = np.column_stack([np.ones((len(kept), 2)), kept, kept])
        added = _diagonal(days * _WALK**2, _SWING**2 * (1 - kept**2))
        return self._means * decay, self._covariances * decay[:, None] * decay[:, :, None] + added


def _diagonal(lasting: Floats, passing: Floats) -> Floats:
    variances = np.hstack([lasting[:, None] * _SCALES, passing[:, None] * _SCALES])
    return np.asarray(variances[:, :, None] * np.eye(4))
