"""Finding the last change of calibration in rows that are in time order (binary segmentation)."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, dot
from calibrant.numerics.links import logit
from calibrant.rows.cells import Cells

_SIGNIFICANT = 4.5  # standard errors; the best of all cuts passes it about 1 time in 500 by chance
_LEAST_INFORMATION = 5.0  # on each side of a cut, or a normal curve would not describe its gap


def last_change(calibrated: Cells, cuts: Integers, tolerance: float, least_rows: int) -> int:
    """The first row of the newest stretch that is all alike, among ``cuts``.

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
