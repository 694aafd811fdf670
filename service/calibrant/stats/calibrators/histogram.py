"""Histogram binning: bins of equal mass, each answering its observed rate."""

from functools import partial

import numpy as np

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import quantile_edges
from calibrant.rows.container import Rows
from calibrant.stats.calibrators.stepwise import in_score_order, margin, per_class

DEFAULT_BINS = 10


def fit_histogram(sample: Rows, bins: int = DEFAULT_BINS) -> KnotMap | OneVsRest:
    return per_class(partial(_binned, bins=bins), sample)


def _binned(sample: Rows, bins: int) -> KnotMap:
    scores, weights, positives = in_score_order(sample)
    edges = quantile_edges(scores, np.cumsum(weights), bins)
    starts = scores.searchsorted(edges)
    rates = np.add.reduceat(positives, starts) / np.add.reduceat(weights, starts)
    rates = rates.clip(margin(sample), 1 - margin(sample))
    # A jump is two knots with no float between them.
    just_below = np.nextafter(edges[1:], -np.inf)
    return KnotMap.through(np.append(edges, just_below), np.append(rates, rates[:-1]))
