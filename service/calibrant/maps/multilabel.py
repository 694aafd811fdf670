"""The map of a multi-label model."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from calibrant.maps.base import Map, Unchanged
from calibrant.maps.curve import Curve
from calibrant.maps.knots import KnotMap
from calibrant.numerics.arrays import Floats


class PerLabel(Map):
    """One binary map for each column."""

    kind: Literal["per_label"] = "per_label"
    maps: list[Annotated[Unchanged | Curve | KnotMap, Field(discriminator="kind")]]

    def apply(self, scores: Floats) -> Floats:
        return np.column_stack(
            [label_map.apply(scores[:, k]) for k, label_map in enumerate(self.maps)]
        )

    def accepts(self, n_classes: int) -> bool:
        return len(self.maps) == n_classes

    def takes(self, score_type: str) -> bool:
        return all(label_map.takes(score_type) for label_map in self.maps)
