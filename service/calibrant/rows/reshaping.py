"""Cutting a batch into parts, joining several, and unfolding its rows into single outcomes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.rows import FIELDS, Batch
from calibrant.rows.segments import Segments


def columns_of(batch: Batch) -> dict[str, Any]:
    """The fields that were sent."""
    fields = {name: getattr(batch, name) for name in FIELDS}
    return {name: column for name, column in fields.items() if column is not None and len(column)}


def take(batch: Batch, rows: Integers) -> Batch:
    indices = rows.tolist()
    columns: dict[str, Any] = {
        name: [column[row] for row in indices] if isinstance(column, list) else column[rows]
        for name, column in columns_of(batch).items()
    }
    return replace(batch, n=len(rows), arrangement=None, **columns)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """They must have the same fields."""
    if len(batches) == 1:
        return batches[0]
    columns: dict[str, Any] = {}
    for name, first in columns_of(batches[0]).items():
        parts = [getattr(batch, name) for batch in batches]
        if isinstance(first, Segments):
            columns[name] = Segments.concatenate(parts)
        else:
            columns[name] = (
                list(chain(*parts)) if isinstance(first, list) else np.concatenate(parts)
            )
    return replace(batches[0], n=sum(batch.n for batch in batches), arrangement=None, **columns)


def unfold(batch: Batch) -> tuple[Batch, Any]:
    """A batch with one label on each row, and where each row's score stands in ``batch.scores``.

    A row with positives becomes two, and a multi-label row becomes one for each known label.
    """
    if batch.space.multilabel:
        rows, columns = places = np.nonzero(batch.labels >= 0)
        cells = take(replace(batch, scores=np.empty(0), labels=np.empty(0, np.int64)), rows)
        cells.scores, cells.labels = batch.scores[places], batch.labels[places]
        cells.space = replace(batch.space, classes=(0, 1), multilabel=False)
        return cells, (rows, columns)
    if batch.positives is None or batch.counts is None:
        return batch, np.arange(batch.n)
    pairs = take(batch, rows := np.arange(batch.n).repeat(2))
    pairs.labels, pairs.positives = np.tile([0, 1], batch.n), None
    pairs.counts = np.column_stack([batch.counts - batch.positives, batch.positives]).ravel()
    return pairs, rows
