"""Smooth binary maps."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from calibrant.maps.base import Coefficient, Map, Probability
from calibrant.numerics.arrays import Floats, Parameters
from calibrant.numerics.links import expit, inside_unit_interval, log_expit, logit, logit_bounds
from calibrant.rows.cells import Cells


class Bend(Parameters):
    """z → low log q - high log(1 - q) + intercept, where q = (1 - s) expit(z) + s / 2."""

    low: Annotated[float, Field(ge=0, le=1e100)]
    high: Annotated[float, Field(ge=0, le=1e100)]
    intercept: Coefficient
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0

    def apply(self, logits: Floats) -> Floats:
        if self.smoothing:
            s = self.smoothing
            log_q, log_rest = (np.log((1 - s) * expit(z) + s / 2) for z in (logits, -logits))
        else:
            log_q = log_expit(logits)
            log_rest = log_expit(-logits)
        return self.low * log_q - self.high * log_rest + self.intercept


class Curve(Map):
    """expit(slope (x - center) + intercept), perhaps bent on the way.

    With ``clip``, x is the logit of the clipped score; without it, the score itself.
    """

    kind: Literal["curve"] = "curve"
    clip: tuple[Probability, Probability] | None = None
    center: Coefficient = 0.0
    slope: Coefficient = 1.0
    intercept: Coefficient = 0.0
    bend: Bend | None = None

    def logits(self, scores: Floats) -> Floats:
        x = scores if self.clip is None else logit(np.clip(scores, *self.clip))
        logits = self.slope * (x - self.center) + self.intercept
        return logits if self.bend is None else self.bend.apply(logits)

    def apply(self, scores: Floats) -> Floats:
        return inside_unit_interval(expit(self.logits(scores)))

    def accepts(self, n_classes: int) -> bool:
        return n_classes == 2

    def corners(self) -> Floats:
        return np.array(self.clip or ())


def neutral_curve(cells: Cells) -> Curve:
    """Return the curve that changes nothing, for taking the logits of these scores."""
    return Curve(clip=logit_bounds(cells.scores) if cells.score_type == "probability" else None)
