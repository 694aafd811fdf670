"""Between probabilities and logits."""

import math

import numpy as np

from calibrant.numerics.arrays import Floats
from calibrant.numerics.outliers import largest_inlier

FLOOR = 1e-15
"""No calibrated probability comes nearer than this to 0 or 1, and log loss clips at it."""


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
    """``zero_bound`` for both ends of binary probabilities."""
    return zero_bound(probabilities), 1 - max(zero_bound(1 - probabilities), 2.0**-53)


def one_vs_rest_logits(logits: Floats) -> Floats:
    """The logit of each class's softmax probability, exact however near to 0 or 1 that is."""
    top = np.arange(len(logits)), logits.argmax(axis=1)
    found: Floats = logits - logits[top][:, None]
    found[top] = -np.inf
    second = found.max(axis=1, keepdims=True)
    # Sorted, so that rows which hold the same logits in another order tie exactly.
    others = second + np.log(np.sort(np.exp(found - second)).sum(axis=1, keepdims=True))
    found -= np.logaddexp(0, others)
    found -= np.log1p(-np.exp(found))
    found[top] = -others[:, 0]
    return found
