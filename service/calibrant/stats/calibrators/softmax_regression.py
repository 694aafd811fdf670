"""Multinomial logistic regression on logits, by L-BFGS over blocks that fit the cache."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize

from calibrant.numerics.arrays import Floats, Integers, chunks, dot
from calibrant.rows.cells import Cells

_VALUES = 1 << 16
_LEAST_ROWS = 128
Form = Literal["scalar", "diagonal", "full"]


class LogitBlock(NamedTuple):
    values: Floats
    """One row a class, so that sums over classes run along whole rows."""
    labels: tuple[Integers, Integers]
    """The place of each label in ``values``."""
    weights: Floats


def in_blocks(features: Callable[[Floats], Floats], cells: Cells) -> list[LogitBlock]:
    """Split the cells into cache-sized blocks of transformed scores, labels and weights.

    ``features`` turns some rows of scores into values, with one column a class.
    """
    return [
        LogitBlock(
            features(cells.scores[rows]).T.copy(),
            (labels := cells.labels[rows], np.arange(len(labels))),
            cells.masses[rows],
        )
        for rows in chunks(len(cells), max(_VALUES // cells.task.n_classes, _LEAST_ROWS))
    ]


def of_two_classes(logits: Floats) -> Floats:
    """Expand binary logits z into two columns, (0, z), for a softmax."""
    return np.column_stack([np.zeros_like(logits), logits])


def correct(
    blocks: list[LogitBlock],
    form: Form,
    *,
    bias_penalty: float,
    scale_penalty: float,
    mixing_penalty: float = 0.0,
) -> tuple[Floats, Floats]:
    """Find the D and b that minimize the penalized log loss of softmax((I + D) u + b).

    Each penalty multiplies a sum of squares: of b, of D's diagonal, and of the rest of D.
    D comes back as one number, its diagonal or the whole matrix, after ``form``.
    """
    k = len(blocks[0].values)
    shape = {"scalar": (1, 1), "diagonal": (k, 1), "full": (k, k)}[form]
    penalties: Floats = np.full(shape, scale_penalty)
    if form == "full":
        penalties[~np.eye(k, dtype=bool)] = mixing_penalty
    penalties = np.append(penalties, np.full(k, bias_penalty))

    def back(by_logit: Floats, inputs: Floats) -> Floats:
        """Carry a derivative from the logits back to the parameters."""
        by_change = by_logit @ inputs.T if form == "full" else np.vecdot(by_logit, inputs)
        return np.append(by_change.sum() if form == "scalar" else by_change, by_logit.sum(axis=1))

    def predict(parameters: Floats, block: LogitBlock) -> tuple[float, Floats]:
        change = parameters[:-k].reshape(shape)
        u = block.values
        z = change @ u if form == "full" else change * u
        z += u
        z += parameters[-k:, None]
        z -= z.max(axis=0)
        observed = z[block.labels]
        totals = np.exp(z, out=z).sum(axis=0)
        z /= totals
        return dot(block.weights, np.log(totals) - observed), z

    # Scaling each parameter by its curvature at the start saves most of the iterations.
    curvatures = 2 * penalties
    for block in blocks:
        start = predict(np.zeros(len(penalties)), block)[1]
        curvatures += back(start * (1 - start) * block.weights, block.values**2)
    units = 1 / np.sqrt(curvatures)

    def objective(scaled: Floats) -> tuple[float, Floats]:
        parameters = scaled * units
        total = dot(penalties, parameters**2)
        gradient = 2 * penalties * parameters
        for block in blocks:
            loss, residuals = predict(parameters, block)
            residuals[block.labels] -= 1
            residuals *= block.weights
            total += loss
            gradient += back(residuals, block.values)
        return total, gradient * units

    optimum = minimize(
        objective,
        np.zeros(len(units)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 300, "gtol": 1e-4, "ftol": 1e-11},
    )
    parameters = optimum.x * units
    return parameters[:-k].reshape((k, k) if form == "full" else -1), parameters[-k:]
