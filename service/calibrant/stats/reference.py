"""Summarizing the rows of a fit, for the monitor to compare production with."""

import numpy as np

from calibrant import clock
from calibrant.maps.reference import DECILES, TAIL_LEVELS, Reference, rank_scores, view_weights
from calibrant.numerics.arrays import Floats, dot, is_sorted, run_starts, run_sums
from calibrant.rows.cells import Cells
from calibrant.rows.segments import key_of
from calibrant.stats.evidence import class_shares, effective_rows, residual_variances
from calibrant.stats.periods import differences, period_starts

_MOST_PERIODS = 90
_NEVER = 1e200  # the edge of a decile that ties left empty at the top


def build_reference(cells: Cells, probabilities: Floats, design_effect: float = 1) -> Reference:
    """Summarize a fit's score distribution and residuals, as the monitor's baseline."""
    if cells.task.binary:
        ranked_by = "score" if cells.space.rising else "falling_score"
    else:
        ranked_by = "top_softmax" if cells.score_type == "logit" else "top_probability"
    ranks = rank_scores(cells.scores, ranked_by)
    weights = cells.masses
    levels = np.append(np.arange(1, DECILES) / DECILES, TAIL_LEVELS)
    edges, tails = np.split(_edges(ranks, weights, levels), [DECILES - 1])
    beyond = [*(ranks < edge for edge in tails[:2]), *(ranks >= edge for edge in tails[2:])]
    deciles = edges.searchsorted(ranks, "right")
    predicted, happened = cells.task.event(probabilities, cells.labels)
    masses, residuals, information, variances = (
        np.asarray(np.bincount(deciles, terms, DECILES), np.float64)
        for terms in _terms(predicted, happened, cells)
    )

    steps = np.arange(DECILES, dtype=np.float64)
    emphasis = information / information.sum()
    steps -= dot(steps, emphasis)
    tilt = (steps / (1.5 * max(np.sqrt(dot(steps**2, emphasis)), 1))).clip(-1, 1)
    w = view_weights(tilt, masses)
    views = list(np.array([w**2 @ masses, w @ residuals, w**2 @ information, w**2 @ variances]).T)
    if not cells.task.binary:
        views += [
            np.sum(_terms(column, (cells.labels == k).astype(np.float64), cells), axis=1)
            for k, column in enumerate(probabilities.T)
        ]

    sizes, residuals, information, variances = np.array(views).T
    # Weighted rows estimate the gap U / I as well as this many plain ones would; 1 if unweighted.
    worth = np.divide(information, variances, out=np.ones_like(sizes), where=variances > 0)
    worth /= design_effect
    changes, change_variances = _period_changes(predicted, happened, cells, design_effect)
    unweighted = np.bincount(cells.labels, cells.sizes, cells.task.n_classes)
    return Reference(
        tail_edges=tails,
        tail_shares=np.array([weights[tail].sum() / weights.sum() for tail in beyond]).clip(0, 1),
        period_changes=changes,
        period_variances=change_variances,
        unweighted_shares=(unweighted / unweighted.sum()).tolist(),
        ranked_by=ranked_by,
        edges=edges,
        shares=masses / masses.sum(),
        rows=min(max(effective_rows(cells), 1), 1e12),
        tilt=tilt,
        sizes=np.maximum(sizes, 1),
        residuals=worth * residuals,
        information=np.maximum(worth * information + np.minimum(sizes, 1), 1),
        class_shares=class_shares(cells).tolist(),
    )


def _terms(predicted: Floats, happened: Floats, cells: Cells) -> list[Floats]:
    """Return each cell's weight, residual, Fisher information and residual variance."""
    weights = cells.masses
    return [
        weights,
        weights * (happened - predicted),
        weights * predicted * (1 - predicted),
        residual_variances(predicted, happened, weights, cells.counts),
    ]


def _period_changes(
    predicted: Floats, happened: Floats, cells: Cells, design_effect: float
) -> tuple[Floats, Floats]:
    """Return how the calibration gap moved between periods, in logits, with variances."""
    if cells.timestamps is None:
        return np.empty(0), np.empty(0)
    days, places = np.unique(cells.timestamps // clock.DAY, return_inverse=True)
    firsts = period_starts(days, np.bincount(places, cells.sizes).astype(np.float64))
    _, residuals, information, variances = (
        np.add.reduceat(np.bincount(places, terms), firsts).astype(np.float64)
        for terms in _terms(predicted, happened, cells)
    )
    dispersion = design_effect * max(variances.sum(), 1e-9) / max(information.sum(), 1e-9)
    changes, variances = differences(residuals, information, dispersion)
    kept = np.flatnonzero(~np.isnan(changes))[-_MOST_PERIODS:]
    return changes[kept], variances[kept]


def _edges(ranks: Floats, weights: Floats, levels: Floats) -> Floats:
    """Return weighted quantiles. A tie goes whole to the side that holds its middle."""
    order = slice(None) if is_sorted(ranks) else np.argsort(ranks)
    ranks = ranks[order]
    ties = run_starts(ranks)
    masses = run_sums(weights[order], ties)
    running = np.cumsum(masses)
    firsts = (running - masses / 2).searchsorted(running[-1] * levels)
    edges = np.where(firsts < len(ties), ranks[ties[firsts.clip(max=len(ties) - 1)]], _NEVER)
    return np.where(firsts == 0, -_NEVER, edges)


def label_bands(cells: Cells, probabilities: Floats) -> dict[str, float]:
    """Return each label's allowed gap in logits: the fit's gap plus three standard errors."""
    if cells.outputs is None:
        return {}
    names = cells.outputs.values
    _, residuals, information, _ = (
        np.bincount(cells.outputs.codes, terms, len(names))
        for terms in _terms(probabilities, cells.labels.astype(np.float64), cells)
    )
    bands = (np.abs(residuals) + 3 * np.sqrt(information + 1)) / (information + 1)
    return {
        key_of("label", str(name)): min(band, 1e3)
        for name, band in zip(names, bands.tolist(), strict=True)
    }
