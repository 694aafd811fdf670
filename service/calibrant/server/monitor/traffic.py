"""Counts of the scores that /calibrate served without IDs, kept in memory until a flush."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from calibrant.numerics.arrays import Floats, Integers
from calibrant.server.registry.cache import Served
from calibrant.stats.drift import shift

_LOOSE_BYTES = 32_768


@dataclass(slots=True)
class Tally:
    served: Served
    row_shape: tuple[int, ...]
    counts: Integers = field(default_factory=lambda: shift.total([]))
    loose: bytearray = field(default_factory=bytearray)
    """Small batches, counted together later: alone, each would cost as much as its answer.

    Kept as arrays for thousands of models, they made the garbage collector pause for 100 ms.
    """

    rows: int = 0
    next_look: int = shift.MIN_SCORES

    def add(self, scores: Floats) -> None:
        self.rows += len(scores)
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
        self._shifted: set[str] = set()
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

    def longest_waiting(self, limit: int) -> list[str]:
        with self._lock:
            return list(islice(self._tallies, limit))

    def note(self, model_id: str, *, shifted: bool) -> None:
        (self._shifted.add if shifted else self._shifted.discard)(model_id)

    def surprising(self) -> Iterator[str]:
        """The models whose counts in memory contradict their last known status."""
        for model_id, tally in list(self._tallies.items()):
            if tally.rows >= tally.next_look:
                with self._lock:
                    tally.next_look, counts = tally.rows + shift.MIN_SCORES, tally.total()
                found = shift.shift_in(tally.served.export.drift_reference, counts)
                if (found.severity >= 1) != (model_id in self._shifted):
                    yield model_id
