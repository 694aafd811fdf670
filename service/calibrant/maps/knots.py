"""Piecewise linear binary maps."""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from calibrant.maps.base import Map
from calibrant.numerics.arrays import CHUNK, Floats, Integers, Vector, chunks

_CELLS_PER_KNOT = 128
_MOST_CELLS = 131_072
_GRID_MIN_BATCH = 512  # below this, the grid's extra passes cost more than they save


class KnotMap(Map):
    """Straight lines between knots, and the end value beyond them."""

    kind: Literal["knots"] = "knots"
    scores: Vector
    probabilities: Vector

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 < len(self.scores) == len(self.probabilities):
            raise ValueError("it needs one probability for each of at least one score")
        if not (np.diff(self.scores) > 0).all():
            raise ValueError("its scores must rise")
        if not 0 < self.probabilities.min() <= self.probabilities.max() < 1:
            raise ValueError("its probabilities must lie strictly between 0 and 1")
        return self

    @classmethod
    def through(cls, scores: Floats, probabilities: Floats) -> Self:
        """Build the map through unordered points, dropping duplicate and redundant knots.

        A knot is redundant if it lies inside a flat run.
        """
        scores, first = np.unique(scores, return_index=True)
        probabilities = probabilities[first]
        moves = np.diff(probabilities) != 0
        needed = np.append(moves, False) | np.append(False, moves)
        needed[0] |= not needed.any()
        return cls(scores=scores[needed], probabilities=probabilities[needed])

    def apply(self, scores: Floats) -> Floats:
        if len(scores) == 1:  # the same arithmetic, without the cost of arrays
            line = self.scores.searchsorted(score := scores.item(), "right")
            origins, slopes, bases = self.lines
            return np.array([(score - origins[line]) * slopes[line] + bases[line]])
        if len(scores) < _GRID_MIN_BATCH:
            return self._interpolate(scores, self.scores.searchsorted(scores, "right"))
        if len(scores) <= CHUNK:
            return self._interpolate(scores, self._grid.find(scores))
        probabilities = np.empty(len(scores))
        for rows in chunks(len(scores)):
            self._interpolate(scores[rows], self._grid.find(scores[rows]), probabilities[rows])
        return probabilities

    def accepts(self, n_classes: int) -> bool:
        return n_classes == 2

    def corners(self) -> Floats:
        return self.scores

    def search_plan(self) -> tuple[Floats, list[int]]:
        """Return padded edges and halving strides, for a binary search for a score's line.

        From index 0, take each stride that lands on an edge at or below the score.
        """
        strides = [1 << bit for bit in reversed(range(len(self.scores).bit_length()))]
        origins = self.lines[0]
        return np.pad(origins, (0, 2 * strides[0] - len(origins)), constant_values=1e300), strides

    def _interpolate(self, scores: Floats, segments: Integers, out: Floats | None = None) -> Floats:
        origins, slopes, bases = self.lines
        probabilities: Floats = np.subtract(scores, origins.take(segments), out=out)
        probabilities *= slopes.take(segments)
        probabilities += bases.take(segments)
        return probabilities

    @cached_property
    def lines(self) -> tuple[Floats, Floats, Floats]:
        """The origin, slope and base of the line below the first knot, and after each."""
        x = self.scores
        y = self.probabilities
        # A hair less steep, so that rounding never carries a line past its next knot.
        slopes = np.diff(y) / np.maximum(np.diff(x), 1e-300) * (1 - 2.0**-50)
        return np.append(x[0], x), np.pad(slopes, 1), np.append(y[0], y)

    @cached_property
    def _grid(self) -> "Grid":
        return Grid(self.scores)


class Grid:
    """``knots.searchsorted(scores, "right")``, exactly, without its mispredicted branches.

    A score's cell never falls as the score rises. So knots in earlier cells lie below it and
    knots in later cells above it, whatever the rounding: only a cell with a knot needs a search.
    """

    def __init__(self, knots: Floats) -> None:
        self._knots = knots
        self._occupied = len(knots) + 1
        self._low, high = knots[[len(knots) // 100, -1 - len(knots) // 100]]
        self._last_cell = min(_CELLS_PER_KNOT * len(knots), _MOST_CELLS)
        self._scale = self._last_cell / max(high - self._low, 1e-100)
        counts = np.bincount(self._cells(knots), minlength=self._last_cell + 1)
        below = np.where(counts, self._occupied, np.cumsum(counts))
        self._knots_below = below.astype(np.min_scalar_type(self._occupied))

    def find(self, scores: Floats) -> Integers:
        """Count the knots at or below each score."""
        below = self._knots_below.take(self._cells(scores))
        unsure = (below == self._occupied).nonzero()[0]
        segments: Integers = below.astype(np.int64)
        segments[unsure] = self._knots.searchsorted(scores[unsure], "right")
        return segments

    def _cells(self, scores: Floats) -> NDArray[np.int32]:
        """Return the index of the grid cell that each score falls in."""
        cells = scores - self._low
        cells *= self._scale
        # Floats turn into int32 four times as fast as into int64.
        indices: NDArray[np.int32] = cells.clip(0, self._last_cell, out=cells).astype(np.int32)
        return indices
