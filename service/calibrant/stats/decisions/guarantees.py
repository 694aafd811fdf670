"""Cutoffs that keep a promise on independent rows. Weights must be on the scale of rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincinv, rel_entr

from calibrant.numerics.arrays import Floats
from calibrant.stats.decisions.cutoffs import Cutoffs

_MOST_TESTS = 5_000


@dataclass(frozen=True)
class Found:
    threshold: float | None = None
    bound: float | None = None
    rows_needed: float | None = None
    """As a multiple of those given."""


def for_precision(cutoffs: Cutoffs, goal: float, error: float, allowed: Floats) -> Found:
    """Learn then Test (Angelopoulos et al.), with exact binomial tests from the top down.

    Precision is not monotone, so the error is split among starts at doubling sizes, and a test
    that passes hands its share to the next (Wiens' fallback). The labels choose none of this.
    Only the ``allowed`` cutoffs may be answered.
    """
    total, starts = float(cutoffs.flagged[-1]), 1
    while _least_rows(goal, error / (starts + 1)) * 2**starts <= total:
        starts += 1
    least = _least_rows(goal, error / starts)
    firsts = cutoffs.flagged.searchsorted(least * 2.0 ** np.arange(starts) - 1e-6)
    usable = np.isin(cutoffs.values, allowed)
    spread = cutoffs.flagged.searchsorted(np.geomspace(least, max(total, least), _MOST_TESTS))
    few = np.flatnonzero(usable) if usable.sum() <= _MOST_TESTS else firsts
    tested = np.unique(np.concatenate([firsts, spread, few]))
    tested = tested[(tested >= firsts[0]) & (tested < len(usable))]
    flagged, hits = cutoffs.flagged[tested], cutoffs.hits[tested]
    chances, shares = _chance_of(hits, flagged, goal), (tested[:, None] == firsts).sum(axis=1)

    found, level = None, 0.0
    for index, (chance, share) in enumerate(zip(chances.tolist(), shares.tolist(), strict=True)):
        level += share * error / starts
        if not level or chance > level:
            level = 0
        elif usable[tested[index]]:
            found = index, level
    if found:
        index, level = found
        bound = _lower_bound(hits[index], flagged[index], level)
        return Found(float(cutoffs.values[tested[index]]), bound)

    precision = (cutoffs.hits / cutoffs.flagged).clip(0, 1)
    if not (hopeful := usable & (precision > goal)).any():
        return Found()
    evidence = rel_entr(precision, goal) + rel_entr(1 - precision, 1 - goal)
    most = float((evidence * cutoffs.flagged)[hopeful].max())
    return Found(rows_needed=max(math.log((starts + 1) / error) / max(most, 1e-9), 1.5))


def for_recall(cutoffs: Cutoffs, goal: float, error: float) -> Found:
    """An order statistic of the positives. Recall is monotone, so one test is enough."""
    positives, least = float(cutoffs.hits[-1]), _least_rows(goal, error)
    if positives < least - 1e-6:
        return Found(rows_needed=least / positives if positives else None)
    low, high = 0, math.ceil(positives - 1e-6)
    while high - low > 1:
        middle = (low + high) // 2
        passes = _chance_of(np.array(middle), np.array(positives), goal) <= error
        low, high = (low, middle) if passes else (middle, high)
    needed = min(high, positives)
    index = cutoffs.hits.searchsorted(needed - 1e-6)
    return Found(float(cutoffs.values[index]), _lower_bound(needed, positives, error))


def for_sets(of_truth: Cutoffs, coverage: float) -> Found:
    """Split conformal prediction, on the probability that each row gave to its label."""
    n = float(of_truth.flagged[-1])
    kept = math.ceil((n + 1) * coverage - 1e-9)
    if kept > n + 1e-6:
        return Found(rows_needed=math.ceil(coverage / (1 - coverage) - 1e-9) / n)
    index = of_truth.flagged.searchsorted(kept - 1e-6)
    return Found(float(of_truth.values[index]), kept / (n + 1))


def _least_rows(goal: float, error: float) -> int:
    """How many rows must all be right to show the goal."""
    return max(math.ceil(math.log(error) / math.log(goal)), 1)


def _chance_of(hits: Floats, n: Floats, rate: float) -> Floats:
    """Of that many hits or more, in the binomial distribution."""
    return np.where(hits > 0, betainc(np.maximum(hits, 1e-9), (n - hits).clip(0) + 1, rate), 1)


def _lower_bound(hits: float, n: float, error: float) -> float:
    """Clopper and Pearson's."""
    return float(betaincinv(hits, max(n - hits, 0) + 1, error))
