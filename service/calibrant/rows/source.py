"""How a caller's rows came, so that the probabilities can go back in the same shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.column_names import ClassNames, Names


@dataclass(slots=True, eq=False)
class Source:
    scores: Floats | None = None
    """The scores as the caller sent them."""
    order: list[int] | None = None
    """The class of each score column, where that is not its position."""
    columns: Names = field(default_factory=dict)
    skipped: int = 0
    """How many rows were left out for a blank score or label."""

    def shaped(self, probabilities: Floats, *, by_class: bool = False) -> Floats:
        """Give probabilities the scores' shape and, unless ``by_class``, column order."""
        if self.scores is not None and self.scores.ndim > probabilities.ndim:
            both = [1 - probabilities] if self.scores.shape[1] == 2 else []
            probabilities = np.column_stack([*both, probabilities])
        if self.order and not by_class:
            return probabilities.take(self.order, axis=1)
        return probabilities

    def classes_as_given(self, classes: ClassNames) -> Sequence[int | str]:
        """List the classes in the order of the caller's score columns."""
        return [classes[k] for k in self.order] if self.order else classes

    @property
    def score_columns(self) -> list[str] | None:
        """The names of the score columns, in the order of the classes."""
        names = self.columns.get("scores")
        return [names[i] for i in np.argsort(self.order)] if names and self.order else names
