"""Fitting one method, or `auto`'s blend of many, with held-out probabilities for every row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, quote
from calibrant.maps import Map
from calibrant.maps.multiclass import average
from calibrant.numerics.arrays import Booleans, Floats, Integers, dot
from calibrant.rows.cells import Cells
from calibrant.rows.space import Space
from calibrant.schemas.models import Candidate
from calibrant.stats.calibrators import METHODS
from calibrant.stats.calibrators.blend import as_knots, blend
from calibrant.stats.calibrators.stepwise import fit_histogram
from calibrant.stats.calibrators.tails import bounded_by
from calibrant.stats.evidence import effective_rows, evidence_per_weight
from calibrant.stats.extremes import is_extreme
from calibrant.stats.metrics.measurement import measure
from calibrant.stats.metrics.scoring import log_losses, mean_interval
from calibrant.stats.selection.folds import FOLDS, Splitter, assign_folds, can_hold_out

METHOD_NAMES = ("auto", *METHODS)
_LEAST_WEIGHT = 1e-3  # a lighter candidate changes little, and would be paid for on every call
_AUTO_MATRIX_CLASSES = 100  # beyond, its penalty leaves it vector scaling at K times the cost
_RACED_SCORES = 1_000_000
_ROWS_TO_TRUST_SCORES = 300  # by the rule of three, what it takes to rule out 1% of such mistakes
_ROWS_A_PARAMETER = 10  # the usual rule of thumb for a logistic regression

Fitter = Callable[[Cells], Map]


@dataclass(frozen=True)
class Choice:
    map: Map
    held_out: Floats | None
    """Each row's probabilities from a map that never saw it; None with too few rows."""
    candidates: list[Candidate] | None = None


def choose(cells: Cells, method: str, bins: int | None = None) -> Choice:
    """Fit the named method, or `auto`'s blend, with held-out probabilities for the cells.

    Binary rows must come in the order of their scores.
    """
    _check_method(cells, method, bins)
    if method == "auto" or not METHODS[method].robust:
        extreme = is_extreme(cells)
        if extreme.any() and not extreme.all() and can_hold_out(cells[~extreme]):
            return _without_extremes(cells, extreme, method)
    return _cross_validated(cells, method, bins)


def _without_extremes(cells: Cells, extreme: Booleans, method: str) -> Choice:
    """Fit on the cells that are not extreme. Extreme ones only cap a binary map's ends."""
    folds = assign_folds(cells)
    bulk = cells[~extreme]
    extremes = cells[extreme]
    choice = _cross_validated(bulk, method)
    held_out = np.empty(cells.scores.shape)
    held_out[~extreme] = choice.held_out
    held_out[extreme] = choice.map.apply(extremes.scores)
    if not cells.task.binary:
        return replace(choice, held_out=held_out)
    for fold in range(FOLDS):
        tested = extreme & (folds == fold)
        trained = bounded_by(choice.map, bulk, cells[extreme & ~tested])
        held_out[tested] = trained.apply(cells.scores[tested])
    fitted = bounded_by(choice.map, bulk, extremes)
    if fitted is not choice.map:
        fitted = blend([fitted], [1], bulk) if method == "auto" else as_knots(fitted, bulk)
    return replace(choice, map=fitted, held_out=held_out)


def _cross_validated(cells: Cells, method: str, bins: int | None = None) -> Choice:
    """Fit the method on all cells and, given enough rows, predict each fold from the rest."""
    if method == "auto":
        return _auto(cells)
    fit: Fitter = METHODS[method].fit if bins is None else partial(fit_histogram, bins=bins)
    if not can_hold_out(cells):
        return Choice(fit(cells), None)
    held_out = np.empty(cells.scores.shape)
    for fold in Splitter(cells):
        held_out[fold.rows] = fit(fold.train).apply(cells.scores[fold.rows])
    return Choice(fit(cells), held_out)


def methods_for(space: Space) -> list[str]:
    return ["auto", *(name for name, entry in METHODS.items() if entry.suits(space))]


def _check_method(cells: Cells, method: str, bins: int | None) -> None:
    suitable = methods_for(cells.space)
    if method not in suitable:
        kind = f"{'binary' if cells.task.binary else 'multiclass'} {cells.score_type} scores"
        raise InvalidInputError(
            f"method is {quote(method)}, but {kind} take {', '.join(suitable)}."
        )
    if bins is not None and method != "histogram":
        raise InvalidInputError(f'bins is for method "histogram", but method is {quote(method)}.')
    if method != "auto" and METHODS[method].quadratic:
        limits.require(cells.task.n_classes, limits.MATRIX_CLASSES, "classes for matrix scaling")


