"""Maps for three classes or more."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from calibrant.maps.base import Map, Probability, Unchanged
from calibrant.maps.knots import KnotMap
from calibrant.numerics.arrays import Floats, Matrix, Vector, chunks
from calibrant.numerics.links import inside_unit_interval, softmax, zero_bound
from calibrant.rows.cells import Cells

_AT_ONCE = 1 << 16  # scores, whose temporaries stay in the processor's cache


class SoftmaxMap(Map):
    """softmax(W u + bias), where W is ``matrix``, or diagonal from ``scale``, or the identity.

    With ``floor``, z is the logarithm of the floored score; without it, the score itself.
    With v = z / T + ``offset``, u is v or, with smoothing s, log((1 - s) softmax(v) + s / K).
    """

    kind: Literal["softmax"] = "softmax"
    floor: Probability | None = None
    temperature: Annotated[float, Field(ge=1e-100, le=1e100)] = 1.0
    offset: Vector | None = None
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    scale: Vector | None = None
    matrix: Matrix | None = None
    bias: Vector | None = None

    def features(self, scores: Floats) -> Floats:
        """Return the logits u that the linear layer takes: tempered, offset and smoothed."""
        logits = scores if self.floor is None else np.log(np.maximum(scores, self.floor))
        logits = logits / self.temperature
        if self.offset is not None:
            logits += self.offset
        if not self.smoothing:
            return logits
        smoothed: Floats = np.log(
            (1 - self.smoothing) * softmax(logits) + self.smoothing / scores.shape[1]
        )
        return smoothed

    def apply(self, scores: Floats) -> Floats:
        if scores.size <= _AT_ONCE:
            return self._apply(scores)
        answers = np.empty(scores.shape)
        for rows in chunks(len(scores), _AT_ONCE // scores.shape[1]):
            answers[rows] = self._apply(scores[rows])
        return answers

    def _apply(self, scores: Floats) -> Floats:
        logits = self.features(scores)
        if self.scale is not None:
            logits *= self.scale
        if self.matrix is not None:
            # Row by row: one big product would round a row differently in another batch.
            logits = np.matvec(self.matrix, logits)
        if self.bias is not None:
            logits += self.bias
        return inside_unit_interval(softmax(logits))

    def accepts(self, n_classes: int) -> bool:
        given = self.offset, self.scale, self.matrix, self.bias
        parts = [part for part in given if part is not None]
        return n_classes > 2 and all(
            set(part.shape) == {n_classes} and np.abs(part).max() <= 1e50 for part in parts
        )

    def takes(self, score_type: str) -> bool:
        return score_type == ("logit" if self.floor is None else "probability")


def neutral_softmax(cells: Cells) -> SoftmaxMap:
    """Return the softmax map that changes nothing, for taking the logits of these scores."""
    if cells.score_type == "logit":
        return SoftmaxMap()
    return SoftmaxMap(floor=min(zero_bound(cells.scores), 0.1 / cells.task.n_classes))


class OneVsRest(Map):
    """One knot map on each class's probability, renormalized."""

    kind: Literal["one_vs_rest"] = "one_vs_rest"
    score_type: Literal["probability", "logit"]
    maps: list[KnotMap]

    def apply(self, scores: Floats) -> Floats:
        claimed = scores if self.score_type == "probability" else softmax(scores)
        answers = np.empty(scores.shape)
        for column, knot_map in enumerate(self.maps):
            answers[:, column] = knot_map.apply(claimed[:, column])
        return inside_unit_interval(answers / answers.sum(axis=1, keepdims=True))

    def accepts(self, n_classes: int) -> bool:
        return len(self.maps) == n_classes > 2

    def takes(self, score_type: str) -> bool:
        return score_type == self.score_type


class Mixture(Map):
    """A weighted mean of maps."""

    kind: Literal["mixture"] = "mixture"
    weights: list[Annotated[float, Field(gt=0, le=1)]]
    maps: Annotated[
        list[Annotated[Unchanged | SoftmaxMap | OneVsRest, Field(discriminator="kind")]],
        Field(max_length=32),
    ]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.weights) != len(self.maps) or abs(sum(self.weights) - 1) > 1e-9:
            raise ValueError("it needs one weight for each map, and they must sum to 1")
        return self

    def apply(self, scores: Floats) -> Floats:
        return average(self.maps, self.weights, scores)

    def accepts(self, n_classes: int) -> bool:
        return n_classes > 2 and all(part.accepts(n_classes) for part in self.maps)

    def takes(self, score_type: str) -> bool:
        return all(part.takes(score_type) for part in self.maps)


def average(maps: Sequence[Map], weights: Sequence[float], scores: Floats) -> Floats:
    """Apply each map to the scores, and return the weighted mean of the probabilities."""
    total = np.zeros(scores.shape)
    # Binary scores go in blocks that stay in the processor's cache.
    for rows in chunks(len(scores), 16_384) if scores.ndim == 1 else [slice(None)]:
        for part, weight in zip(maps, weights, strict=True):
            total[rows] += weight * part.apply(scores[rows])
    return inside_unit_interval(total)
