"""Promises kept, rows flagged and costs, on real scores: python bench/thresholds.py DATA"""

import argparse
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import TunedThresholdClassifierCV

import calibrant
from harness import judges, sampled
from harness.data import Array, Scores, binary, real_files
from harness.parallel import spread
from harness.peers import GivenProbabilities
from harness.printing import Targets, best_times, table
from harness.servers import Server

SIZES, COVERAGE, RECALL, MISS = (150, 1_000, 10_000), 0.9, 0.8, 4.0


def as_probabilities(rows: Scores) -> Array:
    if rows.score_type == "probability":
        return rows.scores
    return expit(rows.scores) if rows.scores.ndim == 1 else softmax(rows.scores, axis=1)


def cost(labels: Array, flagged: Array) -> float:
    return float(np.mean(np.where(flagged, 1 - labels, MISS * labels)))


def mapie_cutoff(top: Array, right: Array, goal: float) -> float:
    controller = BinaryClassificationController(
        lambda p: np.column_stack([1 - p, p]), "precision", goal, confidence_level=0.9
    )
    with warnings.catch_warnings(action="ignore"):  # where it finds none
        controller.calibrate(top, right)
    return np.inf if controller.best_predict_param is None else controller.best_predict_param


def searched_cutoff(p: Array, labels: Array) -> float:
    given = FrozenEstimator(GivenProbabilities().fit(p, labels))
    scoring = make_scorer(cost, greater_is_better=False)
    search = TunedThresholdClassifierCV(given, scoring=scoring, cv="prefit", refit=False)
    return search.fit(p, labels).best_threshold_


def cell(rows: Scores, n: int, draws: int) -> dict[str, float]:
    """Means over the draws, each judged on the rows that it left."""
    p, labels, rng = as_probabilities(rows), rows.labels, np.random.default_rng(n)
    if p.ndim == 1:
        top, right, truth = p, labels, np.where(labels, p, 1 - p)
    else:
        top, right = p.max(axis=1), (p.argmax(axis=1) == labels).astype(int)
        truth = p[np.arange(len(p)), labels]
    # A goal that binds: halfway from the base rate to the precision of the top twentieth.
    goal = (right.mean() + right[top >= np.quantile(top, 0.95)].mean()) / 2
    found = defaultdict(list)
    for _ in range(draws):
        drawn, rest = np.split(rng.permutation(len(p)), [n])

        def cutoff(drawn: Array = drawn, **wanted: float) -> float | None:
            return calibrant.thresholds(p[drawn], labels[drawn], **wanted).threshold

        flagged = top[rest] >= (np.inf if (at := cutoff(min_precision=goal)) is None else at)
        found["precision broken"].append(flagged.any() and right[rest][flagged].mean() < goal)
        found["flagged"].append(flagged.mean())
        found["MAPIE flagged"].append(
            np.mean(top[rest] >= mapie_cutoff(top[drawn], right[drawn], goal))
        )
        found["coverage"].append(np.mean(truth[rest] >= cutoff(set_coverage=COVERAGE)))
        if p.ndim == 1 and labels[drawn].sum() > 1:
            at = cutoff(min_recall=RECALL) or 0
            found["recall broken"].append(np.mean(p[rest][labels[rest] == 1] >= at) < RECALL)
            at = cutoff(cost_false_positive=1, cost_false_negative=MISS)
            found["cost"].append(cost(labels[rest], p[rest] >= (np.inf if at is None else at)))
            searched = searched_cutoff(p[drawn], labels[drawn])
            found["scikit-learn's cost"].append(cost(labels[rest], p[rest] >= searched))
    return {name: float(np.mean(values)) for name, values in found.items()}


def promises(targets: Targets, folder: Path, draws: int) -> None:
    sets = real_files(folder)
    # The rest must be at least as large as the draw, or its own noise would judge the promise.
    names, sizes = zip(*((s, n) for s in sets for n in SIZES if 2 * n <= len(sets[s])), strict=True)
    cells = spread(cell, map(sets.get, names), sizes, [draws] * len(names))
    headings = list(max(cells, key=len))
    table(
        ["Set", "Rows", *headings],
        (
            [name, n, *(f"{found[h]:.3f}" if h in found else "" for h in headings)]
            for name, n, found in zip(names, sizes, cells, strict=True)
        ),
    )
    column = {h: np.array([found[h] for found in cells if h in found]) for h in headings}
    for promise in ("precision broken", "recall broken"):
        targets.at_most(f"{promise}, mean", column[promise].mean(), 0.1, ".1%")
        most = 0.1 + 3 * (0.09 / draws) ** 0.5
        targets.at_most(f"{promise}, worst cell", column[promise].max(), most, ".1%")
    targets.at_most("coverage off by", abs(column["coverage"].mean() - COVERAGE), 0.01, ".2%")
    flagged = column["flagged"].mean() / column["MAPIE flagged"].mean()
    targets.at_least("rows flagged, × MAPIE", flagged, 1)
    costs = column["cost"] / column["scikit-learn's cost"]
    targets.at_most("cost, × scikit-learn's search", costs.mean(), 1, ".3f")


def backtest(targets: Targets) -> None:
    n = 1_000_000
    scores, labels = binary(n, shift=np.repeat([0, 0.5, -0.3, 0.4], n // 4))
    times = 1_700_000_000 + 30 * np.arange(n)
    ours, one_fit = best_times(
        lambda: calibrant.backtest(scores, labels, timestamps=times, fit_until="2023-12-15"),
        lambda: calibrant.fit(scores, labels),
        rounds=1,
    )
    targets.at_most(f"backtest of {n:,} rows ({ours:.0f} s), × one fit", ours / one_fit, 30)


def expected_auc(targets: Targets) -> None:
    gaps = []
    with Server() as server:
        for seed in range(20):
            server.client.fit(f"m{seed}", *binary(20_000, seed, scale=2))
            scores, labels = binary(5_000, (seed, 1), scale=2, mean=-2 + seed / 5)
            server.client.calibrate(f"m{seed}", scores, ids=np.arange(5_000))
            (window,) = server.client.drift(f"m{seed}", window="month").expected
            gaps.append(abs(window.auc - roc_auc_score(labels, scores)))
    targets.at_most(
        f"expected AUC off by, mean (worst {max(gaps):.3f})", np.mean(gaps), 0.01, ".4f"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real scores")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--only", choices=["sampled", "routing"])
    arguments, targets = parser.parse_args(), Targets()
    if not arguments.only:
        backtest(targets)
        expected_auc(targets)
        promises(targets, arguments.data, arguments.draws)
    if arguments.only != "routing":
        sampled.measure(targets, arguments.data, arguments.draws)
    if arguments.only != "sampled":
        judges.routing(targets, arguments.draws)
    targets.conclude()
