"""Calibration by segment beside its rivals: python bench/segments.py [--data FOLDER] [--only PART]

FOLDER/segments holds CSV files with `score`, `label` and segment columns, and FOLDER/multilabel
files with `score_0`, `label_0` and so on.
"""

import argparse
import logging
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
from scipy.special import expit, logit, xlogy

import calibrant
from calibrant.maps.export import read_export
from calibrant.rows.container import Rows
from calibrant.rows.segments import Categories, Segments
from calibrant.rows.space import YES_OR_NO
from harness import judges
from harness.data import Array, binary
from harness.load import PINNED, Call
from harness.parallel import spread
from harness.printing import Targets, best_times, table
from harness.replays import evenly, first_alarm
from harness.segmented import generated, segment_columns, tables_in
from harness.servers import Server

RIVALS = ("Overall", "Separate", "MCGrad", "Pooled")


def log_loss(labels: Array, probabilities: Array) -> float:
    p = np.clip(probabilities, 1e-15, 1 - 1e-15)
    return float(-np.nanmean(xlogy(labels, p) + xlogy(1 - labels, 1 - p)))


def fit_pooled(rows: pd.DataFrame) -> calibrant.Calibrator:
    return calibrant.fit(rows.score, rows.label, segments=segment_columns(rows))


def separately(fit: pd.DataFrame, test: pd.DataFrame, overall: calibrant.Calibrator) -> Array:
    """An `auto` for each value of the column whose residuals differ most beyond chance."""
    p = overall.apply(fit.score)
    parts = pd.DataFrame({"residual": fit.label - p, "variance": p * (1 - p)})

    def excess(column: str) -> float:
        sums = parts.groupby(fit[column], observed=True).sum()
        return float((sums.residual**2 / sums.variance - 1).sum())

    column, answers = max(segment_columns(fit), key=excess), overall.apply(test.score)
    for value, own in fit.groupby(column, observed=True):
        chosen = (test[column] == value).to_numpy()
        if min(own.label.sum(), (1 - own.label).sum()) >= 5 and chosen.any():
            answers[chosen] = calibrant.fit(own.score, own.label).apply(test.score[chosen])
    return answers


def mcgrad(fit: pd.DataFrame, test: pd.DataFrame, overall: calibrant.Calibrator) -> Array:
    from mcgrad.methods import MCGrad

    logging.disable(logging.WARNING)
    columns = {"categorical_feature_column_names": list(segment_columns(fit))}
    text = dict.fromkeys(segment_columns(fit), str)
    fit, test = (t.astype(text).assign(score=overall.apply(t.score)) for t in (fit, test))
    return MCGrad().fit(fit, "score", "label", **columns).predict(test, "score", **columns)


