"""A period's figures, from its sums alone."""

from dataclasses import dataclass

import numpy as np

from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.container import Rows
from calibrant.rows.space import YES_OR_NO
from calibrant.rows.tasks import Multiclass, Task
from calibrant.schemas.base import Interval
from calibrant.schemas.reports import NoiseFloor
from calibrant.stats.drift.sampling import Sampling
from calibrant.stats.drift.sums import (
    BINNED_OUTPUTS,
    EDGES,
    OUTPUT_BIN,
    WP,
    WPP,
    WW,
    N,
    Outcome,
    Sums,
    Table,
    W,
)
from calibrant.stats.metrics.binning import default_bins
from calibrant.stats.metrics.measurement import Measurement

_BOUNDS = np.concatenate([[0], EDGES, [1]])
_WIDTHS = np.diff(_BOUNDS)
_OUTPUT_WIDTHS = np.add.reduceat(_WIDTHS, np.arange(0, len(_WIDTHS), OUTPUT_BIN))


@dataclass(frozen=True)
class Measured:
    n: int
    mean_predicted: float
    observed_rate: float
    ece: float
    ece_noise_floor: NoiseFloor
    brier: float
    auc: float | None
    estimated_rate: float
    estimated_rate_interval: Interval
    sampled: bool


@dataclass(frozen=True)
class Implied:
    n: int
    rate: float
    brier: float
    auc: float | None


def measured(
    sums: Sums, task: Task, guess: int | None, design_effect: float = 1
) -> Measured | None:
    """Over the rows that have an outcome, but for the estimated rate. None without weight."""
    sampling = Sampling.of(sums, task, guess)
    sums = sums[sums.outcomes(task, guess) <= Outcome.YES]
    n = int(sums.only(Table.ROWS).values[:, N].sum())
    sums = sums[sums.values[:, W] > 0]
    if not len(events := sums.only(Table.PROBABILITIES)):
        return None
    weights = events.values[:, W]
    happened = events.outcomes(task, guess)
    # Each cell as the equally weighted predictions that would be as noisy as its own.
    counts = np.rint(weights**2 / events.values[:, WW].clip(1e-12)).clip(1, events.values[:, N])
    means = (events.values[:, WP] / weights).clip(_BOUNDS[events.bins], _below(events.bins + 1))
    rows = Rows(YES_OR_NO, means, happened, weights / counts, counts=counts.astype(np.int64))
    bins = default_bins(Measurement(rows.as_cells()).outcomes)

    scored = events
    auc = _auc(events, happened, _WIDTHS)
    if isinstance(task, Multiclass):
        scored = sums.only(Table.OUTPUTS)
        auc = _mean_auc(scored, task, guess) if task.n_classes <= BINNED_OUTPUTS else None
    _, w, _, wp, wpp = scored.values.T
    total = weights.sum()
    return Measured(
        n,
        float(events.values[:, WP].sum() / total),
        float(weights @ happened / total),
        bins.ece(),
        bins.noise_floor(),
        max(float((scored.outcomes(task, guess) * (w - 2 * wp) + wpp).sum() / total), 0),
        auc,
        *sampling.rate(design_effect),
        sampling.is_uneven,
    )


def implied(sums: Sums, task: Task) -> Implied | None:
    """If each row came true as often as its probability says."""
    n = int(sums.only(Table.ROWS).values[:, N].sum())
    sampling = Sampling.of(sums, task, None)
    w, wp, wpp = sampling.traffic[:, [W, WP, WPP]].T
    if (total := w.sum()) <= 0:
        return None
    if isinstance(task, Multiclass):
        outputs = sums.only(Table.OUTPUTS).values
        squares = outputs[:, WPP].sum() / outputs[:, WP].sum()
        return Implied(n, wp.sum() / total, 1 - squares, None)
    auc = _binned_auc(np.array([w - wp, wp]), np.array([wp - wpp, wpp]), _WIDTHS)
    return Implied(n, wp.sum() / total, (wp - wpp).sum() / total, auc)


def _below(edges: Integers) -> Floats:
    return np.asarray(np.nextafter(_BOUNDS[edges], 0))


def _mean_auc(sums: Sums, task: Task, guess: int | None) -> float | None:
    """Of each class against the others."""
    parts = (sums[sums.outputs == k] for k in range(task.n_classes))
    aucs = [_auc(part, part.outcomes(task, guess), _OUTPUT_WIDTHS) for part in parts]
    known = [auc for auc in aucs if auc is not None]
    return float(np.mean(known)) if known else None


def _auc(sums: Sums, happened: Integers, widths: Floats) -> float | None:
    slots = happened * len(widths) + sums.bins
    totals = [np.bincount(slots, sums.values[:, k], 2 * len(widths)) for k in (W, WP)]
    weights, predicted = np.array(totals, np.float64).reshape(2, 2, -1)
    return _binned_auc(weights, predicted, widths)


def _binned_auc(weights: Floats, predicted: Floats, widths: Floats) -> float | None:
    """By outcome and bin. Within a bin, the distance between the two means orders the pairs."""
    negatives, positives = weights
    if min(negatives.sum(), positives.sum()) <= 0:
        return None
    means = predicted / np.maximum(weights, 1e-300)
    within = (0.5 + (means[1] - means[0]) / widths).clip(0, 1)
    wins = positives @ (negatives.cumsum() - negatives * (1 - within))
    return float(wins / (negatives.sum() * positives.sum()))
