"""The map that corrects nothing."""

from typing import Literal

from calibrant.calibrators.maps.base import Map
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import as_probabilities, inside_unit_interval


class Unchanged(Map):
    kind: Literal["unchanged"] = "unchanged"
    score_type: Literal["probability", "logit"]

    def apply(self, scores: Floats) -> Floats:
        return inside_unit_interval(as_probabilities(scores, self.score_type))

    def accepts(self, n_classes: int) -> bool:
        return True

    def takes(self, score_type: str) -> bool:
        return score_type == self.score_type
