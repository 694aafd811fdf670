"""How much of a forecast to believe, by how its predecessors fared against leaving the fit alone.

The filters learn from one period to the next, but a correction is served a label delay later, and
their model of the stream may be wrong. This record assumes neither.
"""

from collections import deque

import numpy as np
from scipy.special import log_expit, softmax

from calibrant.numerics.arrays import Floats

_SHARES = np.linspace(0, 1, 9)
_PRIOR = -6 * _SHARES  # until forecasts have paid, about a tenth of each is served
_MEMORY = 0.99


class Record:
    def __init__(self, slope: float, shift: float) -> None:
        self._alone = np.array([slope, shift])
        self._forecasts = deque[tuple[float, Floats]]()
        self._evidence = np.zeros(len(_SHARES))

    def note(self, from_day: float, slope: float, shift: float) -> None:
        self._forecasts.append((from_day, np.array([slope, shift])))

    def score(
        self, day: int, worth: float, logits: Floats, rows: Floats, positives: Floats
    ) -> None:
        """The forecast in force on this day. A noisy period is ``worth`` less than its rows."""
        while len(self._forecasts) > 1 and self._forecasts[1][0] <= day:
            self._forecasts.popleft()
        if self._forecasts and self._forecasts[0][0] <= day:
            slopes, shifts = (
                self._alone + _SHARES[:, None] * (self._forecasts[0][1] - self._alone)
            ).T
            served = slopes[:, None] * logits + shifts[:, None]
            likelihood = log_expit(served) @ rows - served @ (rows - positives)
            self._evidence = _MEMORY * self._evidence + worth * (likelihood - likelihood[0])

    def believed(self) -> tuple[float, float]:
        """The newest forecast, drawn toward the fit."""
        share = softmax(self._evidence + _PRIOR) @ _SHARES
        slope, shift = self._alone + share * (self._forecasts[-1][1] - self._alone)
        return float(slope), float(shift)
