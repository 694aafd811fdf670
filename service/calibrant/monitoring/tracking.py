"""Tracking: following a stream's level, slope and parts from day to day, without a refit.

A broken feed of labels and a real break look alike, and following the first is far worse than
following the second late. So a day that is far outside the stream's usual moves waits, until a
person confirms it or the move has lasted.
"""

import copy
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from calibrant.library.activation.rates import COLLAPSED
from calibrant.monitoring.experts import (
    HALF_LIVES,
    OUTLIVES_A_RETRAIN,
    RIDGE,
    Weights,
    fit_lines,
    offered,
)
from calibrant.monitoring.tracked_day import BINS, Day, Shifts
from calibrant.numerics.arrays import Booleans, Floats

WAIT_DAYS = 5
"""An unusual move is followed once it has lasted this many days."""
_MATTERS = 0.05
"""In logits: a smaller move is not published."""
_UNUSUAL = 0.8  # in logits
_TIMES_USUAL = 5
_BROKEN_DUE = 12
_BROKEN_ROWS = 200
_NEGLIGIBLE = 0.02  # of the rows; a larger part with bad labels would drag the level along


class _Forecast(NamedTuple):
    """What each expert says after a day."""

    day: int
    lines: Floats
    parts: Floats


class Tracker:
    """Learns a correction from days that are added in order.

    It is rebuilt from the stored sums each time, so corrected labels leave no trace.
    """

    def __init__(self, parts: int, delay_days: float, confirmed: Collection[int] = ()) -> None:
        self.waiting: list[Day] = []
        self.is_feed_broken = False
        """Whether the days that wait cannot be real, so that only a person can release them."""
        self._delay = delay_days
        self._confirmed = confirmed
        self._center = 0.0
        self._last: Day | None = None
        # What each fit remembers.
        self._bins = np.zeros((3, len(HALF_LIVES), BINS))
        self._lines = np.zeros((len(HALF_LIVES), 2))
        self._part_sums = np.zeros((2, len(HALF_LIVES), parts))
        self._forecasts: list[_Forecast] = []
        self._weights = Weights.start(1 + parts)
        # For the whole, and then for each part.
        self._usual_gaps = np.zeros(1 + parts)
        self._days_seen = 0
        self._due, self._seen, self._seen_before = np.zeros((3, 2, 1 + parts))
        self._rows_unseen = np.zeros((2, 1 + parts))

    def add(self, day: Day) -> None:
        """Learn from a day, unless it looks like an accident. Such a day joins `waiting`."""
        if day.is_selective or not day.labeled:
            return
        if self._last is None and not self.waiting:
            self._center = float(day.bins[2].sum() / max(day.bins[0].sum(), 1e-300))
        gaps, errors, has_signal = self._gaps(day)
        is_broken = self._broken_feeds(day)
        is_unusual = gaps > np.maximum(
            _TIMES_USUAL * np.maximum(self._usual_gaps, errors), _UNUSUAL
        )
        is_bad = (is_broken | is_unusual) & (day.number not in self._confirmed)
        if day.due[:, is_bad].sum() > _NEGLIGIBLE * day.due[:, 0].sum():
            self.waiting.append(day)
            self.is_feed_broken = bool(is_broken.any()) or not has_signal
            if len(self.waiting) < WAIT_DAYS or self.is_feed_broken:
                return
            accepted = self.waiting[-WAIT_DAYS:]
        else:
            accepted = [replace(day, part_information=day.part_information * ~is_broken[1:])]
        self.waiting = []
        self.is_feed_broken = False
        self._days_seen += 1
        self._usual_gaps += (gaps - self._usual_gaps) / min(self._days_seen + 2, 30)
        for one in accepted:
            self._learn(one)

    def start_again(self, *, retrained: bool) -> None:
        """Forget what a new fit makes obsolete.

        A correction may outlive a retrain, so some experts keep it. A refit has already learned it.
        """
        kept = OUTLIVES_A_RETRAIN & retrained
        self._bins *= kept[:, None]
        self._lines *= kept[:, None]
        self._part_sums *= kept[:, None]
        mask = offered(kept[:, None].astype(np.float64)) > 0
        self._forecasts = [
            _Forecast(f.day, f.lines * mask, f.parts * mask) for f in self._forecasts
        ]
        self.waiting = []

    def with_young(self, days: Iterable[Day]) -> "Tracker":
        """A copy that has also seen the days whose labels are still coming."""
        ahead = copy.deepcopy(self)
        for day in days:
            ahead.add(day)
        return ahead

    def update(self, served: Shifts) -> Shifts | None:
        """What to serve, if it differs from what is served by enough to matter."""
        if self._last is None:
            return None
        (level, tilt), parts = self._mixture(self._weights_so_far())
        slope = float(np.clip(1 + tilt, 0.05, 20))
        shifts = Shifts(slope, level - (slope - 1) * self._center, parts * (np.abs(parts) > 0.02))
        # The root mean square of the move, over the rows that tell most.
        rows, _, sums = self._bins[:, HALF_LIVES == 10].sum(axis=1) + 1e-9 * self._last.bins
        logits = sums / np.maximum(rows, 1e-300)
        information = rows * expit(logits) * expit(-logits)
        moves = (shifts.slope - served.slope) * logits + shifts.shift - served.shift
        by_part = self._part_sums[1, HALF_LIVES == 10].sum(axis=0)
        squares = information @ moves**2 + by_part @ (shifts.parts - served.parts) ** 2
        return shifts if squares >= _MATTERS**2 * (information.sum() or by_part.sum()) > 0 else None

    def _learn(self, day: Day) -> None:
        """Score the experts' earlier forecasts on this day, and then fit each again with it."""
        days = day.number - self._last.number if self._last else 1
        # The forecast that would have been served on this day is a label delay old.
        while len(self._forecasts) > 1 and self._forecasts[1].day + self._delay < day.number:
            del self._forecasts[0]
        if self._forecasts and self._forecasts[0].day + self._delay < day.number:
            losses = self._losses(self._forecasts[0], day)
            self._weights = self._weights.after(losses, days, self._delay)
        kept = (0.5 ** (days / HALF_LIVES))[:, None]
        self._bins = kept * self._bins + day.bins[:, None]
        evidence = np.array([day.part_information * day.part_shifts, day.part_information])
        self._part_sums = kept * self._part_sums + evidence[:, None]
        self._lines = fit_lines(self._bins, self._center, self._lines, RIDGE)
        parts = self._part_sums[0] / (self._part_sums[1] + RIDGE)
        self._forecasts.append(_Forecast(day.number, offered(self._lines), offered(parts)))
        self._last = day

    def _losses(self, forecast: _Forecast, day: Day) -> Floats:
        """Each expert's log loss on a day: overall, and by a quadratic approximation per part."""
        rows, positives, _ = day.bins
        served = (
            day.logits + forecast.lines[:, :1] + forecast.lines[:, 1:] * (day.logits - self._center)
        )
        whole = served @ (rows - positives) - log_expit(served) @ rows
        parts = day.part_information * (day.part_shifts - forecast.parts) ** 2 / 2
        return np.column_stack([whole, parts])

    def _weights_so_far(self) -> Weights:
        """Weigh the experts, counting their newest forecasts too.

        A forecast is properly scored a label delay after it is made. Until then it is scored on the
        newest day, or the experts that saw a shift would get their credit two delays late.
        """
        weights = self._weights
        for forecast in self._forecasts[1:-1] if self._last else ():
            assert self._last
            weights = weights.after(self._losses(forecast, self._last), 0, self._delay)
        return weights

    def _mixture(self, weights: Weights) -> tuple[Floats, Floats]:
        """Average the experts' newest forecasts of the level and tilt, and of each part's shift."""
        if not self._forecasts:
            return np.zeros(2), np.zeros(self._part_sums.shape[2])
        shares = weights.shares(self._delay)
        newest = self._forecasts[-1]
        return shares[:, 0] @ newest.lines, (shares[:, 1:] * newest.parts).sum(axis=0)

    def _gaps(self, day: Day) -> tuple[Floats, Floats, bool]:
        """Measure how far a day is from the forecast, overall and for each part.

        Also returns the gaps' standard errors, and whether the scores still predict the labels.
        """
        line, parts = self._mixture(self._weights)
        (alone,) = fit_lines(day.bins[:, None], self._center, line[None], ridge=0.5)
        x = day.logits - self._center
        p = expit(day.logits + line[0] + line[1] * x)
        information = day.bins[0] * p * (1 - p)
        total = max(float(information.sum()), 1e-9)
        level, tilt = alone - line
        gap = np.sqrt(information @ (level + tilt * x) ** 2 / total)
        part_gaps = np.abs(day.part_shifts - parts) * (day.part_information > 0)
        errors = 1 / np.sqrt(np.append(total / 2, day.part_information.clip(1e-9)))
        return np.append(gap, part_gaps), errors, bool(1 + alone[1] > 0.2 * (1 + line[1]))

    def _broken_feeds(self, day: Day) -> Booleans:
        """Find where one outcome has all but stopped arriving: overall, and in each part.

        A segment or class that never had that outcome is not a broken feed.
        """
        self._due += day.due
        self._seen += day.seen
        self._rows_unseen += day.labeled
        is_alive = (self._seen > COLLAPSED * self._due) | (day.seen > day.due / 3)
        self._seen_before += is_alive * self._seen
        self._seen_before[:, 0] = _BROKEN_DUE
        self._due[is_alive] = self._seen[is_alive] = self._rows_unseen[is_alive] = 0
        is_missed = (self._due >= _BROKEN_DUE) & (self._rows_unseen >= _BROKEN_ROWS)
        return np.asarray((is_missed & (self._seen_before >= _BROKEN_DUE)).any(axis=0))
