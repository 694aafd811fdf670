"""Cross-validation folds, condensed where there are more rows than a choice needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant.maps.curve import neutral_curve
from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.rows.container import Rows
from calibrant.stats.evidence import class_counts

FOLDS = 5
_MIN_ROWS = 10
_BINS = 4_096


@dataclass(frozen=True)
class Fold:
    train: Rows
    test: Rows
    rows: Integers
    """Where the test rows stand in the whole sample."""


def can_hold_out(sample: Rows) -> bool:
    """Whether every fold leaves two classes to fit on."""
    counts = class_counts(sample)
    units = sample.n if sample.group_codes is None else len(np.unique(sample.group_codes))
    dealt_whole = sample.group_codes is not None or sample.folds is not None
    if dealt_whole and len(np.unique(deal(sample)[_is_uncommon(sample)])) < 2:
        return False
    return units >= _MIN_ROWS and counts.sum() - counts.max() >= 2


def _is_uncommon(sample: Rows) -> Booleans:
    uncommon: Booleans = sample.labels != class_counts(sample).argmax()
    return uncommon


def with_counts_split(sample: Rows) -> Rows:
    """Deal each row's predictions out at random, as one row for each fold that gets any."""
    if sample.counts is None or not sample.is_independent:
        return sample
    drawn = np.random.default_rng(0).multinomial(sample.counts, [1 / FOLDS] * FOLDS)
    rows, folds = np.nonzero(drawn)
    counts, parts = drawn[rows, folds], sample[rows]
    masses = parts.unit_weights * counts
    return replace(parts, masses=masses, counts=counts, folds=folds.astype(np.int8))


def deal(sample: Rows) -> NDArray[np.int8]:
    """Each row's fold. Groups stay whole, and are stratified by their rarest class and size."""
    if sample.folds is not None:
        return sample.folds
    strata: NDArray[Any] = sample.labels.astype(np.int16)
    if sample.group_codes is not None:
        sizes = np.bincount(sample.group_codes)
        rarest = np.full(len(sizes), sample.task.n_classes)
        np.minimum.at(rarest, sample.group_codes, class_counts(sample).argsort().argsort()[strata])
        strata = rarest * 64 + np.log2(np.maximum(sizes, 1)).astype(np.int64)
    shuffled = np.random.default_rng(0).permutation(len(strata))
    folds = np.empty(len(strata), np.int8)
    in_turn = np.resize(np.arange(FOLDS, dtype=np.int8), len(strata))
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = in_turn
    return folds if sample.group_codes is None else folds[sample.group_codes]


class Splitter:
    """Stratified folds with a fixed seed. Binary rows must come in the order of their scores."""

    def __init__(self, sample: Rows) -> None:
        self._sample, self._fold, n = sample, deal(sample), len(sample)
        self._centers: Floats | None = None
        if sample.task.binary and n > 2 * _BINS:
            starts, self._centers = _bins(sample)
            bins = np.arange(len(starts)).repeat(np.diff(starts, append=n))
            cells = (bins * 2 + sample.labels) * FOLDS + self._fold
            masses = np.bincount(cells, sample.masses, len(starts) * 2 * FOLDS)
            self._masses = masses.reshape(-1, FOLDS)

    def whole(self) -> Rows:
        return self._sample if self._centers is None else self._part(np.arange(FOLDS))

    def __iter__(self) -> Iterator[Fold]:
        folds = np.arange(FOLDS)
        for k in folds:
            rows = np.flatnonzero(self._fold == k)
            yield Fold(self._part(folds[folds != k]), self._part(folds[folds == k]), rows)

    def _part(self, folds: Integers) -> Rows:
        if self._centers is None:
            return self._sample[np.isin(self._fold, folds)]
        masses = self._masses[:, folds].sum(axis=1)
        cells = np.flatnonzero(masses)
        scores = self._centers[cells // 2]
        return Rows(self._sample.space, scores, cells % 2, masses=masses[cells])


def _bins(sample: Rows) -> tuple[Integers, Floats]:
    """Where each bin starts, and the score that stands for it.

    Bins of equal mass alone would blur the few places where rare positives lie, and the long
    tails. So a quarter of the edges follow the rarer class, and a quarter are evenly spaced.
    """
    scores, logits = sample.scores, neutral_curve(sample).logits(sample.scores)
    rare = scores[sample.labels == class_counts(sample).argmin()]
    spaced = logits.searchsorted(np.linspace(logits[0], logits[-1], _BINS // 4))
    edges = [
        scores[:: len(scores) * 2 // _BINS],
        rare[:: len(rare) * 4 // _BINS + 1],
        scores[spaced.clip(max=len(scores) - 1)],
    ]
    starts = scores.searchsorted(np.unique(np.concatenate(edges)))
    masses = np.add.reduceat(sample.masses, starts)
    means = np.add.reduceat(scores * sample.masses, starts) / masses
    return starts, means.clip(scores[starts], scores[np.append(starts[1:], len(scores)) - 1])
