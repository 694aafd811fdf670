"""No correction: the right answer for a model that is already calibrated."""

from calibrant.maps import Unchanged
from calibrant.rows.container import Rows


def fit_identity(sample: Rows) -> Unchanged:
    return Unchanged(score_type=sample.score_type)
