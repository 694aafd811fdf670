"""A backtest: dated rows, replayed through the service's detector and its rule for refits."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.library.backtesting.tracked_replay import Versions, tracked
from calibrant.library.fitting import fit_rows
from calibrant.library.repair.refit import DATED_DAYS, Plan, recipe_after, refit, segment_columns
from calibrant.maps.export import Export
from calibrant.maps.reference import Reference
from calibrant.numerics.arrays import Floats, Integers, mean
from calibrant.rows.checks.weights import require_sampling_weights
from calibrant.rows.container import Rows
from calibrant.rows.timeline import day_codes, days_in, steps_of
from calibrant.schemas.decisions import (
    Backtest,
    BacktestAlarm,
    BacktestOptions,
    BacktestPeriod,
    Losses,
)
from calibrant.schemas.monitoring import FALSE_ALARMS, RefitOptions
from calibrant.stats.drift.assessment import Assessment, Stream, design_effect_of
from calibrant.stats.drift.detector import CLEARED, Steps
from calibrant.stats.drift.diagnosis import describe
from calibrant.stats.drift.segment_sums import by_segment
from calibrant.stats.drift.sums import Sums
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare
from calibrant.text.alarms import summarize

_PERIODS = 40
_LEAST_PERIOD = 250
_LEAST_STEP = 100
_STEPS = 100
_MOST_LOOKS = 150
_GROUPED_ROWS = 50_000


def backtest_of(batch: Rows, options: BacktestOptions) -> Backtest:
    early = batch.timestamps < clock.from_datetime(options.fit_until)
    if early.all() or not early.any():
        raise InvalidInputError(
            f"{'Every' if early.all() else 'No'} row is before fit_until, but a backtest needs "
            "rows on both sides of it."
        )
    require_sampling_weights(batch.weights)
    delay = round(options.label_delay_seconds * clock.SECOND)
    labeled = batch.timestamps < clock.from_datetime(options.fit_until) - delay
    if not labeled.any():
        raise InvalidInputError(
            "No row's label would have come by fit_until, given the label delay."
        )
    first = fit_rows(batch[labeled], options).model_copy(update={"version": 1})
    rows = _in_order(batch[~early])
    if not len(rows):
        raise InvalidInputError("The rows from fit_until on hold no predictions.")

    unchanged = first.apply(rows)
    effect = design_effect_of(replace(rows, served=unchanged)[:_GROUPED_ROWS])
    replay = _Replay(rows, first, delay, options.tolerance, effect)
    (refitted, alarms) = replay.run(tracks=False)
    (followed, _) = replay.run(tracks=True)
    policies = {"first_fit": unchanged, "refit_on_alarm": refitted, "auto_refit": followed}
    edges = np.linspace(0, len(rows), min(_PERIODS, len(rows) // _LEAST_PERIOD + 1) + 1).astype(int)
    return Backtest(
        skipped=batch.source.skipped,
        n_fit=first.n,
        n=rows.n,
        alarms=alarms,
        log_loss=_losses(rows, policies, slice(None)),
        periods=[
            BacktestPeriod(
                **dict(_losses(rows, policies, part)),
                start=clock.to_datetime(rows.timestamps[part.start]),
                n=rows[part].n,
            )
            for part in map(slice, edges[:-1], edges[1:])
        ],
        advice=_advice(rows, unchanged, followed),
        warnings=first.warnings,
    )


def _in_order(batch: Rows) -> Rows:
    rows = replace(batch, turns=np.arange(len(batch))).with_positives_split()
    return rows[rows.timestamps.argsort(kind="stable")].with_outcomes(None)


def stream_of(rows: Rows, reference: Reference, step: int) -> tuple[Stream, Integers]:
    """Served rows in time order, in steps of about that many; and the row after each step."""
    firsts = steps_of(rows, step)
    ends = np.append(firsts[1:], len(rows))
    places = np.arange(len(firsts)).repeat(ends - firsts)
    segments = by_segment(rows, places)
    watched = segments.largest(limits.WATCHED_SEGMENTS)
    steps = Steps(rows.timestamps[firsts], rows.timestamps[ends - 1], np.zeros(len(firsts)))
    sums = Sums.of(rows, places, reference.bins(rows.scores))
    keys = [segments.names[identity] for identity in watched]
    return Stream.of(steps, sums, keys, segments.among(watched), reference, rows.space, None), ends


@dataclass(frozen=True)
class _Replay:
    rows: Rows
    first: Export
    delay: int
    tolerance: float
    design_effect: float

    def run(self, *, tracks: bool) -> tuple[Floats, list[BacktestAlarm]]:
        """What is served, with a refit after each alarm and perhaps with tracking in between."""
        served = np.empty(self.rows.scores.shape)
        alarms = list[BacktestAlarm]()
        active = self.first
        start = 0
        while start < len(self.rows):
            rows = self.rows[start:]
            if tracks:
                rows.served, versions = tracked(rows, active, self.delay, self.design_effect)
            else:
                rows.served = active.apply(rows)
                versions = [(0, active)]
            served[start:] = rows.served
            if (found := self._until_a_refit(rows, versions, alarms)) is None:
                break
            active = found[0].model_copy(update={"version": 1})
            activated = found[1] + self.delay
            alarms[-1] = alarms[-1].model_copy(update={"refit_at": clock.to_datetime(activated)})
            start = int(self.rows.timestamps.searchsorted(activated, "right"))
        return served, alarms

    def _assessments(self, rows: Rows, active: Export) -> Iterator[tuple[int, Assessment]]:
        """What the monitor says as the rows come, with how many have come."""
        stream, ends = stream_of(rows, active.drift_reference, max(rows.n // _STEPS, _LEAST_STEP))
        for end in range(len(ends), 0, -math.ceil(len(ends) / _MOST_LOOKS))[::-1]:
            yield (
                int(ends[end - 1]),
                stream[:end].assess(self.tolerance, FALSE_ALARMS, self.design_effect),
            )

    def _until_a_refit(
        self, rows: Rows, versions: Versions, alarms: list[BacktestAlarm]
    ) -> tuple[Export, int] | None:
        """Add the alarms. Returns the first refit that wins, and the time of its last row."""
        is_open = False
        next_try = 0
        for end, found in self._assessments(rows, versions[0][1]):
            now = int(rows.timestamps[end - 1])
            if found.evidence < CLEARED:
                is_open = False
                next_try = 0
            if found.alarm and not is_open:
                is_open = True
                change = describe(found.alarm, rows.space)
                summary = summarize(change, found.alarm)
                known_at = clock.to_datetime(now + self.delay)
                alarms.append(BacktestAlarm(**dict(change), summary=summary, known_at=known_at))
            if found.alarm and found.rows >= next_try:
                next_try = found.next_refit_rows
                since = rows.timestamps.searchsorted(found.alarm.changed_at)
                known = rows[max(int(since), end - limits.STORED_ROWS) : end]
                active = next(own for start, own in reversed(versions) if start < end)
                plan = Plan(
                    recipe_after(active, RefitOptions(), active.score_range),
                    tolerance=self.tolerance,
                    segment_columns=segment_columns(known, active, found),
                    dated=days_in(self.rows[: len(self.rows) - len(rows) + end]) >= DATED_DAYS,
                    period_noise=found.period_noise or 0,
                    by_hand=False,
                    label_delay=self.delay,
                )
                with suppress(ConflictError):  # too early for a refit
                    if not (result := refit(known, active, plan)).held_back:
                        return result.export, now
        return None


def _losses(rows: Rows, policies: dict[str, Floats], part: slice) -> Losses:
    def loss(probabilities: Floats | None) -> float:
        measurement = Measurement(rows[part].as_cells(probabilities))
        return mean(measurement.log_losses, measurement.cells.masses)

    raw = None if rows.score_type == "raw" else loss(None)
    return Losses(raw=raw, **{name: loss(served[part]) for name, served in policies.items()})


def _advice(rows: Rows, unchanged: Floats, followed: Floats) -> str:
    if np.array_equal(unchanged, followed):
        return "auto_refit would have changed nothing: the first fit held."
    days = day_codes(rows) if days_in(rows) >= DATED_DAYS else None
    before, after = (Measurement(rows.as_cells(p, days)) for p in (unchanged, followed))
    result = compare(before, after)
    share = abs(result.log_loss_gain or 0) / mean(before.log_losses, before.cells.masses)
    return {
        "helps": f"Turn auto_refit on. It would have paid: it lowers the log loss by {share:.1%}.",
        "hurts": f"Leave auto_refit off. It would have raised the log loss by {share:.1%}.",
    }.get(result.verdict or "", "auto_refit would have brought no clear gain, and no clear loss.")
