"""Temperature scaling (Guo et al. 2017), alone and with a bias for each class."""

from functools import cache, partial

import numpy as np
from scipy.optimize import brentq

from calibrant.calibrators.softmax_regression import correct
from calibrant.maps.curve import Curve, neutral_curve
from calibrant.maps.multiclass import SoftmaxMap, neutral_softmax
from calibrant.numerics.arrays import Floats, dot
from calibrant.numerics.sample import Sample

_LOG_RANGE = 12.0  # how far log T may stray from the size of a typical margin
_LARGEST_OFFSET = 1e6  # a class that is masked in most rows has no typical logit


def fit_temperature(sample: Sample) -> Curve | SoftmaxMap:
    return tempered_curve(sample) if sample.task.binary else tempered_softmax(sample)


def tempered_curve(sample: Sample) -> Curve:
    neutral = neutral_curve(sample)
    logits = neutral.logits(sample.scores)
    by_class = np.vstack([np.zeros_like(logits), logits])
    return Curve(clip=neutral.clip, slope=1 / _best_temperature(by_class, sample))


def tempered_softmax(sample: Sample) -> SoftmaxMap:
    neutral = neutral_softmax(sample)
    by_class = neutral.features(sample.scores).T.copy()
    return SoftmaxMap(floor=neutral.floor, temperature=_best_temperature(by_class, sample))


def fit_biased_temperature(sample: Sample) -> SoftmaxMap:
    """softmax(z / T + b): K + 1 parameters that mend a bias towards some classes."""
    # Under a strong bias the best lone T flattens everything, which is too far off to start from.
    start = min(tempered_softmax(sample), _centered(sample), key=partial(_loss, sample))
    logits = start.features(sample.scores)
    # Masked classes come as -1e30; far less than that is just as impossible, and well conditioned.
    logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -100)
    (change,), bias = correct(logits, sample, "scalar", bias_penalty=0.5, scale_penalty=0.5)
    sharpening = max(1 + change, 1e-3)
    if start.offset is not None:
        bias += sharpening * start.offset
    temperature = min(start.temperature / sharpening, 1e100)
    return SoftmaxMap(floor=start.floor, temperature=temperature, bias=bias)


def _centered(sample: Sample) -> SoftmaxMap:
    """Temperature scaling, once every class's typical logit has been made the same."""
    neutral = neutral_softmax(sample)
    by_class = neutral.features(sample.scores).T.copy()
    by_class -= by_class.max(axis=0)
    centers = np.median(by_class, axis=1)
    by_class -= centers[:, None]
    temperature = _best_temperature(by_class, sample)
    offset = np.minimum(-centers / temperature, _LARGEST_OFFSET)
    return SoftmaxMap(floor=neutral.floor, temperature=temperature, offset=offset)


def _loss(sample: Sample, candidate: SoftmaxMap) -> float:
    answers = sample.task.of_label(candidate.apply(sample.scores), sample.labels)
    return -dot(sample.weights, np.log(answers))


def _best_temperature(logits: Floats, sample: Sample) -> float:
    """The T of least log loss, for logits with one row a class.

    The loss is convex in 1 / T, so its derivative has one root. Where every prediction is right,
    the loss falls for ever as T shrinks; T then stops where half an error is expected.
    """
    logits -= logits.max(axis=0)
    typical = -np.where(logits < 0, logits, -np.inf).max(axis=0)
    typical = typical[np.isfinite(typical)]
    if not len(typical):
        return 1.0
    unit = float(np.clip(np.median(typical), 1e-90, 1e90))
    logits /= unit
    observed = dot(sample.weights, logits[sample.labels, np.arange(len(sample))])

    @cache
    def excess(log_sharpness: float) -> float:
        powers = np.exp(np.exp(log_sharpness) * logits)
        totals = powers.sum(axis=0)
        if observed == 0:
            return 0.5 - dot(sample.weights, 1 - powers.sum(axis=0, where=logits == 0) / totals)
        return dot(sample.weights, np.einsum("kn,kn->n", powers, logits) / totals) - observed

    near, way = 0.0, -1.0 if excess(0.0) > 0 else 1.0
    for distance in (1.0, 3.0, _LOG_RANGE):
        far = way * distance
        if np.sign(excess(near)) * np.sign(excess(far)) <= 0:
            return unit / float(np.exp(brentq(excess, near, far, xtol=1e-9)))
        near = far
    return unit / float(np.exp(near))
