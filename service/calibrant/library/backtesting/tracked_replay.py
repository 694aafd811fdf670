"""What tracking would have served, day by day."""

from collections import deque
from dataclasses import replace

import numpy as np

from calibrant import clock, limits
from calibrant.library.repair.tracking import Tracker, corrected, trackable_segments
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, run_starts
from calibrant.rows.container import Rows
from calibrant.stats.drift import views
from calibrant.stats.drift.segment_sums import by_segment
from calibrant.stats.drift.sums import Sums, Table
from calibrant.stats.tracking.period import Served

Versions = list[tuple[int, Export]]
"""Each with the first row that it served."""


def tracked(
    rows: Rows, origin: Export, delay: int, design_effect: float
) -> tuple[Floats, Versions]:
    """For labeled rows in time order. A day counts once its last row's label has come."""
    every = by_segment(replace(rows, served=origin.apply(rows)), np.zeros(len(rows), np.int64))
    names = {key: every.names[key] for key in every.largest(limits.WATCHED_SEGMENTS)}
    segments = trackable_segments(
        names, list(rows.segments.columns) if rows.segments else [], origin
    )
    tracker = Tracker(origin, list(segments.values()), None, delay / clock.DAY, design_effect)
    served = np.empty(rows.scores.shape)
    versions = [(0, origin)]
    waiting = deque[tuple[int, list[Served]]]()
    today = list[Served]()

    days = rows.timestamps // clock.DAY
    known = (rows.timestamps - delay) // clock.DAY  # the first day that is not whole yet
    firsts = np.union1d(run_starts(days), run_starts(known)).tolist()
    for start, end in zip(firsts, [*firsts[1:], len(rows)], strict=True):
        if waiting and waiting[0][0] < known[start]:
            while waiting and waiting[0][0] < known[start]:
                tracker.add(*waiting.popleft())
            if correction := tracker.update(versions[-1][1].correction):
                versions.append((start, corrected(origin, correction)))
        active = versions[-1][1]
        part = rows[start:end]
        part.served = served[start:end] = active.apply(part)
        one = np.zeros(len(part), np.int64)
        levels = by_segment(part, one).among(list(segments)) if segments else Sums.total([])
        levels = levels.only(Table.SCORES)
        totals = views.totals_by(levels, levels.places, len(segments), rows.task, None)
        sums = Sums.of(part, one, np.zeros(part.labels.shape, np.int64))
        today.append(Served(tracker.answer_of(active.correction), sums, totals))
        if end == len(rows) or days[end] != days[start]:
            waiting.append((int(days[start]), today))
            today = []
    return served, versions
