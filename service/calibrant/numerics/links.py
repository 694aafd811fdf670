"""Between probabilities and logits, and where extreme logits begin."""

import math

import numpy as np

from calibrant.numerics.arrays import Floats

FLOOR = 1e-15
"""No calibrated probability comes nearer than this to 0 or 1, and log loss clips at it."""
_LEAST_GAP = 10.0  # logits
_GAP_PER_SHARE = 10.0


def expit(logits: Floats) -> Floats:
    # Three times as fast as scipy's, because numpy's exp is vectorized.
    probabilities: Floats = 1 / (1 + np.exp(np.minimum(-logits, 700)))
    return probabilities


def log_expit(logits: Floats) -> Floats:
    return np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))


def logit(probabilities: Floats) -> Floats:
    return np.log(probabilities / (1 - probabilities))


def softmax(logits: Floats) -> Floats:
    powers: Floats = logits - logits.max(axis=1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def inside_unit_interval(probabilities: Floats) -> Floats:
    return np.clip(probabilities, FLOOR, 1 - FLOOR)


def zero_bound(probabilities: Floats) -> float:
    """Where to clip before a logarithm: half the smallest positive probability.

    A third of a forest's votes can be exactly 0, and at 1e-15 they would dominate a fit. For the
    same reason, a stray 1e-300 among them does not count as the smallest. Where the rows hold no
    zero, the bound only has to keep a later one finite.
    """
    smallest = float(probabilities.min(where=probabilities > 0, initial=0.5))
    if probabilities.min() > 0:
        return max(min(smallest / 2, 1e-12), 1e-300)
    inlier = math.exp(-largest_inlier(-np.log(probabilities[probabilities > 0])))
    return max(max(smallest, min(inlier, 0.5)) / 2, 1e-300)


def logit_bounds(probabilities: Floats) -> tuple[float, float]:
    """Return where to clip binary probabilities before a logit: ``zero_bound`` at each end."""
    return zero_bound(probabilities), 1 - max(zero_bound(1 - probabilities), 2.0**-53)


def one_vs_rest_logits(logits: Floats) -> Floats:
    """The logit of each class's softmax probability, exact however near to 0 or 1 that is."""
    top = np.arange(len(logits)), logits.argmax(axis=1)
    margins: Floats = logits - logits[top][:, None]
    margins[top] = -np.inf
    second = margins.max(axis=1, keepdims=True)
    # Sorted, so that rows which hold the same logits in another order tie exactly.
    others = second + np.log(np.sort(np.exp(margins - second)).sum(axis=1, keepdims=True))
    margins -= np.logaddexp(0, others)
    margins -= np.log1p(-np.exp(margins))
    margins[top] = -others[:, 0]
    return margins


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
