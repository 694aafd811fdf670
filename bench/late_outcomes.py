"""Outcomes that take time: python bench/late_outcomes.py --data FOLDER"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import calibrant
from calibrant import clock
from calibrant.monitoring.label_delays import Delays
from calibrant.monitoring.sums import Sums
from calibrant.monitoring.windows import Series
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed, Rows
from calibrant.rows.space import YES_OR_NO
from harness.data import Array
from harness.parallel import spread
from harness.printing import Targets, data_folder, run_parts, runs
from harness.replays import evenly, exported
from harness.served import first_review_with_an_alarm

_DAILY, _WINDOW, _CHANGE = 1_000, 30, 75
_MEAN = -2.65  # a rate of 10%


def conversions(seed: int, days: int, odds: float = 1, feed: str = "") -> Rows:
    """100 positives a day, half of them known in 7 days, and all in 30."""
    rng = np.random.default_rng(seed)
    logits, times = rng.normal(_MEAN, 1.2, days * _DAILY), evenly(days * _DAILY, _DAILY)
    labels = rng.binomial(1, expit(logits + np.log(odds) * (times >= _CHANGE * clock.DAY)))
    typical = 11.5 * np.exp(-0.3 * (logits - _MEAN - 1) * (feed == "by score"))
    longest = _WINDOW - 7 * (feed == "weekly")
    delays = -typical * np.log1p(rng.random(len(times)) * np.expm1(-longest / typical))
    known = times + (delays * clock.DAY).astype(np.int64)
    if feed == "weekly":
        known += -known % (7 * clock.DAY)
    if feed == "late once":
        is_held = (known >= 200 * clock.DAY) & (known < 202 * clock.DAY)
        known = np.where(is_held, np.minimum(202 * clock.DAY, times + _WINDOW * clock.DAY), known)
    known = np.where(labels == 1, known, NO_TIME)
    return Rows(YES_OR_NO, expit(logits), labels, timestamps=times, label_timestamps=known)


def alarm_day(seed: int, odds: float = 1, feed: str = "") -> float:
    fit = conversions(seed + 10**6, 60)
    dates = fit.timestamps.astype("M8[us]")
    export = exported(fit.scores, fit.labels, method="platt", timestamps=dates)
    rows = conversions(seed, 365 if odds == 1 else _CHANGE + 35, odds, feed)
    return first_review_with_an_alarm(rows, [export], np.zeros(len(rows), int), _WINDOW)[0]


def early(targets: Targets) -> None:
    for odds in (2, 0.5):
        days = np.median(spread(partial(alarm_day, odds=odds), range(runs()))) - _CHANGE
        targets.at_most(f"The odds move by a factor of {odds}: median days", days, 8, ".1f")


def steady(targets: Targets) -> None:
    for feed in ("", "weekly", "late once", "by score"):
        alarmed = np.isfinite(spread(partial(alarm_day, feed=feed), range(runs()))).mean()
        targets.at_most(f"Steady, labels {feed or 'as they come'}: alarms", alarmed, 0.08, ".1%")


def last_month(rows: Rows, today: int) -> tuple[float, float, float, float]:
    """The rate that the last 30 days end at, and the estimate of today with its interval."""
    rows = rows[rows.timestamps < today * clock.DAY]
    days = rows.timestamps // clock.DAY
    is_young = days >= today - _WINDOW
    truth = rows.labels[is_young].mean()
    is_known = (rows.label_timestamps != NO_TIME) & (rows.label_timestamps < today * clock.DAY)
    seen = Observed.of(rows, rows.scores)
    seen.labels = np.where(is_known | ~is_young, rows.labels, NO_LABEL)
    seen.label_timestamps = np.where(is_known, rows.label_timestamps, NO_TIME)
    sums = Sums.of(seen, days, 0 * days)
    delays = Delays.learn(sums, today - _WINDOW, None)
    young = sums[sums.places >= today - _WINDOW]
    (window,) = Series("day", Sums.total([]), young, rows.task, None, 1, delays, True).measured()
    return truth, window.estimated_rate, *window.estimated_rate_interval


def _covered(seed: int) -> bool:
    truth, _, low, high = last_month(conversions(seed, 120), 120)
    return low <= truth <= high


def rates(targets: Targets) -> None:
    covered = np.mean(spread(_covered, range(runs())))
    targets.at_least("The provisional interval holds the final rate", covered, 0.9, ".1%")
    table = _hotel()
    times, known = (_times(table[name]) for name in ("timestamp", "label_timestamp"))
    rows = Rows(YES_OR_NO, table.score.to_numpy(), table.label.to_numpy(), timestamps=times)
    rows.label_timestamps = known
    days = times // clock.DAY
    weeks = range(days.min() + 3 * _WINDOW, days.max(), 7)
    truths, estimates, *_ = np.transpose([last_month(rows, day) for day in weeks])
    errors = np.abs(estimates / truths - 1)
    what = f"hotel_cancellations: error (median {np.median(errors):.1%}, worst {errors.max():.1%})"
    targets.at_most(what, errors.mean(), 0.09, ".1%")


def _hotel() -> pd.DataFrame:
    return pd.read_csv(data_folder() / "streams/hotel_cancellations.csv.gz").sort_values(
        "timestamp"
    )


def _times(column: pd.Series) -> Array:
    times = pd.to_datetime(column).to_numpy("M8[us]")
    return np.where(np.isnat(times), NO_TIME, times.astype(np.int64))


def tracking(targets: Targets) -> None:
    table = _hotel()
    start = str(pd.Timestamp(table.timestamp.min()) + pd.Timedelta(days=150))
    given = {"timestamps": table.timestamp, "fit_until": start, "label_delay_seconds": 30 * 86_400}
    mature, young = (
        calibrant.backtest(table.score, table.label, **given, label_timestamps=times).log_loss
        for times in (None, table.label_timestamp)
    )
    what = f"hotel_cancellations: tracking on young rows, against {mature.auto_refit:.4f} without"
    targets.at_most(what, young.auto_refit, mature.auto_refit, ".4f")


def survival(seed: int, censoring: float) -> tuple[bool, float]:
    """Whether sound risks are called miscalibrated, and a fit's mean over the true rate."""
    rng = np.random.default_rng(seed)
    hazards = np.exp(rng.normal(-1.3, 0.8, 5_000))
    risks = -np.expm1(-hazards)
    events, exits = rng.exponential(1 / hazards), rng.exponential(1 / censoring, len(risks))
    given = {"labels": events <= exits, "durations": np.minimum(events, exits), "horizon": 1}
    served = calibrant.fit(risks, **given, method="platt").apply(risks)
    status = calibrant.report(risks, **given).raw.status
    return status == "miscalibrated", served.mean() / risks.mean() - 1


def censored(targets: Targets) -> None:
    for rate, share in ((0.35, "25%"), (0.9, "50%")):
        called, errors = np.transpose(spread(partial(survival, censoring=rate), range(runs())))
        targets.at_most(f"{share} censored: `miscalibrated`", called.mean(), 0.07, ".1%")
        targets.at_most(f"{share} censored: bias of a fit", abs(errors.mean()), 0.03, ".1%")
    table = pd.read_csv(data_folder() / "field/flchain_survival.csv.gz")
    found = calibrant.report(
        table.score, table.label, durations=table.duration, horizon=4_500.5
    ).raw
    for name, published in {"observed_rate": 0.28985, "brier": 0.13812, "auc": 0.82633}.items():
        what = f"flchain_survival: {name}, from scikit-survival's {published}"
        targets.at_most(what, abs(getattr(found, name) - published), 0.002, ".5f")


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (early, steady, rates, tracking, censored)})
