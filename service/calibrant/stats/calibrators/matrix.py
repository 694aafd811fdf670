"""Vector and matrix scaling, regularized towards temperature scaling (Berta et al. 2025).

Fit T; smooth q = (n softmax(z / T) + 1 / K) / (n + 1); predict softmax((I + D) log q + b). On the
total log loss the penalty is K (|b|² + |diag D|²) + K (K - 1) |offdiag D|².
"""

from collections.abc import Callable

import numpy as np

from calibrant.maps.curve import Bend, Curve
from calibrant.maps.multiclass import SoftmaxMap
from calibrant.numerics.arrays import Floats
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.softmax_regression import Form, correct, in_blocks, of_two_classes
from calibrant.stats.calibrators.temperature import (
    fit_biased_temperature,
    tempered_curve,
    tempered_softmax,
)


def fit_vector(cells: Cells) -> Curve | SoftmaxMap:
    """Vector scaling: p = softmax(v z + b), with a scale for each class (Guo et al. 2017)."""
    return _fit(cells, "diagonal")


def fit_matrix(cells: Cells) -> Curve | SoftmaxMap:
    """Matrix scaling: p = softmax(W z + b) (Guo et al. 2017)."""
    return _fit(cells, "full")


def fit_biased_matrix(cells: Cells) -> SoftmaxMap:
    """Fit matrix scaling, regularized towards softmax(z / T + b) instead of a lone T.

    Under a strong bias the best lone T flattens everything, and the penalty keeps it flat.
    """
    biased = fit_biased_temperature(cells)
    return _refine(biased.model_copy(update={"offset": biased.bias, "bias": None}), cells, "full")


def _smoothing(cells: Cells) -> float:
    """Return the share 1 / (n + 1) of the uniform distribution to mix into probabilities."""
    # A fold without the heaviest rows can weigh next to nothing.
    return 1 / (max(cells.total_weight, 1) + 1)


def _correct(
    features: Callable[[Floats], Floats], cells: Cells, form: Form
) -> tuple[Floats, Floats]:
    """Fit the change D and the bias b of softmax((I + D) u + b), with penalties set by K."""
    k = float(cells.task.n_classes)
    return correct(
        in_blocks(features, cells),
        form,
        bias_penalty=k,
        scale_penalty=k,
        mixing_penalty=k * (k - 1),
    )


def _fit(cells: Cells, form: Form) -> Curve | SoftmaxMap:
    if cells.task.binary:
        return _fit_binary(cells, form)
    return _refine(tempered_softmax(cells), cells, form)


def _refine(start: SoftmaxMap, cells: Cells, form: Form) -> SoftmaxMap:
    """Fit a vector or matrix layer, with a bias, on top of the map ``start``."""
    smoothed = start.model_copy(update={"smoothing": _smoothing(cells)})
    change, bias = _correct(smoothed.features, cells, form)
    linear = {"matrix": np.eye(len(bias)) + change} if form == "full" else {"scale": 1 + change}
    return smoothed.model_copy(update={"bias": bias, **linear})


def _fit_binary(cells: Cells, form: Form) -> Curve:
    """Fit vector or matrix scaling to binary scores.

    With two classes only differences of logits matter, which leaves a bent curve.
    """
    tempered = tempered_curve(cells)
    smoothing = _smoothing(cells)
    features = SoftmaxMap(smoothing=smoothing).features
    change, bias = _correct(lambda x: features(of_two_classes(tempered.logits(x))), cells, form)
    linear = np.eye(2) + (change if form == "full" else np.diag(change))
    bend = Bend(
        low=max(linear[1, 1] - linear[0, 1], 0),  # neither below 0, so that the map is monotone
        high=max(linear[0, 0] - linear[1, 0], 0),
        intercept=bias[1] - bias[0],
        smoothing=smoothing,
    )
    return tempered.model_copy(update={"bend": bend})
