"""How much weighted residuals vary by chance."""

from calibrant.numerics.arrays import Floats, dot


def residual_variances(predicted: Floats, happened: Floats, weights: Floats) -> Floats:
    """Each row's share of Var Σ w (y - p), where the probabilities are right.

    That is w² p (1 - p), unless the weights depend on the label, as those of a base rate do: then
    a row could have come with the other label and the other weight. So each weight is split into
    its class's mean and a rest, and the mean is replaced by its expectation under w (y - p)².
    """
    variances = weights * weights * predicted * (1 - predicted)
    positives = float(happened.sum())
    if weights.min() == weights.max() or not 0 < positives < len(happened):
        return variances
    if_yes = dot(weights, happened) / positives
    if_no = dot(weights, 1 - happened) / (len(happened) - positives)
    own = happened * if_yes + (1 - happened) * if_no
    return variances * (if_yes * (1 - predicted) + if_no * predicted) / own
