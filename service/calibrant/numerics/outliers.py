"""Where the bulk of some logits ends, and the outliers begin."""

import math

import numpy as np

from calibrant.numerics.arrays import Floats

_LEAST_GAP = 10.0  # logits
_GAP_PER_SHARE = 10.0


def largest_inlier(magnitudes: Floats, weights: Floats | None = None) -> float:
    """The largest absolute logit below the first wide gap. Infinite where there is no such gap.

    A gap is wide if it exceeds 10 plus the logit below it. Many rows are more likely to be real
    than one, so that limit is multiplied by 1 + 10 × the share of the weight above the gap.

    >>> largest_inlier(np.array([0.5, 2, 3, 9999]))
    3.0
    """
    is_far = magnitudes > _LEAST_GAP
    if not is_far.any():
        return math.inf
    weights = np.ones(len(magnitudes)) if weights is None else weights
    order = np.argsort(magnitudes[is_far])
    above = magnitudes[is_far][order]
    nearest = above[0] if is_far.all() else magnitudes[~is_far].max()
    below = np.append(nearest, above[:-1])
    shares = np.cumsum(weights[is_far][order][::-1])[::-1] / weights.sum()
    is_wide = above - below > (_LEAST_GAP + below) * (1 + _GAP_PER_SHARE * shares)
    return float(below[is_wide.argmax()]) if is_wide.any() else math.inf
