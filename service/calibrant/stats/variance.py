"""How much weighted residuals vary by chance."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, dot
from calibrant.numerics.links import logit
from calibrant.rows.cells import Cells


def residual_variances(
    predicted: Floats, happened: Floats, weights: Floats, counts: Integers | None = None
) -> Floats:
    """Each row's share of Var Σ w (y - p), where the probabilities are right.

    That is w² p (1 - p), unless the weights depend on the label, as those of a base rate do: then
    a row could have come with the other label and the other weight. So each weight is split into
    its class's factor and a rest, and the factor is replaced by its expectation under w (y - p)².
    """
    sizes = np.ones(len(weights)) if counts is None else counts.astype(np.float64)
    units = weights / sizes
    variances = weights * units * predicted * (1 - predicted)
    positives, negatives = dot(sizes, happened), dot(sizes, 1 - happened)
    if units.min() == units.max() or not (positives and negatives):
        return variances
    if_yes = _weight_of_a_positive(predicted, happened, units, sizes)
    return variances * (if_yes * (1 - predicted) + predicted) / np.where(happened, if_yes, 1)


def class_weights(cells: Cells, probabilities: Floats) -> Floats:
    """The part of the cells' weights that goes by their label, for each class."""
    units, sizes, k = cells.unit_weights, cells.sizes.astype(np.float64), cells.task.n_classes
    rows = np.bincount(cells.labels, sizes, k)
    if np.ptp(units) <= 1e-9 * units.max():
        return np.ones(k)
    if cells.task.binary and rows.all():
        happened = cells.labels.astype(np.float64)
        return np.array([1, _weight_of_a_positive(probabilities, happened, units, sizes)])
    return np.divide(
        np.bincount(cells.labels, cells.masses, k), rows, out=np.ones(k), where=rows > 0
    )


def _weight_of_a_positive(
    predicted: Floats, happened: Floats, units: Floats, sizes: Floats
) -> float:
    """Over that of a negative with a like probability: an audit's weights go by the score alone."""
    strata = (2 * logit(predicted.clip(1e-6, 1 - 1e-6)) + 28).astype(np.int64)
    classes = sizes * happened, sizes * (1 - happened)
    rows, masses = (
        np.array([np.bincount(strata, own * by) for own in classes]) for by in (1, units)
    )
    if not (shared := rows.min(axis=0) > 0).any():
        rows, masses = rows.sum(axis=1, keepdims=True), masses.sum(axis=1, keepdims=True)
    else:
        rows, masses = rows[:, shared], masses[:, shared]
    yes, no = np.log(masses.clip(1e-300) / rows)
    return float(np.exp(np.average(yes - no, weights=1 / (1 / rows).sum(axis=0)).clip(-200, 200)))
