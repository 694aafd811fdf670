"""What features add to a binary version's overall map."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from calibrant.maps.segments import LEAST_SLOPE
from calibrant.numerics.arrays import Floats, Parameters, Vector
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.features import Features
from calibrant.schemas.base import Name

Shift = Annotated[float, Field(ge=-1e3, le=1e3)]


class Term(Parameters):
    """One feature's effect on the logit: straight between the knots, and flat beyond them."""

    knots: Vector
    effects: Vector
    blank: Shift | None = None
    """The effect of a null, where the fit had nulls. Otherwise a null has none."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 < len(self.knots) == len(self.effects) or not (np.diff(self.knots) > 1e-200).all():
            raise ValueError("it needs an effect for each of its knots, which must rise")
        if np.abs(self.effects).max() > 1e3 or np.abs(self.knots).max() > 1e100:
            raise ValueError("its knots and effects must be bounded")
        return self

    def at(self, values: Floats) -> Floats:
        """Return the effect on the logit at each of the feature's values."""
        effects = np.interp(values, self.knots, self.effects)
        return np.where(np.isnan(values), self.blank or 0, effects)


class FeatureMap(Parameters):
    """logit p = shift + slope z + Σ terms, where z is the overall map's logit.

    The slope is usually below 1, because the features repeat some of what the score says.
    """

    slope: Annotated[float, Field(ge=LEAST_SLOPE, le=1e3)]
    shift: Shift
    terms: Annotated[dict[Name, Term], Field(min_length=1, max_length=64)]

    @property
    def knows_blanks(self) -> bool:
        """Whether the fit saw nulls. If not, an all-null row keeps its overall probability."""
        return any(term.blank is not None for term in self.terms.values())

    def apply(self, overall: Floats, features: Features) -> Floats:
        logits = self.shift + self.slope * logit(overall)
        is_known = np.zeros(len(overall), bool)
        for name, term in self.terms.items():
            if (values := features.get(name)) is not None:
                logits += term.at(values)
                is_known |= self.knows_blanks or ~np.isnan(values)
        return np.where(is_known, inside_unit_interval(expit(logits)), overall)
