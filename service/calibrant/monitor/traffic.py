"""Counts of the scores that /calibrate served without IDs, kept in memory until a flush."""

import threading
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Floats, Integers
from calibrant.registry.cache import Served

_LOOSE_BYTES = 32_768


@dataclass(slots=True)
class Tally:
    served: Served
    row_shape: tuple[int, ...]
    counts: Integers = field(default_factory=lambda: np.zeros(DECILES, np.int64))
    loose: bytearray = field(default_factory=bytearray)
    """Small batches, counted together later: alone, each would cost as much as its answer.

    Kept as arrays for thousands of models, they made the garbage collector pause for 100 ms.
    """

    def add(self, scores: Floats) -> None:
        if scores.nbytes >= _LOOSE_BYTES:
            self._count(scores)
            return
        self.loose += scores.tobytes()
        if len(self.loose) >= _LOOSE_BYTES:
            self.total()

    def total(self) -> Integers:
        if self.loose:
            self._count(np.frombuffer(self.loose).reshape(-1, *self.row_shape))
            self.loose = bytearray()
        return self.counts

    def _count(self, scores: Floats) -> None:
        reference = self.served.export.drift_reference
        self.counts += reference.count(reference.ranks(scores))


class Traffic:
    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}
        self._lock = threading.Lock()

    def add(self, served: Served, scores: Floats) -> None:
        with self._lock:
            tally = self._tallies.get(served.model_id)
            if tally is None or tally.served is not served:  # another version has other deciles
                tally = self._tallies[served.model_id] = Tally(served, scores.shape[1:])
            tally.add(scores)

    def pop(self, model_id: str) -> Tally | None:
        with self._lock:
            return self._tallies.pop(model_id, None)

    def longest_waiting(self, limit: int | None) -> list[str]:
        with self._lock:
            return list(islice(self._tallies, limit))
