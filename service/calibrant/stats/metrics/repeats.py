"""Telling rows that repeat one case from rows that merely share a score."""

from dataclasses import replace

import numpy as np

from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.cells import Cells

_LEAST_SURPRISE = 10


def plain_repeats(
    scores: Floats, labels: Integers, counts: Integers | None = None
) -> Integers | None:
    """Detect rows that repeat one case, and return where each case begins, or None.

    Equal scores must be adjacent.

    Independent rows with one score disagree on the label as often as rows with neighboring scores
    do. Repeats never disagree.
    """
    n = len(labels)
    begins = np.append(True, (scores[1:] != scores[:-1]).reshape(n - 1, scores[0].size).any(axis=1))
    if begins.sum() > 0.75 * (n if counts is None else counts.sum()):
        return None
    firsts = np.flatnonzero(begins)
    lengths = np.diff(firsts, append=n)
    sizes = lengths if counts is None else np.add.reduceat(counts, firsts)
    mixed = np.minimum.reduceat(labels, firsts) < np.maximum.reduceat(labels, firsts)
    # With more classes, neighbors are alike only in how often their top label is right.
    events = labels[firsts] if scores.ndim == 1 else scores[firsts].argmax(axis=1) == labels[firsts]
    turns = np.flatnonzero((events[1:] != events[:-1]) & (sizes[:-1] > 1))
    if not len(turns) or mixed.sum() > len(turns) / 4:
        return None
    # A label change between two large runs is stronger evidence. The largest is left out,
    # because scores that separate the classes have one such change too.
    surprises = np.maximum(np.minimum(sizes[turns], sizes[turns + 1]) - 1, 1)
    if surprises.sum() - surprises.max() < _LEAST_SURPRISE:
        return None
    piled = sizes > sizes[1:-1].max()  # clipped scores pile up at the ends
    return np.flatnonzero(begins | (mixed | piled).repeat(lengths))


def with_repeats_grouped(cells: Cells) -> Cells | None:
    """Group the cells that repeat one case. None if they have groups, or do not repeat.

    The cells must be in their canonical order.
    """
    if cells.group_codes is not None:
        return None
    if (firsts := plain_repeats(cells.scores, cells.labels, cells.counts)) is None:
        return None
    cases = np.arange(len(firsts)).repeat(np.diff(firsts, append=len(cells)))
    return replace(cells, group_codes=cases, inflation=None, folds=None)
