"""What every map offers."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field

from calibrant.numerics.arrays import Floats, Parameters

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
        return True

    def corners(self) -> Floats:
        """The scores at which a binary map is not smooth."""
        return np.empty(0)
