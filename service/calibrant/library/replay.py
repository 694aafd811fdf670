"""A backtest: dated rows, replayed through the service's detector and its rule for refits."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.library.fitting import fit_rows
from calibrant.library.refit import Plan, recipe_after, refit, segment_columns
from calibrant.maps.export import Export
from calibrant.maps.reference import Reference
from calibrant.numerics.arrays import Floats, Integers, mean
from calibrant.rows.container import Rows
from calibrant.rows.reading.weights import require_sampling_weights
from calibrant.rows.timeline import steps_of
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

_PERIODS, _LEAST_PERIOD = 40, 250
_LEAST_STEP, _STEPS, _MOST_LOOKS = 100, 200, 400
_GROUPED_ROWS = 50_000


def backtest_of(batch: Rows, options: BacktestOptions) -> Backtest:
    early = batch.timestamps < clock.from_datetime(options.fit_until)
    if early.all() or not early.any():
        raise InvalidInputError(
            f"{'Every' if early.all() else 'No'} row is before fit_until, but a backtest needs "
            "rows on both sides of it."
        )
    require_sampling_weights(batch.weights)
    first = fit_rows(batch[early], options)
    first = first.model_copy(update={"version": 1})
    delay = round(options.label_delay_seconds * clock.SECOND)
    rows = _in_order(batch[~early])
    if not len(rows):
        raise InvalidInputError("The rows from fit_until on hold no predictions.")

    unchanged = first.apply(rows)
    served, alarms, active, start = unchanged.copy(), list[BacktestAlarm](), first, 0
    while found := _until_a_refit(rows, start, active, options, alarms):
        better, taken = found
        activated = int(rows.timestamps[taken - 1]) + delay
        alarms[-1] = alarms[-1].model_copy(update={"refit_at": clock.to_datetime(activated)})
        active = better.model_copy(update={"version": (active.version or 1) + 1})
        start = int(rows.timestamps.searchsorted(activated, "right"))
        if start < len(rows):
            served[start:] = active.apply(rows[start:])

    sides = [Measurement(rows.as_cells(p)) for p in (None, unchanged, served)]
    edges = np.linspace(0, len(rows), min(_PERIODS, len(rows) // _LEAST_PERIOD + 1) + 1).astype(int)
    return Backtest(
        skipped=batch.source.skipped,
        n_fit=first.n,
        n=rows.n,
        alarms=alarms,
        log_loss=_losses(rows, first, unchanged, served),
        periods=[
            BacktestPeriod(
                **dict(_losses(rows[part], first, unchanged[part], served[part])),
                start=clock.to_datetime(rows.timestamps[part.start]),
                n=rows[part].n,
            )
            for part in map(slice, edges[:-1], edges[1:])
        ],
        advice=_advice(alarms, *sides[1:]),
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


def _assessments(rows: Rows, active: Export, tolerance: float) -> Iterator[tuple[int, Assessment]]:
    """What the monitor says as the rows come, with how many have come."""
    if not len(rows):
        return
    rows = replace(rows, served=active.apply(rows))
    stream, ends = stream_of(rows, active.drift_reference, max(rows.n // _STEPS, _LEAST_STEP))
    effect = design_effect_of(rows[:_GROUPED_ROWS])
    for end in range(len(ends), 0, -math.ceil(len(ends) / _MOST_LOOKS))[::-1]:
        yield int(ends[end - 1]), stream[:end].assess(tolerance, FALSE_ALARMS, effect)


def _until_a_refit(
    rows: Rows, start: int, active: Export, options: BacktestOptions, alarms: list[BacktestAlarm]
) -> tuple[Export, int] | None:
    """Add the alarms that come from ``start`` on. Returns the first winner, and its last row."""
    is_open, next_try = False, 0
    for taken, found in _assessments(rows[start:], active, options.tolerance):
        end = start + taken
        if found.evidence < CLEARED:
            is_open, next_try = False, 0
        if found.alarm and not is_open:
            is_open, change = True, describe(found.alarm, active.space)
            known_at = rows.timestamps[end - 1] + round(options.label_delay_seconds * clock.SECOND)
            summary = summarize(change, found.alarm)
            alarms.append(
                BacktestAlarm(
                    **dict(change),
                    summary=summary,
                    known_at=clock.to_datetime(known_at),
                    refit_at=None,
                )
            )
        if found.alarm and found.rows >= next_try:
            next_try, since = (
                found.next_refit_rows,
                rows.timestamps.searchsorted(found.alarm.changed_at),
            )
            known = rows[max(int(since), end - limits.STORED_ROWS) : end]
            recipe = recipe_after(active, RefitOptions(), active.score_range)
            plan = Plan(
                recipe, None, True, options.tolerance, segment_columns(known, active, found)
            )
            with suppress(ConflictError):  # too few rows so far
                if not (result := refit(known, active, plan)).held_back:
                    return result.export, end
    return None


def _losses(rows: Rows, first: Export, unchanged: Floats, served: Floats) -> Losses:
    def loss(probabilities: Floats | None) -> float:
        measurement = Measurement(rows.as_cells(probabilities))
        return mean(measurement.log_losses, measurement.sample.masses)

    raw = None if first.score_type == "raw" else loss(None)
    return Losses(raw=raw, first_fit=loss(unchanged), refit_on_alarm=loss(served))


def _advice(alarms: list[BacktestAlarm], unchanged: Measurement, served: Measurement) -> str:
    if not alarms:
        return "No alarm would have come, so refitting on alarms would have changed nothing."
    if not any(alarm.refit_at for alarm in alarms):
        return "Refitting would not have paid: after the alarm, no refit beat the first fit."
    result = compare(unchanged, served)
    share = abs(result.log_loss_gain or 0) / mean(unchanged.log_losses, unchanged.sample.masses)
    return {
        "helps": f"Refitting on alarms would have paid: it lowers the log loss by {share:.1%}.",
        "hurts": f"Refitting on alarms would have hurt: it raises the log loss by {share:.1%}.",
    }.get(result.verdict or "", "Refitting on alarms would have brought no clear gain.")
