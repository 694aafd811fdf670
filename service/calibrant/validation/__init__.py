"""Validated input. HTTP bodies, files and library calls all pass through here, once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from calibrant.errors import InvalidInputError, InvalidRowError
from calibrant.numerics.arrays import Floats, Integers
from calibrant.schemas.base import Notice, plain
from calibrant.validation.columns import Cells
from calibrant.validation.labels import CENSORED, NO_LABEL, read_censored, read_labels
from calibrant.validation.metadata import read_names, read_timestamps
from calibrant.validation.scores import Space, read_scores
from calibrant.validation.weights import read_weights

__all__ = [
    "CENSORED",
    "FIELDS",
    "NO_LABEL",
    "Batch",
    "Cells",
    "Space",
    "read_batch",
    "read_observations",
]

_READERS: dict[str, Callable[[object], object]] = {
    "weights": read_weights,
    "ids": partial(read_names, "ids"),
    "segments": partial(read_names, "segments"),
    "timestamps": read_timestamps,
    "groups": partial(read_names, "groups"),
    "censored": read_censored,
}
FIELDS = ("scores", "labels", *_READERS)
Rows = Mapping[str, object]
"""Unchecked columns by field name: lists, arrays or anything array-like."""
_NO_SCORES, _NO_LABELS = np.empty(0), np.empty(0, np.int64)


@dataclass(slots=True)
class Batch:
    space: Space
    n: int
    scores: Floats
    """Flat for two classes, however they came; otherwise one column a class. Empty if not sent."""
    labels: Integers = field(default_factory=lambda: _NO_LABELS)
    """Class indices, NO_LABEL where an outcome is not known yet, or CENSORED. Empty if not sent."""
    two_columns: bool = False
    weights: Floats | None = None
    ids: list[str] | None = None
    segments: list[str] | None = None
    timestamps: Integers | None = None
    groups: list[str] | None = None
    censored: Integers | None = None
    """1, 0, or NO_LABEL where the row does not say."""
    notices: tuple[Notice, ...] = ()
    """What the caller should know about how the rows were read."""

    def shaped(self, probabilities: Floats) -> Floats:
        """Probabilities in the shape that the scores came in."""
        if self.two_columns:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities


def split_arguments(arguments: Mapping[str, object]) -> tuple[dict[str, object], dict[str, Any]]:
    """A Python call's arguments, as its rows and the options that were given."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return {name: given.pop(name) for name in FIELDS if name in given}, plain(**given)


def read_batch(rows: Rows, space: Space, *required: str) -> Batch:
    """Check every column against ``space``, and refuse the batch at its first bad row.

    Where the space has no classes yet, the batch's space takes them from the scores' width.
    """
    for name in required:
        if rows.get(name) is None:
            raise InvalidInputError(f"{name} is required.", "missing_field")
    batch = Batch(space, 0, _NO_SCORES)
    given = {name: rows[name] for name in FIELDS if rows.get(name) is not None}
    for name, values in given.items():
        if name == "scores":
            batch.scores, batch.space, batch.two_columns = read_scores(values, space)
        elif name == "labels":
            may_wait = ("ids" in given and "scores" in given) or "censored" in given
            batch.labels = read_labels(values, batch.space.classes, allow_blank=may_wait)
        else:
            setattr(batch, name, _READERS[name](values))

    lengths = {name: len(getattr(batch, name)) for name in given}
    first, batch.n = next(iter(lengths.items()), ("", 0))
    for name, length in lengths.items():
        if length != batch.n:
            raise InvalidInputError(
                f"{name} has length {length:,} and {first} has length {batch.n:,}, but each row "
                f"needs one of each. The first row without both is row {min(length, batch.n)}.",
                "length_mismatch",
            )
    return batch


def read_observations(rows: Rows, space: Space) -> Batch:
    has_outcomes = rows.get("labels") is not None or rows.get("censored") is not None
    if sum(rows.get(name) is not None for name in ("ids", "scores")) + has_outcomes < 2:
        raise InvalidInputError(
            "Observations need scores with labels, or ids with either or both.", "missing_field"
        )
    batch = read_batch(rows, space)
    if batch.censored is not None:
        given = batch.labels if len(batch.labels) else NO_LABEL
        batch.labels = np.where(batch.censored == 1, CENSORED, given)
        if batch.ids is None and (blank := batch.labels == NO_LABEL).any():
            rule = "a row without an ID needs a label, unless it is censored."
            raise InvalidRowError("censored", (int(blank.argmax()),), False, rule)
    return batch
