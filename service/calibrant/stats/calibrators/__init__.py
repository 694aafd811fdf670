"""The calibration methods. Each is a function from a sample to a map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from calibrant.maps import Map
from calibrant.rows.cells import Cells
from calibrant.rows.space import Space
from calibrant.stats.calibrators.isotonic import fit_centered_isotonic, fit_isotonic
from calibrant.stats.calibrators.logistic import (
    fit_beta,
    fit_identity,
    fit_intercept,
    fit_platt,
    fit_sigmoid,
)
from calibrant.stats.calibrators.matrix import fit_biased_matrix, fit_matrix, fit_vector
from calibrant.stats.calibrators.spline import fit_smooth_spline, fit_spline
from calibrant.stats.calibrators.stepwise import fit_histogram, fit_venn_abers
from calibrant.stats.calibrators.temperature import fit_biased_temperature, fit_temperature


@dataclass(frozen=True)
class Method:
    fit: Callable[[Cells], Map]
    classes: Literal["any", "two", "many"] = "any"
    takes_raw: bool = True
    in_auto: bool = True
    per_class: bool = True
    """Whether it has parameters for each class, given more than two."""
    quadratic: bool = False
    """Whether it has a parameter for each pair of classes."""
    robust: bool = False
    """Whether a row counts no more for its score being far out."""

    fit_in_binary_auto: Callable[[Cells], Map] | None = None
    """What `auto` fits to binary scores if ``in_auto`` is false. Its map need not be storable."""

    def candidate(self, cells: Cells) -> Callable[[Cells], Map] | None:
        """Return the fitting function that `auto` tries on these cells, or None to skip it."""
        if self.in_auto:
            return self.fit if self.suits(cells.space) else None
        return self.fit_in_binary_auto if cells.task.binary else None

    def suits(self, space: Space) -> bool:
        """Whether the method supports this number of classes and this type of score."""
        return self.classes in ("any", "two" if space.task.cell_task.binary else "many") and (
            self.takes_raw or space.score_type != "raw"
        )


METHODS = {
    "identity": Method(fit_identity, takes_raw=False, per_class=False, robust=True),
    "intercept": Method(fit_intercept, classes="two", takes_raw=False, in_auto=False, robust=True),
    "platt": Method(fit_platt, classes="two"),
    "sigmoid": Method(fit_sigmoid, classes="two"),
    "beta": Method(fit_beta, classes="two"),
    "isotonic": Method(fit_isotonic, robust=True),
    "centered_isotonic": Method(fit_centered_isotonic),
    "spline": Method(fit_spline, in_auto=False, fit_in_binary_auto=fit_smooth_spline),
    "venn_abers": Method(fit_venn_abers, in_auto=False, robust=True),
    "histogram": Method(fit_histogram, in_auto=False, robust=True),
    "temperature": Method(fit_temperature, takes_raw=False, per_class=False),
    "biased_temperature": Method(fit_biased_temperature, classes="many", takes_raw=False),
    "vector": Method(fit_vector, takes_raw=False),
    "matrix": Method(fit_matrix, takes_raw=False, quadratic=True),
    "biased_matrix": Method(fit_biased_matrix, classes="many", takes_raw=False, quadratic=True),
}
