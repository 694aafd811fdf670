"""No correction: the right answer for a model that is already calibrated."""

from calibrant.maps import Unchanged
from calibrant.numerics.sample import Sample


def fit_identity(sample: Sample) -> Unchanged:
    return Unchanged(score_type=sample.score_type)
