"""Cutoffs that keep a promise: exactly on equal, independent rows, and approximately on others."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, rel_entr

from calibrant.numerics.arrays import Floats
from calibrant.stats.decisions.cutoffs import Cutoffs
from calibrant.stats.decisions.evidence import Evidence, is_exact, unit_weights
from calibrant.stats.evidence import effective_rows

_MOST_TESTS = 5_000


@dataclass(frozen=True)
class ChosenCutoff:
    threshold: float | None = None
    bound: float | None = None
    rows_needed: float | None = None
    """How many rows it would take to reach the goal, as a multiple of the rows given."""
    is_approximate: bool = False
    """If so, the bound is the goal itself."""


def for_precision(cutoffs: Cutoffs, goal: float, error: float, allowed: Floats) -> ChosenCutoff:
    """Find the lowest cutoff whose precision meets ``goal`` with confidence 1 - ``error``.

    This is Learn then Test (Angelopoulos et al.), with exact binomial tests from the top down.

    Precision is not monotone, so the error is split among starts at doubling sizes, and a test
    that passes hands its share to the next (Wiens' fallback). The labels choose none of this.
    Only the ``allowed`` cutoffs may be returned.
    """
    rows = cutoffs.running(cutoffs.cells.sizes)
    total = float(rows[-1])
    starts = 1
    while _least_rows(goal, error / (starts + 1)) * 2**starts <= total:
        starts += 1
    least = _least_rows(goal, error / starts)
    firsts = rows.searchsorted(least * 2.0 ** np.arange(starts) - 1e-6)
    usable = np.isin(cutoffs.values, allowed)
    spread = rows.searchsorted(np.geomspace(least, max(total, least), _MOST_TESTS))
    few = np.flatnonzero(usable) if usable.sum() <= _MOST_TESTS else firsts
    tested = np.unique(np.concatenate([firsts, spread, few]))
    tested = tested[(tested >= firsts[0]) & (tested < len(usable))]
    evidence = Evidence.of_precision(cutoffs)
    chances = evidence.chances(goal, error / starts, tested)
    shares = (tested[:, None] == firsts).sum(axis=1)

    last_passed = None
    level = 0.0
    for index, (chance, share) in enumerate(zip(chances.tolist(), shares.tolist(), strict=True)):
        level += share * error / starts
        if not level or chance > level:
            level = 0
        elif usable[tested[index]]:
            last_passed = tested[index], level
    if last_passed:
        at, level = last_passed
        if not is_exact(cutoffs.cells):
            return ChosenCutoff(float(cutoffs.values[at]), goal, is_approximate=True)
        hits = rows[at] * cutoffs.hits[at] / cutoffs.flagged[at]
        return ChosenCutoff(float(cutoffs.values[at]), _lower_bound(hits, rows[at], level))

    precision = (cutoffs.hits / cutoffs.flagged).clip(0, 1)
    if not (hopeful := usable & (precision > goal)).any():
        return ChosenCutoff()
    surprise = rel_entr(precision, goal) + rel_entr(1 - precision, 1 - goal)
    worth = cutoffs.flagged**2 / (evidence.hit_squares + evidence.miss_squares)
    most = float((surprise * worth)[hopeful].max())
    return ChosenCutoff(rows_needed=max(math.log((starts + 1) / error) / max(most, 1e-9), 1.5))


def for_recall(cutoffs: Cutoffs, goal: float, error: float) -> ChosenCutoff:
    """Find the highest cutoff whose recall meets ``goal`` with confidence 1 - ``error``.

    It is an order statistic of the positives. Recall is monotone, so one test is enough.
    """
    if not cutoffs.hits[-1]:
        return ChosenCutoff()
    evidence = Evidence.of_recall(cutoffs)
    positives = cutoffs.cells[cutoffs.happened == 1]
    moves = np.flatnonzero(np.diff(cutoffs.hits, prepend=0) > 0)
    fails = evidence.chances(goal, error, moves) > error * (1 + 1e-9)
    if fails[-1]:
        worth = min(effective_rows(positives), cutoffs.hits[-1] / evidence.unseen[-1])
        return ChosenCutoff(rows_needed=max(_least_rows(goal, error) / worth, 1 + 1 / positives.n))
    # From the lowest cutoff up, until a test fails.
    threshold = float(cutoffs.values[moves[np.flatnonzero(np.append(True, fails))[-1]]])
    if not is_exact(positives) or evidence.unseen[-1] > positives.unit_weights[0] * (1 + 1e-9):
        return ChosenCutoff(threshold, goal, is_approximate=True)
    n = positives.n
    needed = bisect_left(range(n), True, key=lambda k: _lower_bound(k, n, error) >= goal)
    return ChosenCutoff(threshold, _lower_bound(needed, n, error))


def for_sets(of_truth: Cutoffs, coverage: float) -> ChosenCutoff:
    """Find the cutoff at which prediction sets hold the true class with this ``coverage``.

    This is split conformal prediction, on the probability that each row gave to its label.

    The new row counts as much as the heaviest one or, with groups, as a typical group.
    """
    cells = of_truth.cells
    total = float(of_truth.flagged[-1])
    unseen = float(unit_weights(cells).max())
    if cells.group_codes is not None:
        unseen = max(unseen, total / effective_rows(cells))
    n = total / unseen
    if (kept := (n + 1) * coverage) > n + 1e-6:
        return ChosenCutoff(rows_needed=math.ceil(coverage / (1 - coverage) - 1e-9) / n)
    threshold = float(of_truth.values[of_truth.flagged.searchsorted((kept - 1e-6) * unseen)])
    if not is_exact(cells):
        return ChosenCutoff(threshold, coverage, is_approximate=True)
    return ChosenCutoff(threshold, math.ceil(kept - 1e-6) / (cells.n + 1))


def _least_rows(goal: float, error: float) -> int:
    """How many rows must all be right to show the goal."""
    return max(math.ceil(math.log(error) / math.log(goal)), 1)


def _lower_bound(hits: float, n: float, error: float) -> float:
    """Return the one-sided Clopper-Pearson lower bound on the rate ``hits`` / ``n``."""
    return float(betaincinv(hits, max(n - hits, 0) + 1, error)) if hits else 0.0
