"""Validated input. HTTP bodies, files and library calls all pass through here, once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from calibrant.errors import InvalidInputError, InvalidRowError
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.reading.column_names import (
    Names,
    names_the_negative,
    negative_column_error,
    read_column_names,
)
from calibrant.rows.reading.columns import Cells, refuse_first
from calibrant.rows.reading.labels import (
    CENSORED,
    NO_LABEL,
    LabelColumns,
    of_rows,
    read_censored,
    read_label_cells,
    read_labels,
)
from calibrant.rows.reading.metadata import read_names, read_timestamps
from calibrant.rows.reading.scores import Arrangement, Space, read_scores
from calibrant.rows.reading.segments import read_segments
from calibrant.rows.reading.weights import read_counts, read_weights
from calibrant.rows.segments import Segments
from calibrant.schemas.base import Notice, plain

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
    "segments": read_segments,
    "timestamps": read_timestamps,
    "groups": partial(read_names, "groups"),
    "censored": read_censored,
    "counts": partial(read_counts, "counts"),
    "positives": partial(read_counts, "positives"),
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
    arrangement: Arrangement | None = None
    columns: Names = field(default_factory=dict)
    weights: Floats | None = None
    ids: list[str] | None = None
    segments: Segments | None = None
    timestamps: Integers | None = None
    groups: list[str] | None = None
    censored: Integers | None = None
    """1, 0, or NO_LABEL where the row does not say."""
    counts: Integers | None = None
    positives: Integers | None = None
    """With it, ``labels`` only shows that each row's outcome is known."""
    notices: tuple[Notice, ...] = ()
    """What the caller should know about how the rows were read."""

    @property
    def predictions(self) -> int:
        """How many the rows stand for. ``n`` is the number of rows."""
        return self.n if self.counts is None else int(self.counts.sum())

    def shaped(self, probabilities: Floats, *, by_class: bool = False) -> Floats:
        """Probabilities in the shape of the scores and, unless ``by_class``, in their order."""
        if (came := self.arrangement) is None:
            return probabilities
        if came.given.ndim > probabilities.ndim:
            both = [1 - probabilities] if came.given.shape[1] == 2 else []
            probabilities = np.column_stack([*both, probabilities])
        return (
            probabilities.take(came.order, axis=1) if came.order and not by_class else probabilities
        )

    @property
    def labels_or_blanks(self) -> Integers:
        shape = (self.n, len(self.space.classes)) if self.space.multilabel else self.n
        return self.labels if len(self.labels) else np.full(shape, NO_LABEL)

    @property
    def classes_as_given(self) -> Sequence[int | str]:
        order = self.arrangement and self.arrangement.order
        return [self.space.classes[k] for k in order] if order else self.space.classes

    @property
    def score_columns(self) -> list[str] | None:
        """Their names, in the order of the classes."""
        names, order = self.columns.get("scores"), self.arrangement and self.arrangement.order
        return [names[i] for i in np.argsort(order)] if names and order else names


def split_arguments(arguments: Mapping[str, object]) -> tuple[dict[str, object], dict[str, Any]]:
    """A Python call's arguments, as its rows and the options that were given."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return {name: given.pop(name) for name in (*FIELDS, "columns") if name in given}, plain(**given)


def read_batch(rows: Rows, space: Space, *required: str) -> Batch:
    """Check every column against ``space``, and refuse the batch at its first bad row.

    Where the space has no classes yet, the batch's space takes them from the scores' width.
    """
    if len(rows) == 1 and required == ("scores",) and type(rows.get("scores")) is np.ndarray:
        # Most calls to /calibrate. Looking for the other fields would take a tenth of their time.
        scores, space, arrangement = read_scores(rows["scores"], space)
        return Batch(space, len(scores), scores, _NO_LABELS, arrangement)
    for name in required:
        if rows.get(name) is None and not (name == "labels" and rows.get("positives") is not None):
            raise InvalidInputError(f"{name} is required.", "missing_field")
    batch = Batch(space, 0, _NO_SCORES, columns=read_column_names(rows))
    names = batch.columns.get("scores", ())
    given = {name: rows[name] for name in FIELDS if rows.get(name) is not None}
    for name, values in given.items():
        if name == "scores":
            batch.scores, batch.space, batch.arrangement = read_scores(values, space, names)
        elif name == "labels" and space.multilabel:
            batch.labels = read_label_cells(_by_class(values, batch), batch.space.classes)
        elif name == "labels":
            values = _by_class(values, batch)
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
    if batch.positives is not None:
        _check_positives(batch, batch.positives)
    if len(names) == 1 and batch.space.task.binary and batch.space.score_type != "raw":
        _refuse_the_negative_column(batch, names[0])
    return batch


def _by_class(labels: object, batch: Batch) -> object:
    """Named label columns in the order of the classes, and their names too: rows may be resent."""
    classes, names = batch.space.classes, batch.columns.get("labels", [])
    if (
        batch.space.multilabel
        and len(names) == len(classes)
        and not isinstance(labels, LabelColumns)
    ):
        labels = LabelColumns(read_label_cells(labels, classes), names)
    if not isinstance(labels, LabelColumns):
        return labels
    labels = labels.by_class(classes, batch.score_columns or batch.space.score_columns or ())
    batch.columns["labels"] = labels.names
    return labels


def _check_positives(batch: Batch, positives: Integers) -> None:
    if batch.counts is None or len(batch.labels) or not batch.space.task.binary:
        raise InvalidInputError("positives goes with counts, in place of binary labels.")
    refuse_first(
        "positives", positives, positives > batch.counts, "it cannot exceed the row's count."
    )
    batch.labels = (positives > 0).astype(np.int64)


def _refuse_the_negative_column(batch: Batch, name: str) -> None:
    """Where there are labels, they must bear out what the name suggests."""
    named = names_the_negative(name, batch.space.classes, batch.space.score_columns or ())
    if named is not False and len(batch.labels) and batch.positives is None:
        negatives, positives = (batch.scores[batch.labels == label] for label in (0, 1))
        if len(negatives) and len(positives):
            named = bool(positives.mean() < negatives.mean())
    if named:
        raise negative_column_error(name, batch.space.classes)


def read_observations(rows: Rows, space: Space) -> Batch:
    has_outcomes = any(rows.get(name) is not None for name in ("labels", "positives", "censored"))
    if sum(rows.get(name) is not None for name in ("ids", "scores")) + has_outcomes < 2:
        raise InvalidInputError(
            "Observations need scores with labels, or ids with either or both.", "missing_field"
        )
    batch = read_batch(rows, space)
    if space.multilabel and batch.counts is not None:
        raise InvalidInputError("A multi-label model's observations take no counts.")
    if batch.censored is not None:
        given = batch.labels_or_blanks
        marked = (batch.censored == 1).reshape(-1, *[1] * space.multilabel)
        batch.labels = np.where(marked, CENSORED, given)
        if batch.ids is None and (blank := of_rows(batch.labels) == NO_LABEL).any():
            rule = "a row without an ID needs a label, unless it is censored."
            raise InvalidRowError("censored", (int(blank.argmax()),), False, rule)
    return batch
