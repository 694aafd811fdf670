"""`auto` beside its peers, on held-out rows: python bench/quality.py DATA_FOLDER"""

import argparse
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from probcal import CalibratorSelector
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import calibrant
from calibrant.stats.calibrators import METHODS
from harness.data import (
    STUDY_SEEDS,
    Array,
    Scores,
    real_files,
    scored_by,
    study_classifiers,
    study_split,
)
from harness.parallel import spread
from harness.peers import ScikitLearn
from harness.printing import Targets, table

SIZES = (100, 250, 1_000, 4_000)
BINARY_PEERS = ("sigmoid", "isotonic", "temperature", "probcal")
MULTICLASS_PEERS = ("sigmoid", "isotonic", "temperature", "probmetrics")
OUTSIDE_AUTO = ("intercept", "venn_abers")
SEPARABLE = "fvcaus_plda_logit_imbalanced"
LOG_LOSS, BRIER, ECE = range(3)
Cells = dict[tuple[str, int], dict[str, Array]]


def claimed(data: Scores) -> Array:
    if data.score_type == "probability":
        return data.scores
    return expit(data.scores) if data.scores.ndim == 1 else softmax(data.scores, axis=1)


def peer_answers(fit: Scores, test: Scores) -> dict[str, Array]:
    everything = [(np.arange(len(fit)),) * 2]  # one fold, as five need five rows of each class
    answers = {
        method: ScikitLearn(method, fit.scores, fit.labels, fit.score_type, cv=everything).apply(
            test.scores
        )
        for method in ("sigmoid", "isotonic", "temperature")
    }
    if fit.scores.ndim == 2:
        from probmetrics.calibrators import SMSCalibrator

        scaling = SMSCalibrator(print_init_info=False).fit(claimed(fit), fit.labels)
        return answers | {"probmetrics": scaling.predict_proba(claimed(test))}
    with suppress(ValueError):  # it refuses fewer than five rows of a class
        answers["probcal"] = (
            CalibratorSelector().fit(claimed(fit), fit.labels).predict_proba(claimed(test))
        )
    if fit.score_type == "logit":
        regression = LogisticRegression().fit(fit.scores[:, None], fit.labels)
        answers["regression"] = regression.predict_proba(test.scores[:, None])[:, 1]
    return answers


def run_split(data: Scores, size: int, seed: int) -> dict[str, list[float]]:
    warnings.simplefilter("ignore")
    rows = train_test_split(
        np.arange(len(data)), train_size=size, stratify=data.labels, random_state=seed
    )
    fit, test = data[rows[0]], data[rows[1]]
    calibrator = calibrant.fit(fit.scores, fit.labels, score_type=fit.score_type)
    results = {}
    for name, answer in (peer_answers(fit, test) | {"auto": calibrator.apply(test.scores)}).items():
        figures = calibrant.report(answer, test.labels, detail="summary").raw
        results[name] = [figures.log_loss, figures.brier, figures.ece]
    for name in OUTSIDE_AUTO if fit.scores.ndim == 1 else ():
        with patch.dict(METHODS, {name: replace(METHODS[name], in_auto=True)}):
            wider = calibrant.fit(fit.scores, fit.labels, score_type=fit.score_type)
        figures = calibrant.report(wider.apply(test.scores), test.labels, detail="summary").raw
        results[f"auto with {name}"] = [figures.log_loss, figures.brier, figures.ece]
    if calibrator.evaluation:
        results["optimism"] = [results["auto"][BRIER] - calibrator.evaluation.calibrated.brier]
    return results


def data_sets(folder: Path) -> dict[str, list[Scores]]:
    """Each data set's rows for each of the ten splits."""
    sets = defaultdict(list, {name: [data] * 10 for name, data in real_files(folder).items()})
    for seed in STUDY_SEEDS:
        train, test, train_labels, labels = study_split(seed)
        for name, classifier in study_classifiers(seed).items():
            sets[name].append(scored_by(classifier.fit(train, train_labels), test, labels))
    return sets


