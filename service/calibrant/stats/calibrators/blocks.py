"""Rows in blocks that stay in the processor's cache, so that a fit holds only one copy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, chunks
from calibrant.rows.cells import Cells

_VALUES, _LEAST_ROWS = 1 << 16, 128


class Block(NamedTuple):
    values: Floats
    """One row a class, so that sums over classes run along whole rows."""
    labels: tuple[Integers, Integers]
    """The place of each label in ``values``."""
    weights: Floats


def in_blocks(features: Callable[[Floats], Floats], cells: Cells) -> list[Block]:
    """``features`` turns some rows of scores into values, with one column a class."""
    return [
        Block(
            features(cells.scores[rows]).T.copy(),
            (labels := cells.labels[rows], np.arange(len(labels))),
            cells.masses[rows],
        )
        for rows in chunks(len(cells), max(_VALUES // cells.task.n_classes, _LEAST_ROWS))
    ]


def of_two_classes(logits: Floats) -> Floats:
    return np.column_stack([np.zeros_like(logits), logits])
