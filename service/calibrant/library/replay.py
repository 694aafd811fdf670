"""A backtest: dated rows, replayed through the service's detector and its rule for refits."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.library.fitting import fit_rows
from calibrant.library.refit import Plan, recipe_after, refit, segment_columns
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, mean
from calibrant.rows.container import Rows
from calibrant.rows.timeline import scrambled
from calibrant.schemas.decisions import (
    Backtest,
    BacktestAlarm,
    BacktestOptions,
    BacktestPeriod,
    Losses,
)
from calibrant.schemas.monitoring import RefitOptions
from calibrant.stats.drift.detector import Detector
from calibrant.stats.drift.diagnosis import describe
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare
from calibrant.text.alarms import summarize

_STEP_ROWS, _PERIODS, _LEAST_PERIOD = 20_000, 40, 250


def backtest_of(batch: Rows, options: BacktestOptions) -> Backtest:
    early = batch.timestamps < clock.from_datetime(options.fit_until)
    if early.all() or not early.any():
        raise InvalidInputError(
            f"{'Every' if early.all() else 'No'} row is before fit_until, but a backtest needs "
            "rows on both sides of it."
        )
    first = fit_rows(batch[early], options)
    first = first.model_copy(update={"version": 1})
    delay = round(options.label_delay_seconds * clock.SECOND)
    rows = _in_order(batch[~early], shuffled=delay > 0)
    if not len(rows):
        raise InvalidInputError("The rows from fit_until on hold no predictions.")

    unchanged = first.apply(rows)
    served, alarms, active, start = unchanged.copy(), [], first, 0
    while found := _next_alarm(rows[start:], active, options.tolerance):
        detector, taken = found
        assert detector.alarm
        change = describe(detector.alarm, active.space)
        better, taken = _next_version(rows, start + taken, detector, active, options.tolerance)
        activated = int(rows.timestamps[taken - 1]) + delay
        alarms.append(
            BacktestAlarm(
                **dict(change),
                summary=summarize(change, detector.alarm),
                known_at=clock.to_datetime((detector.alarm.at or 0) + delay),
                refit_at=better and clock.to_datetime(activated),
            )
        )
        if better is None:
            break
        active, start = better.model_copy(update={"version": len(alarms) + 1}), taken
        if (later := rows.timestamps > activated).any():
            served[later] = active.apply(rows[later])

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


def _in_order(batch: Rows, *, shuffled: bool) -> Rows:
    """As in the service, rows of one time are shuffled if they wait for their labels."""
    rows = replace(batch, turns=np.arange(len(batch))).with_positives_split()
    rows = rows[np.lexsort((scrambled(rows.turns) if shuffled else rows.turns, rows.timestamps))]
    return rows.with_outcomes(None)


def _after(rows: Rows, start: int, n: int) -> int:
    """The first place to cut the rows that is at least ``n`` predictions after ``start``."""
    end = start + int(np.cumsum(rows.sizes[start : start + n]).searchsorted(n)) + 1
    if end >= len(rows) or rows.counts is None:
        return min(end, len(rows))
    return int(rows.timestamps.searchsorted(rows.timestamps[end - 1], "right"))


def _next_alarm(rows: Rows, active: Export, tolerance: float) -> tuple[Detector, int] | None:
    """The detector at its alarm, and how many of the rows it has taken."""
    detector, start = Detector.start(active.drift_reference), 0
    while start < len(rows):
        end = _after(rows, start, _STEP_ROWS)
        after = detector.advance(active, rows[start:end], tolerance)
        if after.alarm:
            exact = _after(rows, start, max(after.alarm.rows - detector.rows, 1))
            at_alarm = detector.advance(active, rows[start:exact], tolerance)
            return (at_alarm, exact) if at_alarm.alarm else (after, end)
        detector, start = after, end
    return None


def _next_version(
    rows: Rows, taken: int, detector: Detector, active: Export, tolerance: float
) -> tuple[Export | None, int]:
    """Refit as `auto_refit` does, until one wins or the rows end."""
    since = int(rows.timestamps.searchsorted(detector.alarm.changed_at if detector.alarm else 0))
    while True:
        known = rows[max(since, taken - limits.STORED_ROWS) : taken]
        columns = segment_columns(known, active, detector)
        recipe = recipe_after(active, RefitOptions(), active.score_range)
        with suppress(ConflictError):  # too few rows so far
            result = refit(known, active, Plan(recipe, None, True, tolerance, columns))
            if not result.held_back:
                return result.export, taken
        wanted = detector.next_refit_rows - detector.rows
        end = _after(rows, taken, wanted)
        if rows[taken:end].n < wanted:
            return None, taken
        detector, taken = detector.advance(active, rows[taken:end], tolerance), end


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
