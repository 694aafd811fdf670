"""What the detector's parts share: the bets, the threshold, and what an alarm holds."""

import math

import numpy as np

from calibrant.numerics.arrays import Parameters

BLOCK = 100
THRESHOLD = 2_000_000
"""Inside the band, the mean number of rows until a false alarm is at least this."""
SIGNS = np.array([1.0, -1.0])
STAKES = np.array([0.1, 0.3, 0.7])
BETS = np.outer(SIGNS, STAKES).ravel()
NO_EVIDENCE = -1e9  # log R = log 0, in a form that JSON can hold


class Alarm(Parameters):
    rows: int
    view: int
    too_low: bool
    """Whether the view's outcomes ran above its probabilities."""
    changed_at: int
    n: int
    mean_predicted: float
    observed_rate: float
    gap: float
    """The view's residual since the change, in logits."""
    at: int | None = None
    """The time of the row at which it came."""
    segment: str | None = None


def evidence_of(log_mean: float, threshold: float) -> float:
    """From 0 to 1, on the log scale between one block's worth and the alarm."""
    return min(max((log_mean - math.log(BLOCK)) / math.log(threshold / BLOCK), 0.0), 1.0)
