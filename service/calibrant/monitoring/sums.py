"""Sums over rows, by period and cell. The detector, the windows and tracking read nothing else.

Adding rows in any order gives the same sums, and a correction subtracts what it replaces.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
from scipy.special import expit

from calibrant import clock
from calibrant.numerics.arrays import Booleans, Floats, Integers, chunks
from calibrant.rows.checks.labels import CENSORED, NO_LABEL
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed
from calibrant.rows.identity import tidy
from calibrant.rows.segments import identity_of, key_of
from calibrant.rows.tasks import Multiclass, Task


class Table(IntEnum):
    ROWS = 0
    SCORES = 1
    """The measured event, by the bin of its raw score among the fit's."""
    PROBABILITIES = 2
    """The measured event, by the probability that was served."""
    OUTPUTS = 3
    """Each class or label, by the probability that was served."""
    DELAYS = 4
    """Positives and censored rows whose label has a time. The output is the number of days from
    the prediction's to the label's, and the bin is that of the delay among `DELAY_EDGES`."""


class Outcome(IntEnum):
    NO = 0
    YES = 1
    PENDING = 2
    CENSORED = 3


N, W, WW, WP, WPP = range(5)
"""The predictions, and their Σ w, Σ w², Σ w p and Σ w p²."""

# A report's default bins are unions of these, so a window's ECE is exact.
EDGES = np.unique(np.concatenate([expit(np.arange(-72, 73) / 8), np.linspace(0, 1, 11)[1:-1]]))
DELAY_EDGES = np.rint(2 ** (np.arange(1, 256) / 8) * clock.SECOND).astype(np.int64)
OUTPUT_BIN = 4
"""How many bins of the event make one of a class or label."""
BINNED_OUTPUTS = 32
"""With more classes or labels than this, each has one bin."""

_SHAPE = (len(Table), 4096, 256, len(Outcome))  # table, output, bin, outcome
_CELLS = int(np.prod(_SHAPE))
_GRAIN = 2.0**32  # multiples of its inverse add up without rounding, so in any order
_CHUNK_SCORES = 200_000


@dataclass(frozen=True)
class Sums:
    """Only the cells that hold rows, sorted by place and cell."""

    places: Integers
    """Whatever the rows were grouped by, such as their day."""
    cells: Integers
    values: Floats

    @classmethod
    def of(cls, rows: Observed, places: Integers, score_bins: Integers | None) -> Self:
        """Sum rows by place and cell. Without ``score_bins``, only their overall level is kept."""
        parts = []
        for part in chunks(len(rows), max(_CHUNK_SCORES // rows.task.n_classes, 1)):
            bins = None if score_bins is None else score_bins[part]
            parts.append(cls(*_reduced(*_entries(rows[part], places[part], bins))))
        return cls.total(parts)

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 5)))
        columns = zip(*((part.places, part.cells, part.values) for part in parts), strict=True)
        return cls(*_reduced(*map(np.concatenate, columns)))

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, entries: Booleans | Integers | slice) -> Self:
        return type(self)(self.places[entries], self.cells[entries], self.values[entries])

    def __neg__(self) -> Self:
        return replace(self, values=-self.values)

    def regrouped(self, places: Integers) -> Self:
        """Move each entry to a new place, and add up those that meet."""
        return type(self)(*_reduced(places, self.cells, self.values))

    def only(self, table: Table) -> Self:
        return self[self.tables == table]

    @property
    def tables(self) -> Integers:
        return self.cells // (_CELLS // len(Table))

    @property
    def outputs(self) -> Integers:
        return self.cells // (_SHAPE[2] * _SHAPE[3]) % _SHAPE[1]

    @property
    def bins(self) -> Integers:
        return self.cells // _SHAPE[3] % _SHAPE[2]

    def uncensored(self) -> Self:
        return self[self.cells % _SHAPE[3] != Outcome.CENSORED]

    def read_as(self, outcome: Outcome, share: Floats) -> Self:
        """Give each entry another outcome, and count only that share of its rows.

        It is a share of the rows, and not a weight: a positive that may still come counts in full,
        so the variance falls with the share, and not with its square.
        """
        cells = self.cells - self.cells % _SHAPE[3] + outcome
        return type(self)(self.places, cells, self.values * share[:, None])

    def outcomes(self, task: Task, guess: int | None) -> Integers:
        """Each entry's `Outcome`, where pending rows are read as the class ``guess``."""
        outcomes = self.cells % _SHAPE[3]
        if guess is None:
            return outcomes
        guessed = self.outputs == guess if isinstance(task, Multiclass) else guess
        return np.where(outcomes == Outcome.PENDING, guessed, outcomes)


