"""What `auto_refit` serves, beside online Platt scaling: python bench/tracking.py --data FOLDER

The part `others` takes each file of `timestamp,score,label` there, and fits on its first 30%.
"""

import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import calibrant
from calibrant.rows.checks.labels import CENSORED
from harness.data import Array
from harness.parallel import spread
from harness.printing import Targets, data_folder, run_parts, runs, table
from harness.released import LAST_RELEASE, released
from harness.tracked import tracked

STREAMS = {
    "streams/beijing_smog": "2011-10-01",
    "streams/precipitation": "2025-10-01",
    "streams/flights_late": "2013-04-01",
    "streams/electricity": "1997-01-01",
    "streams/hotel_cancellations": "2016-04-01",
    "california_housing_shift": "2021-06-01",
    "nfl_elo": "1975-01-01",
}
"""The end of each one's fit."""
DELAYS = 0, 7
"""In days. With 0, labels come the next day."""
DAILY = 1_000
_TIMED = """
import sys, time, pandas, calibrant
rows, backtest, started = pandas.read_csv(sys.argv[1]), calibrant.backtest, time.process_time()
backtest(rows.score, rows.label, timestamps=rows.timestamp, fit_until="2011-10-01")
print(time.process_time() - started)
"""


def _path(folder: Path, name: str) -> Path:
    return next(folder.glob(f"{name}.csv*"))


def _read(folder: Path, name: str) -> tuple[Array, Array, Array]:
    rows = pd.read_csv(_path(folder, name))
    rows["timestamp"] = pd.to_datetime(rows.timestamp, utc=True).dt.tz_localize(None)
    rows = rows.sort_values("timestamp", kind="stable")
    return rows.score.to_numpy(), rows.label.to_numpy(int), rows.timestamp.to_numpy("M8[D]")


def _loss(p: Array, labels: Array) -> float:
    return float(-np.log(np.where(labels, p, 1 - p).clip(1e-15)).mean())


def online_platt(first: Array, labels: Array, known: Array) -> Array:
    """Gupta and Ramdas (2023): an online Newton step, with γ = 0.1 and A₀ = 100 I."""
    design = np.column_stack([logit(first), np.ones(len(first))])
    theta, inverse, path = np.array([1.0, 0.0]), np.eye(2) / 100, []
    for x, y in zip(design, labels, strict=True):
        path.append(theta)
        gradient = (expit(x @ theta) - y) * x
        lifted = inverse @ gradient
        inverse = inverse - np.outer(lifted, lifted) / (1 + gradient @ lifted)
        theta = theta - 10 * inverse @ gradient
    return expit(np.vecdot(design, np.array(path)[known]))


def replay(case: tuple[str, int], folder: Path) -> list[float]:
    """The log loss of `auto_refit` and of online Platt scaling, as shares of the first fit's."""
    name, delay = case
    scores, labels, days = _read(folder, name)
    until = np.datetime64(STREAMS.get(name) or days[int(0.3 * len(days))])
    start, known = days.searchsorted([until, until - delay])
    result = calibrant.backtest(
        scores, labels, timestamps=days, fit_until=str(until), label_delay_seconds=delay * 86_400
    ).log_loss
    first = calibrant.fit(scores[:known], labels[:known]).apply(scores[start:])
    rival = online_platt(first, labels[start:], days[start:].searchsorted(days[start:] - delay))
    return [result.auto_refit / result.first_fit, _loss(rival, labels[start:]) / result.first_fit]


def _compare(names: list[str], targets: Targets) -> None:
    cases = list(product(names, DELAYS))
    shares = np.array(spread(partial(replay, folder=data_folder()), cases))
    rows = (
        [f"`{n}`", d, f"{a:.4f}", f"{b:.4f}"] for (n, d), (a, b) in zip(cases, shares, strict=True)
    )
    table(["Stream", "Delay, days", "`auto_refit`", "Online Platt"], rows)
    targets.at_most("The worst stream, against the first fit", shares[:, 0].max() - 1, 0.002, ".2%")
    for average in (np.mean, np.median):
        ours, rival = 1 - average(shares, axis=0)
        targets.at_least(f"The {average.__name__} gain, against online Platt's", ours, rival, ".2%")


def real(targets: Targets) -> None:
    _compare(list(STREAMS), targets)


