"""How much weighted residuals vary by chance."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, dot


def residual_variances(
    predicted: Floats, happened: Floats, weights: Floats, counts: Integers | None = None
) -> Floats:
    """Each row's share of Var Σ w (y - p), where the probabilities are right.

    That is w² p (1 - p), unless the weights depend on the label, as those of a base rate do: then
    a row could have come with the other label and the other weight. So each weight is split into
    its class's mean and a rest, and the mean is replaced by its expectation under w (y - p)².
    """
    sizes = np.ones(len(weights)) if counts is None else counts.astype(np.float64)
    units = weights / sizes
    variances = weights * units * predicted * (1 - predicted)
    positives, negatives = dot(sizes, happened), dot(sizes, 1 - happened)
    if units.min() == units.max() or not (positives and negatives):
        return variances
    if_yes, if_no = dot(weights, happened) / positives, dot(weights, 1 - happened) / negatives
    own = happened * if_yes + (1 - happened) * if_no
    return variances * (if_yes * (1 - predicted) + if_no * predicted) / own
