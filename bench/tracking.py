"""What `auto_refit` serves, beside its rivals: python bench/tracking.py --data FOLDER"""

import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from calibrant.library.backtesting.tracked_replay import tracked
from scipy.special import expit, logit

import calibrant
from calibrant.errors import InvalidInputError
from calibrant.rows.container import Rows
from calibrant.rows.segments import Categories, Segments
from harness.data import Array
from harness.parallel import spread
from harness.printing import Targets, data_folder, run_parts, table
from harness.released import SECOND_RELEASE, released
from harness.replays import evenly, exported

STREAMS = {
    "streams/flights_late": ("2013-04-01", 0, 7),
    "streams/electricity": ("1997-01-01", 0, 7),
    "california_housing_shift": ("2021-06-01", 0, 7),
    "nfl_elo": ("1975-01-01", 30, 210),
    "field/sp_defaults": ("1991-01-01", 364, 729),
}
"""The end of each one's fit, and two label delays in days. With 0, labels come the next day."""
RUNS, DAILY = 20, 500
_TIMED = """
import importlib, sys, time, pandas, calibrant
importlib.import_module(sys.argv[2])
rows, started = pandas.read_csv(sys.argv[1]), time.process_time()
calibrant.backtest(rows.score, rows.label, timestamps=rows.timestamp, fit_until="2013-04-01")
print(time.process_time() - started)
"""


def _path(folder: Path, name: str) -> Path:
    return next(folder.glob(f"{name}.csv*"))


def _read(folder: Path, name: str) -> tuple[Array, Array, Array]:
    rows = pd.read_csv(_path(folder, name), parse_dates=["timestamp"]).sort_values(
        "timestamp", kind="stable"
    )
    if "count" in rows:
        rows = rows.loc[rows.index.repeat(rows["count"])]
        rows["label"] = rows.groupby(level=0).cumcount() < rows.positives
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


def sliding_window(
    scores: Array, labels: Array, days: Array, start: int, delay: int, first: Array
) -> Array:
    """Each week, Platt scaling on as many of the newest labeled rows as the first fit had."""
    served, weeks = first.copy(), (days[start:] - days[start]).astype(int) // 7
    for week in np.unique(weeks)[1:]:
        end = days.searchsorted(days[start] + 7 * week - delay)
        window, own = slice(max(end - start, 0), end), weeks == week
        try:
            fitted = calibrant.fit(scores[window], labels[window], method="platt")
        except InvalidInputError:
            continue
        served[own] = fitted.apply(scores[start:][own])
    return served


def replay(case: tuple[str, int], folder: Path) -> list[float]:
    name, delay = case
    scores, labels, days = _read(folder, name)
    until = np.datetime64(STREAMS[name][0])
    start, known = days.searchsorted([until, until - delay])
    result = calibrant.backtest(
        scores, labels, timestamps=days, fit_until=str(until), label_delay_seconds=delay * 86_400
    ).log_loss
    first, later = (
        calibrant.fit(scores[:known], labels[:known]).apply(scores[start:]),
        labels[start:],
    )
    rivals = (
        online_platt(first, later, days[start:].searchsorted(days[start:] - delay)),
        sliding_window(scores, labels, days, start, delay, first),
    )
    return [
        result.first_fit,
        result.auto_refit,
        result.refit_on_alarm,
        *(_loss(p, later) for p in rivals),
    ]


def real(targets: Targets) -> None:
    cases = [(name, delay) for name, (_, *delays) in STREAMS.items() for delay in delays]
    losses = np.array(spread(partial(replay, folder=data_folder()), cases))
    headings = [
        "Stream",
        "Delay, days",
        "First fit",
        "`auto_refit`",
        "Refit on alarm",
        "Online Platt",
        "Sliding window",
    ]
    table(
        headings,
        (
            [f"`{name}`", delay, *(f"{loss:.4f}" for loss in row)]
            for (name, delay), row in zip(cases, losses, strict=True)
        ),
    )
    excess = losses[:, 1:] / losses[:, :1] - 1
    targets.at_most("`auto_refit` above the first fit, at worst", excess[:, 0].max(), 0.003, ".2%")
    targets.at_most("Refit on alarm above the first fit, at worst", excess[:, 1].max(), 0.01, ".2%")
    for name, rival in zip(headings[-2:], excess.mean(axis=0)[2:], strict=True):
        targets.at_most(f"Mean change, against {name}", excess[:, 0].mean(), rival, ".2%")


def simulate(seed: int, noise: float, moved: float) -> tuple[float, int]:
    """A year's excess over the first fit, and the number of updates.

    With a share of the rows ``moved`` by 0.5: the part of the loss regained on days 15 to 19.
    """
    rng, fit, days = np.random.default_rng(seed), 20 * DAILY, 20 + (109 if moved else 365)
    logits, shop = rng.normal(-1, 1.2, days * DAILY), rng.integers(5, size=days * DAILY)
    late = np.arange(len(logits)) >= fit + 90 * DAILY
    lasting = logits + 0.5 * late * (shop < 5 * moved)
    truth = expit(lasting + rng.normal(0, noise, days).repeat(DAILY))
    scores, labels = expit(logits), rng.binomial(1, truth)
    export = exported(scores[:fit], labels[:fit], method="platt")
    rows = Rows(export.space, scores, labels, timestamps=evenly(len(scores), DAILY))
    rows.segments = Segments({"shop": Categories(list("abcde"), shop)}, len(rows))
    served, versions = tracked(rows[fit:], export, 0, 1)

    def loss(p: Array, last: int) -> float:
        return float(
            -(truth[-last:] * np.log(p[-last:]) + (1 - truth[-last:]) * np.log1p(-p[-last:])).mean()
        )

    last = 5 * DAILY if moved else len(served)
    ours, first, best = (loss(p, last) for p in (served, export.apply(rows), expit(lasting)))
    return (first - ours) / (first - best) if moved else ours / first - 1, len(versions) - 1


def simulated(targets: Targets) -> None:
    for noise, moved in product((0, 0.2), (0, 1, 0.2)):
        figures, updates = np.transpose(
            spread(partial(simulate, noise=noise, moved=moved), range(RUNS))
        )
        what = f"day effects of {noise}"
        if moved:
            targets.at_least(
                f"Regained after 14 days: {moved:.0%} of rows shift, {what}",
                np.median(figures),
                0.9,
                ".0%",
            )
            continue
        targets.at_most(
            f"Steady, {what}: above the first fit, at worst", figures.max(), 0.001, ".3%"
        )
        if not noise:
            targets.at_most("Steady: median updates a year", np.median(updates), 2, ".1f")


def speed(targets: Targets) -> None:
    command = [sys.executable, "-c", _TIMED, str(_path(data_folder(), "streams/flights_late"))]
    ours, old = (
        float(subprocess.check_output([*prefix, *command, f"calibrant.library.{imported_first}"]))
        for prefix, imported_first in (
            ((), "backtesting.replay"),
            (released(SECOND_RELEASE), "replay"),
        )
    )
    targets.at_most(
        f"A backtest of flights_late: {ours:.1f} s, against {old:.1f} s", ours / old, 0.2
    )


if __name__ == "__main__":
    run_parts(__doc__, {"real": real, "simulated": simulated, "speed": speed})
