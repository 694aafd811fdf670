"""Temperature scaling (Guo et al. 2017), alone and with a bias for each class."""

from functools import cache, partial

import numpy as np
from scipy.optimize import brentq

from calibrant.maps.curve import Curve, neutral_curve
from calibrant.maps.multiclass import SoftmaxMap, neutral_softmax
from calibrant.numerics.arrays import chunks, dot
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.softmax_regression import (
    LogitBlock,
    correct,
    in_blocks,
    of_two_classes,
)

_LOG_RANGE = 12.0  # how far log T may stray from the size of a typical margin
_LARGEST_OFFSET = 1e6  # a class that is masked in most rows has no typical logit


def fit_temperature(cells: Cells) -> Curve | SoftmaxMap:
    """Temperature scaling: p = softmax(z / T), with the T of least log loss (Guo et al. 2017)."""
    return tempered_curve(cells) if cells.task.binary else tempered_softmax(cells)


def tempered_curve(cells: Cells) -> Curve:
    """Fit temperature scaling to binary scores."""
    neutral = neutral_curve(cells)
    blocks = in_blocks(lambda scores: of_two_classes(neutral.logits(scores)), cells)
    return Curve(clip=neutral.clip, slope=1 / _best_temperature(blocks))


def tempered_softmax(cells: Cells) -> SoftmaxMap:
    """Fit temperature scaling to multiclass scores."""
    neutral = neutral_softmax(cells)
    temperature = _best_temperature(in_blocks(neutral.features, cells))
    return SoftmaxMap(floor=neutral.floor, temperature=temperature)


def fit_biased_temperature(cells: Cells) -> SoftmaxMap:
    """Fit softmax(z / T + b): K + 1 parameters that correct a bias towards some classes."""
    # Under a strong bias the best lone T flattens everything, which is too far off to start from.
    start = min(tempered_softmax(cells), _centered(cells), key=partial(_loss, cells))
    blocks = _from_the_top(in_blocks(start.features, cells))
    for block in blocks:
        # Masked classes come as -1e30. This is just as impossible, and well conditioned.
        np.maximum(block.values, -100, out=block.values)
    (change,), bias = correct(blocks, "scalar", bias_penalty=0.5, scale_penalty=0.5)
    sharpening = max(1 + change, 1e-3)
    if start.offset is not None:
        bias += sharpening * start.offset
    temperature = min(start.temperature / sharpening, 1e100)
    return SoftmaxMap(floor=start.floor, temperature=temperature, bias=bias)


def _centered(cells: Cells) -> SoftmaxMap:
    """Fit temperature scaling after subtracting each class's median logit."""
    neutral = neutral_softmax(cells)
    blocks = _from_the_top(in_blocks(neutral.features, cells))
    centers = np.concatenate(
        [
            np.median(np.hstack([block.values[classes] for block in blocks]), axis=1)
            for classes in chunks(cells.task.n_classes, 64)
        ]
    )
    for logits, *_ in blocks:
        logits -= centers[:, None]
    temperature = _best_temperature(blocks)
    offset = np.minimum(-centers / temperature, _LARGEST_OFFSET)
    return SoftmaxMap(floor=neutral.floor, temperature=temperature, offset=offset)


def _loss(cells: Cells, candidate: SoftmaxMap) -> float:
    """Return the candidate map's total weighted log loss on the cells."""
    blocks = in_blocks(candidate.apply, cells)
    return -sum(dot(weights, np.log(answers[labels])) for answers, labels, weights in blocks)


def _from_the_top(blocks: list[LogitBlock]) -> list[LogitBlock]:
    """Subtract each prediction's largest logit from its logits, in place."""
    for logits, *_ in blocks:
        logits -= logits.max(axis=0)
    return blocks


def _best_temperature(blocks: list[LogitBlock]) -> float:
    """Find the temperature T that minimizes the log loss.

    The loss is convex in 1 / T, so its derivative has one root. Where every prediction is right,
    the loss falls for ever as T shrinks; T then stops where half an error is expected.
    """
    typical = -np.concatenate(
        [np.where(z < 0, z, -np.inf).max(axis=0) for z, *_ in _from_the_top(blocks)]
    )
    typical = typical[np.isfinite(typical)]
    if not len(typical):
        return 1.0
    unit = float(np.clip(np.median(typical), 1e-90, 1e90))
    observed = sum(dot(weights, logits[labels]) for logits, labels, weights in blocks) / unit

    @cache
    def excess(log_sharpness: float) -> float:
        total = -observed or 0.5
        for logits, _, weights in blocks:
            powers = np.exp(log_sharpness) / unit * logits
            totals = np.exp(powers, out=powers).sum(axis=0)
            if observed == 0:
                total -= dot(weights, 1 - powers.sum(axis=0, where=logits == 0) / totals)
            else:
                total += dot(weights, np.einsum("kn,kn->n", powers, logits) / totals) / unit
        return total

    near = 0.0
    way = -1.0 if excess(0.0) > 0 else 1.0
    for distance in (1.0, 3.0, _LOG_RANGE):
        far = way * distance
        if np.sign(excess(near)) * np.sign(excess(far)) <= 0:
            near = brentq(excess, near, far, xtol=1e-9)
            break
        near = far
    blocks.clear()  # brentq leaves a cycle, which would keep them until the next collection
    return unit / float(np.exp(near))
