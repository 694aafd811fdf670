"""Partial pooling: a logistic regression on top of given logits, with a random effect a value.

Each term has a normal prior whose variance comes from the marginal likelihood (Laplace's
approximation, with MacKay's update). So a large value gets its own correction, a small one borrows
from the rest, and a term without effect is dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import add
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from calibrant.numerics.arrays import Booleans, Floats, Integers, dot, mean
from calibrant.numerics.links import expit, log_expit

Sparse: TypeAlias = Any
SHIFT, SLOPE, BEND = range(3)
_START_PRECISION = 10.0
_LEAST_PRECISION = 0.1
_LEAST_EVIDENCE = 1.5  # in log marginal likelihood, for a term to stay
_LEAST_GAIN = 2.0  # in held-out log likelihood, for the optional terms to stay
_OPTIONAL_CELLS = 200_000


@dataclass(frozen=True)
class Factor:
    codes: Integers
    """Each row's value, or -1."""
    size: int
    features: tuple[int, ...] = (SHIFT, SLOPE, BEND)
    optional: bool = False
    """Optional factors, and all bends, are kept only if cross-validation favors them."""


@dataclass(frozen=True)
class PoolingData:
    logits: Floats
    """What the effects are added to."""
    offsets: Floats
    """What the way in which the rows were sampled adds to each logit. It is never served."""
    labels: Floats
    weights: Floats
    """On the scale of evidence: 1 for an independent row."""


@dataclass(frozen=True)
class Pooled:
    center: float
    effects: list[Floats]
    """For each factor, a row a value: the shift, and the changes of slope below and above."""
    errors: list[Floats]
    """The posterior standard deviation of each shift."""
    held_out: Floats
    """Each row's logit, from effects that were fitted without its fold."""


def pool(observed: PoolingData, folds: NDArray[np.int8], factors: list[Factor]) -> Pooled:
    """Fit a logistic mixed model: logit p = z + Σ effects, each with a normal prior.

    The priors' variances are fitted by empirical Bayes (MacKay 1992).
    """
    model = _Model(observed, folds, factors)
    theta = np.zeros(model.size)
    precisions = np.full(len(model.terms), _START_PRECISION)
    for _ in range(2):
        curvature, gradient = model.expand(theta, by_fold=False)[0]
        precisions = np.minimum(precisions, 1e3)
        aim, precisions = model.solve(curvature, gradient, theta, precisions, prune=False)
        theta = model.converge(curvature, theta, precisions, aim)

    # Around this point the likelihood is nearly quadratic, so each fold costs one linear solve.
    by_fold = model.expand(theta, by_fold=True)
    curvature, gradient = (reduce(add, parts) for parts in zip(*by_fold, strict=True))
    variants = [np.where(model.optional, np.inf, precisions), precisions][
        : 1 + model.optional.any()
    ]
    trials = []
    for start in variants:
        held_out = model.logits.copy()
        for fold, (fold_curvature, fold_gradient) in enumerate(by_fold):
            rest = curvature - fold_curvature, gradient - fold_gradient
            rows = model.folds == fold
            held_out[rows] = model.predict(model.solve(*rest, theta, start)[0], rows)
        trials.append(held_out)
    losses = [model.loss(held_out) for held_out in trials]
    best = int(losses[-1] < losses[0] - _LEAST_GAIN)
    aim, precisions = model.solve(curvature, gradient, theta, variants[best])
    theta = model.converge(
        curvature, theta * np.isfinite(precisions)[model.term_of], precisions, aim
    )
    errors = 1 / np.sqrt(curvature.diagonal() + precisions[model.term_of])
    return Pooled(model.center, *model.by_factor(theta, errors), trials[best] - observed.offsets)


