"""The monitor on streams whose days differ: simulated ones, a hospital's, and real ones."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from calibrant import clock
from calibrant.rows.container import Rows
from harness.data import Array
from harness.parallel import spread
from harness.printing import Targets
from harness.replays import DEFAULTS, alerts, evenly, exported, first_alarm

_DAILY, _FIT_DAYS, _CHANGE_DAY = 1_000, 30, 90
_WHOLE_DAYS = 10**9
REAL = {
    "streams/flights_late": "2013-04-01",
    "streams/electricity": "1996-12-03",
    "streams/beijing_smog": "2011-10-01",
    "streams/precipitation": "2025-10-01",
    "streams/hotel_cancellations": "2016-04-01",
    "nfl_elo": "1990-06-01",
    "california_housing_shift": "2021-06-01",
}
"""Each file, and the day before which its rows make the fit."""


def _drawn(rng: np.random.Generator, mean: float, shifts: Array) -> tuple[Array, Array]:
    logits = rng.normal(mean, 1.2, len(shifts))
    return expit(logits), rng.binomial(1, expit(logits + shifts))


def day_effects(seed: int, shift: float = 0, dated_fit: bool = True) -> float:
    """The days until an alarm: from the start or, with a shift, from that."""
    rng, fit_rows = np.random.default_rng(seed), _FIT_DAYS * _DAILY
    days = np.arange(-_FIT_DAYS, _CHANGE_DAY + 40 if shift else 365)
    effects = rng.normal(0, 0.2, len(days)) + shift * (days >= _CHANGE_DAY)
    scores, labels = _drawn(rng, -1, effects.repeat(_DAILY))
    times = evenly(len(scores), _DAILY)
    dates = times[:fit_rows].astype("M8[us]") if dated_fit else None
    export = exported(scores[:fit_rows], labels[:fit_rows], method="platt", timestamps=dates)
    live = Rows(export.space, scores, labels, timestamps=times)[fit_rows:]
    before = _CHANGE_DAY * _DAILY if shift else 0
    return (first_alarm(export, live, _WHOLE_DAYS, before)[0] - before) / _DAILY


def hospital(seed: int, odds: float = 1) -> float:
    """The months until an alarm, of 60, at 300 rows a month and 7% positives."""
    rng = np.random.default_rng(seed)
    export = exported(*_drawn(rng, -3.15, np.zeros(4_000)))
    scores, labels = _drawn(rng, -3.15, np.full(60 * 300, np.log(odds)))
    weeks = evenly(len(scores), 300 / 30.4) // (7 * clock.DAY) * (7 * clock.DAY)
    return (
        first_alarm(export, Rows(export.space, scores, labels, timestamps=weeks), _WHOLE_DAYS)[0]
        / 300
    )


def real_alerts(name: str, folder: Path) -> tuple[int, float]:
    """How many, and in how many years."""
    table = pd.read_csv(next(folder.glob(f"{name}.csv*")), parse_dates=["timestamp"])
    table = table.sort_values("timestamp", kind="stable")
    times = pd.to_datetime(table.timestamp, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
    early = times < np.datetime64(REAL[name])
    scores, labels = table.score.to_numpy(), table.label.to_numpy()
    groups = table.group.to_numpy() if "group" in table else None
    fitted_groups = None if groups is None else groups[early]
    export = exported(scores[early], labels[early], timestamps=times[early], groups=fitted_groups)
    live = Rows(export.space, scores, labels, timestamps=times.astype(np.int64))
    live.groups = None if groups is None else list(groups)
    live = live[~early]
    return len(alerts(export, live, _WHOLE_DAYS)), np.ptp(live.timestamps) / (365 * clock.DAY)


def measure(folder: Path, runs: int, targets: Targets) -> None:
    for name, (count, years) in zip(
        REAL, spread(partial(real_alerts, folder=folder), REAL), strict=True
    ):
        what = f"{name}: {count} alerts in {years:.2f} years"
        if "shift" in name:
            targets.at_least(what, count, 1, ".0f")
        else:
            targets.at_most(f"{what}, a year", count / years, 6, ".1f")
    seeds = range(runs)
    steady = np.isfinite(spread(day_effects, seeds)).mean()
    targets.at_most("Day effects of 0.2: alarms in a year", steady, 0.08, ".1%")
    days = np.median(spread(partial(day_effects, shift=0.5), seeds))
    targets.at_most("Day effects of 0.2: median days to find a shift of 0.5", days, 7, ".1f")
    months = np.array(spread(partial(hospital, odds=1.5), seeds))
    targets.at_least("A hospital, odds up by half: found", np.isfinite(months).mean(), 0.9, ".1%")
    targets.at_most("A hospital, odds up by half: median months", np.median(months), 6, ".1f")
    steady = np.isfinite(spread(hospital, seeds)).mean()
    budget = 5 * DEFAULTS.false_alarms_per_year
    targets.at_most("A hospital, steady: alarms in five years", steady, budget, ".1%")
