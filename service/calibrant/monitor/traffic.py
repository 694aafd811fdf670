"""Counts of the scores that /calibrate served without IDs, kept in memory until a flush."""

import threading
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from calibrant.drift.reference import DECILES
from calibrant.numerics.arrays import Floats, Integers
from calibrant.registry.cache import Served

_LOOSE_SCORES = 4_096


@dataclass(slots=True)
class Tally:
    served: Served
    counts: Integers = field(default_factory=lambda: np.zeros(DECILES, np.int64))
    loose: list[Floats] = field(default_factory=list)
    """Small batches, counted together later: alone, each would cost as much as its answer."""
    n_loose: int = 0

    def total(self) -> Integers:
        if self.loose:
            reference = self.served.export.drift_reference
            scores = self.loose[0] if len(self.loose) == 1 else np.concatenate(self.loose)
            self.counts += reference.count(reference.ranks(scores))
            self.loose, self.n_loose = [], 0
        return self.counts


class Traffic:
    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}
        self._lock = threading.Lock()

    def add(self, served: Served, scores: Floats) -> None:
        with self._lock:
            tally = self._tallies.get(served.model_id)
            if tally is None or tally.served is not served:  # another version has other deciles
                tally = self._tallies[served.model_id] = Tally(served)
            tally.loose.append(scores)
            tally.n_loose += scores.size
            if tally.n_loose >= _LOOSE_SCORES:
                tally.total()

    def pop(self, model_id: str) -> Tally | None:
        with self._lock:
            return self._tallies.pop(model_id, None)

    def longest_waiting(self, limit: int | None) -> list[str]:
        with self._lock:
            return list(islice(self._tallies, limit))
