"""From a validated batch to a sample in one canonical order."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant.errors import InvalidInputError
from calibrant.numerics.arrays import Integers, chunks, run_starts
from calibrant.numerics.sample import Sample
from calibrant.rows import Batch
from calibrant.rows.reading.weights import relative_weights
from calibrant.rows.segments import Categories


def ordered_sample(batch: Batch, base_rate: float | list[float] | None) -> tuple[Sample, Integers]:
    """The rows of positive weight, and where each stood in the batch.

    The order depends on the rows alone, so a shuffled batch gives the same folds and the same
    version. Binary rows come in the order of their scores, which spares every later sort.
    """
    if not batch.predictions:
        if batch.counts is not None:
            raise InvalidInputError("counts are all 0, but at least one labeled row is needed.")
        raise InvalidInputError("scores is empty, but at least one labeled row is needed.")
    keys, task = batch.scores, batch.space.task
    if not task.binary:
        keys = np.vecdot(keys, np.sqrt(np.arange(2.0, keys.shape[1] + 2)))
    groups = None if batch.groups is None else Categories.of(batch.groups).compact().codes
    segments = batch.segments and batch.segments.compact()
    order = np.argsort(keys)
    keys = keys[order]
    starts = run_starts(keys)
    if len(starts) < len(keys):
        codes = [column.codes for column in segments.columns.values()] if segments else []
        order = _break_ties(order, starts, batch, [*codes, groups, batch.counts, batch.weights])
    for amounts in (batch.weights, batch.counts):
        if amounts is not None:
            order = order[amounts[order] > 0]
    if not len(order):
        raise InvalidInputError("No row has both a positive weight and a positive count.")

    labels = batch.labels[order]
    given = None if batch.weights is None else batch.weights[order]
    counts = None if batch.counts is None else batch.counts[order]
    return Sample(
        task,
        keys if task.binary and len(order) == batch.n else batch.scores[order],
        labels,
        relative_weights(given, labels, batch.space.classes, base_rate, counts),
        batch.space.score_type,
        # Numbered again, since a group may have no weight.
        groups=None if groups is None else np.unique(groups[order], return_inverse=True)[1],
        counts=counts,
        segments=segments and segments[order],
    ), order


def cells_in_groups(cells: Sample, places: Any, order: Integers) -> Sample:
    """The labels of one multi-label row may depend on each other, so the row is their group."""
    if cells.groups is not None or cells.counts is not None:
        return cells
    _, firsts, rows = np.unique(places[0][order], return_index=True, return_inverse=True)
    return replace(cells, groups=firsts.argsort().argsort()[rows])


def base_rate_of(batch: Batch, base_rate: float | list[float] | None) -> float | list[float] | None:
    if base_rate is not None and batch.space.multilabel:
        raise InvalidInputError(
            "base_rate cannot go with multilabel, whose labels each have their own."
        )
    return base_rate


def _break_ties(order: Integers, starts: Integers, batch: Batch, keys: list[Any]) -> Integers:
    lengths = np.diff(starts, append=len(order))
    tied = np.flatnonzero((lengths > 1).repeat(lengths))
    rows = order[tied]
    runs = np.arange(len(starts)).repeat(lengths)[tied]
    ranks = runs * len(batch.space.classes) + batch.labels[rows]
    lesser = [key[rows] for key in keys if key is not None]
    order[tied] = rows[np.lexsort((*lesser, ranks)) if lesser else np.argsort(ranks)]
    return order


def fingerprint(sample: Sample) -> str:
    """The SHA-256 of an ordered sample's scores and labels."""
    digest, scores = hashlib.sha256(), sample.scores.ravel()
    for part in chunks(len(scores)):
        digest.update((scores[part] + 0.0).astype("<f8", copy=False).data)  # -0.0 is 0.0
    digest.update(sample.labels.astype("<u2").data)
    if sample.counts is not None:
        digest.update(sample.counts.astype("<i8").data)
    return digest.hexdigest()
