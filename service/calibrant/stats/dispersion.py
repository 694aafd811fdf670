"""How much more the positives of counts vary than independent predictions would.

One item's raters tend to agree, and one day's clicks share that day. Each count is compared with
its neighbor in score and segment, after a smooth trend is taken out. So a calibration error,
which neighbors share, does not pass for dispersion.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, group_sums
from calibrant.numerics.links import logit, logit_bounds
from calibrant.rows.container import Rows
from calibrant.stats.logistic import SmoothRate

_LEAST_PAIRS = 8
_SURE = 2.0  # a self-normalized sum, which one or two odd counts cannot reach


@dataclass(frozen=True)
class Dispersion:
    inflation: Floats
    """For each row."""
    turns: Integers
    """Each row's place in the order of the scores. The rows of one item share it."""


def dispersion_of(rows: Rows) -> Dispersion | None:
    """Estimate the overdispersion of ungrouped counts. None unless it is beyond chance."""
    if rows.counts is None or rows.space.multilabel or not rows.n:
        return None
    x = _predictor(rows)
    events = _events(rows)
    strata = _strata(rows)
    if rows.positives is None:  # an item comes as one row for each label
        scores = rows.scores.reshape(len(rows), -1)
        _, firsts, items = np.unique(
            np.column_stack([strata, scores]), axis=0, return_index=True, return_inverse=True
        )
        if len(np.unique(items * rows.task.n_classes + rows.labels)) < len(rows):
            return None  # then a score is shared by many, and names no item
    else:
        firsts = np.lexsort((events, rows.counts, x, strata))
        items = firsts.argsort()
    sizes = group_sums(rows.counts.astype(np.float64), items)
    hits = group_sums(events, items)
    x = x[firsts]
    strata = strata[firsts]
    if (sizes > 1).sum() <= _LEAST_PAIRS or hits.sum() in (0, sizes.sum()):
        return None

    by_score = np.argsort(x, kind="stable")
    rates = hits / np.maximum(sizes, 1)
    trend = SmoothRate.fit(x[by_score], rates[by_score], sizes[by_score] + 1e-9).at(x)
    trend = trend.clip(1e-9, 1 - 1e-9)
    # Ties come in an order that their outcomes do not choose.
    order = np.lexsort((np.random.default_rng(0).random(len(x)), x, strata))
    kept = order[sizes[order] > 1]
    if (excess := _excess(rates[kept], sizes[kept], trend[kept], strata[kept])) is None:
        return None
    correlation, logit_variance = excess
    # Votes have one correlation, and days one variance in logits. The larger is the safe one.
    correlations = np.maximum(correlation, logit_variance * trend * (1 - trend)).clip(0, 1)
    return Dispersion((1 + (sizes - 1).clip(0) * correlations)[items], order.argsort()[items])


def _excess(
    rates: Floats, sizes: Floats, trend: Floats, strata: Integers
) -> tuple[float, float] | None:
    """Estimate how much the true rates vary around the trend. None if within chance.

    The variance is given twice: as a correlation within an item, and in squared logits.
    """

    def pairs(values: Floats) -> Floats:
        return values[1:] + values[:-1]

    spread = trend * (1 - trend)
    by_chance = rates * (1 - rates) / (sizes - 1) / spread**2
    # A pair counts by its information, but a few huge counts must not outvote the rest.
    information = 1 / pairs(1 / (sizes * spread))
    weights = np.minimum(information, np.median(information)) * (strata[1:] == strata[:-1])
    terms = weights * (np.diff((rates - trend) / spread) ** 2 - pairs(by_chance))
    if terms.sum() <= _SURE * np.linalg.norm(terms):
        return None
    return terms.sum() / (weights @ pairs(1 / spread)), terms.sum() / (2 * weights.sum())


def _predictor(rows: Rows) -> Floats:
    """Return the number that each row's trend is fitted on: its logit, or its raw score."""
    if rows.task.binary and rows.score_type != "probability":
        return rows.scores
    claimed = rows.task.claimed(rows.scores, rows.score_type)
    top = claimed if rows.task.binary else claimed.max(axis=1)
    return logit(top.clip(*logit_bounds(top)))


def _events(rows: Rows) -> Floats:
    """Count each row's positives or, with more classes, its correct top labels."""
    if rows.positives is not None:
        return rows.positives.astype(np.float64)
    return rows.task.event(rows.scores, rows.labels)[1] * rows.sizes


def _strata(rows: Rows) -> Integers:
    """Give each row a code for its combination of segment values."""
    if not rows.segments:
        return np.zeros(len(rows), np.int64)
    codes = np.column_stack([column.codes for column in rows.segments.compact().columns.values()])
    return np.unique(codes, axis=0, return_inverse=True)[1]
