"""The three tasks. Whatever differs between them is defined here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, InvalidRowError, Option, say
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.links import expit, softmax
from calibrant.rows.checks.column_names import ClassNames
from calibrant.rows.checks.labels import LabelColumns, read_label_cells, read_labels
from calibrant.rows.checks.probabilities import renormalized

Capability = Literal[
    "base_rate",
    "target_rate",
    "counts",
    "positives",
    "features",
    "durations",
    "min_npv",
    "costs_or_recall",
    "set_coverage",
]
_ONLY_BINARY: Mapping[Capability, str] = {
    "positives": "positives comes in place of binary labels, so it needs binary scores.",
    "features": "features are for binary scores. With more classes or labels, use segments.",
    "durations": "durations are for binary scores: the risk of one event by the horizon.",
    "target_rate": say(Option("target_rate"), " is for binary scores, which have one rate."),
}


@dataclass(frozen=True)
class Task(ABC):
    """A kind of classification. By default, each row has one of several exclusive classes."""

    n_classes: int
    name: ClassVar[Literal["binary", "multiclass", "multilabel"]]
    binary: ClassVar[bool] = False
    """Whether a row has one score, and not one for each class or label."""
    _refusals: ClassVar[Mapping[Capability, str]] = {}

    def require(self, capability: Capability) -> None:
        """Refuse an option or a field that this task does not support."""
        if capability in self._refusals:
            raise InvalidInputError(self._refusals[capability])

    @property
    def width(self) -> int:
        """How many scores a checked row has."""
        return 1 if self.binary else self.n_classes

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one row's labels."""
        return ()

    def outcomes(self, classes: ClassNames) -> ClassNames:
        """What one label can be."""
        return classes

    def check_shape(self, scores: Floats, score_type: str) -> None:
        if score_type == "raw" and scores.ndim == 2:
            rule = "raw scores are binary, and come as a flat list with one number a prediction."
            raise InvalidRowError("scores", (0,), scores[0], rule)

    def checked_probabilities(self, scores: Floats) -> Floats:
        return renormalized(scores)

    def read_labels(self, values: object, classes: ClassNames, *, allow_blank: bool) -> Integers:
        return read_labels(values, classes, allow_blank=allow_blank)

    def label_columns(self, values: object, classes: ClassNames, names: Sequence[str]) -> object:
        """Wrap a table of multi-label outcomes as ``LabelColumns``. Leave other labels alone."""
        return values

    def claimed(self, scores: Floats, score_type: str) -> Floats:
        """Convert scores to the probabilities that they imply, before any calibration."""
        return scores if score_type == "probability" else expit(scores)

    @property
    def cell_task(self) -> "Task":
        """The task of the rows' cells."""
        return self

    def answers_alone(self, apply: Callable[[Floats], Floats], scores: Floats, k: int) -> Floats:
        """Evaluate a map for class or label ``k`` alone, at each of ``scores``, for a chart."""
        return apply(scores)

    def labels_of(self, labels: Integers, k: int) -> Integers:
        """Whether class or label ``k`` came true: 1, 0, or negative where that is not known."""
        return np.where(labels < 0, labels, labels == k)

    @abstractmethod
    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        """The probability that each row gave to its label."""

    @abstractmethod
    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        """The probability of the event that is measured, and 1 or 0 for whether it happened."""


class Binary(Task):
    """Scores are flat. The event is the positive class."""

    name = "binary"
    binary = True

    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        return np.abs(probabilities - (1 - labels))

    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        return probabilities, labels.astype(np.float64)


class Multiclass(Task):
    """Scores have one column for each class. The event is that the top label is right."""

    name = "multiclass"
    _refusals: ClassVar[Mapping[Capability, str]] = {
        **_ONLY_BINARY,
        "min_npv": say(Option("min_npv"), " needs two classes, of which one is the negative."),
        "costs_or_recall": say(
            "Costs and ",
            Option("min_recall"),
            " need two classes. With more, use ",
            Option("min_precision"),
            " or ",
            Option("set_coverage"),
            ".",
        ),
    }

    def claimed(self, scores: Floats, score_type: str) -> Floats:
        return scores if score_type == "probability" else softmax(scores)

    def answers_alone(self, apply: Callable[[Floats], Floats], scores: Floats, k: int) -> Floats:
        """Evaluate a map for class ``k``, with the other classes sharing the rest equally."""
        rows = np.repeat((1 - scores[:, None]) / (self.n_classes - 1), self.n_classes, axis=1)
        rows[:, k] = scores
        return apply(rows)[:, k]

    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        return probabilities[np.arange(len(labels)), labels]

    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        """Return each row's top probability, and 1 or 0 for whether that class was right."""
        right = probabilities.argmax(axis=1) == labels
        return probabilities.max(axis=1), right.astype(np.float64)


class Multilabel(Task):
    """Scores and labels have one column for each label. Each known cell is a binary prediction."""

    name = "multilabel"
    _refusals: ClassVar[Mapping[Capability, str]] = {
        **_ONLY_BINARY,
        "counts": "Multi-label rows take no counts. Fit or observe each label's counts alone.",
        "base_rate": say(
            Option("base_rate"),
            " cannot go with ",
            Option("multilabel"),
            ", whose labels each have their own.",
        ),
        "set_coverage": say(
            Option("set_coverage"), " needs exclusive classes, not independent labels."
        ),
    }

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    def outcomes(self, classes: ClassNames) -> ClassNames:
        return (0, 1)

    def check_shape(self, scores: Floats, score_type: str) -> None:
        if scores.ndim == 1:
            raise InvalidInputError("Multi-label scores need a row with one score for each label.")
        limits.require(scores.shape[1], limits.LABELS, "labels")

    def checked_probabilities(self, scores: Floats) -> Floats:
        return scores

    def read_labels(self, values: object, classes: ClassNames, *, allow_blank: bool) -> Integers:
        return read_label_cells(values, classes)

    def label_columns(self, values: object, classes: ClassNames, names: Sequence[str]) -> object:
        if len(names) != len(classes) or isinstance(values, LabelColumns):
            return values
        return LabelColumns(read_label_cells(values, classes), list(names))

    @property
    def cell_task(self) -> Task:
        return BINARY

    def answers_alone(self, apply: Callable[[Floats], Floats], scores: Floats, k: int) -> Floats:
        """Evaluate a map for label ``k`` alone, at each of ``scores``."""
        return apply(scores[:, None].repeat(self.n_classes, axis=1))[:, k]

    def labels_of(self, labels: Integers, k: int) -> Integers:
        return labels[:, k]

    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        return BINARY.of_label(probabilities, labels)

    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        return BINARY.event(probabilities, labels)


BINARY = Binary(2)


@lru_cache(maxsize=256)
def task_for(n_classes: int, multilabel: bool = False) -> Task:
    if multilabel:
        return Multilabel(n_classes)
    return Multiclass(n_classes) if n_classes > 2 else BINARY
