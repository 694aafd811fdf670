"""A monotone cubic spline on the logit scale, penalized towards a straight line."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import minimize

from calibrant.maps import Curve, KnotMap, Map, OneVsRest
from calibrant.numerics.arrays import Floats, dot, run_sums
from calibrant.numerics.links import expit, inside_unit_interval, log_expit
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.blend import as_knots
from calibrant.stats.calibrators.logistic import fit_platt
from calibrant.stats.calibrators.stepwise import in_score_order, per_class

_SPANS = 8
_POINTS = 2_000
_STIFFNESS = 2.0  # a normal prior of deviation 0.5 on each change of slope, relative to Platt's


class _Spline(Map):
    """A spline of Platt's logit, which goes on with slope 1 beyond its ends."""

    line: Curve
    knots: list[float]
    coefficients: list[float]

    def apply(self, scores: Floats) -> Floats:
        logits = self.line.logits(scores)
        inside = logits.clip(self.knots[0], self.knots[-1])
        bent = BSpline(self.knots, self.coefficients, 3)(inside)
        return inside_unit_interval(expit(bent + logits - inside))

    def accepts(self, n_classes: int) -> bool:
        return n_classes == 2

    def corners(self) -> Floats:
        return self.line.corners()


def fit_spline(cells: Cells) -> KnotMap | OneVsRest:
    """A monotone P-spline: logit p = Σ c B(z), with rising c (Eilers and Marx 1996)."""
    return per_class(lambda binary: as_knots(fit_smooth_spline(binary), binary), cells)


def fit_smooth_spline(cells: Cells) -> Map:
    """Fit the monotone spline to binary rows, without converting it to knots."""
    line = fit_platt(cells)
    scores, weights, positives = in_score_order(cells)
    starts = np.arange(0, len(scores), len(scores) // _POINTS + 1)
    logits = run_sums(weights * line.logits(scores).clip(-35, 35), starts)
    weights = run_sums(weights, starts)
    positives = run_sums(positives, starts)
    logits /= weights
    # Knots follow the information, and stay apart.
    rising = np.sort(logits)
    information = (weights * expit(logits) * expit(-logits))[np.argsort(logits)]
    shares = np.interp(
        np.linspace(0, information.sum(), _SPANS + 1), np.cumsum(information), rising
    )
    inner = 0.8 * np.append(shares[:-1], rising[-1]) + 0.2 * np.linspace(
        rising[0], rising[-1], _SPANS + 1
    )
    if np.diff(inner).min() < 1e-6:
        return line
    knots = np.pad(inner, 3, "edge")
    sites = np.convolve(knots[1:-1], np.ones(3) / 3, "valid")  # coefficients here give the line
    steps = np.tril(np.ones((len(sites),) * 2)) * np.diff(sites, prepend=sites[0] - 1)
    design = BSpline.design_matrix(logits.clip(knots[0], knots[-1]), knots, 3).toarray() @ steps
    unit = max(float(information.sum()), 1)

    def objective(parameters: Floats) -> tuple[float, Floats]:
        """Return the penalized loss and its gradient, for a level followed by slopes."""
        fitted = design @ parameters
        changes = np.diff(parameters[1:])
        loss = -dot(positives, log_expit(fitted)) - dot(weights - positives, log_expit(-fitted))
        gradient = design.T @ (weights * expit(fitted) - positives)
        gradient[1:] -= 2 * _STIFFNESS * np.diff(changes, prepend=0, append=0)
        gradient[1:] += 0.1 * (parameters[1:] - 1)  # keeps a separable fit finite
        prior = _STIFFNESS * dot(changes, changes) + 0.05 * float(
            np.square(parameters[1:] - 1).sum()
        )
        return (loss + prior) / unit, gradient / unit

    start = np.append(sites[0], np.ones(len(sites) - 1))
    bounds = [(-50, 50)] + [(0, 50)] * (len(sites) - 1)
    optimum = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10)
    return _Spline(line=line, knots=knots.tolist(), coefficients=(steps @ optimum.x).tolist())
