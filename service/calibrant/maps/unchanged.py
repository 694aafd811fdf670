"""The map that corrects nothing."""

import math
from typing import Literal

from calibrant.maps.base import Map
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.tasks import task_for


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
