"""Histogram binning: bins of equal mass, each answering its observed rate."""

from functools import partial

import numpy as np

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import quantile_edges
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.stepwise import (
    in_score_order,
    just_below,
    margin,
    per_class,
    staircase,
)

DEFAULT_BINS = 10


def fit_histogram(cells: Cells, bins: int = DEFAULT_BINS) -> KnotMap | OneVsRest:
    return per_class(partial(_binned, bins=bins), cells)


def _binned(cells: Cells, bins: int) -> KnotMap:
    scores, weights, positives = in_score_order(cells)
    edges = just_below(quantile_edges(scores, np.cumsum(weights), bins))
    starts, distinct = np.unique(scores.searchsorted(edges), return_index=True)
    rates = np.add.reduceat(positives, starts) / np.add.reduceat(weights, starts)
    return staircase(edges[distinct][1:], rates.clip(margin(cells), 1 - margin(cells)), cells)