def show(cells: Cells, peers: tuple[str, ...]) -> None:
    names = ("auto", *peers)

    def losses(cell: dict[str, Array]) -> list[str]:
        best = min((name for name in names if name in cell), key=lambda name: cell[name][LOG_LOSS])
        texts = {name: f"{cell[name][LOG_LOSS]:.4f}" if name in cell else "–" for name in names}
        return [f"**{text}**" if name == best else text for name, text in texts.items()]

    table(["Data", "Rows", *names], ([*key, *losses(cell)] for key, cell in cells.items()))
    shared = [cell for cell in cells.values() if all(name in cell for name in names)]
    means = np.mean([[cell[name] for name in names] for cell in shared], axis=0).T
    titles = ("Log loss", "Brier", "ECE")
    table(
        [f"Mean of {len(shared)} cells", *names],
        (
            [title, *(f"{mean:.4f}" for mean in row)]
            for title, row in zip(titles, means, strict=True)
        ),
    )


def changes(cells: Cells, peer: str) -> Array:
    return np.array(
        [c["auto"][LOG_LOSS] / c[peer][LOG_LOSS] - 1 for c in cells.values() if peer in c]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    sets = data_sets(parser.parse_args().folder)
    cells: Cells = {}
    for name, splits in sets.items():
        for size in (size for size in SIZES if len(splits[0]) - size >= 1_000):
            runs = spread(run_split, splits, [size] * len(splits), range(len(splits)))
            in_all = set.intersection(*map(set, runs))
            cells[name, size] = {m: np.mean([run[m] for run in runs], axis=0) for m in in_all}
    two = {key: cell for key, cell in cells.items() if sets[key[0]][0].scores.ndim == 1}
    many = {key: cell for key, cell in cells.items() if key not in two}
    show(two, BINARY_PEERS)
    show(many, MULTICLASS_PEERS)

    targets = Targets()
    for name in OUTSIDE_AUTO:
        gain = changes(two, f"auto with {name}")
        what = f"Mean gain if `{name}` joined `auto` (median {np.median(gain):.2%})"
        targets.at_most(what, gain.mean(), 0.001, ".2%")
    for peer in BINARY_PEERS:
        change = changes(two, peer)
        targets.at_most(
            f"Binary log loss against {peer}, mean (median {np.median(change):.1%})",
            change.mean(),
            -0.001,
            ".1%",
        )
        targets.at_least(f"Binary cells won against {peer}", (change < 0).mean(), 0.6, ".0%")
    targets.at_most(
        "Multiclass against temperature, mean", changes(many, "temperature").mean(), 0, ".1%"
    )
    targets.at_most(
        "Multiclass against probmetrics, mean", changes(many, "probmetrics").mean(), 0.01, ".1%"
    )
    targets.at_most(
        "Multiclass against temperature, worst cell",
        changes(many, "temperature").max(),
        0.015,
        ".1%",
    )
    behind = []
    for (name, size), cell in cells.items():
        labels = sets[name][0].labels
        best = min(cell[p][LOG_LOSS] for p in {*BINARY_PEERS, *MULTICLASS_PEERS} & cell.keys())
        if np.bincount(labels).min() * size / len(labels) >= 100:
            behind.append(
                (cell["auto"][LOG_LOSS] - best) / max(best, 0.1)
            )  # 2% of 0.1 is 0.002 nats
    targets.at_most(
        "Worst cell with 100 rows a class, against its best peer", max(behind), 0.02, ".1%"
    )
    if cell := cells.get((SEPARABLE, 4_000)):
        ratio = cell["auto"][LOG_LOSS] / cell["regression"][LOG_LOSS]
        targets.at_most("Near-separable data, × logistic regression", ratio, 1.25)
    optimism = np.array([cell["optimism"][0] for cell in cells.values() if "optimism" in cell])
    error = optimism.std(ddof=1) / np.sqrt(len(optimism))
    targets.at_most(
        "Fresh Brier less the evaluation's, against 2 standard errors",
        optimism.mean(),
        2 * error,
        ".5f",
    )
    targets.conclude()


if __name__ == "__main__":
    main()
