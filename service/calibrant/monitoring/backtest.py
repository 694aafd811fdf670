"""A backtest: dated rows, replayed day by day through the service's own review and repairs."""

import numpy as np

from calibrant import clock, limits
from calibrant.errors import InvalidInputError
from calibrant.library.fitting import fit_rows
from calibrant.maps.export import Export
from calibrant.monitoring.refit import DATED_DAYS
from calibrant.monitoring.replay import Replay
from calibrant.monitoring.timeline import MIN_ROWS, day_codes, days_in
from calibrant.numerics.arrays import Floats, mean
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.checks.weights import require_sampling_weights
from calibrant.rows.container import Observed, Rows
from calibrant.rows.segments import Categories
from calibrant.schemas.decisions import Backtest, BacktestOptions, BacktestPeriod, Losses
from calibrant.schemas.monitoring import MonitorSettings
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare

_PERIODS = 40
_LEAST_PERIOD = 250
_MOST_CLASSIFIERS = 1_000


def backtest_of(given: Rows, options: BacktestOptions) -> Backtest:
    """Fit on the rows before fit_until, and replay the others with and without auto_refit."""
    assert given.timestamps is not None
    fit_until = clock.from_datetime(options.fit_until)
    early = given.timestamps < fit_until
    if early.all() or not early.any():
        raise InvalidInputError(
            f"{'Every' if early.all() else 'No'} row is before fit_until, but a backtest needs "
            "rows on both sides of it."
        )
    require_sampling_weights(given.weights)
    settings = MonitorSettings(
        tolerance=options.tolerance, label_delay_seconds=_label_delay(given, options)
    )
    mature = given.timestamps < fit_until - settings.label_delay
    if not mature.any():
        raise InvalidInputError(
            "No row's label would have come by fit_until, given the label delay."
        )
    later = given[~early].with_positives_split()
    rows = Observed.of(later, np.empty(later.scores.shape)).with_outcomes(None)
    rows = rows[rows.timestamps.argsort(kind="stable")]
    if not len(rows):
        raise InvalidInputError("The rows from fit_until on hold no predictions.")

    tags = Categories.of(rows.classifiers or [""] * len(rows))
    limits.require(len(tags.values), _MOST_CLASSIFIERS, "classifiers")
    pooled = fit_rows(given[mature], options)
    fits = [_first_fit(given[mature], tag, options, pooled) for tag in tags.values]
    for fit, members in zip(fits, tags.members(), strict=True):
        rows.served[members] = fit.apply(rows[members])
    rows = rows.with_ranges(pooled.feature_edges)
    refitted = Replay(rows, tags.codes, fits, settings, tracks=False).run()
    followed = Replay(rows, tags.codes, fits, settings, tracks=True).run()

    policies = {
        "first_fit": rows.served,
        "refit_on_alarm": refitted.served,
        "auto_refit": followed.served,
    }
    edges = np.linspace(0, len(rows), min(_PERIODS, len(rows) // _LEAST_PERIOD + 1) + 1).astype(int)
    return Backtest(
        skipped=given.source.skipped,
        n_fit=pooled.n,
        n=rows.n,
        alarms=refitted.alarms,
        updates=list(map(clock.to_datetime, followed.updates)),
        log_loss=_losses(rows, policies, slice(None)),
        periods=[
            BacktestPeriod(
                **dict(_losses(rows, policies, part)),
                start=clock.to_datetime(rows.timestamps[part.start]),
                n=rows[part].n,
            )
            for part in map(slice, edges[:-1], edges[1:])
        ],
        advice=_advice(rows, rows.served, followed.served),
        warnings=pooled.warnings,
    )


def _label_delay(rows: Rows, options: BacktestOptions) -> float:
    """The label delay in seconds: the given one, or longer if the labels' own times need it."""
    if rows.label_timestamps is None or rows.timestamps is None:
        return options.label_delay_seconds
    ages = (rows.label_timestamps - rows.timestamps)[rows.label_timestamps != NO_TIME]
    longest = float(np.quantile(ages, 0.99)) / clock.SECOND if len(ages) else 0
    return max(options.label_delay_seconds, longest)


def _first_fit(rows: Rows, tag: str, options: BacktestOptions, pooled: Export) -> Export:
    """Fit one classifier's rows, or fall back on the fit of all if it has too few."""
    fit = pooled
    if rows.classifiers and len(set(rows.classifiers)) > 1:
        tagged = rows[np.array(rows.classifiers) == tag]
        if tagged.n >= MIN_ROWS and np.ptp(tagged.labels):
            fit = fit_rows(tagged, options)
    return fit.model_copy(update={"version": 1, "classifier": tag or None})


def _losses(rows: Observed, policies: dict[str, Floats], part: slice) -> Losses:
    """The log loss of the raw scores and of each policy's probabilities, on a slice of rows."""

    def loss(probabilities: Floats | None) -> float:
        measurement = Measurement(rows[part].as_cells(probabilities))
        return mean(measurement.log_losses, measurement.cells.masses)

    raw = None if rows.score_type == "raw" else loss(None)
    return Losses(raw=raw, **{name: loss(served[part]) for name, served in policies.items()})


def _advice(rows: Observed, unchanged: Floats, followed: Floats) -> str:
    """Say whether auto_refit would have paid, by a paired test against the first fit."""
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
