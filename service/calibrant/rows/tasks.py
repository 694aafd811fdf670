"""The tasks, and the arithmetic that differs between them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.links import expit, softmax


@dataclass(frozen=True)
class Task(ABC):
    n_classes: int
    binary: ClassVar[bool]

    def claimed(self, scores: Floats, score_type: str) -> Floats:
        """The probabilities that the scores claim, before any calibration."""
        if score_type == "probability":
            return scores
        return expit(scores) if self.binary else softmax(scores)

    @abstractmethod
    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        """The probability that each row gave to its label."""

    @abstractmethod
    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        """The probability of the event that is measured, and 1 or 0 for whether it happened."""


class Binary(Task):
    """Scores are flat. The event is the positive class."""

    binary = True

    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        return np.abs(probabilities - (1 - labels))

    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        return probabilities, labels.astype(np.float64)


class Multiclass(Task):
    """Scores have one column for each class. The event is that the top label is right."""

    binary = False

    def of_label(self, probabilities: Floats, labels: Integers) -> Floats:
        return probabilities[np.arange(len(labels)), labels]

    def event(self, probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
        right = probabilities.argmax(axis=1) == labels
        return probabilities.max(axis=1), right.astype(np.float64)


class Multilabel(Binary):
    """Scores and labels have one column for each label. Each cell is a binary prediction."""

    binary = False

    def claimed(self, scores: Floats, score_type: str) -> Floats:
        return BINARY.claimed(scores, score_type)


BINARY = Binary(2)


def task_for(n_classes: int, multilabel: bool = False) -> Task:
    if multilabel:
        return Multilabel(n_classes)
    return Multiclass(n_classes) if n_classes > 2 else BINARY
