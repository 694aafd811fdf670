"""How much evidence weighted and grouped cells hold, and how much their residuals vary."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, dot, effective_size, group_sums
from calibrant.numerics.links import logit
from calibrant.rows.cells import Cells


def effective_rows(cells: Cells) -> float:
    """The effective sample size, (Σ w)² / Σ w² (Kish 1965). A group counts as one row."""
    if cells.group_codes is None:
        counts = cells.independent_counts
        units = cells.masses if counts is None else cells.masses / counts
        return cells.total_weight**2 / dot(cells.masses, units)
    return effective_size(group_sums(cells.masses, cells.group_codes))


def class_counts(cells: Cells) -> Integers:
    """Count the predictions of each class or, with groups, the groups that contain it."""
    labels = cells.labels
    counts = cells.counts
    k = cells.task.n_classes
    if cells.group_codes is not None:
        labels = np.unique(cells.group_codes * k + labels) % k
        counts = None
    return np.asarray(np.ceil(np.bincount(labels, counts, minlength=k) - 1e-9), np.int64)


def class_shares(cells: Cells) -> Floats:
    totals = np.bincount(cells.labels, cells.masses, cells.task.n_classes)
    return totals / float(totals.sum())


def evidence_per_weight(cells: Cells) -> float:
    """How much evidence a unit of weight carries in a log loss: 1 where all are equal.

    Kish's effective size would undercount here. Under a small base rate the positives weigh
    little, yet there are many of them, and they carry most of the loss.
    """
    shares = np.bincount(cells.labels, cells.masses) / cells.total_weight
    surprise = cells.masses * np.maximum(1 - 2 * shares + shares @ shares, 1e-30)[cells.labels]
    return float(surprise.sum()) / dot(surprise, cells.unit_weights)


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
    positives = dot(sizes, happened)
    negatives = dot(sizes, 1 - happened)
    if units.min() == units.max() or not (positives and negatives):
        return variances
    if_yes = _weight_of_a_positive(predicted, happened, units, sizes)
    return variances * (if_yes * (1 - predicted) + predicted) / np.where(happened, if_yes, 1)


def class_weights(cells: Cells, probabilities: Floats) -> Floats:
    """Estimate each class's sampling weight: the part of a weight that depends on the label."""
    units = cells.unit_weights
    sizes = cells.sizes.astype(np.float64)
    k = cells.task.n_classes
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
    """Estimate the weight of a positive relative to a negative of similar probability.

    Like is compared with like, because an audit's weights depend on the score alone.
    """
    strata = (2 * logit(predicted.clip(1e-6, 1 - 1e-6)) + 28).astype(np.int64)
    classes = sizes * happened, sizes * (1 - happened)
    rows, masses = (
        np.array([np.bincount(strata, class_sizes * by) for class_sizes in classes])
        for by in (1, units)
    )
    if not (shared := rows.min(axis=0) > 0).any():
        rows = rows.sum(axis=1, keepdims=True)
        masses = masses.sum(axis=1, keepdims=True)
    else:
        rows = rows[:, shared]
        masses = masses[:, shared]
    yes, no = np.log(masses.clip(1e-300) / rows)
    return float(np.exp(np.average(yes - no, weights=1 / (1 / rows).sum(axis=0)).clip(-200, 200)))