class _Model:
    """Rows that share all their values and their fold form a cell, and are summed first."""

    def __init__(
        self, observed: PoolingData, folds: NDArray[np.int8], factors: list[Factor]
    ) -> None:
        logits = observed.logits
        self.logits = logits + observed.offsets
        self.labels = observed.labels
        self.weights = observed.weights
        self.folds = folds
        information = self.weights * expit(self.logits) * expit(-self.logits) + 1e-300
        self.center = mean(logits, information)
        self.scale = max(float(np.sqrt(mean((logits - self.center) ** 2, information))), 1e-3)
        t = (logits - self.center) / self.scale
        self.typical = mean(np.abs(t), information)
        self.features = [np.ones(len(t)), t, np.abs(t) - self.typical]

        self.cells, firsts = _cells(folds, factors)
        self.cell_folds = folds[firsts]
        self.factors = factors
        self.terms = [
            (index, feature)
            for feature in (SHIFT, SLOPE, BEND)
            for index, factor in enumerate(factors)
            if feature in factor.features
            and (len(firsts) <= _OPTIONAL_CELLS or not (factor.optional or feature == BEND))
        ]
        self.optional = np.array([factors[i].optional or f == BEND for i, f in self.terms])
        self.term_of = np.arange(len(self.terms)).repeat([factors[i].size for i, _ in self.terms])
        self.size = len(self.term_of)
        members = [_indicators(factor.codes[firsts], factor.size) for factor in factors]
        self.designs: dict[int, Sparse] = {
            feature: sparse.hstack([members[i] for i, f in self.terms if f == feature], "csr")
            for feature in sorted({feature for _, feature in self.terms})
        }
        self.cuts = np.cumsum([design.shape[1] for design in self.designs.values()])[:-1]

    def predict(self, theta: Floats, rows: slice | Booleans = slice(None)) -> Floats:
        """Return the logits of these rows under the effects ``theta``."""
        logits = self.logits[rows].copy()
        cells = self.cells[rows]
        for (feature, design), part in zip(
            self.designs.items(), np.split(theta, self.cuts), strict=True
        ):
            logits += (design @ part)[cells] * self.features[feature][rows]
        return logits

    def loss(self, logits: Floats) -> float:
        return -dot(self.weights, log_expit((2 * self.labels - 1) * logits))

    def gradient(self, residuals: Floats) -> Floats:
        return np.concatenate([d.T @ self._sum(residuals, f) for f, d in self.designs.items()])

    def expand(self, theta: Floats, *, by_fold: bool) -> list[tuple[Sparse, Floats]]:
        """The log likelihood's curvature and gradient, for each fold or for all rows."""
        p = expit(self.predict(theta))
        residuals = self.weights * (self.labels - p)
        information = self.weights * p * (1 - p)
        sums = {feature: self._sum(residuals, feature) for feature in self.designs}
        pairs = combinations_with_replacement(self.designs, 2)
        moments = {(f, g): self._sum(information * self.features[f], g) for f, g in pairs}
        expansions = []
        for fold in range(self.cell_folds.max() + 1) if by_fold else [None]:
            members = slice(None) if fold is None else np.flatnonzero(self.cell_folds == fold)
            designs = {feature: design[members] for feature, design in self.designs.items()}
            transposed = {feature: design.T.tocsr() for feature, design in designs.items()}
            upper = {
                (f, g): transposed[f] @ (sparse.diags_array(m[members]) @ designs[g])
                for (f, g), m in moments.items()
            }
            blocks = [[upper[f, g] if f <= g else upper[g, f].T for g in designs] for f in designs]
            gradient = np.concatenate([transposed[f] @ sums[f][members] for f in designs])
            expansions.append((sparse.block_array(blocks, format="csr"), gradient))
        return expansions

    def solve(
        self,
        curvature: Sparse,
        gradient: Floats,
        around: Floats,
        precisions: Floats,
        *,
        prune: bool = True,
    ) -> tuple[Floats, Floats]:
        """Estimate the effects and each term's prior precision, on the quadratic model.

        With ``prune``, a term with too little evidence gets infinite precision, which drops it.
        """
        target = gradient + curvature @ around
        diagonal = curvature.diagonal().clip(0)
        theta = around
        for turn in range(9):
            penalties = precisions[self.term_of]
            theta = _solve(curvature, penalties, target, theta)
            if turn == 8:
                break
            finite = np.where(np.isfinite(penalties), penalties, 1e30)
            settled = np.bincount(self.term_of, diagonal / (diagonal + finite))
            if prune and turn == 7:
                gains = theta**2 * (diagonal + finite) - np.log1p(diagonal / finite)
                weak = np.bincount(self.term_of, gains) / 2 < _LEAST_EVIDENCE
                precisions = np.where(weak, np.inf, precisions)
            else:
                updated = (settled + 1e-9) / (np.bincount(self.term_of, theta**2) + 1e-18)
                precisions = np.where(
                    np.isfinite(precisions), updated.clip(_LEAST_PRECISION), np.inf
                )
        return theta, precisions

    def converge(self, curvature: Sparse, theta: Floats, precisions: Floats, aim: Floats) -> Floats:
        """Descend on the true objective, first towards ``aim``, with the curvature held fixed."""
        penalties = precisions[self.term_of]
        finite = np.where(np.isfinite(penalties), penalties, 0)

        def objective(point: Floats) -> tuple[float, Floats]:
            logits = self.predict(point)
            return self.loss(logits) + dot(finite, point**2) / 2, logits

        value = objective(theta)[0]
        for _ in range(20):
            for share in (1, 0.5, 0.2, 0.05, 0.01):
                trial, logits = objective(point := theta + share * (aim - theta))
                if trial < value:
                    break
            else:
                break
            theta, value, gain = point, trial, value - trial
            if gain < max(0.5, 0.02 * self.size):
                break
            gradient = self.gradient(self.weights * (self.labels - expit(logits)))
            aim = _solve(curvature, penalties, gradient + curvature @ theta, theta)
        return theta

    def by_factor(self, theta: Floats, errors: Floats) -> tuple[list[Floats], list[Floats]]:
        """Unpack ``theta`` into each factor's shifts and slopes, and the shifts' errors."""
        tables = [np.zeros((2, 3, factor.size)) for factor in self.factors]
        for term, (index, feature) in enumerate(self.terms):
            tables[index][:, feature] = theta[self.term_of == term], errors[self.term_of == term]
        effects = [
            np.column_stack(
                [a - self.typical * c, (b - c) / self.scale, (b + c) / self.scale]
            ).clip(-1e3, 1e3)
            for (a, b, c), _ in tables
        ]
        return effects, [
            np.hypot(deviations[SHIFT], self.typical * deviations[BEND]) for _, deviations in tables
        ]

    def _sum(self, values: Floats, feature: int) -> Floats:
        """Sum ``values`` times one feature over the rows of each cell."""
        terms = values if feature == SHIFT else values * self.features[feature]
        return np.asarray(np.bincount(self.cells, terms), np.float64)


