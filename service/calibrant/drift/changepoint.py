"""Finding the last change of calibration in rows that are in time order (binary segmentation)."""

import numpy as np

from calibrant.numerics.arrays import Floats, dot
from calibrant.numerics.links import logit

_SIGNIFICANT = 4.5  # standard errors; the best of all cuts passes it about 1 time in 500 by chance
_LEAST_INFORMATION = 5.0  # on each side of a cut, or a normal curve would not describe its gap


def last_change(predicted: Floats, happened: Floats, tolerance: float, least_rows: int) -> int:
    """The first row of the newest stretch that is all alike. It has ``least_rows`` rows."""
    start = 0
    while cut := _best_cut(predicted[start:], happened[start:], tolerance, least_rows):
        start += cut
    return start


def _best_cut(predicted: Floats, happened: Floats, tolerance: float, least_rows: int) -> int:
    """Where the level, or the tilt, differs most clearly between older and newer rows; else 0."""
    residuals, information = happened - predicted, predicted * (1 - predicted)
    tilt = logit(predicted).clip(-10, 10)
    tilt -= dot(information, tilt) / information.sum()
    tilt /= max(np.sqrt(dot(information, tilt**2) / information.sum()), 1e-9)
    best, best_cut = _SIGNIFICANT, 0
    for view in (np.ones(len(tilt)), tilt):
        terms, weights = view * residuals, view**2 * information
        sums, sizes = np.cumsum(terms), np.cumsum(weights)
        # Under a map that is far off, residuals vary more than its probabilities say.
        dispersion = max(dot(terms, terms) / max(sizes[-1], 1e-300), 1)
        older, newer = sizes[:-least_rows], sizes[-1] - sizes[:-least_rows]
        cuts = np.flatnonzero(np.minimum(older, newer) >= _LEAST_INFORMATION)
        older, newer = older[cuts], newer[cuts]
        gaps = np.abs((sums[-1] - sums[cuts]) / newer - sums[cuts] / older)
        strength = gaps / np.sqrt(dispersion * (1 / older + 1 / newer)) * (gaps > tolerance)
        if len(cuts) and strength.max() > best:
            best, best_cut = strength.max(), int(cuts[strength.argmax()]) + 1
    return best_cut
