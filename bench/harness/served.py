"""The review on what several classifiers serve, and on days that depend on each other."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from calibrant import clock
from calibrant.maps.export import Export
from calibrant.monitoring.alarms import Alarm
from calibrant.monitoring.replay import Replay
from calibrant.rows.container import Observed, Rows
from calibrant.schemas.monitoring import MonitorSettings
from harness.data import Array
from harness.parallel import spread
from harness.printing import Targets
from harness.replays import evenly, exported, first_alarm, looks

_DAILY, _FIT_DAYS = 1_000, 60


class _AlarmedError(Exception):
    pass


class _UntilAnAlarm(Replay):
    found: tuple[float, str | None] = np.inf, None

    def _record_alarm(self, alarm: Alarm, tag: str | None, now: int) -> None:
        self.found = now / clock.DAY, tag
        raise _AlarmedError


def first_review_with_an_alarm(
    rows: Rows, fits: list[Export], tags: Array, delay_days: float = 0
) -> tuple[float, str | None]:
    """Its day, and the classifier that it names."""
    settings = MonitorSettings(label_delay_seconds=delay_days * 86_400)
    tagged = [fit.model_copy(update={"classifier": str(k)}) for k, fit in enumerate(fits)]
    replay = _UntilAnAlarm(Observed.of(rows, rows.scores), tags, tagged, settings, tracks=False)
    with suppress(_AlarmedError):
        replay.run()
    return replay.found


def _fit(rng: np.random.Generator, mean: float, shifts: Array | float = 0) -> Export:
    logits = rng.normal(mean, 1.2, _FIT_DAYS * _DAILY)
    labels = rng.binomial(1, expit(logits + shifts))
    times = evenly(len(logits), _DAILY).astype("M8[us]")
    return exported(expit(logits), labels, method="platt", timestamps=times)


def classifiers(seed: int, *, weekly: bool, drifts: bool) -> tuple[float, str | None]:
    """Weekly retrains with labels 14 days late, or a champion with 90% beside a challenger.

    Returns the days from the first labels that show the drift to the alarm, and whom it names.
    """
    rng, delay = np.random.default_rng(seed), 14 * weekly
    days = np.arange(60 if drifts else 365).repeat(_DAILY)
    tags = days // 7 if weekly else (rng.random(len(days)) < 0.1).astype(int)
    logits = rng.normal(-3.15, 1.2, len(days))
    shifts = -0.85 * drifts * (days >= 30) * (weekly | (tags == 0))
    fits = [_fit(rng, -3.15) for _ in range(tags.max() + 1)]
    labels = rng.binomial(1, expit(logits + shifts))
    rows = Rows(fits[0].space, expit(logits), labels, timestamps=evenly(len(days), _DAILY))
    day, named = first_review_with_an_alarm(rows, fits, tags, delay)
    return day - (31 + delay) * drifts, named


def dependent_days(seed: int, *, hour: int = 0, correlation: float = 0) -> bool:
    """Whether a steady year alarms, with day effects of 0.3 and a business day from this hour."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(0, 0.3 * np.sqrt(1 - correlation**2), _FIT_DAYS + 400)
    effects = lfilter([1], [1, -correlation], shocks)[30:]
    times = evenly((_FIT_DAYS + 365) * _DAILY, _DAILY)
    shifts = effects[(times - hour * clock.HOUR) // clock.DAY + 1]
    fitted = _FIT_DAYS * _DAILY
    export = _fit(rng, -1, shifts[:fitted])
    logits = rng.normal(-1, 1.2, len(times) - fitted)
    labels = rng.binomial(1, expit(logits + shifts[fitted:]))
    rows = Rows(export.space, expit(logits), labels, timestamps=times[fitted:])
    return bool(np.isfinite(first_alarm(export, rows, 10**9)[0]))


def busy_stream(seed: int, day: int) -> tuple[float, bool]:
    """At 100,000 rows a day: the rows until a shift of 0.5 is found, and whether that lasts."""
    rng, daily = np.random.default_rng(seed), 100_000
    logits = rng.normal(-1, 1.2, 4_000)
    export = exported(expit(logits), rng.binomial(1, expit(logits)), method="platt")
    # The earlier days come as counts, which the detector cannot tell from their rows.
    grid = np.tile(rng.normal(-1, 1.2, 200), day)
    before, after = 20_000, 56_000
    logits = np.append(grid, rng.normal(-1, 1.2, before + after))
    counts = np.append(np.full(len(grid), daily // 200), np.ones(before + after, int))
    truth = expit(logits + 0.5 * (np.arange(len(logits)) >= len(logits) - after))
    start = rng.integers(24) * clock.HOUR
    times = start + (counts.cumsum() * (clock.DAY / daily)).astype(np.int64)
    rows = Rows(export.space, expit(logits), np.zeros(len(logits), int), timestamps=times)
    rows.counts, rows.positives = counts, rng.binomial(counts, truth)
    rows = rows.with_positives_split()
    changed = len(rows) - 2 * after
    statuses = [(at, bool(found.alarm)) for at, found in looks(export, rows, 500, changed)]
    found = next((at - changed for at, alarmed in statuses if alarmed), np.inf) / 2
    return found, statuses[-1][1]


def measure_classifiers(runs: int, targets: Targets) -> None:
    for weekly, name in ((False, "A champion beside a challenger"), (True, "Weekly retrains")):
        found = spread(partial(classifiers, weekly=weekly, drifts=True), range(runs))
        in_time = np.mean([0 <= days <= 3 for days, _ in found])
        targets.at_least(f"{name}: a drift is found within 3 days", in_time, 0.95, ".1%")
        if not weekly:
            blamed = np.mean([named == "1" for _, named in found])
            targets.at_most(f"{name}: the sound one is named", blamed, 0.02, ".1%")
        steady = spread(partial(classifiers, weekly=weekly, drifts=False), range(runs))
        alarmed = np.isfinite([days for days, _ in steady]).mean()
        targets.at_most(f"{name}, steady: alarms in a year", alarmed, 0.08, ".1%")


def measure_days(runs: int, targets: Targets) -> None:
    for name, case in {
        "days from 08:00": partial(dependent_days, hour=8),
        "days from 12:00": partial(dependent_days, hour=12),
        "a lag-one correlation of 0.5": partial(dependent_days, correlation=0.5),
    }.items():
        alarmed = np.mean(spread(case, range(runs)))
        targets.at_most(f"Day effects of 0.3, {name}: alarms in a year", alarmed, 0.08, ".1%")


def measure_busy(runs: int, targets: Targets) -> None:
    for day in (0, 29):
        rows, stands = np.transpose(spread(partial(busy_stream, day=day), range(runs)))
        what = f"A shift of 0.5 at 100,000 rows a day, on day {day + 1}"
        targets.at_most(f"{what}: median rows", np.median(rows), 2_500, ",.0f")
        targets.at_least(f"{what}: still `drift` 50,000 rows later", stands.mean(), 0.98, ".1%")
