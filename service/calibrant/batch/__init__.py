"""Validated input. HTTP bodies, files and library calls all pass through here, once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from calibrant.batch.columns import Cells
from calibrant.batch.labels import NO_LABEL, read_labels
from calibrant.batch.metadata import read_names, read_timestamps
from calibrant.batch.scores import Space, read_scores
from calibrant.batch.weights import read_weights
from calibrant.errors import InvalidInputError
from calibrant.numerics.arrays import Floats, Integers

__all__ = [
    "FIELDS",
    "NO_LABEL",
    "Batch",
    "Cells",
    "Rows",
    "Space",
    "read_batch",
    "read_observations",
]

FIELDS = ("scores", "labels", "weights", "ids", "segments", "timestamps")
Rows = Mapping[str, object]
"""Unchecked columns by field name: lists, arrays or anything array-like."""
_NO_SCORES, _NO_LABELS = np.empty(0), np.empty(0, np.int64)


@dataclass(slots=True)
class Batch:
    space: Space
    n: int
    scores: Floats
    """Flat for two classes, however they came; otherwise one column a class. Empty if not sent."""
    labels: Integers
    """Class indices, or NO_LABEL where an outcome is not known yet. Empty if not sent."""
    two_columns: bool = False
    weights: Floats | None = None
    ids: list[str] | None = None
    segments: list[str] | None = None
    timestamps: Integers | None = None

    def shaped(self, probabilities: Floats) -> Floats:
        """Probabilities in the shape that the scores came in."""
        if self.two_columns:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities


def read_batch(rows: Rows, space: Space, *required: str) -> Batch:
    """Check every column against ``space``, and refuse the batch at its first bad row.

    Where the space has no classes yet, the batch's space takes them from the scores' width.
    """
    for field in required:
        if rows.get(field) is None:
            raise InvalidInputError(f"{field} is required.", "missing_field")
    batch = Batch(space, 0, _NO_SCORES, _NO_LABELS)
    lengths = {}
    if (scores := rows.get("scores")) is not None:
        batch.scores, batch.space, batch.two_columns = read_scores(scores, space)
        lengths["scores"] = len(batch.scores)
    if (ids := rows.get("ids")) is not None:
        batch.ids = read_names("ids", ids)
        lengths["ids"] = len(batch.ids)
    if (labels := rows.get("labels")) is not None:
        may_wait = ids is not None and scores is not None
        batch.labels = read_labels(labels, batch.space.classes, allow_blank=may_wait)
        lengths["labels"] = len(batch.labels)
    if (weights := rows.get("weights")) is not None:
        batch.weights = read_weights(weights)
        lengths["weights"] = len(batch.weights)
    if (segments := rows.get("segments")) is not None:
        batch.segments = read_names("segments", segments)
        lengths["segments"] = len(batch.segments)
    if (timestamps := rows.get("timestamps")) is not None:
        batch.timestamps = read_timestamps(timestamps)
        lengths["timestamps"] = len(batch.timestamps)

    first, batch.n = next(iter(lengths.items()), ("", 0))
    for field, length in lengths.items():
        if length != batch.n:
            raise InvalidInputError(
                f"{field} has length {length:,} and {first} has length {batch.n:,}, but each row "
                f"needs one of each. The first row without both is row {min(length, batch.n)}.",
                "length_mismatch",
            )
    return batch


def read_observations(rows: Rows, space: Space) -> Batch:
    if sum(rows.get(field) is not None for field in ("ids", "scores", "labels")) < 2:
        raise InvalidInputError(
            "Observations need scores with labels, or ids with either or both.", "missing_field"
        )
    return read_batch(rows, space)
