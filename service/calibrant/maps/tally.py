"""Counting served scores by the deciles and tails of a version's fit."""

import numpy as np

from calibrant.maps.reference import DECILES, TAIL_LEVELS, Reference
from calibrant.numerics.arrays import Floats, Integers

COUNTS = DECILES + len(TAIL_LEVELS)
_LOOSE_BYTES = 32_768


class Tally:
    """Running counts of served scores in each decile and tail of a version's fit."""

    __slots__ = ("_counts", "_loose", "_reference", "_row_shape", "rows")

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._counts = np.zeros(COUNTS, np.int64)
        self.rows = 0
        self._row_shape: tuple[int, ...] = ()
        # Small batches are counted together later: counting one costs as much as calibrating it.
        # Kept as arrays for thousands of models, they make the garbage collector pause for 100 ms.
        self._loose = bytearray()

    def add(self, scores: Floats) -> None:
        self.rows += len(scores)
        if scores.nbytes >= _LOOSE_BYTES:
            self._count(scores)
            return
        self._loose += scores.tobytes()
        self._row_shape = scores.shape[1:]
        if len(self._loose) >= _LOOSE_BYTES:
            self.total()

    def add_counts(self, counts: Integers) -> None:
        self.rows += int(counts[:DECILES].sum())
        self._counts += counts

    def total(self) -> Integers:
        """Count any buffered scores, and return the counts by decile and tail."""
        if self._loose:
            self._count(np.frombuffer(self._loose).reshape(-1, *self._row_shape))
            self._loose = bytearray()
        return self._counts

    def _count(self, scores: Floats) -> None:
        self._counts += self._reference.count(self._reference.ranks(scores))