def _cells(folds: NDArray[np.int8], factors: Sequence[Factor]) -> tuple[Integers, Integers]:
    """Group rows by fold and factor values. Return each row's cell, and a row of each cell."""
    keys = folds.astype(np.int64)
    size = int(folds.max()) + 1
    # An optional factor's values follow from those of the other factors.
    for factor in (factor for factor in factors if not factor.optional):
        if size * (factor.size + 1) > 2**62:
            keys, size = np.unique(keys, return_inverse=True)[1], len(keys)
        keys = keys * (factor.size + 1) + factor.codes + 1
        size = size * (factor.size + 1)
    if size <= 4 * len(keys):
        cells = (np.cumsum(np.bincount(keys, minlength=size) > 0) - 1)[keys]
    else:
        cells = np.unique(keys, return_inverse=True)[1]
    firsts = np.empty(cells.max() + 1, np.int64)
    firsts[cells] = np.arange(len(cells))
    return cells, firsts


def _indicators(codes: Integers, size: int) -> Sparse:
    """One-hot encode the codes as a sparse matrix. A code of -1 gives a row of zeros."""
    known = codes >= 0
    starts = np.append(0, np.cumsum(known))
    return sparse.csr_array((np.ones(starts[-1]), codes[known], starts), (len(codes), size))


def _solve(curvature: Sparse, penalties: Floats, target: Floats, start: Floats) -> Floats:
    """Solve the penalized system by conjugate gradients, scaled to a unit diagonal.

    An infinite penalty holds an effect at 0.
    """
    free = np.isfinite(penalties)
    finite = np.where(free, penalties, 0)
    units = free / np.sqrt(curvature.diagonal().clip(0) + finite + ~free)

    def product(scaled: Floats) -> Floats:
        point = units * scaled
        result: Floats = units * (curvature @ point + finite * point)
        return result

    operator = LinearOperator(curvature.shape, product, dtype=np.float64)
    guess = np.divide(start, units, out=np.zeros(len(units)), where=free)
    scaled = cg(operator, units * target, guess, rtol=1e-9, atol=0.05, maxiter=200)[0]
    solution: Floats = units * scaled
    return solution
