"""What a binary map answers for extreme scores, which its curve was not fitted on."""

import numpy as np

from calibrant.maps import Map
from calibrant.numerics.arrays import Booleans, Floats, dot
from calibrant.rows.cells import Cells


class _Bounded(Map):
    """A map that levels off at ``floor`` and ``ceiling``. It is stored as knots."""

    curve: Map
    floor: float
    ceiling: float

    def apply(self, scores: Floats) -> Floats:
        return self.curve.apply(scores).clip(self.floor, self.ceiling)

    def accepts(self, n_classes: int) -> bool:
        return n_classes == 2

    def corners(self) -> Floats:
        return self.curve.corners()


def bounded_by(curve: Map, bulk: Cells, extremes: Cells) -> Map:
    """``curve``, but no surer beyond the ``bulk`` than the labels of the ``extremes`` bear out.

    If one in ten scores of -9999 is positive, the map levels off near 0.1. It stays monotone, and
    is unchanged over the bulk. Where no label contradicts it, ``curve`` itself is returned.
    """
    ends = curve.apply(np.array([bulk.scores.min(), bulk.scores.max()]))
    is_unlikely = (extremes.scores < bulk.scores[0]) == bulk.space.rising

    def surprises(side: Booleans, label: int) -> float:
        """The share of that label on that side, with one more row of the other."""
        masses = extremes.masses[side]
        return dot(masses, (extremes.labels[side] == label) * 1.0) / (float(masses.sum()) + 1)

    floor = min(surprises(is_unlikely, 1), float(ends.min()))
    ceiling = max(1 - surprises(~is_unlikely, 0), float(ends.max()))
    if floor == 0 and ceiling == 1:
        return curve
    return _Bounded(curve=curve, floor=floor, ceiling=ceiling)
