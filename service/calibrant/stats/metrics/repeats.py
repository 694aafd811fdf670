"""Telling rows that repeat one case from rows that merely share a score."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers


def plain_repeats(scores: Floats, labels: Integers) -> Integers | None:
    """Where each distinct score begins, if the rows plainly repeat. Equal scores are adjacent.

    Independent rows with one score disagree on the label as often as rows with neighboring scores
    do. Repeats never disagree.
    """
    differs = (scores[1:] != scores[:-1]).reshape(len(scores) - 1, scores[0].size).any(axis=1)
    firsts = np.flatnonzero(np.append(True, differs))
    if len(firsts) > 0.75 * len(labels):
        return None
    repeated = np.diff(firsts, append=len(labels)) > 1
    mixed = np.minimum.reduceat(labels, firsts) < np.maximum.reduceat(labels, firsts)
    unlike_the_next = labels[firsts] != np.append(labels[firsts[1:]], labels[firsts[-1]])
    expected = int((unlike_the_next & repeated).sum())
    return firsts if expected >= 10 and mixed.sum() <= expected / 4 else None
