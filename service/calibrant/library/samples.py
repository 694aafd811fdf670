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
    order = np.argsort(keys)
    keys = keys[order]
    starts = run_starts(keys)
    if len(starts) < len(keys):
        order = _break_ties(order, starts, batch)
    if batch.weights is not None:
        order = order[batch.weights[order] > 0]

    labels = batch.labels[order]
    given = None if batch.weights is None else batch.weights[order]
    weights = relative_weights(given, labels, batch.space.classes, base_rate)
    scores = keys if task.binary and len(order) == batch.n else batch.scores[order]
    return Sample(task, scores, labels, weights, batch.space.score_type), order


def _break_ties(order: Integers, starts: Integers, batch: Batch) -> Integers:
    lengths = np.diff(starts, append=len(order))
    tied = np.flatnonzero((lengths > 1).repeat(lengths))
    rows = order[tied]
    runs = np.arange(len(starts)).repeat(lengths)[tied]
    ranks = runs * len(batch.space.classes) + batch.labels[rows]
    weights = batch.weights
    within = np.argsort(ranks) if weights is None else np.lexsort((weights[rows], ranks))
    order[tied] = rows[within]
    return order


def fingerprint(sample: Sample) -> str:
    """The SHA-256 of an ordered sample's scores and labels."""
    digest = hashlib.sha256((sample.scores + 0.0).astype("<f8", copy=False).data)  # -0.0 is 0.0
    digest.update(sample.labels.astype("<u2").data)
    return digest.hexdigest()
