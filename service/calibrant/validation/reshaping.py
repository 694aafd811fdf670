"""Cutting a batch into parts, and joining several into one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.validation import FIELDS, Batch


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
        columns[name] = list(chain(*parts)) if isinstance(first, list) else np.concatenate(parts)
    return replace(batches[0], n=sum(batch.n for batch in batches), arrangement=None, **columns)
