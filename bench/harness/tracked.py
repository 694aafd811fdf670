"""Tracking alone, in memory: no review and no refit, so that many runs are quick."""

from collections import deque

import numpy as np
from scipy.special import expit

from calibrant.monitoring.sums import Sums, by_segment
from calibrant.monitoring.tracked_day import Day, Share, Shifts
from calibrant.monitoring.tracking import Tracker
from calibrant.numerics.arrays import run_starts
from calibrant.rows.container import Observed, Rows
from calibrant.rows.segments import Categories, Segments
from calibrant.rows.space import YES_OR_NO
from harness.data import Array


def tracked(
    logits: Array, labels: Array, days: Array, delay: int = 0, shops: Array | None = None
) -> tuple[Array, int]:
    """What is served for these fitted logits, and the number of updates. ``shops`` are 0 to 4."""
    names = list("abcde") if shops is not None else []
    tracker, shifts = Tracker(len(names), delay), Shifts(1, 0, np.zeros(len(names)))
    served, waiting, updates = np.empty(len(logits)), deque(), 0
    firsts = run_starts(days)
    for today in map(slice, firsts, np.append(firsts[1:], len(days))):
        number = int(days[today.start])
        if waiting and waiting[0].number + delay < number:
            while waiting and waiting[0].number + delay < number:
                tracker.add(waiting.popleft())
            if update := tracker.update(shifts):
                shifts, updates = update, updates + 1
        moved = shifts.slope * logits[today] + shifts.shift
        p = served[today] = expit(moved + (shifts.parts[shops[today]] if names else 0))
        rows, segment_sums = Observed.of(Rows(YES_OR_NO, p, labels[today]), p), Sums.total([])
        if names:
            rows.segments = Segments({"segment": Categories(names, shops[today])}, len(p))
            segment_sums = by_segment(rows, rows.timestamps).among(names)
        share = Share(shifts, Sums.of(rows, rows.timestamps, rows.timestamps), segment_sums)
        waiting.append(Day.of(number, [share], rows.task, None, 1, 1))
    return served, updates