def _auto(cells: Cells) -> Choice:
    """Average the candidates, each weighed by exp(-½ × its total held-out log loss)."""
    splitter = Splitter(cells)
    whole = splitter.whole()
    tried = {name: fit for name, entry in METHODS.items() if (fit := entry.candidate(cells))}
    if cells.task.n_classes > _AUTO_MATRIX_CLASSES:
        tried = {name: fit for name, fit in tried.items() if not METHODS[name].quadratic}
    names = list(tried)
    fitters = list(tried.values())
    worth = evidence_per_weight(cells)
    handicaps = _handicaps(names, cells)

    held_out = None
    losses = np.zeros((0, len(names)))
    if can_hold_out(cells):
        trials = _race(fitters, splitter, cells, handicaps / worth)
        losses = np.array([trial.losses for trial in trials])
        worth /= _design_effect(trials, cells)
        held_out = np.empty(cells.scores.shape)
        for k, trial in enumerate(trials):
            # Weights from the other folds alone, or the evaluation would flatter the blend.
            others = worth * np.delete(losses, k, axis=0).sum(axis=0) + handicaps
            others[[index not in trial.maps for index in range(len(names))]] = np.inf
            maps, weights = _mix(trial.maps.__getitem__, others, whole)
            scores = cells.scores[trial.rows]
            held_out[trial.rows] = average(maps, weights[weights > 0].tolist(), scores)

    totals = losses.sum(axis=0)
    maps, weights = _mix(lambda index: fitters[index](whole), worth * totals + handicaps, whole)
    candidates = [
        Candidate(
            method=name,
            log_loss=total / cells.total_weight if len(losses) else None,
            weight=weight,
        )
        for name, total, weight in zip(names, totals, weights, strict=True)
    ]
    candidates.sort(key=lambda candidate: (-candidate.weight, candidate.log_loss or 0))
    return Choice(blend(maps, weights[weights > 0].tolist(), cells), held_out, candidates)


@dataclass(frozen=True)
class _Trial:
    rows: Integers
    maps: dict[int, Map]
    losses: Floats


def _race(fitters: list[Fitter], splitter: Splitter, cells: Cells, priors: Floats) -> list[_Trial]:
    """Cross-validate the candidates, and return each fold's maps and losses.

    In a large job, a candidate that is hopeless on the first fold skips the others. Its losses
    there are then taken to be as far behind the leader's as on the first.
    """
    trials: list[_Trial] = []
    running = list(range(len(fitters)))
    leader = 0
    behind = np.zeros(len(fitters))
    for fold in splitter:
        rows = fold.rows
        test = fold.test
        maps = {index: fitters[index](fold.train) for index in running}
        del fold  # as below: its rows would stay in memory beside the next fold's
        by_row = {index: log_losses(m.apply(test.scores), test) for index, m in maps.items()}
        losses = np.zeros(len(fitters))
        losses[running] = [dot(test.masses, by_row[index]) for index in running]
        if not trials and not cells.task.binary and cells.scores.size >= _RACED_SCORES:
            priors = priors / cells.total_weight
            leader = int((losses / test.total_weight + priors).argmin())
            behind = (losses - losses[leader]) / test.total_weight
            leads = (by_row[k] - by_row[leader] + priors[k] - priors[leader] for k in running)
            running = [k for k, lead in enumerate(leads) if not _is_hopeless(lead, test)]
            maps = {index: maps[index] for index in running}
        elif len(running) < len(fitters):
            dropped = [index not in running for index in range(len(fitters))]
            losses[dropped] = losses[leader] + behind[dropped] * test.total_weight
        trials.append(_Trial(rows, maps, losses))
        del test
    return trials


def _is_hopeless(extra_losses: Floats, test: Cells) -> bool:
    """Whether a candidate's loss trails the leader's too far for it to get any weight.

    It is allowed four standard errors of bad luck.
    """
    low, high = mean_interval(extra_losses, test) or (0, 0)
    return (low - (high - low) / 2) * effective_rows(test) * FOLDS > -2 * math.log(_LEAST_WEIGHT)


def _mix(fitted: Callable[[int], Map], losses: Floats, cells: Cells) -> tuple[list[Map], Floats]:
    """Weigh candidates by their losses. Return the maps that get weight, and all weights.

    ``fitted`` is not called for a candidate whose weight would be negligible.
    """
    weights = np.zeros(len(losses))
    maps = {}
    best = None
    for index in np.argsort(losses, kind="stable").tolist():
        weight = 1.0 if best is None else float(np.exp((best - losses[index]) / 2))
        if weight < _LEAST_WEIGHT:
            break
        candidate = fitted(index)
        if _runs_the_right_way(candidate, cells):
            best = losses[index] if best is None else best
            weights[index] = weight
            maps[index] = candidate
    return [maps[index] for index in sorted(maps)], weights / weights.sum()


def _runs_the_right_way(candidate: Map, cells: Cells) -> bool:
    """Whether a binary map rises, or falls, with the score as the sorted cells should."""
    if not cells.task.binary:
        return True
    low, high = candidate.apply(cells.scores[[0, -1]])
    return bool(low <= high if cells.space.rising else low >= high)


def _handicaps(names: list[str], cells: Cells) -> Floats:
    """Return each multiclass method's prior penalty in log loss, which fades with more rows.

    With ten rows a class, a method with parameters for each often wins the folds by chance, and
    then loses much. So does doing nothing, where the rows hold no confident mistake yet.
    """
    k = cells.task.n_classes
    rows = [
        _ROWS_TO_TRUST_SCORES
        if name == "identity"
        else _ROWS_A_PARAMETER * k * k * METHODS[name].per_class
        for name in names
    ]
    return np.array([0 if cells.task.binary else cost / effective_rows(cells) for cost in rows])


def _design_effect(trials: list[_Trial], cells: Cells) -> float:
    """Estimate the design effect from the held-out residuals of the best candidate."""
    if cells.is_independent:
        return 1.0
    best = min(trials[0].maps, key=lambda index: sum(trial.losses[index] for trial in trials))
    held_out = np.empty(cells.scores.shape)
    for trial in trials:
        held_out[trial.rows] = trial.maps[best].apply(cells.scores[trial.rows])
    return measure(held_out, cells).outcomes.design_effect
