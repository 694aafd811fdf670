"""From a validated batch to a sample in one canonical order."""

import hashlib

import numpy as np

from calibrant.errors import InvalidInputError
from calibrant.numerics.arrays import Integers, run_starts
from calibrant.numerics.sample import Sample
from calibrant.validation import Batch
from calibrant.validation.weights import relative_weights


def ordered_sample(batch: Batch, base_rate: float | list[float] | None) -> tuple[Sample, Integers]:
    """The rows of positive weight, and where each stood in the batch.

    The order depends on the rows alone, so a shuffled batch gives the same folds and the same
    version. Binary rows come in the order of their scores, which spares every later sort.
    """
    if not batch.n:
        raise InvalidInputError("scores is empty, but at least one labeled row is needed.")
    keys, task = batch.scores, batch.space.task
    if not task.binary:
        keys = np.vecdot(keys, np.sqrt(np.arange(2.0, keys.shape[1] + 2)))
    order, groups = np.argsort(keys), None if batch.groups is None else codes_of(batch.groups)[1]
    keys = keys[order]
    starts = run_starts(keys)
    if len(starts) < len(keys):
        order = _break_ties(order, starts, batch, groups)
    if batch.weights is not None:
        order = order[batch.weights[order] > 0]

    labels = batch.labels[order]
    given = None if batch.weights is None else batch.weights[order]
    weights = relative_weights(given, labels, batch.space.classes, base_rate)
    scores = keys if task.binary and len(order) == batch.n else batch.scores[order]
    if groups is not None:  # numbered again, since a group may have no weight
        groups = np.unique(groups[order], return_inverse=True)[1]
    return Sample(task, scores, labels, weights, batch.space.score_type, groups=groups), order


def codes_of(values: list[str]) -> tuple[list[str], Integers]:
    """The distinct values in order, and each row's place among them."""
    names = sorted(set(values))
    codes = {name: code for code, name in enumerate(names)}
    return names, np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def _break_ties(
    order: Integers, starts: Integers, batch: Batch, groups: Integers | None
) -> Integers:
    lengths = np.diff(starts, append=len(order))
    tied = np.flatnonzero((lengths > 1).repeat(lengths))
    rows = order[tied]
    runs = np.arange(len(starts)).repeat(lengths)[tied]
    ranks = runs * len(batch.space.classes) + batch.labels[rows]
    lesser = [key[rows] for key in (groups, batch.weights) if key is not None]
    within = np.lexsort((*lesser, ranks)) if lesser else np.argsort(ranks)
    order[tied] = rows[within]
    return order


def fingerprint(sample: Sample) -> str:
    """The SHA-256 of an ordered sample's scores and labels."""
    digest = hashlib.sha256((sample.scores + 0.0).astype("<f8", copy=False).data)  # -0.0 is 0.0
    digest.update(sample.labels.astype("<u2").data)
    return digest.hexdigest()
