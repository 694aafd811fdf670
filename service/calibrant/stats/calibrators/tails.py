"""The probabilities that a binary map gives beyond the scores that its curve was fitted on."""

import numpy as np

from calibrant.maps import KnotMap, Map
from calibrant.numerics.arrays import Booleans, Floats, dot
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.cells import Cells
from calibrant.stats.calibrators.blend import as_knots
from calibrant.stats.calibrators.logistic import fit_platt

_END_ROWS = 20  # a map's last steps rest on a few rows each, and say little about what lies beyond
_END_INFORMATION = 50.0  # fixes the guide's shift to within 0.15 logits
_FLAT = 0.2  # logits


def extend(fitted: Map, guide: Map, cells: Cells) -> KnotMap:
    """Extrapolate ``fitted`` beyond the sample's scores, along ``guide`` shifted to meet it.

    The sample must be in the order of its scores.
    """
    inset = min(_END_ROWS, cells.n // 50)
    running = np.cumsum(cells.masses)
    low, high = cells.scores[running.searchsorted([inset + 1, cells.n - inset])]
    knots = as_knots(fitted, cells).scores
    scores = [np.append(knots[(low < knots) & (knots < high)], [low, high])]
    answers = [fitted.apply(scores[0])]
    for edge, outward in ((low, -1), (high, 1)):
        shape = guide
        beyond = _beyond(guide, cells, edge, outward)
        if _is_flat(guide, np.append(beyond, edge)):  # it had no labels there either
            beyond = _beyond(shape := fit_platt(cells), cells, edge, outward)
        at_edge, fitted_at_edge = (logit(m.apply(np.array([edge])))[0] for m in (shape, fitted))
        # The milder of two shifts: the one that meets the map, and the one that fits its last rows.
        way = outward if cells.space.rising else -outward
        shifts = fitted_at_edge - at_edge, _shift(shape, cells, outward)
        shifted = logit(shape.apply(beyond)) + way * min(way * shift for shift in shifts)
        scores.append(beyond)
        answers.append(
            inside_unit_interval(expit(way * np.maximum(way * shifted, way * fitted_at_edge)))
        )
    return KnotMap.through(np.concatenate(scores), np.concatenate(answers))


def _beyond(shape: Map, cells: Cells, edge: float, outward: int) -> Floats:
    """Return the map's knots beyond ``edge``: above it if ``outward`` is 1, below if -1."""
    knots = as_knots(shape, cells).scores
    return knots[outward * knots > outward * edge]


def _is_flat(shape: Map, scores: Floats) -> bool:
    return bool(np.ptp(logit(shape.apply(scores))) <= _FLAT)


def _shift(shape: Map, cells: Cells, outward: int) -> float:
    """The logit shift of ``shape`` that gives the outermost rows their observed rate."""
    rows = cells[slice(None, None, -outward)]
    logits = logit(shape.apply(rows.scores))
    enough = (
        np.cumsum(rows.masses * expit(logits) * expit(-logits)).searchsorted(_END_INFORMATION) + 1
    )
    logits = logits[:enough]
    weights = rows.masses[:enough]
    positives = dot(weights, rows.labels[:enough].astype(np.float64))
    shift = 0.0
    for _ in range(30):  # Newton's method, with a weak prior and bounded steps
        p = expit(logits + shift)
        step = (positives - dot(weights, p) - shift / 50) / (dot(weights, p * (1 - p)) + 1 / 50)
        shift += min(max(step, -1), 1)
    return shift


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
    """Cap ``curve`` beyond the ``bulk``, at the rates that the ``extremes``' labels show.

    If one in ten scores of -9999 is positive, the map levels off near 0.1. It stays monotone, and
    is unchanged over the bulk. Where no label contradicts it, ``curve`` itself is returned.
    """
    ends = curve.apply(np.array([bulk.scores.min(), bulk.scores.max()]))
    is_unlikely = (extremes.scores < bulk.scores[0]) == bulk.space.rising

    def surprises(side: Booleans, label: int) -> float:
        """Return the label's share on this side, counting one extra row of the other label."""
        masses = extremes.masses[side]
        return dot(masses, (extremes.labels[side] == label) * 1.0) / (float(masses.sum()) + 1)

    floor = min(surprises(is_unlikely, 1), float(ends.min()))
    ceiling = max(1 - surprises(~is_unlikely, 0), float(ends.max()))
    if floor == 0 and ceiling == 1:
        return curve
    return _Bounded(curve=curve, floor=floor, ceiling=ceiling)
