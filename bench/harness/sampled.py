"""When only a sample is labeled: the rate's interval, and promises on weighted and grouped rows."""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import calibrant
from calibrant.monitoring.sums import Sums
from calibrant.monitoring.windows import Series
from calibrant.rows.container import Observed, Rows
from calibrant.rows.space import YES_OR_NO
from harness.data import Array, binary
from harness.parallel import spread
from harness.printing import Targets

FLAGGED, AUDITED, COVERAGE = 0.8, 0.02, 0.9
SETS = ("moderation", "llm_qa_confidence", "simulated")


@cache
def population(folder: Path, name: str) -> pd.DataFrame:
    """With a sound map in `p`, each row's chance of a label in `q`, and a `part`."""
    if name == "simulated":
        rows = pd.DataFrame(
            dict(zip(("score", "label"), binary(30_000, mean=-3, scale=1.5, shift=2), strict=True))
        )
    else:
        rows = pd.read_csv(next(folder.glob(f"*/{name}.csv.gz")))
    flagged = rows.score > (np.quantile(rows.score, 0.8) if name.startswith("llm") else 0.5)
    rows["p"] = calibrant.fit(rows.score, rows.label).apply(rows.score)
    rows["q"] = np.where(flagged, FLAGGED, AUDITED)
    rows["part"] = rows["benchmark"] if "benchmark" in rows else np.arange(len(rows)) % 2
    return rows


def window(served: Array, labels: Array, weights: Array | None):
    """The figures of one window, from the sums that the service keeps."""
    rows = Observed.of(Rows(YES_OR_NO, served, labels, weights), served)
    sums = Sums.of(rows, rows.timestamps, rows.timestamps)
    return Series("day", sums, Sums.total([]), rows.task).measured()[0]


def rate_draw(seed: int, folder: Path, name: str) -> dict[str, float]:
    rows, rng, found = population(folder, name), np.random.default_rng(seed), {}
    labeled = rng.random(len(rows)) < rows.q.to_numpy()
    labels, truth = np.where(labeled, rows.label, -1), rows.label.mean()
    for shift in (0, 0.5, -0.5):
        served = expit(logit(rows.p.to_numpy()) + shift)
        for how, weights in (("learned", None), ("given", np.where(labeled, 1 / rows.q, 1))):
            low, high = window(served, labels, weights).estimated_rate_interval
            found[f"weights {how}, map off by {shift}"] = low <= truth <= high
            if (shift, how) == (0, "learned"):
                found["width"] = high - low
    few = rng.permutation(len(rows))[:1_000]
    low, high = window(served[few], labels[few], None).estimated_rate_interval
    found["weights learned on 1,000 rows, map off by -0.5"] = low <= rows.label[few].mean() <= high
    sloped = np.where(rng.random(len(rows)) < 0.01 + 0.5 * rows.score**2, rows.label, -1)
    low, high = window(served, sloped, None).estimated_rate_interval
    found["weights learned where they rise smoothly, map off by -0.5"] = low <= truth <= high
    audit = rows.label[rng.random(len(rows)) < AUDITED]
    found["audit's width"] = 2 * 1.96 * audit.std() / np.sqrt(len(audit))
    return found


def _broken(found, goal: str, value: float, rows: pd.DataFrame) -> float:
    flagged, true = rows.score.to_numpy() >= found.threshold, rows.label.to_numpy() == 1
    return (flagged & true).sum() < value * (true if goal == "min_recall" else flagged).sum()


@cache
def in_groups(seed: int, count: int) -> pd.DataFrame:
    """Groups of about 20 rows share an effect on the score, and a stronger one on the label."""
    rng = np.random.default_rng(seed)
    groups = np.arange(count).repeat(rng.integers(1, 40, count))
    known = rng.normal(0, 1, count)[groups] + rng.normal(-0.5, 1.2, len(groups))
    labels = rng.random(len(groups)) < expit(known + rng.normal(0, 1.2, count)[groups])
    return pd.DataFrame(
        {"score": expit(known), "label": labels * 1, "group": groups, "part": groups % 2}
    )


def promise_draw(seed: int, folder: Path, name: str) -> dict[str, list[float]]:
    if name in SETS:
        rows = population(folder, name)
        drawn = rows[np.random.default_rng(seed).random(len(rows)) < rows.q]
        given = {"weights": 1 / drawn.q}
    else:
        rows, drawn = in_groups(2**31, 5_000), in_groups.__wrapped__(seed, int(name.split()[0]))
        given = {"groups": drawn.group}
    ask = partial(calibrant.thresholds, drawn.score, drawn.label, segments=drawn.part, **given)
    # A precision that binds: a third of the way from the base rate to that of the top tenth.
    top = rows.label[rows.score >= rows.score.quantile(0.9)].mean()
    results = defaultdict(list)
    for goal, value in (("min_recall", 0.8), ("min_precision", (2 * rows.label.mean() + top) / 3)):
        found = ask(**{goal: value}, per="segment")
        results[f"{goal} given"].append(found.bound is not None)
        results[f"{goal} broken"].append(found.reachable and _broken(found, goal, value, rows))
        for key, part in found.parts.items():
            own = rows[rows.part.astype(str) == key]
            results[f"{goal} broken, per part"].append(
                part.reachable and _broken(part, goal, value, own)
            )
    sets = ask(set_coverage=COVERAGE)
    results["coverage"].append(np.mean(np.abs(1 - rows.label - rows.score) >= sets.threshold))
    return results


def measure(targets: Targets, folder: Path, draws: int) -> None:
    for name in SETS:
        found = pd.DataFrame(
            spread(partial(rate_draw, folder=folder, name=name), range(draws))
        ).mean()
        for case, held in found.filter(like="weights").items():
            targets.at_least(
                f"The rate's interval holds the truth: {name}, {case}", held, 0.93, ".1%"
            )
        if name == "moderation":
            targets.at_most(
                "Its width, × that of the audit alone",
                found["width"] / found["audit's width"],
                0.85,
            )
    for name in (*SETS, "40 groups", "300 groups"):
        runs = spread(partial(promise_draw, folder=folder, name=name), range(draws))
        for what in runs[0]:
            share = float(np.mean([value for run in runs for value in run[what]]))
            if "broken" in what:
                targets.at_most(f"{name}: {what}", share, 0.12, ".1%")
            else:
                targets.at_least(f"{name}: {what}", share, 0.9, ".1%")
    scores, labels = binary(2_000)
    for goal in ("min_precision", "min_recall", "set_coverage"):
        ask = partial(calibrant.thresholds, scores, labels, **{goal: 0.8})
        same = ask(weights=np.full(2_000, 7.0)) == ask()
        targets.check(f"Equal weights give the answer of none: {goal}", str(same), "True", same)
