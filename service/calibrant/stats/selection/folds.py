"""Cross-validation folds, condensed where there are more rows than a choice needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant.maps.curve import neutral_curve
from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.rows.cells import Cells
from calibrant.stats.evidence import class_counts

FOLDS = 5
_MIN_ROWS = 10
_BINS = 4_096


@dataclass(frozen=True)
class Fold:
    train: Cells
    test: Cells
    rows: Integers
    """Where the test rows stand in the whole sample."""


def can_hold_out(cells: Cells) -> bool:
    """Whether every fold leaves two classes to fit on."""
    counts = class_counts(cells)
    units = cells.n if cells.group_codes is None else len(np.unique(cells.group_codes))
    dealt_whole = cells.group_codes is not None or cells.folds is not None
    if dealt_whole and len(np.unique(assign_folds(cells)[_is_uncommon(cells)])) < 2:
        return False
    return units >= _MIN_ROWS and counts.sum() - counts.max() >= 2


def _is_uncommon(cells: Cells) -> Booleans:
    """Mark the cells whose label is not the commonest class."""
    uncommon: Booleans = cells.labels != class_counts(cells).argmax()
    return uncommon


def with_counts_split(cells: Cells) -> Cells:
    """Deal each row's predictions out at random, as one row for each fold that gets any."""
    if cells.counts is None or not cells.is_independent or cells.has_soft_labels:
        return cells
    drawn = np.random.default_rng(0).multinomial(cells.counts.astype(np.int64), [1 / FOLDS] * FOLDS)
    rows, folds = np.nonzero(drawn)
    counts = drawn[rows, folds]
    parts = cells[rows]
    masses = parts.unit_weights * counts
    return replace(parts, masses=masses, counts=counts, folds=folds.astype(np.int8))


def assign_folds(cells: Cells) -> NDArray[np.int8]:
    """Each row's fold. Groups stay whole, and are stratified by their rarest class and size."""
    if cells.folds is not None:
        return cells.folds
    strata: NDArray[Any] = cells.labels.astype(np.int16)
    if cells.group_codes is not None:
        sizes = np.bincount(cells.group_codes)
        rarest = np.full(len(sizes), cells.task.n_classes)
        np.minimum.at(rarest, cells.group_codes, class_counts(cells).argsort().argsort()[strata])
        strata = rarest * 64 + np.log2(np.maximum(sizes, 1)).astype(np.int64)
    shuffled = np.random.default_rng(0).permutation(len(strata))
    folds = np.empty(len(strata), np.int8)
    in_turn = np.resize(np.arange(FOLDS, dtype=np.int8), len(strata))
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = in_turn
    return folds if cells.group_codes is None else folds[cells.group_codes]


class Splitter:
    """Stratified folds with a fixed seed. Binary rows must come in the order of their scores."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._fold = assign_folds(cells)
        n = len(cells)
        self._centers: Floats | None = None
        if cells.task.binary and n > 2 * _BINS:
            starts, self._centers = _bins(cells)
            bins = np.arange(len(starts)).repeat(np.diff(starts, append=n))
            slots = (bins * 2 + cells.labels) * FOLDS + self._fold
            masses = np.bincount(slots, cells.masses, len(starts) * 2 * FOLDS)
            self._masses = masses.reshape(-1, FOLDS)

    def whole(self) -> Cells:
        """Return all the cells, condensed into bins if there are many."""
        return self._cells if self._centers is None else self._part(np.arange(FOLDS))

    def __iter__(self) -> Iterator[Fold]:
        folds = np.arange(FOLDS)
        for k in folds:
            rows = np.flatnonzero(self._fold == k)
            yield Fold(self._part(folds[folds != k]), self._part(folds[folds == k]), rows)

    def _part(self, folds: Integers) -> Cells:
        """Return the cells of these folds, condensed into bins if there are many."""
        if self._centers is None:
            return self._cells[np.isin(self._fold, folds)]
        masses = self._masses[:, folds].sum(axis=1)
        occupied = np.flatnonzero(masses)
        bins, labels = np.divmod(occupied, 2)
        return Cells(self._cells.space, self._centers[bins], labels, masses[occupied])


def _bins(cells: Cells) -> tuple[Integers, Floats]:
    """Bin sorted binary cells, and return where each bin starts and its mean score.

    Bins of equal mass alone would blur the few places where rare positives lie, and the long
    tails. So a quarter of the edges follow the rarer class, and a quarter are evenly spaced.
    """
    scores = cells.scores
    logits = neutral_curve(cells).logits(cells.scores)
    rare = scores[cells.labels == class_counts(cells).argmin()]
    spaced = logits.searchsorted(np.linspace(logits[0], logits[-1], _BINS // 4))
    edges = [
        scores[:: len(scores) * 2 // _BINS],
        rare[:: len(rare) * 4 // _BINS + 1],
        scores[spaced.clip(max=len(scores) - 1)],
    ]
    starts = scores.searchsorted(np.unique(np.concatenate(edges)))
    masses = np.add.reduceat(cells.masses, starts)
    means = np.add.reduceat(scores * cells.masses, starts) / masses
    return starts, means.clip(scores[starts], scores[np.append(starts[1:], len(scores)) - 1])