def _entries(
    rows: Observed, places: Integers, score_bins: Integers | None
) -> tuple[Integers, Integers, Floats]:
    """List what each row adds to each table, as places, cells and values."""
    task = rows.task
    served = rows.served
    labels = rows.labels
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    parts = []

    def add(
        table: Table,
        output: Integers | int,
        bin: Integers | int,
        outcome: Integers,
        p: Floats,
        kept: Booleans | slice = slice(None),
    ) -> None:
        cells = np.ravel_multi_index((table, output, bin, outcome), _SHAPE).ravel()[kept]
        width = p.size // len(rows)
        n, w, place = (column.repeat(width)[kept] for column in (rows.sizes, weights, places))
        p = p.ravel()[kept]
        of_one = np.column_stack([np.ones(len(w)), w, w * w, w * p, w * p**2])
        parts.append((place, cells, np.rint(np.rint(of_one * _GRAIN) * n[:, None]) / _GRAIN))

    p, happened = task.event(served, labels)
    outcomes = _outcomes(labels, happened)
    top = np.zeros(p.shape, np.int64)
    if isinstance(task, Multiclass):  # a guess comes true where it names the top class
        top = np.where(labels == NO_LABEL, served.argmax(axis=1), 0)
    add(Table.ROWS, 0, 0, _outcomes(rows.row_labels, 0), np.zeros(len(rows)))
    add(Table.SCORES, top, 0 if score_bins is None else score_bins, outcomes, p)
    if score_bins is not None:
        add(Table.PROBABILITIES, top, EDGES.searchsorted(p, "right"), outcomes, p)
    if score_bins is not None and rows.label_timestamps is not None and task.cell_task.binary:
        shape = (len(rows),) + (1,) * (p.ndim - 1)
        known_at = rows.label_timestamps.reshape(shape)
        predicted_at = rows.timestamps.reshape(shape)
        days = (known_at // clock.DAY - predicted_at // clock.DAY).clip(0, _SHAPE[1] - 1)
        delay_bins = DELAY_EDGES.searchsorted(known_at - predicted_at)
        is_timed = (known_at != NO_TIME) & np.isin(outcomes, (Outcome.YES, Outcome.CENSORED))
        add(Table.DELAYS, days, delay_bins, outcomes, p, is_timed.ravel())
    if score_bins is not None and not task.binary:
        outputs = np.arange(task.n_classes)
        if isinstance(task, Multiclass):
            outcomes = _outcomes(labels[:, None], labels[:, None] == outputs)
        few = task.n_classes <= BINNED_OUTPUTS
        bins = EDGES.searchsorted(served, "right") // OUTPUT_BIN if few else 0
        add(Table.OUTPUTS, outputs, bins, outcomes, served)
    all_places, all_cells, values = map(np.concatenate, zip(*parts, strict=True))
    return all_places, all_cells, values


def _outcomes(labels: Integers, happened: Floats | Booleans | int) -> Integers:
    unknown = np.where(labels == CENSORED, Outcome.CENSORED, Outcome.PENDING)
    return np.where(labels >= 0, happened, unknown).astype(np.int64)


def _reduced(
    places: Integers, cells: Integers, values: Floats
) -> tuple[Integers, Integers, Floats]:
    """Add up the entries with the same place and cell, and drop those that come to zero."""
    keys, entries = np.unique(places * _CELLS + cells, return_inverse=True)
    totals = np.column_stack([np.bincount(entries, column, len(keys)) for column in values.T])
    held = totals.any(axis=1)
    return keys[held] // _CELLS, keys[held] % _CELLS, totals[held].astype(np.float64, copy=False)


@dataclass(frozen=True)
class SegmentSums:
    names: dict[str, str]
    """Each segment's identity, and the key to show for it."""
    sums: Sums
    """Their places are the rows' place × the number of names + the segment's number."""

    def largest(self, limit: int) -> list[str]:
        rows = self.sums.only(Table.ROWS)
        count = len(self.names)
        sizes = np.bincount(rows.places % max(count, 1), rows.values[:, N], count)
        return [name for _, name in sorted(zip(-sizes, self.names, strict=True))[:limit]]

    def among(self, identities: list[str]) -> Sums:
        """Keep only these segments, and number them in this order."""
        numbers = {identity: number for number, identity in enumerate(identities)}
        new = np.array([numbers.get(identity, -1) for identity in self.names], np.int64)
        places, segments = np.divmod(self.sums.places, max(len(self.names), 1))
        kept = new[segments] >= 0
        return self.sums[kept].regrouped((places * len(identities) + new[segments])[kept])


def by_segment(rows: Observed, places: Integers) -> SegmentSums:
    """Sum rows by place and segment, joining the spellings of one segment."""
    names: dict[str, str] = {}
    columns = rows.segments.compact().columns if rows.segments else {}
    for name, column in columns.items():
        for value in column.values:
            identity = identity_of(name, value)
            key = key_of(name, tidy(value))
            names[identity] = min(key, names.get(identity, key))
    numbers = {identity: number for number, identity in enumerate(names)}
    parts = []
    for name, column in columns.items():
        segment_of = np.array(
            [numbers[identity_of(name, value)] for value in column.values], np.int64
        )
        members = np.flatnonzero(column.codes >= 0)
        slots = places[members] * len(names) + segment_of[column.codes[members]]
        parts.append(Sums.of(rows[members], slots, None))
    return SegmentSums(names, Sums.total(parts))