def cell(rows: pd.DataFrame, n: int, seed: int) -> list[float]:
    rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
    fit, test = rows[:n], rows[len(rows) // 2 :]
    overall = calibrant.fit(fit.score, fit.label)
    answers = (
        overall.apply(test.score),
        separately(fit, test, overall),
        mcgrad(fit, test, overall),
        fit_pooled(fit).apply(test.score, segments=segment_columns(test)),
    )
    return [log_loss(test.label.to_numpy(), p) for p in answers]


def quality(targets: Targets, data: Path | None, runs: int) -> None:
    sets = {
        "few large segments": generated(60_000, 1, (5, 3), 0.5),
        "many small segments": generated(60_000, 2, (300, 12, 4), 0.4),
    } | (tables_in(data / "segments") if data else {})
    found = {
        (name, n): np.mean(spread(partial(cell, rows, n), range(runs // 100 or 1)), axis=0)
        for name, rows in sets.items()
        for n in (500, 4_000, len(rows) // 2)
    }
    table(["Set", "Rows", *RIVALS], [[*k, *(f"{x:.4f}" for x in v)] for k, v in found.items()])
    behind = np.array([losses / losses.min() - 1 for losses in found.values()])
    means, large = behind.mean(axis=0), np.array([n >= 4_000 for _, n in found])
    targets.at_most("behind the best, on average", means[-1], means[:-1].min(), ".2%")
    targets.at_most("behind the best, from 4,000 rows", behind[large, -1].max(), 0.005, ".2%")


def cost_without_effect(n: int, seed: int) -> float:
    rows = generated(n + 20_000, seed, (50, 8, 3), 0)
    fit, test = rows[:n], rows[n:]
    pooled = fit_pooled(fit).apply(test.score, segments=segment_columns(test))
    overall = calibrant.fit(fit.score, fit.label).apply(test.score)
    return log_loss(test.label, pooled) / log_loss(test.label, overall) - 1


def no_effect(targets: Targets, data: Path | None, runs: int) -> None:
    for n, limit in ((1_000, 0.003), (10_000, 0.001)):
        costs = spread(partial(cost_without_effect, n), range(runs // 5))
        targets.at_most(f"cost without an effect, {n:,} rows", float(np.mean(costs)), limit, ".3%")


def by_label(rows: pd.DataFrame, n: int) -> Array:
    """For each label: its positives, the loss of an `auto` of its own, and the multi-label one."""
    rows = rows.sample(frac=1, random_state=n)
    scores, labels = (rows.filter(regex=rf"^{name}_\d+$").to_numpy() for name in ("score", "label"))
    test = slice(len(rows) // 2, None)
    together = calibrant.fit(scores[:n], labels[:n], multilabel=True).apply(scores[test])
    found = []
    for s, y, p in zip(scores.T, labels.T, together.T, strict=True):
        alone = calibrant.fit(s[:n], y[:n]).apply(s[test]) if y[:n].sum() > 1 else s[test]
        found.append([y[:n].sum(), log_loss(y[test], alone), log_loss(y[test], p)])
    return np.array(found)


def multilabel(targets: Targets, data: Path | None, runs: int) -> None:
    for name, rows in (tables_in(data / "multilabel") if data else {}).items():
        found = np.vstack(spread(partial(by_label, rows), (300, 1_000, len(rows) // 2)))
        for what, chosen in (("all labels", found), ("rare labels", found[found[:, 0] < 20])):
            ratio = chosen[:, 2].mean() / chosen[:, 1].mean()
            targets.at_most(f"{name}, {what}: × one auto a label", ratio, 1, ".3f")


def seconds_and_bytes(rows: pd.DataFrame) -> Array:
    (seconds,) = best_times(partial(fit_pooled, rows), rounds=1)
    tracemalloc.start()
    fit_pooled(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def speed(targets: Targets, data: Path | None, runs: int) -> None:
    rows = generated(1_000_000, 3, (950, 45, 5), 0.4)
    (plain,) = best_times(partial(calibrant.fit, rows.score, rows.label), rounds=2)
    ours = seconds_and_bytes(rows)
    targets.at_most("fit of 1,000,000 rows: × the unsegmented", ours[0] / plain, 5)
    for what, ratios in (
        ("rows", ours / seconds_and_bytes(rows[:100_000])),
        ("values", seconds_and_bytes(generated(1_000_000, 3, (9_500, 450, 50), 0.4)) / ours),
    ):
        targets.at_most(f"ten times the {what}: × time", ratios[0], 12)
        targets.at_most(f"ten times the {what}: × memory", ratios[1], 12)
    fifth = rows[:200_000]  # MCGrad takes many minutes on all of them
    overall, started = calibrant.fit(fifth.score, fifth.label), time.perf_counter()
    mcgrad(fifth, fifth[:10], overall)
    ratio = ours[0] / (time.perf_counter() - started)
    targets.at_most("the same fit: × MCGrad on a fifth of the rows", ratio, 1)


def serving(targets: Targets, data: Path | None, runs: int) -> None:
    rows = generated(50_000, 4, (40, 5, 2), 0.5).drop(columns="c2")
    segments = segment_columns(rows[:1_000]).to_dict("list")
    with Server(prefix=PINNED) as server:
        server.client.fit("plain", rows.score, rows.label)
        server.client.fit("pooled", rows.score, rows.label, segments=segment_columns(rows))
        body = {"scores": rows.score[:1_000].tolist()}
        calls = [
            Call(f"{server.url}/calibrate", [orjson.dumps(body | rest)])
            for rest in (
                {"model_id": "plain"},
                {"model_id": "pooled"},
                {"model_id": "pooled", "segments": segments},
            )
        ]
        rates = np.max([[call.hammer(2, 8)[0] for call in calls] for _ in range(3)], axis=0)
    targets.at_least("/calibrate without segments: × unsegmented", rates[1] / rates[0], 0.95)
    targets.at_least("/calibrate with two columns: × unsegmented", rates[2] / rates[0], 0.4)


def alarm_in(change: str, segmented: bool, seed: int) -> tuple[str | None, float]:
    """The segment that the alarm names, and the rows from the change to it, or infinity."""
    export = read_export(calibrant.fit(*binary(10_000, (seed, 0))).export())
    n, before = (100_000, 0) if change == "none" else (50_000, 10_000)
    rng = np.random.default_rng((seed, 1))
    scores, codes = binary(n, (seed, 2))[0], rng.choice(50, n, p=[0.1] * 2 + [0.8 / 48] * 48)
    shifts = {"none": 0, "all": 0.5, "two": 0.5 * (codes == 0) - 0.5 * (codes == 1)}[change]
    labels = rng.binomial(1, expit(logit(scores) + shifts * (np.arange(n) >= before)))
    stream = Rows(YES_OR_NO, scores, labels, timestamps=evenly(n))
    if segmented:
        column = Categories([f"s{k}" for k in range(50)], codes)
        stream = replace(stream, segments=Segments({"segment": column}, n))
    at, found = first_alarm(export, stream, 100 if change == "all" else 1_000, before)
    return found.alarm and found.alarm.segment, at - before


def alarms(targets: Targets, data: Path | None, runs: int) -> None:
    def delays(change: str, segmented: bool = True) -> tuple[list[str | None], Array]:
        names, rows = zip(*spread(partial(alarm_in, change, segmented), range(runs)), strict=True)
        return list(names), np.array(rows)

    targets.at_most("steady streams that alarm", np.isfinite(delays("none")[1]).mean(), 0.02, ".1%")
    names, rows = delays("two")
    targets.at_least("a moved segment is named", np.isin(names, ["s0", "s1"]).mean(), 0.95, ".1%")
    targets.at_most("median of its rows until then", np.median(rows) / 10, 1_500, ",.0f")
    ratio = np.median(delays("all")[1]) / np.median(delays("all", segmented=False)[1])
    targets.at_most("overall delay: × without segments", ratio, 1.15)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (quality, no_effect, multilabel, speed, serving, alarms)}
    parts |= {f.__name__: f for f in (judges.features, judges.feature_speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--runs", type=int, default=200)
    arguments, targets = parser.parse_args(), Targets()
    for name in arguments.only:
        parts[name](targets, arguments.data, arguments.runs)
    targets.conclude()
