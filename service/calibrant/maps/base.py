"""What every kind of map can do, and the map that changes nothing."""

import math
from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from calibrant.numerics.arrays import Floats, Parameters
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.tasks import task_for

# Bounded, so that no imported parameter can overflow on a score within the limits.
Coefficient = Annotated[float, Field(ge=-1e100, le=1e100)]
Probability = Annotated[float, Field(gt=0, lt=1)]


class Map(Parameters):
    @abstractmethod
    def apply(self, scores: Floats) -> Floats:
        """Probabilities strictly between 0 and 1, in the shape of the scores."""

    @abstractmethod
    def accepts(self, n_classes: int) -> bool:
        """Whether the map takes scores for that many classes."""

    def takes(self, score_type: str) -> bool:
        """Whether the map accepts scores of this type."""
        return True

    def corners(self) -> Floats:
        """The scores at which a binary map is not smooth."""
        return np.empty(0)


class Unchanged(Map):
    kind: Literal["unchanged"] = "unchanged"
    score_type: Literal["probability", "logit"]

    def apply(self, scores: Floats) -> Floats:
        task = task_for(math.prod(scores.shape[1:]))  # the stored map names no task
        return inside_unit_interval(task.claimed(scores, self.score_type))

    def accepts(self, n_classes: int) -> bool:
        return True

    def takes(self, score_type: str) -> bool:
        return score_type == self.score_type
