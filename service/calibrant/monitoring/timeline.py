"""Stored rows in the order of their times, and the last change of calibration among them."""

import numpy as np

from calibrant import clock
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, Integers, dot, run_starts
from calibrant.numerics.links import logit
from calibrant.rows.cells import Cells
from calibrant.rows.container import Observed

MIN_ROWS = 200
"""The fewest that a refit needs."""
_SIGNIFICANT = 4.5  # standard errors; the best of all cuts passes it about 1 time in 500 by chance
_LEAST_INFORMATION = 5.0  # on each side of a cut, or a normal curve would not describe its gap


def cuts_of(rows: Observed) -> Integers:
    """Where the rows may be cut in two. Rows of one time have no order, so they stay together."""
    return run_starts(rows.timestamps)[: len(rows)]


def newest(rows: Observed, n: int) -> Observed:
    """The fewest of the newest rows that hold ``n`` predictions."""
    cuts = cuts_of(rows)
    enough = cuts[np.cumsum(rows.sizes[::-1])[::-1][cuts] >= n]
    return rows[enough[-1] :] if len(enough) else rows


def merged(one: Observed, other: Observed) -> Observed:
    both = Observed.concatenate([one, other])
    return both[both.timestamps.argsort(kind="stable")]


def steps_of(rows: Observed, size: int) -> Integers:
    """Where steps of about this many predictions begin. None spans two days or parts a tie."""
    ties = cuts_of(rows)
    later = np.cumsum(rows.sizes[::-1])[::-1][ties]
    begins = np.diff((later - 1) // size, prepend=-1) != 0
    begins |= np.diff(rows.timestamps[ties] // clock.DAY, prepend=0) != 0
    return np.asarray(ties[begins])


def days_in(rows: Observed) -> int:
    return len(run_starts(rows.timestamps // clock.DAY)[: len(rows)])


def day_codes(rows: Observed) -> Integers:
    """Number each row's day, so that a test can treat a day's rows as one group."""
    return np.unique(rows.timestamps // clock.DAY, return_inverse=True)[1]


def since_last_change(
    observed: Observed, active: Export, guess: int | None, tolerance: float
) -> Observed:
    """Keep the rows since calibration last changed under the active version, labeled or not."""
    rows = observed.with_outcomes(guess)
    if rows.n <= MIN_ROWS:
        return observed
    cells = rows.as_cells(active.apply(rows))
    assert cells.timestamps is not None
    start = _last_change(
        cells, run_starts(cells.timestamps), tolerance, MIN_ROWS * cells.n // rows.n
    )
    return observed[observed.timestamps >= cells.timestamps[start]] if start else observed


def _last_change(calibrated: Cells, cuts: Integers, tolerance: float, least_rows: int) -> int:
    """The first row of the newest stretch that is all alike, by binary segmentation at ``cuts``.

    The stretch holds at least ``least_rows`` predictions.
    """
    predicted, happened = calibrated.task.event(calibrated.scores, calibrated.labels)
    sizes = calibrated.masses
    start = 0
    cuts = cuts[np.cumsum(sizes[::-1])[::-1][cuts] >= least_rows]
    while cut := _best_cut(
        predicted[start:], happened[start:], sizes[start:], cuts[cuts > start] - start, tolerance
    ):
        start += cut
    return start


def _best_cut(
    predicted: Floats, happened: Floats, counts: Floats, allowed: Integers, tolerance: float
) -> int:
    """Where the level, or the tilt, differs most clearly between older and newer rows; else 0."""
    residuals = happened - predicted
    information = counts * predicted * (1 - predicted)
    tilt = logit(predicted).clip(-10, 10)
    tilt -= dot(information, tilt) / information.sum()
    tilt /= max(np.sqrt(dot(information, tilt**2) / information.sum()), 1e-9)
    best = _SIGNIFICANT
    best_cut = 0
    for view in (np.ones(len(tilt)), tilt):
        terms = view * residuals
        sums = np.cumsum(counts * terms)
        sizes = np.cumsum(view**2 * information)
        # Under a map that is far off, residuals vary more than its probabilities say.
        dispersion = max(dot(counts * terms, terms) / max(sizes[-1], 1e-300), 1)
        lasts = allowed - 1
        lasts = lasts[np.minimum(sizes[lasts], sizes[-1] - sizes[lasts]) >= _LEAST_INFORMATION]
        older = sizes[lasts]
        newer = sizes[-1] - sizes[lasts]
        gaps = np.abs((sums[-1] - sums[lasts]) / newer - sums[lasts] / older)
        strength = gaps / np.sqrt(dispersion * (1 / older + 1 / newer)) * (gaps > tolerance)
        if len(lasts) and strength.max() > best:
            best = strength.max()
            best_cut = int(lasts[strength.argmax()]) + 1
    return best_cut
