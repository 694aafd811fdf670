"""False alarms and delays of the detector, beside baselines: python bench/drift.py DATA_FOLDER"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from unittest import mock

import numpy as np

import calibrant
from calibrant import clock
from calibrant.maps.export import Export
from calibrant.monitoring import score_shift
from calibrant.rows.container import Rows
from calibrant.schemas.monitoring import Change
from calibrant.stats.psi import shift_in
from harness import disorder, hard_cases, periods, printing, served, streams
from harness.data import Array, Scores, binary, real_files
from harness.monitored import Monitored, monitored
from harness.parallel import spread
from harness.printing import Targets, best_times, table
from harness.released import LAST_RELEASE, released
from harness.replays import DEFAULTS, ROWS_A_DAY, evenly, exported, first_alarm
from harness.servers import Server
from harness.streams import BEFORE, RARE, STEADY, Stream

STREAMS, CHECK = printing.runs(), 500
RULES = ("Calibrant", "ECE > 0.05", "Mean + 3 sd", "Oracle CUSUM")
CUSUM_THRESHOLD = 11.0  # about as many false alarms as Calibrant is allowed
SLOWER = 1.2  # than the delays of d3545aa, whose detector took days to be independent


@dataclass
class Run:
    alarms: dict[str, float]
    """The row of each rule's first alarm."""
    change: Change = field(default_factory=Change)
    shifted: bool = False


def fitted(stream: Stream) -> Export:
    fit = stream.fit
    return exported(fit.scores, fit.labels, score_type=fit.score_type, base_rate=stream.base_rate)