def others(targets: Targets) -> None:
    _compare(sorted(path.name.split(".")[0] for path in data_folder().glob("*.csv*")), targets)


def _stream(seed: int, days: int, moved: float) -> tuple[Array, Array, Array, Array, Array]:
    """Fitted logits, true probabilities, labels, days and shops. From day 60, some shops shift."""
    rng = np.random.default_rng(seed)
    day = np.arange(days).repeat(DAILY)
    logits, shops = rng.normal(-1, 1.2, len(day)), rng.integers(5, size=len(day))
    truth = expit(logits + 0.5 * (day >= 60) * (shops < 5 * moved))
    return logits + rng.normal(0, 0.02), truth, rng.binomial(1, truth), day, shops


def _expected_loss(p: Array, truth: Array) -> Array:
    return -(truth * np.log(p) + (1 - truth) * np.log1p(-p))


def steady_year(seed: int) -> tuple[float, int]:
    logits, truth, labels, days, _ = _stream(seed, 365, 0)
    served, updates = tracked(logits, labels, days)
    ours, first = (_expected_loss(p, truth).mean() for p in (served, expit(logits)))
    return ours / first - 1, updates


def regained(seed: int, moved: float, delay: int = 0, censored: float = 0) -> float:
    """The part of a shift's loss, on the five days from two weeks after its labels."""
    logits, truth, labels, days, shops = _stream(seed, 79 + delay, moved)
    labels = np.where(logits > np.quantile(logits, 1 - censored), CENSORED, labels)
    served, _ = tracked(logits, labels, days, delay, shops if moved < 1 else None)
    ours, first, best = (
        _expected_loss(p, truth)[-5 * DAILY :].sum() for p in (served, expit(logits), truth)
    )
    return (first - ours) / (first - best)


def accident(seed: int, kind: str) -> float:
    """The worst day's excess over the first fit, where a shift is tracked and day 90 is bad."""
    logits, truth, labels, days, _ = _stream(seed, 105, 1)
    rng, bad = np.random.default_rng(seed), days == 90
    if kind == "inverted":
        labels[bad] = 1 - labels[bad]
    elif kind == "spike":
        labels[bad] = rng.binomial(1, expit(logit(truth[bad]) + 2.5))
    elif kind == "lost positives":
        labels[(days >= 90) & (days < 93) & (rng.random(len(days)) < 0.85)] = 0
    elif kind == "shuffled":
        labels[bad] = rng.permutation(labels[bad])
    else:
        rows = np.arange(len(days)).repeat(1 + 4 * bad)
        logits, truth, labels, days = logits[rows], truth[rows], labels[rows], days[rows]
    served, _ = tracked(logits, labels, days)
    ours, first = (np.bincount(days, _expected_loss(p, truth)) for p in (served, expit(logits)))
    return float((ours / first - 1)[90:].max())


def simulated(targets: Targets) -> None:
    seeds = range(runs())
    costs, updates = np.transpose(spread(steady_year, seeds))
    targets.at_most(f"Steady: mean cost (worst {costs.max():.3%})", costs.mean(), 0.0005, ".3%")
    targets.at_most("Steady: median updates a year", np.median(updates), 4, ".1f")
    for name, case in {
        "overall": partial(regained, moved=1),
        "in one segment of five": partial(regained, moved=0.2),
        "with the top 3% censored": partial(regained, moved=1, censored=0.03),
        "with labels 14 days late": partial(regained, moved=1, delay=14),
    }.items():
        shares = np.array(spread(case, seeds))
        what = f"A shift of 0.5 {name}: median regained (worst {shares.min():.0%})"
        targets.at_least(what, np.median(shares), 0.9, ".0%")
    for kind in ("inverted", "spike", "lost positives", "shuffled", "duplicated"):
        worst = max(spread(partial(accident, kind=kind), seeds))
        targets.at_most(f"The worst day after an accident: {kind}", worst, 0.03, ".1%")


def speed(targets: Targets) -> None:
    command = [sys.executable, "-c", _TIMED, str(_path(data_folder(), "streams/beijing_smog"))]
    ours, old = (
        float(subprocess.check_output([*prefix, *command]))
        for prefix in ((), released(LAST_RELEASE))
    )
    what = f"A backtest of beijing_smog: {ours:.1f} s, against {old:.1f} s"
    targets.at_most(what, ours / old, 1 / 3)


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (real, others, simulated, speed)})
