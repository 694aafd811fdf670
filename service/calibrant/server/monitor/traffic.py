"""Counts of the scores that were served without IDs, kept in memory until a flush."""

import threading
from collections.abc import Iterator
from itertools import islice

from calibrant.maps.tally import Tally
from calibrant.numerics.arrays import Floats, Integers
from calibrant.server.registry.cache import Served
from calibrant.stats.psi import MIN_SCORES, shift_in


class ServedTally(Tally):
    __slots__ = ("next_look", "served")

    def __init__(self, served: Served) -> None:
        super().__init__(served.export.drift_reference)
        self.served = served
        self.next_look = MIN_SCORES


class Traffic:
    def __init__(self) -> None:
        self._tallies: dict[str, ServedTally] = {}
        self._shifted: set[str] = set()
        self._lock = threading.Lock()

    def add(self, served: Served, scores: Floats) -> None:
        with self._lock:
            self._tally(served).add(scores)

    def add_counts(self, served: Served, counts: Integers) -> None:
        with self._lock:
            self._tally(served).add_counts(counts)

    def _tally(self, served: Served) -> ServedTally:
        tally = self._tallies.get(served.model_id)
        if tally is None or tally.served is not served:  # another version has other deciles
            tally = self._tallies[served.model_id] = ServedTally(served)
        return tally

    def pop(self, model_id: str) -> ServedTally | None:
        with self._lock:
            return self._tallies.pop(model_id, None)

    def longest_waiting(self, limit: int) -> list[str]:
        with self._lock:
            return list(islice(self._tallies, limit))

    def note(self, model_id: str, *, shifted: bool) -> None:
        """Remember whether a model's scores were shifted at its last flush."""
        (self._shifted.add if shifted else self._shifted.discard)(model_id)

    def with_changed_status(self) -> Iterator[str]:
        """The models whose scores, as counted in memory, have just shifted or shifted back."""
        for model_id, tally in list(self._tallies.items()):
            if tally.rows >= tally.next_look:
                with self._lock:
                    tally.next_look = tally.rows + MIN_SCORES
                    counts = tally.total()
                shift = shift_in(tally.served.export.drift_reference, counts)
                if (shift.severity >= 1) != (model_id in self._shifted):
                    yield model_id
