"""Inductive Venn-Abers prediction (Vovk et al. 2015), merged into one probability."""

import numpy as np
from scipy.optimize import isotonic_regression

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import run_starts, run_sums
from calibrant.numerics.links import inside_unit_interval
from calibrant.rows.container import Rows
from calibrant.stats.calibrators.stepwise import in_score_order, per_class

_POINTS = 500


def fit_venn_abers(sample: Rows) -> KnotMap | OneVsRest:
    return per_class(_fit, sample)


def _fit(sample: Rows) -> KnotMap:
    """At each score, fit isotonic regression with one more row there: negative, then positive.

    That is exact up to 500 distinct scores. More are pooled into that many bins.
    """
    scores, weights, positives = in_score_order(sample)
    starts = run_starts(scores)
    starts = starts[:: (len(starts) - 1) // _POINTS + 1]
    middles = scores[(starts + np.append(starts[1:], len(scores)) - 1) // 2]
    weights, positives = run_sums(weights, starts), run_sums(positives, starts)
    bounds = np.empty((2, len(starts)))
    for place, added in enumerate(np.eye(len(starts))):
        for label in (0, 1):
            rates = (positives + label * added) / (weights + added)
            fitted = isotonic_regression(
                rates, weights=weights + added, increasing=sample.space.rising
            )
            bounds[label, place] = fitted.x[place]
    merged = inside_unit_interval(bounds[1] / (1 - bounds[0] + bounds[1]))
    return KnotMap.through(
        middles, (np.maximum if sample.space.rising else np.minimum).accumulate(merged)
    )
