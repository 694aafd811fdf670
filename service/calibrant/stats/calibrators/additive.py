"""An additive logistic model: a smooth term for each feature, on top of the overall map's logit.

Each term is piecewise linear between quantiles. It may be left out, be a straight line, or bend a
little or a lot, and cross-validation chooses among these for each feature. To keep that quick, the
candidates are compared on a quadratic approximation of each fold's log loss.
"""

from dataclasses import dataclass
from math import comb, log

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from calibrant.maps.features import FeatureMap, Term
from calibrant.maps.segments import LEAST_SLOPE
from calibrant.numerics.arrays import Floats, chunks
from calibrant.numerics.links import expit, log_expit, logit
from calibrant.rows.features import Features
from calibrant.stats.calibrators.pooling import PoolingData

_LEVELS = np.array([0.005, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.995])
_LINE_RIDGE = 4.0
"""A priori, a feature's standard deviation moves the logit by about a half."""
_BEND_RIDGES = (np.inf, 100.0, 10.0, 1.0)
"""A term's shapes, from a straight line to the most flexible."""
_SLOPE_RIDGE = 4.0
_LEFT_OUT = -1
_STRAIGHT = 0
# In nats of held-out log loss: the cost of using any feature at all, and of each step in bending.
_ENTRY_COST = 1.0
_BEND_COST = 0.75


@dataclass(frozen=True)
class _Basis:
    """Functions of one feature, by their values at the knots: its lines, and then its bends."""

    knots: Floats
    at_knots: Floats
    lines: int
    has_blanks: bool

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "_Basis | None":
        """Build a feature's basis, with knots at its quantiles. None if it is always null."""
        known = ~np.isnan(values) & (weights > 0)
        if not known.any():
            return None
        x, w = values[known], weights[known]
        knots = np.unique(np.quantile(x, _LEVELS, weights=w, method="inverted_cdf"))
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-200]
        below = np.array([w[x < knot].sum() + w[x == knot].sum() / 2 for knot in knots]) / w.sum()
        ranks = ndtri(below.clip(1e-3, 1 - 1e-3))
        # A line in the feature suits some, and a line in its rank or its logit suits others.
        is_share = knots[0] >= 0 and knots[-1] <= 1
        lines = [knots - knots[0], logit(knots.clip(1e-4, 1 - 1e-4)) if is_share else ranks]
        bends = [np.abs(ranks - rank) for rank in ranks[1:-1]]
        at_knots = np.column_stack([*lines, *bends])
        means = np.array([np.average(np.interp(x, knots, f), weights=w) for f in at_knots.T])
        at_knots -= means
        for line in at_knots.T[: len(lines)]:
            line /= max(np.sqrt(np.average(np.interp(x, knots, line) ** 2, weights=w)), 1e-300)
        return cls(knots, at_knots, len(lines), bool(np.isnan(values).any()))

    def columns(self, values: Floats) -> list[Floats]:
        """Evaluate the basis at ``values``, plus a null indicator if the fit has nulls."""
        blank = np.isnan(values)
        functions = [np.where(blank, 0, np.interp(values, self.knots, f)) for f in self.at_knots.T]
        return functions + [blank * 1.0] * self.has_blanks

    def ridges(self, shape: int) -> list[float]:
        """List each column's ridge penalty for a term of this shape."""
        bends = self.at_knots.shape[1] - self.lines
        if shape == _LEFT_OUT:
            return [np.inf] * (self.lines + bends + self.has_blanks)
        ridges = [_LINE_RIDGE] * self.lines + [_BEND_RIDGES[shape]] * bends
        return ridges + [_LINE_RIDGE] * self.has_blanks

    def term(self, coefficients: Floats) -> Term:
        """Combine the basis functions, with these coefficients, into one stored term."""
        width = self.at_knots.shape[1]
        return Term(
            knots=self.knots,
            effects=(self.at_knots @ coefficients[:width]).clip(-1e3, 1e3),
            blank=float(coefficients[width]) if self.has_blanks else None,
        )


def fit_additive(
    data: PoolingData, features: Features, folds: NDArray[np.int8]
) -> tuple[FeatureMap, Floats] | None:
    """Fit the features' effects, and return their map and each row's held-out logit.

    None if no feature improves the held-out loss enough.
    """
    bases = {
        name: basis
        for name, values in sorted(features.columns.items())
        if (basis := _Basis.of(values, data.weights))
    }
    center = float(np.average(data.logits, weights=data.weights + 1e-300))
    design = np.column_stack(
        [
            np.ones(len(folds)),
            data.logits - center,
            *(c for name, basis in bases.items() for c in basis.columns(features.columns[name])),
        ]
    )
    model = _Model(design, data, folds, list(bases.values()))
    shapes = model.choose_shapes()
    if set(shapes) <= {_LEFT_OUT}:
        return None
    ridges = model.ridges(shapes)
    whole = model.fit(ridges, data.weights, np.zeros(len(ridges)))
    held_out = data.logits.copy()
    for k in np.unique(folds):
        coefficients = model.fit(ridges, data.weights * (folds != k), whole)
        held_out += (folds == k) * (design @ coefficients)
    widths = [len(basis.ridges(0)) for basis in bases.values()]
    parts = zip(bases.items(), shapes, np.split(whole[2:], np.cumsum(widths)[:-1]), strict=True)
    terms = {name: basis.term(part) for (name, basis), shape, part in parts if shape != _LEFT_OUT}
    slope = max(1 + whole[1], LEAST_SLOPE)
    return FeatureMap(slope=slope, shift=whole[0] - whole[1] * center, terms=terms), held_out


