"""Bins for reliability diagrams: of the whole, and of each class, label and segment."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.rows.space import Space
from calibrant.schemas.diagrams import DecisionCurve, Diagram, Diagrams, Side
from calibrant.schemas.options import DEFAULT_TOLERANCE
from calibrant.schemas.reports import ReliabilityBin
from calibrant.stats.decisions.cutoffs import net_benefit
from calibrant.stats.metrics.binning import Bins, default_bins
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.text.sentences import title_of_the_whole

MOST_VIEWS = 100
_ROWS_A_BIN = 50
_EVENTS_A_BIN = 15
_MOST_BINS = 15


def diagrams_of(
    raw: Measurement,
    calibrated: Measurement | None,
    space: Space,
    segments: Iterable[str] = (),
) -> Diagrams:
    """Build reliability diagrams for all rows, and for each class, label and segment.

    Of many classes or labels, the most frequent are drawn.
    """
    cells = raw.cells
    sides = (raw, calibrated)
    views = [_diagram(title_of_the_whole(space), *sides, judged=True)]
    if cells.outputs:
        by_label = cells.outputs.members()
        for k in _most_frequent(cells.outputs.codes[cells.labels == 1], len(by_label)):
            if len(by_label[k]):
                view = _of_rows(f"Label {space.classes[k]}", by_label[k], *sides)
                views.append(view.model_copy(update={"only": str(space.classes[k])}))
    elif not space.task.binary:
        for k in _most_frequent(cells.labels, len(space.classes)):
            one, other = (side and _of_class(side, k) for side in sides)
            name = str(space.classes[k])
            views.append(Diagram(title=f"Class {name}", only=name, raw=one, calibrated=other))
    members = (
        (key, np.flatnonzero(cells.segments.having(key))) for key in segments if cells.segments
    )
    return Diagrams(
        views=views,
        segments={key: _of_rows(key, rows, *sides) for key, rows in members if len(rows)},
    )


def _most_frequent(events: Integers, k: int) -> list[int]:
    """List the most frequent of ``k`` classes, up to MOST_VIEWS, in the classes' order."""
    sizes = np.bincount(events, minlength=k)
    return sorted(np.argsort(-sizes, kind="stable")[:MOST_VIEWS].tolist())


def _of_rows(title: str, rows: Integers, raw: Measurement, other: Measurement | None) -> Diagram:
    """Build the reliability diagram of a subset of the rows."""
    return _diagram(title, raw.take(rows), other and other.take(rows))


def _of_class(side: Measurement, k: int) -> Side:
    """Bin class ``k`` against the rest, for a reliability diagram."""
    return _side(Outcomes.sort(side.probabilities[:, k], side.cells.labels == k, side.cells))


def _diagram(
    title: str, raw: Measurement, calibrated: Measurement | None, *, judged: bool = False
) -> Diagram:
    """Build one reliability diagram, before and after calibration.

    With ``judged``, it also has the status, the smooth curve and the decision curve.
    """

    def side(measurement: Measurement) -> Side:
        binned = _side(measurement.outcomes, noise=True)
        return binned.model_copy(update=_of_the_whole(measurement)) if judged else binned

    cells = raw.cells
    if cells.score_type != "raw":
        return Diagram(title=title, raw=side(raw), calibrated=calibrated and side(calibrated))
    if calibrated:
        return Diagram(title=title, calibrated=side(calibrated))
    # Without their groups: that correction needs probabilities.
    scores = Outcomes.sort(cells.scores, cells.labels, replace(cells, group_codes=None))
    return Diagram(
        title=title, raw=Side(by_count=_by_count(scores), by_width=[]), of_raw_scores=True
    )


def _of_the_whole(measurement: Measurement) -> dict[str, object]:
    """Return what only the diagram of all rows shows: status, smooth and decision curves."""
    binary = measurement.cells.task.binary
    return {
        "status": measurement.status(DEFAULT_TOLERANCE),
        "smooth_curve": measurement.curve.points,
        "decisions": _decision_curve(measurement.outcomes) if binary else None,
    }


def _decision_curve(outcomes: Outcomes) -> DecisionCurve | None:
    """Compute net benefit at thresholds up to the one that 1 positive in 20 reaches."""
    above, hits = (
        np.append(np.cumsum(part[::-1])[::-1], 0) / outcomes.total
        for part in (outcomes.masses, outcomes.positives)
    )
    top = min(float(outcomes.predicted[(hits[1:] > hits[0] / 20).sum()]), 0.95)
    if not (top and hits[0]):
        return None
    thresholds = np.linspace(0, top, 61)
    first = outcomes.predicted.searchsorted(thresholds)
    benefits = net_benefit(above[first], hits[first], thresholds)
    return DecisionCurve(
        thresholds=thresholds.tolist(), net_benefits=benefits.tolist(), rate=hits[0]
    )


def _side(outcomes: Outcomes, *, noise: bool = False) -> Side:
    """Bin outcomes by equal count and by equal width, for one series of a diagram."""
    even = default_bins(outcomes)
    return Side(
        by_count=_by_count(outcomes),
        by_width=even.reliability(intervals=True),
        noise=even.noise_floor() if noise else None,
    )


def _by_count(outcomes: Outcomes) -> list[ReliabilityBin]:
    """Bin outcomes by quantile, into as many bins as the rows and the rarer outcome fill."""
    rate = float(outcomes.positives.sum()) / outcomes.total
    filled = outcomes.n * min(1 / _ROWS_A_BIN, min(rate, 1 - rate) / _EVENTS_A_BIN)
    return Bins(outcomes, int(np.clip(filled, 4, _MOST_BINS)), "quantile").reliability(
        intervals=True
    )
