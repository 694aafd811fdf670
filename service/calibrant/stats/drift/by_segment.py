"""The detector's view of all rows, for each segment on its own.

A segment's R grows by its own rows, so the sum over one column's segments grows by one a row, as
the overall mean does. Any fixed split of the threshold among them therefore keeps the promise.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from calibrant import limits
from calibrant.maps.reference import ALL
from calibrant.numerics.arrays import Floats, Integers, Matrix, Parameters, Vector, run_starts
from calibrant.stats.drift.bets import BETS, BLOCK, NO_EVIDENCE, THRESHOLD, Alarm, evidence_of

_MIDDLE_STAKES = [1, 4]  # one each way; they date the change


@dataclass(frozen=True)
class Events:
    """One segment's share of a batch."""

    key: str
    places: Integers
    """How many predictions the detector had taken after each."""
    times: Integers
    predicted: Floats
    happened: Floats
    counts: Integers | None
    band: float


class SegmentView(Parameters):
    n: int = 0
    rank: int = 0
    """Its rows, plus those of the segment whose place it took: the smallest is replaced first."""
    log_r: Vector = Field(default_factory=lambda: np.full(len(BETS), NO_EVIDENCE))
    runs: Matrix = Field(default_factory=lambda: np.zeros((2, 5)))
    """For each sign: a CUSUM, and since it was last 0 the time, the rows, and the sums of p and y.
    """
    alarmed: bool = False

    def advance(self, events: Events, threshold: float, rank: int) -> tuple[Self, Alarm | None]:
        p, y, counted = events.predicted, events.happened, events.counts is not None
        sizes = np.ones(len(p)) if events.counts is None else events.counts.astype(np.float64)
        log_e = np.log1p(np.outer(y - p, BETS)) - np.outer(p * (1 - p) * events.band, np.abs(BETS))
        totals = np.column_stack([sizes, sizes * p, sizes * y])
        steps = run_starts(events.times) if counted else np.arange(len(p))
        if counted:
            log_e, totals = (np.add.reduceat(a, steps) for a in (log_e * sizes[:, None], totals))
        # R ← (R + n) e at every step, in closed form.
        wealth = np.cumsum(log_e, axis=0)
        entries = np.log(np.minimum(totals[:, :1], BLOCK)) - (wealth - log_e)
        log_r = wealth + np.logaddexp(self.log_r, np.logaddexp.accumulate(entries, axis=0))
        crossed = np.flatnonzero(_log_mean(log_r) >= math.log(threshold))

        def runs_after(end: int) -> Floats:
            runs = self.runs.copy()
            for run, bet in zip(runs, _MIDDLE_STAKES, strict=True):
                walk = np.append(0, run[0] + wealth[:end, bet])
                start = int(walk.argmin())
                if start or not run[0]:
                    run[1:] = events.times[steps[min(start, end - 1)]], 0, 0, 0
                run[0], run[2:] = walk[-1] - walk[start], run[2:] + totals[start:end].sum(axis=0)
            return runs

        alarm = None
        if len(crossed) and not self.alarmed:
            step = int(crossed[0])
            too_low, last = (
                bool(BETS[log_r[step].argmax()] > 0),
                np.append(steps[1:], len(p))[step] - 1,
            )
            _, since, n, predicted, happened = runs_after(step + 1)[1 - too_low]
            alarm = Alarm(
                rows=int(events.places[last]),
                view=ALL,
                too_low=too_low,
                changed_at=int(since),
                n=int(n),
                mean_predicted=predicted / max(n, 1),
                observed_rate=happened / max(n, 1),
                gap=0,
                at=int(events.times[last]),
                segment=events.key,
            )
        n = int(sizes.sum())
        return type(self)(
            n=self.n + n,
            rank=rank + n,
            log_r=log_r[-1].clip(NO_EVIDENCE, -NO_EVIDENCE),
            runs=runs_after(len(steps)),
            alarmed=self.alarmed or alarm is not None,
        ), alarm


class BySegment(Parameters):
    views: dict[str, SegmentView] = Field(default_factory=dict)
    columns: int = 0
    """The most segments that one row has been in."""
    left_out: bool = False

    @property
    def threshold(self) -> float:
        """Half of the false alarms are the overall views', and the columns share the other half."""
        return 2 * THRESHOLD * max(self.columns, 1)

    def evidence(self, key: str) -> float:
        view = self.views[key]
        return 1.0 if view.alarmed else evidence_of(float(_log_mean(view.log_r)), self.threshold)

    def choose(self, sizes: dict[str, int]) -> dict[str, int]:
        """The segments to go on with, and their ranks so far (Metwally's space saving)."""
        full = len(self.views) >= limits.WATCHED_SEGMENTS
        least = min(view.rank for view in self.views.values()) if full else 0
        ranks = dict.fromkeys(sizes, least) | {key: view.rank for key, view in self.views.items()}
        order = sorted(
            ranks, key=lambda key: (not self._alarmed(key), -ranks[key] - sizes.get(key, 0))
        )
        return {key: ranks[key] for key in order[: limits.WATCHED_SEGMENTS]}

    def advance(
        self, ranks: dict[str, int], events: Iterable[Events], columns: int, *, left_out: bool
    ) -> tuple[Self, list[Alarm]]:
        views, alarms = {key: view for key, view in self.views.items() if key in ranks}, []
        after = type(self)(columns=max(self.columns, columns), left_out=self.left_out or left_out)
        for own in events:
            view = views.get(own.key) or SegmentView()
            views[own.key], alarm = view.advance(own, after.threshold, ranks[own.key])
            alarms += [alarm] if alarm else []
        return after.model_copy(update={"views": views}), alarms

    def _alarmed(self, key: str) -> bool:
        return key in self.views and self.views[key].alarmed


def _log_mean(log_r: Floats) -> Floats:
    found: Floats = np.logaddexp.reduce(log_r, axis=-1) - math.log(len(BETS))
    return found
