"""What a follower has served and not yet sent: rows with IDs, and counts of the other scores."""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibrant import clock
from calibrant.client.polling import Followed
from calibrant.maps.tally import Tally
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.container import Rows

_BATCH_ROWS = 5_000
_BATCH_SCORES = 250_000


@dataclass(eq=False)
class Batch:
    """Rows of one version with the same columns, kept in plain lists so that appending is cheap."""

    followed: Followed
    shape: tuple[int, ...]
    names: dict[str, list[str]]
    segments: dict[str, list[str | None]]
    features: dict[str, list[float]]
    scores: bytearray = field(default_factory=bytearray)
    ids: list[str] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    rejections: int = 0
    """How often a proxy has refused this batch while it let other requests through."""

    def arguments(self) -> dict[str, Any]:
        """Return the batch as keyword arguments for ``observe``."""
        return {
            "scores": np.frombuffer(self.scores).reshape(-1, *self.shape),
            "ids": self.ids,
            "timestamps": np.array(self.times, "M8[us]"),
            "segments": self.segments or None,
            "features": self.features or None,
            "groups": self.groups or None,
            "columns": self.names or None,
            "version": self.followed.active.version,
        }


class Backlog:
    """A thread-safe buffer of rows that wait to be sent. It holds at most ``capacity`` scores."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._room = capacity
        self.has_rows = threading.Event()
        self._lock = threading.Lock()
        self._open: dict[tuple[object, ...], Batch] = {}
        self._sealed: deque[Batch] = deque()
        self._tallies: dict[Followed, Tally] = {}

    def batch_rows(self, width: int) -> int:
        """Return how many rows are sent together, when each has ``width`` scores."""
        return max(min(_BATCH_ROWS, min(_BATCH_SCORES, self.capacity) // width), 1)

    def count(self, followed: Followed, rows: Rows) -> None:
        """Add the rows' scores to the version's score histogram, without keeping the rows."""
        with self._lock:
            self._tally(followed).add(rows.scores)

    def add(self, followed: Followed, rows: Rows, scores: Floats) -> bool:
        """Buffer rows with IDs for sending, and say whether there was room.

        ``scores`` are as the caller gave them, so that the service reads them the same way.
        """
        ids = rows.ids or []
        names = rows.source.columns
        segments = rows.segments.columns if rows.segments else {}
        times = [clock.now()] * len(ids) if rows.timestamps is None else rows.timestamps.tolist()
        features = rows.features.columns if rows.features else {}
        form = followed, scores.shape[1:], rows.groups is None, str(names), *segments, 0, *features
        with self._lock:
            if scores.size > self._room:
                return False
            self._room -= scores.size
            if (batch := self._open.get(form)) is None:
                batch = Batch(
                    followed,
                    scores.shape[1:],
                    names,
                    {name: [] for name in segments},
                    {name: [] for name in features},
                )
                self._open[form] = batch
                self.has_rows.set()
            batch.scores += scores.tobytes()
            batch.ids += ids
            batch.times += times
            batch.groups += rows.groups or ()
            for name, column in segments.items():
                batch.segments[name] += column.cells()
            for name, values in features.items():
                batch.features[name] += values.tolist()
            if len(batch.ids) >= _BATCH_ROWS or len(batch.scores) >= 8 * _BATCH_SCORES:
                self._sealed.append(self._open.pop(form))
        return True

    @property
    def has_a_full_batch(self) -> bool:
        return bool(self._sealed)

    def _tally(self, followed: Followed) -> Tally:
        if followed not in self._tallies:
            self._tallies[followed] = Tally(followed.export.drift_reference)
        return self._tallies[followed]

    def seal(self) -> list[Batch]:
        """Close the open batches to new rows, and return all waiting batches, oldest first.

        A batch takes up room until it is removed.
        """
        with self._lock:
            self._sealed += (batch for batch in self._open.values() if batch.ids)
            self._open.clear()
            return list(self._sealed)

    def remove(self, batch: Batch) -> bool:
        """Remove a batch and free its room, and say whether it was still waiting."""
        with self._lock:
            if is_waiting := batch in self._sealed:
                self._sealed.remove(batch)
                self._room += len(batch.scores) // 8
        return is_waiting

    def close(self) -> None:
        """Refuse all further rows."""
        with self._lock:
            self._room = -(2**62)

    @property
    def has_counts(self) -> bool:
        return bool(self._tallies)

    def take_counts(self) -> dict[Followed, Integers]:
        """Return each version's score histogram, and start new ones."""
        with self._lock:
            tallies = self._tallies
            self._tallies = {}
        return {followed: tally.total() for followed, tally in tallies.items() if tally.rows}
