"""Fitted maps from scores to probabilities. Their fields are the stored format."""

from typing import Annotated

from pydantic import Field

from calibrant.calibrators.maps.base import Map
from calibrant.calibrators.maps.curve import Curve
from calibrant.calibrators.maps.knots import KnotMap
from calibrant.calibrators.maps.multiclass import Mixture, OneVsRest, SoftmaxMap
from calibrant.calibrators.maps.unchanged import Unchanged

__all__ = [
    "Curve",
    "KnotMap",
    "Map",
    "Mixture",
    "OneVsRest",
    "SoftmaxMap",
    "StoredMap",
    "Unchanged",
]

StoredMap = Annotated[
    Unchanged | Curve | KnotMap | SoftmaxMap | OneVsRest | Mixture, Field(discriminator="kind")
]
