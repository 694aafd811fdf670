"""What the detector looks at: the level, the tilt, the tails, and each class, label or segment."""

import numpy as np

from calibrant.maps.reference import DECILE_VIEWS, DECILES, TILT, Reference
from calibrant.monitoring import sums as measures
from calibrant.monitoring.sums import Outcome, Sums, Table
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.tasks import Task

# The last axis of a view's totals. Over its labeled rows, with r = y - p:
ROWS, WEIGHT, PREDICTED, RESIDUAL, INFORMATION = range(5)  # n, Σ w, Σ w p, Σ w r, Σ w p (1 - p)
SQUARES, WEIGHTED_SQUARES, SKEW = 5, 6, 7  # Σ w r², Σ w² r², Σ w p (1 - p) (1 - 2 p)
# Over the others, n, Σ w and Σ w p; and over both, Σ w p².
OTHER_ROWS, OTHER_WEIGHT, OTHER_PREDICTED, ALL_SQUARES = range(8, 12)
COLUMNS = 12


def totals_by(sums: Sums, slots: Integers, size: int, task: Task, guess: int | None) -> Floats:
    """The totals of each of ``size`` slots, given the slot of each entry."""
    n, w, ww, wp, wpp = sums.values.T
    outcomes = sums.outcomes(task, guess)
    known = outcomes <= Outcome.YES
    y = outcomes == Outcome.YES
    squares = y * (w - 2 * wp) + wpp
    skew = (wp - wpp) * (1 - 2 * ratio(wp, w))
    labeled = n, w, wp, y * w - wp, wp - wpp, squares, squares * ratio(ww, w), skew
    terms = [*(known * term for term in labeled), *(~known * term for term in (n, w, wp)), wpp]
    length = max(size, int(slots.max(initial=-1)) + 1)
    places = (slots * COLUMNS + np.arange(COLUMNS)[:, None]).ravel()
    totals = np.bincount(places, np.concatenate(terms), length * COLUMNS)
    return totals.reshape(length, COLUMNS).astype(np.float64)


def overall_views(
    sums: Sums, steps: int, reference: Reference, task: Task, guess: int | None
) -> Floats:
    """Total the level, tilt, tails and classes, by step, view and column.

    The places of ``sums`` are the steps' numbers.
    """
    scores = sums.only(Table.SCORES)
    slots = scores.places * DECILES + scores.bins % DECILES
    deciles = totals_by(scores, slots, steps * DECILES, task, guess)
    deciles = deciles.reshape(steps, DECILES, COLUMNS)
    members = reference.view_weights.copy()
    members[TILT] = 1
    views = members @ deciles
    powers = {RESIDUAL: 1, INFORMATION: 2, SQUARES: 2, WEIGHTED_SQUARES: 2, SKEW: 3}
    for column, power in powers.items():
        views[:, TILT, column] = deciles[:, :, column] @ reference.tilt**power
    if len(reference.sizes) > DECILE_VIEWS:
        views = np.concatenate([views, output_views(sums, steps, task, guess)], axis=1)
    return with_floor(views, reference.sizes)


def with_floor(totals: Floats, fit_rows: Floats | float) -> Floats:
    """Add a little information to each total, so that a tiny probability cannot alarm alone.

    The fit cannot have shown that an event is rarer than one in all its rows.
    """
    floor = totals[..., WEIGHT] / fit_rows
    totals[..., SKEW] += floor * np.sign(totals[..., SKEW])
    totals[..., INFORMATION] += floor
    return totals


def output_views(sums: Sums, steps: int, task: Task, guess: int | None) -> Floats:
    """Total each class or label, by step, class and column."""
    outputs = sums.only(Table.OUTPUTS)
    k = task.n_classes
    totals = totals_by(outputs, outputs.places * k + outputs.outputs, steps * k, task, guess)
    return totals.reshape(steps, k, COLUMNS)


def labeled_rows(sums: Sums, size: int, task: Task, guess: int | None) -> Floats:
    """Count the labeled rows at each place. A multi-label row counts once."""
    rows = sums.only(Table.ROWS)
    known = rows.outcomes(task, guess) <= Outcome.YES
    return np.bincount(rows.places, known * rows.values[:, measures.N], size).astype(np.float64)


def ratio(top: Floats, bottom: Floats, otherwise: float = 0) -> Floats:
    """Divide totals, giving ``otherwise`` where the divisor is 0 up to rounding."""
    return np.where(bottom > 1e-9, top / np.maximum(bottom, 1e-9), otherwise)
