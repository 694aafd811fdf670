"""What the methods that answer observed rates have in common."""

from collections.abc import Callable

import numpy as np

from calibrant.maps import KnotMap, OneVsRest
from calibrant.numerics.arrays import Floats, chunks, sort_rows
from calibrant.rows.cells import Cells
from calibrant.rows.space import YES_OR_NO
from calibrant.stats.calibrators.blocks import in_blocks

_ROUNDING = 2.0**-48


def just_below(scores: Floats) -> Floats:
    """Where a jump goes. At a fitted score itself, another engine's rounding could cross it."""
    return np.nextafter(scores - np.abs(scores) * _ROUNDING, -np.inf)


def staircase(jumps: Floats, levels: Floats, cells: Cells) -> KnotMap:
    """The map that answers ``levels[i + 1]`` from ``jumps[i]`` on. The jumps must rise."""
    if cells.score_type == "probability":  # it must be constant beyond 0 and 1
        first, last = jumps.searchsorted([0, 1], "right")
        jumps, levels = jumps[first:last], levels[first : last + 1]
    if not len(jumps):
        return KnotMap.through(cells.scores[:1], levels)
    # A jump is two knots with no float between them.
    knots = np.append(jumps, np.nextafter(jumps, -np.inf))
    return KnotMap.through(knots, np.append(levels[1:], levels[:-1]))


def margin(cells: Cells) -> float:
    """How near to 0 or 1 a rate may come: n rows cannot show anything rarer."""
    return 1 / (2 * (cells.total_weight + 1))


def in_score_order(cells: Cells) -> tuple[Floats, Floats, Floats]:
    """The scores in rising order, with their weights and their weights as positives."""
    scores, labels, weights = sort_rows(cells.scores, cells.labels, cells.masses)
    return scores, weights, weights * labels


def per_class(fit: Callable[[Cells], KnotMap], cells: Cells) -> KnotMap | OneVsRest:
    """Fit a binary sample as it is, and any other one class against the rest."""
    if cells.task.binary:
        return fit(cells)
    blocks = in_blocks(lambda scores: cells.task.claimed(scores, cells.score_type), cells)
    columns = (
        column
        for classes in chunks(cells.task.n_classes, 64)
        for column in np.hstack([block.values[classes] for block in blocks])
    )
    maps = [
        fit(Cells(YES_OR_NO, column, cells.task.labels_of(cells.labels, k), masses=cells.masses))
        for k, column in enumerate(columns)
    ]
    return OneVsRest(score_type=cells.score_type, maps=maps)