@dataclass(frozen=True)
class _Model:
    """The coefficients are a shift, a change of the score's slope, and those of each basis."""

    design: Floats
    data: PoolingData
    folds: NDArray[np.int8]
    bases: list[_Basis]

    def ridges(self, shapes: list[int]) -> Floats:
        """Return every coefficient's ridge penalty, given each feature's shape.

        An infinite penalty holds its coefficient at 0. If every feature is left out, the shift and
        the change of slope are held at 0 too.
        """
        of_terms = (r for basis, s in zip(self.bases, shapes, strict=True) for r in basis.ridges(s))
        of_score = [np.inf] * 2 if set(shapes) <= {_LEFT_OUT} else [_LINE_RIDGE, _SLOPE_RIDGE]
        return np.array([*of_score, *of_terms])

    def _logits(self, coefficients: Floats) -> Floats:
        return self.data.logits + self.data.offsets + self.design @ coefficients

    def _derivatives(self, coefficients: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The gradient of the log likelihood, and its information."""
        p = expit(self._logits(coefficients))
        spread = weights * p * (1 - p)
        information = np.zeros((len(coefficients),) * 2)
        for part in chunks(len(p), 20_000):
            rows = self.design[part][weights[part] > 0]
            information += rows.T @ (rows * spread[part][weights[part] > 0, None])
        return (weights * (self.data.labels - p)) @ self.design, information

    def fit(self, ridges: Floats, weights: Floats, start: Floats) -> Floats:
        """Fit the penalized coefficients by Newton's method with step halving.

        The score's slope stops at its lower limit.
        """
        free = np.isfinite(ridges)
        penalties = np.where(free, ridges, 0)

        def loss(coefficients: Floats) -> float:
            z = self._logits(coefficients)
            misfit = weights @ ((1 - self.data.labels) * z - log_expit(z))
            return float(misfit + penalties @ coefficients**2 / 2)

        coefficients = start
        current = loss(start)
        for _ in range(50):
            gradient, information = self._derivatives(coefficients, weights)
            step = _solve(information, penalties, gradient - penalties * coefficients, free)
            while (better := loss(coefficients + step)) > current and np.abs(step).max() > 1e-9:
                step /= 2
            coefficients = coefficients + step
            if coefficients[1] < LEAST_SLOPE - 1:
                coefficients[1] = LEAST_SLOPE - 1
                free[1] = False
                better = loss(coefficients)
            elif current - better < 1e-4:
                break
            current = better
        return coefficients

    def choose_shapes(self) -> list[int]:
        """Choose each feature's shape by greedy search on the held-out loss.

        Change the one shape that gains most, until none does. The search starts once from no
        features and once from all, since some features help only together.
        """
        weights = self.data.weights
        ridges = self.ridges([1] * len(self.bases))
        pilot = self.fit(ridges, weights, np.zeros(len(ridges)))
        by_fold = [
            self._derivatives(pilot, weights * (self.folds == k)) for k in np.unique(self.folds)
        ]
        gradient, information = (np.sum(terms, axis=0) for terms in zip(*by_fold, strict=True))

        def held_out_loss(shapes: list[int]) -> float:
            ridges = self.ridges(shapes)
            free = np.isfinite(ridges)
            loss = _prior_cost(shapes)
            for fold_gradient, fold_information in by_fold:
                others = information - fold_information
                target = others @ pilot + gradient - fold_gradient
                move = _solve(others, np.where(free, ridges, 0), target, free) - pilot
                loss += float(move @ fold_information @ move / 2 - fold_gradient @ move)
            return loss

        def descend(shapes: list[int]) -> list[int]:
            candidates = [shapes] + [
                [*shapes[:place], shape, *shapes[place + 1 :]]
                for place in range(len(shapes))
                for shape in range(_LEFT_OUT, len(_BEND_RIDGES))
            ]
            best = min(candidates, key=held_out_loss)
            return shapes if best == shapes else descend(best)

        ends = [descend([start] * len(self.bases)) for start in (_LEFT_OUT, _STRAIGHT)]
        return min(ends, key=held_out_loss)


def _prior_cost(shapes: list[int]) -> float:
    """Return -log of a choice's prior probability, up to a constant.

    Each number of features is equally likely (Scott and Berger 2010). So picking one feature out of
    many costs more than chance gains, while keeping all of a useful set costs nothing more.
    """
    used = [shape for shape in shapes if shape != _LEFT_OUT]
    return _ENTRY_COST * bool(used) + log(comb(len(shapes), len(used))) + _BEND_COST * sum(used)


def _solve(
    information: Floats, penalties: Floats, target: Floats, free: NDArray[np.bool_]
) -> Floats:
    """Solve the ridge-penalized system for the ``free`` coefficients, leaving the rest 0."""
    solution = np.zeros(len(target))
    system = (information + np.diag(penalties + 1e-12 * information.diagonal()))[np.ix_(free, free)]
    solution[free] = np.linalg.solve(system, target[free])
    return solution
