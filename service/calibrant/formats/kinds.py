"""Splitting a file's observations by what each row has, since a request's rows must be alike.

An export holds scores that wait for labels, labels that wait for scores, and counts, side by side.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant.formats.payload import Payload
from calibrant.numerics.arrays import Booleans, Integers
from calibrant.rows.checks.labels import LabelColumns

_OPTIONAL = ("ids", "scores", "labels", "counts", "positives", "weights", "groups")


def by_kind(payload: Payload) -> Iterator[tuple[Payload, Integers]]:
    """The rows of each kind, without the columns that are blank in them, and their places."""
    assert payload.origin
    columns, numbers = payload.rows, np.asarray(payload.origin.numbers)
    blanks = {name: _blank(columns[name]) for name in _OPTIONAL if name in columns}
    if "labels" in blanks and "positives" not in blanks and None not in _cells(columns["labels"]):
        del blanks["labels"]  # an outcome that is not known yet needs no request of its own
    kinds = sum((blank << bit for bit, blank in enumerate(blanks.values())), np.zeros_like(numbers))
    if not kinds.any():
        yield payload, np.arange(len(numbers))
        return
    for first in np.sort(np.unique(kinds, return_index=True)[1]):
        rows = np.flatnonzero(kinds == kinds[first])
        lacking = {name for name, blank in blanks.items() if blank[first]}
        if "positives" in blanks and "positives" not in lacking and "labels" not in lacking:
            lacking.add("labels")  # as in a fit, positives stand in for the label
        own = {name: _take(column, rows) for name, column in columns.items() if name not in lacking}
        yield Payload(own, replace(payload.origin, numbers=numbers[rows])), rows


def _cells(column: object) -> list[Any]:
    return column if isinstance(column, list) else []


def _blank(column: Any) -> Booleans:
    if isinstance(column, LabelColumns):
        return np.asarray((column.marks < 0).all(axis=1))
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return np.asarray(np.isnan(column).reshape(len(column), -1).all(axis=1))
    return np.array([cell is None or (isinstance(cell, str) and not cell) for cell in column])


def _take(column: Any, rows: Integers) -> Any:
    if isinstance(column, dict):
        return {name: _take(cells, rows) for name, cells in column.items()}
    if isinstance(column, LabelColumns):
        return replace(column, marks=column.marks[rows])
    if isinstance(column, list):
        return type(column)(column[row] for row in rows.tolist())
    return column[rows]
