"""Beta calibration (Kull et al. 2017): a logistic curve with one slope for each tail."""

import numpy as np

from calibrant.maps.curve import Bend, Curve, neutral_curve
from calibrant.numerics.links import log_expit
from calibrant.rows.container import Rows
from calibrant.stats.calibrators.platt import WEAK_RIDGE, fit_platt
from calibrant.stats.logistic import fit_logistic, standardize


def fit_beta(sample: Rows) -> Curve:
    """Fit logit = a log p - b log(1 - p) + c, with a, b ≥ 0 so that the map is monotone."""
    # Raw scores claim no probability, so Platt's curve supplies the p to bend.
    base = fit_platt(sample) if sample.score_type == "raw" else neutral_curve(sample)
    logits = base.logits(sample.scores)
    tails = np.vstack([log_expit(logits), -log_expit(-logits)])
    centers, scales = np.array([standardize(tail, sample.masses) for tail in tails]).T
    features = (tails - centers[:, None]) / scales[:, None]
    targets = sample.labels.astype(np.float64)

    slopes = np.zeros(2)
    free = np.flatnonzero(features.any(axis=1))
    while True:
        *fitted, intercept = fit_logistic(
            list(features[free]), targets, sample.masses, ridge=WEAK_RIDGE
        )
        if min(fitted, default=0) >= 0:
            break
        free = np.delete(free, np.argmin(fitted))
    slopes[free] = fitted / scales[free]
    bend = Bend(low=slopes[0], high=slopes[1], intercept=intercept - slopes @ centers)
    return base.model_copy(update={"bend": bend})
