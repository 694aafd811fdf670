"""Logistic curves: on the logit (`platt`), or on the score as given (`sigmoid`)."""

import numpy as np

from calibrant.maps.curve import Curve, neutral_curve
from calibrant.numerics.arrays import dot
from calibrant.rows.cells import Cells
from calibrant.stats.logistic import fit_logistic, standardize

WEAK_RIDGE = 0.02
"""A normal prior of deviation 7 on a standardized slope. It keeps separable fits finite, and
leaves them far sharper than Platt's smoothed labels, which cost much where positives are rare."""


def fit_platt(cells: Cells) -> Curve:
    neutral = neutral_curve(cells)
    logits = neutral.logits(cells.scores)
    targets = cells.labels.astype(np.float64)
    center, scale = standardize(logits, cells.masses)
    slope, intercept = fit_logistic(
        [(logits - center) / scale], targets, cells.masses, ridge=WEAK_RIDGE
    )
    if (slope > 0) != cells.space.rising:
        slope, (intercept,) = 0.0, fit_logistic([], targets, cells.masses)
    return Curve(clip=neutral.clip, center=center, slope=slope / scale, intercept=intercept)


def fit_sigmoid(cells: Cells) -> Curve:
    """Platt (1999) to the letter, as scikit-learn has it: the labels are smoothed by one row."""
    positives = dot(cells.masses, cells.labels.astype(np.float64))
    targets = np.where(
        cells.labels == 1,
        (positives + 1) / (positives + 2),
        1 / (cells.total_weight - positives + 2),
    )
    center, scale = standardize(cells.scores, cells.masses)
    slope, intercept = fit_logistic([(cells.scores - center) / scale], targets, cells.masses)
    return Curve(center=center, slope=slope / scale, intercept=intercept)
