"""What a version is: a map from scores to probabilities, and its stored format. NumPy alone."""

from typing import Annotated

from pydantic import Field

from calibrant.maps.base import Map, Unchanged
from calibrant.maps.curve import Curve
from calibrant.maps.knots import KnotMap
from calibrant.maps.multiclass import Mixture, OneVsRest, SoftmaxMap
from calibrant.maps.multilabel import PerLabel

__all__ = ["Curve", "KnotMap", "Map", "Mixture", "OneVsRest", "PerLabel", "SoftmaxMap", "Unchanged"]

StoredMap = Annotated[
    Unchanged | Curve | KnotMap | SoftmaxMap | OneVsRest | Mixture | PerLabel,
    Field(discriminator="kind"),
]
