"""No correction: the right answer for a model that is already calibrated."""

from calibrant.maps import Unchanged
from calibrant.rows.cells import Cells


def fit_identity(cells: Cells) -> Unchanged:
    return Unchanged(score_type=cells.score_type)
