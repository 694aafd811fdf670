"""Days as the unit of evidence: rows of one day share its weather or its campaign."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, run_starts

_LEAST_ROWS = 40


def period_starts(days: Integers, rows: Floats) -> Integers:
    """Return the index at which each period starts: a day, or enough days for a few rows."""
    firsts = run_starts(days)
    gathered = np.append(0, np.add.reduceat(rows, firsts).cumsum())
    # For each day, the day on which the next period would begin.
    following = gathered.searchsorted(gathered[:-1] + _LEAST_ROWS).tolist()
    starts = [0]
    while following[starts[-1]] < len(firsts):
        starts.append(following[starts[-1]])
    return firsts[starts]


def differences(
    residuals: Floats, information: Floats, dispersion: Floats | float
) -> tuple[Floats, Floats]:
    """Return the change in calibration gap between successive periods, and its variance.

    Both are NaN next to a period that is too small.
    """
    information = np.where(information >= dispersion, information, np.nan)
    variances = dispersion / information
    return np.diff(residuals / information, axis=0), variances[1:] + variances[:-1]