def chunk_eces(export: Export, rows: Scores) -> Array:
    predicted, happened = export.space.task.event(export.map.apply(rows.scores), rows.labels)
    cells = np.arange(len(rows)) // CHECK * 10 + np.minimum(predicted * 10, 9).astype(int)
    gaps = np.bincount(cells, happened - predicted, -(-len(rows) // CHECK) * 10)
    return np.abs(gaps).reshape(-1, 10).sum(axis=1) / CHECK


def baselines(export: Export, stream: Stream) -> dict[str, float]:
    eces, usual = chunk_eces(export, stream.live), chunk_eces(export, stream.fit)
    rings = {RULES[1]: eces > 0.05, RULES[2]: eces > usual.mean() + 3 * usual.std(ddof=1)}
    if stream.log_ratios is not None:
        walk = np.cumsum(stream.log_ratios)
        rings[RULES[3]] = (walk - np.minimum.accumulate(walk.clip(max=0)))[
            CHECK - 1 :: CHECK
        ] > CUSUM_THRESHOLD
    return {
        rule: CHECK * (ring.argmax() + 1) if ring.any() else np.inf for rule, ring in rings.items()
    }


def watch(make: Callable[[int], Stream], seed: int, *, changes: bool = False) -> Run:
    """A steady stream is looked at every 500 rows; another every 100, from its change on."""
    stream = make(seed)
    export, live = fitted(stream), stream.live
    rows = Rows(export.space, live.scores, live.labels, timestamps=evenly(len(live)))
    at, found = first_alarm(export, rows, *((100, BEFORE) if changes else (CHECK, 0)))
    run, reference = Run({RULES[0]: at} | baselines(export, stream)), export.drift_reference
    if found.alarm:
        run.change = found.alarm.change(export.space)
    for start in range(0, len(live), score_shift.RECENT):
        counts = reference.count(reference.ranks(live.scores[start : start + score_shift.RECENT]))
        run.shifted |= shift_in(reference, counts).severity >= 1
    return run


def through_store(send: Callable[[Monitored, Scores, int], None], mean: float, seed: int) -> Run:
    stream = streams.logistic(seed, mean=mean)
    export = fitted(stream)
    with monitored(calibrant.Calibrator(export)) as model:
        send(model, stream.live, seed)
        if (rows := model.assessment().rows) != STEADY:
            raise RuntimeError(f"The monitor judged {rows} rows, not {STEADY}.")
        alarmed = "calibration_drift" in dict(model.alerts())
    return Run({RULES[0]: STEADY if alarmed else np.inf} | baselines(export, stream))


def send_thrice(model: Monitored, live: Scores, _seed: int) -> None:
    times = evenly(STEADY).astype("M8[us]")
    for rows in np.split(np.arange(STEADY), 20):
        for _ in range(3):
            model.observe(
                scores=live.scores[rows], labels=live.labels[rows], ids=rows, timestamps=times[rows]
            )
        model.assessment()


def send_fraud(model: Monitored, live: Scores, seed: int) -> None:
    """On a simulated clock: chargebacks up to 30 days late, else silence."""
    day_of = np.arange(STEADY) // ROWS_A_DAY
    reported = np.where(
        live.labels, day_of + np.random.default_rng(seed).integers(0, 30, STEADY), -1
    )
    model.configure(label_delay_seconds=30 * 86_400, missing_label=0)
    start = clock.now() - 200 * clock.DAY
    for day in range(day_of[-1] + 31):
        with mock.patch.object(clock, "now", return_value=start + day * clock.DAY):
            paid, disputed = np.flatnonzero(day_of == day), np.flatnonzero(reported == day)
            model.observe(ids=paid, scores=live.scores[paid])
            model.observe(ids=disputed, labels=live.labels[disputed])
            if day % 7 == 0:
                model.assessment()


def line(run: Callable[[int], Run]) -> list[Run]:
    return spread(run, range(STREAMS))


def alarm_rows(runs: list[Run], rule: str = RULES[0]) -> Array:
    return np.array([run.alarms[rule] for run in runs if rule in run.alarms])


def median_delay(runs: list[Run], rule: str = RULES[0]) -> float:
    """Over the streams that had no false alarm before the change."""
    delays = alarm_rows(runs, rule) - BEFORE
    return float(np.median(delays[delays > 0])) if (delays > 0).any() else np.nan


def logistic(**change: float) -> list[Run]:
    changes = bool(change.keys() & {"shift", "scale"})
    return line(partial(watch, partial(streams.logistic, **change), changes=changes))


def real(makers: list[Callable[[int], Stream]], changes: bool = False) -> list[Run]:
    count = -(-STREAMS // len(makers)) * len(makers)
    return spread(partial(watch, changes=changes), cycle(makers), range(count))


def false_alarms(files: dict[str, Scores], targets: Targets) -> None:
    steady = {
        "40% base rate": logistic(),
        "2% base rate": logistic(mean=RARE),
        "2% base rate, fitted on balanced rows": line(partial(watch, streams.balanced_fit)),
        "Ten-point grades": logistic(grades=True),
        "10 classes": line(partial(watch, streams.ten_classes)),
        "Real files, resampled": real(
            [partial(streams.resampled, data=data) for data in files.values()]
        ),
        "The fraud guide's stream": line(partial(through_store, send_fraud, RARE)),
        "Sent three times with IDs": line(partial(through_store, send_thrice, streams.COMMON)),
    }
    moved = logistic(move=1)
    table(
        ["False alarms", *RULES],
        (
            [
                name,
                *(
                    f"{np.isfinite(r).mean():.1%}" if len(r := alarm_rows(runs, rule)) else "–"
                    for rule in RULES
                ),
            ]
            for name, runs in (steady | {"The mean logit moves by 1": moved}).items()
        ),
    )
    budget = DEFAULTS.false_alarms_per_year * STEADY / ROWS_A_DAY / 365
    for name, runs in steady.items():
        targets.at_most(
            f"False alarms: {name}", np.isfinite(alarm_rows(runs)).mean(), budget, ".1%"
        )
    targets.at_most(
        "Steady streams called `shifted`",
        np.mean([r.shifted for runs in list(steady.values())[:6] for r in runs]),
        0.02,
        ".1%",
    )
    targets.at_least("Moved scores called `shifted`", np.mean([r.shifted for r in moved]), 1, ".1%")
    targets.at_most(
        "Moved scores: calibration alarms", np.isfinite(alarm_rows(moved)).mean(), 0.05, ".1%"
    )


def delays(files: dict[str, Scores], targets: Targets) -> None:
    cifar = files["cifar10_resnet20_logits"]
    changed = {
        "Shift +0.5": (logistic(shift=0.5), 900, "underpredicts"),
        "Shift −0.5": (logistic(shift=-0.5), 900, "overpredicts"),
        "Shift ±0.3": (logistic(shift=0.3) + logistic(shift=-0.3), 2_700, None),
        "Scale 1.5": (logistic(scale=1.5), 1_300, "underconfident"),
        "Scale 1/1.5": (logistic(scale=1 / 1.5), 1_200, "overconfident"),
        "Shift +0.5 at 2%, fitted on balanced rows": (
            line(partial(watch, partial(streams.balanced_fit, shift=0.5), changes=True)),
            4_600,
            None,
        ),
        "CIFAR-10, one class triples": (
            real([partial(streams.resampled, data=cifar, tripled=k) for k in range(10)], True),
            1_900,
            None,
        ),
    }

    def cell(runs: list[Run], rule: str) -> str:
        rows, delay = alarm_rows(runs, rule), median_delay(runs, rule)
        shown = "–" if np.isnan(delay) else "missed" if np.isinf(delay) else f"{delay:,.0f}"
        return f"{shown} ({(rows <= BEFORE).mean():.0%})" if len(rows) else shown

    table(
        ["Median delay in rows (alarms before the change)", *RULES],
        ([name, *(cell(runs, rule) for rule in RULES)] for name, (runs, _, _) in changed.items()),
    )
    for name, (runs, limit, direction) in changed.items():
        targets.at_most(f"Median delay: {name}", median_delay(runs), SLOWER * limit, ",.0f")
        if direction:
            targets.at_least(
                f"`{direction}`: {name}",
                np.mean([r.change.direction == direction for r in runs]),
                0.95,
                ".1%",
            )
    tripled = changed["CIFAR-10, one class triples"][0]
    named = [
        run.alarms[RULES[0]] > BEFORE and run.change.class_ == s % 10
        for s, run in enumerate(tripled)
    ]
    targets.at_least("The tripled class is named within 5,000 rows", np.mean(named), 0.9, ".1%")


def disorders(_files: dict[str, Scores], targets: Targets) -> None:
    for name in disorder.CASES:
        sound, shifted = (
            np.array(line(partial(disorder.status_after, name=name, shift=size)))
            for size in (0, 0.5)
        )
        targets.at_most(f"`drift` on a sound model: {name}", np.mean(sound == "drift"), 0.05, ".1%")
        wanted = "inconclusive" if name == "unweighted log" else "drift"
        targets.at_least(
            f"`{wanted}` after a shift of 0.5: {name}", np.mean(shifted == wanted), 0.9, ".1%"
        )


def a_year(_files: dict[str, Scores], targets: Targets) -> None:
    seconds = []
    for n in (50_000, 5_000_000):
        with monitored(calibrant.fit(*binary(4_000))) as model:
            times = (clock.now() - 365 * clock.DAY + evenly(n, n / 365)).astype("M8[us]")
            for part in np.split(times, 500):
                scores, labels = binary(len(part), int(part[0].astype(np.int64)))
                model.observe(scores=scores, labels=labels, timestamps=part)

            def after_a_change(model: Monitored = model) -> None:
                model.observe(scores=[0.5], labels=[1])
                model.drift(window="day")

            seconds += best_times(after_a_change)
    what = "`/drift` over a year: 5,000,000 rows against 50,000 ({1:.2f} s, {0:.2f} s)"
    targets.at_most(what.format(*seconds), seconds[1] / seconds[0], 2)


def many_windows(_files: dict[str, Scores], targets: Targets) -> None:
    scores, labels = binary(200_000, 1)
    times = (clock.now() - 2_000 * clock.HOUR + evenly(len(scores), 2_400)).astype("M8[us]")
    with Server() as ours, Server(prefix=released(LAST_RELEASE)) as old:
        for server in (ours, old):
            server.client.fit("m", *binary(4_000))
            server.client.observe("m", scores, labels, timestamps=times)
        seconds = best_times(
            *(partial(s.client.drift, "m", window="hour") for s in (ours, old)), rounds=3
        )
    what = "`/drift` with 2,000 windows, against the last release ({:.2f} s, {:.2f} s)"
    targets.at_most(what.format(*seconds), seconds[0] / seconds[1], 0.2)


def workflows(_files: dict[str, Scores], targets: Targets) -> None:
    for tagged, name in ((True, "tagged"), (False, "untagged")):
        alarms, refits = np.mean(line(partial(hard_cases.retrain, tagged=tagged)), axis=0)
        targets.at_most(f"False alarms: a retrain with late labels, {name}", alarms, 0.02, ".1%")
        targets.at_most(f"Refits activated after it, {name}", refits, alarms, ".1%")
    for marked, name in ((True, "marked"), (False, "not marked")):
        answers, refits, alerts = np.transpose(line(partial(hard_cases.declined, marked=marked)))
        what = f"refits in {refits.mean():.0%}, `labels_censored` in {alerts.mean():.0%}"
        targets.at_least(
            f"Least answer to a risk of 0.6, declined, {name} ({what})", answers.min(), 0.4
        )
    for rate in (0.1, 0.01, 0.001):
        positives, ratios = np.transpose(line(partial(hard_cases.rare_repair, rate=rate)))
        what = f"at {rate:.1%}, after a median of {np.median(positives):.0f} positives"
        targets.at_least(
            f"Repaired to within 25%, {what}", np.mean(abs(ratios - 1) < 0.25), 0.95, ".1%"
        )


def main() -> None:
    parts = {"false-alarms": false_alarms, "delays": delays, "disorder": disorders, "year": a_year}
    parts["workflows"] = workflows
    parts["periods"] = lambda _, targets: periods.measure(arguments.folder, STREAMS, targets)
    parts["classifiers"] = lambda _, targets: served.measure_classifiers(STREAMS, targets)
    parts["days"] = lambda _, targets: served.measure_days(STREAMS, targets)
    parts["busy"] = lambda _, targets: served.measure_busy(STREAMS, targets)
    parts["windows"] = many_windows
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--runs", type=int, default=STREAMS, help="For each simulated line")
    arguments, targets = parser.parse_args(), Targets()
    for name in arguments.only:
        parts[name](real_files(arguments.folder), targets)
    targets.conclude()


if __name__ == "__main__":
    main()
