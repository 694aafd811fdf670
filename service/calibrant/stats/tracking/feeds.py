"""Noticing that the labels of one segment, class or label have broken off."""

import numpy as np

from calibrant.numerics.arrays import Booleans
from calibrant.stats.tracking.period import COLLAPSED, Period

BROKEN_DUE = 12


class Feeds:
    """A part that never had the outcome is no broken feed, and its shift is to be learned."""

    def __init__(self, parts: int) -> None:
        self._due, self._seen, self._earlier = np.zeros((3, 2, parts))

    def broken(self, period: Period) -> Booleans:
        """For each part, after this period. Periods come in order."""
        self._due += period.parts_due
        self._seen += period.parts_seen
        alive = (self._seen > COLLAPSED * self._due) | (period.parts_seen > period.parts_due / 3)
        self._earlier += alive * self._seen
        self._due[alive] = self._seen[alive] = 0
        return np.asarray(((self._due >= BROKEN_DUE) & (self._earlier >= BROKEN_DUE)).any(axis=0))
