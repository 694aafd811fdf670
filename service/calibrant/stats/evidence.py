"""How much evidence weighted and grouped cells hold."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, dot, effective_size, group_sums
from calibrant.rows.cells import Cells


def effective_rows(cells: Cells) -> float:
    """How many independent, equally weighted rows they are worth at least. A group counts once."""
    if cells.group_codes is None:
        counts = cells.independent_counts
        units = cells.masses if counts is None else cells.masses / counts
        return cells.total_weight**2 / dot(cells.masses, units)
    return effective_size(group_sums(cells.masses, cells.group_codes))


def class_counts(cells: Cells) -> Integers:
    """The predictions, or the groups, in which each class occurs."""
    labels, counts, k = cells.labels, cells.counts, cells.task.n_classes
    if cells.group_codes is not None:
        labels, counts = np.unique(cells.group_codes * k + labels) % k, None
    return np.bincount(labels, counts, minlength=k).astype(np.int64)


def class_shares(cells: Cells) -> Floats:
    totals = np.bincount(cells.labels, cells.masses, cells.task.n_classes)
    return totals / float(totals.sum())


def worth_of_a_weight(cells: Cells) -> float:
    """How much evidence a unit of weight carries in a log loss: 1 where all are equal.

    Kish's effective size would undercount here. Under a small base rate the positives weigh
    little, yet there are many of them, and they carry most of the loss.
    """
    shares = np.bincount(cells.labels, cells.masses) / cells.total_weight
    surprise = cells.masses * np.maximum(1 - 2 * shares + shares @ shares, 1e-30)[cells.labels]
    return float(surprise.sum()) / dot(surprise, cells.unit_weights)
