"""Bins for reliability diagrams: of the whole, and of each class, label and segment."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.rows import Space
from calibrant.schemas.diagrams import Diagram, Diagrams, Side, title_of_the_whole
from calibrant.schemas.reports import ReliabilityBin
from calibrant.stats.metrics.binning import Bins, default_bins
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.metrics.outcomes import Outcomes

MOST_VIEWS = 100
_ROWS_A_BIN, _EVENTS_A_BIN, _MOST_BINS = 50, 15, 15


def diagrams_of(
    raw: Measurement,
    calibrated: Measurement | None,
    space: Space,
    label: Integers | None = None,
    segments: Iterable[str] = (),
) -> Diagrams:
    """``label`` is that of each multi-label cell. Of many classes, the most frequent are drawn."""
    sample, sides = raw.sample, (raw, calibrated)
    views = [_diagram(title_of_the_whole(space.classes, space.multilabel), *sides)]
    if not space.task.binary:
        events = sample.labels if label is None else label[sample.labels == 1]
        sizes = np.bincount(events, minlength=len(space.classes))
        for k in sorted(np.argsort(-sizes, kind="stable")[:MOST_VIEWS].tolist()):
            if label is None:
                one, other = (side and _of_class(side, k) for side in sides)
                views.append(Diagram(title=f"Class {space.classes[k]}", raw=one, calibrated=other))
            elif len(rows := np.flatnonzero(label == k)):
                views.append(_of_rows(f"Label {space.classes[k]}", rows, *sides))
    members = (
        (key, np.flatnonzero(sample.segments.having(key))) for key in segments if sample.segments
    )
    return Diagrams(
        views=views,
        segments={key: _of_rows(key, rows, *sides) for key, rows in members if len(rows)},
    )


def _of_rows(title: str, rows: Integers, raw: Measurement, other: Measurement | None) -> Diagram:
    return _diagram(title, raw.take(rows), other and other.take(rows))


def _of_class(side: Measurement, k: int) -> Side:
    return _side(Outcomes.sort(side.probabilities[:, k], side.sample.labels == k, side.sample))


def _diagram(title: str, raw: Measurement, calibrated: Measurement | None) -> Diagram:
    sample = raw.sample
    if sample.score_type != "raw":
        sides = (side and _side(side.outcomes, noise=True) for side in (raw, calibrated))
        return Diagram(title=title, raw=next(sides), calibrated=next(sides))
    if calibrated:
        return Diagram(title=title, calibrated=_side(calibrated.outcomes, noise=True))
    # Without their groups: that correction needs probabilities.
    scores = Outcomes.sort(sample.scores, sample.labels, replace(sample, groups=None))
    return Diagram(
        title=title, raw=Side(by_count=_by_count(scores), by_width=[]), of_raw_scores=True
    )


def _side(outcomes: Outcomes, *, noise: bool = False) -> Side:
    even = default_bins(outcomes)
    return Side(
        by_count=_by_count(outcomes),
        by_width=even.reliability(intervals=True),
        noise=even.noise_floor() if noise else None,
    )


def _by_count(outcomes: Outcomes) -> list[ReliabilityBin]:
    """As many bins as the rows, and the rarer outcome, can fill."""
    rate = float(outcomes.positives.sum()) / outcomes.total
    filled = outcomes.n * min(1 / _ROWS_A_BIN, min(rate, 1 - rate) / _EVENTS_A_BIN)
    return Bins(outcomes, int(np.clip(filled, 4, _MOST_BINS)), "quantile").reliability(
        intervals=True
    )
