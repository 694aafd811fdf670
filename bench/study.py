"""The reference study, through the HTTP API: python bench/study.py"""

from collections import Counter, defaultdict

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

from harness.data import STUDY_SEEDS, scored_by, study_classifiers, study_split
from harness.printing import Targets, table
from harness.servers import Server

PUBLISHED = {  # Brier, ECE, AUC
    ("GaussianNB", "raw"): (0.148, 0.078, 0.868),
    ("GaussianNB", "sigmoid"): (0.142, 0.041, 0.868),
    ("GaussianNB", "isotonic"): (0.139, 0.017, 0.868),
    ("RandomForest", "raw"): (0.071, 0.097, 0.971),
    ("RandomForest", "sigmoid"): (0.058, 0.017, 0.971),
    ("RandomForest", "isotonic"): (0.058, 0.012, 0.971),
    ("LogisticRegression", "raw"): (0.1412, 0.0232),
    ("LogisticRegression", "sigmoid"): (0.1413, 0.0246),
    ("LogisticRegression", "isotonic"): (0.1412, 0.0192),
}
VERDICTS = {"GaussianNB": "helps", "RandomForest": "helps", "LogisticRegression": "no_clear_gain"}


def main() -> None:
    figures, verdicts = defaultdict(list), Counter()
    with Server() as server:
        client = server.client
        for seed in STUDY_SEEDS:
            train, test, train_labels, labels = study_split(seed)
            for name, classifier in study_classifiers(seed).items():
                raw = scored_by(clone(classifier).fit(train, train_labels), test, labels)
                fitted = client.fit(name, raw.scores, labels, score_type=raw.score_type)
                verdicts[name] += fitted.evaluation.verdict == VERDICTS[name]
                reports = {"raw": client.report(raw.scores, labels, score_type=raw.score_type)}

                answers = defaultdict(list)
                for rows, held in StratifiedKFold(5).split(train, train_labels):
                    model = clone(classifier).fit(train[rows], train_labels[rows])
                    fold = scored_by(model, train[held], train_labels[held])
                    for method in ("sigmoid", "isotonic"):
                        client.fit(name, fold.scores, fold.labels, method=method, activate=True)
                        answers[method].append(
                            client.calibrate(name, scored_by(model, test, labels).scores)
                        )
                reports |= {
                    m: client.report(np.mean(a, axis=0), labels) for m, a in answers.items()
                }
                for method, report in reports.items():
                    figures[name, method].append((report.raw.brier, report.raw.ece, report.raw.auc))

    rows, gaps = [], []
    for key, published in PUBLISHED.items():
        means = np.mean(figures[key], axis=0)
        cells = [f"{mean:.4f}" for mean in means]
        for index, figure in enumerate(published):
            cells[index] += f" ({figure})"
            gaps.append(abs(means[index] - figure))
        rows.append([*key, *cells])
    table(["Model", "Method", "Brier", "ECE", "AUC"], rows)

    targets = Targets()
    targets.at_most("Largest gap to a published figure", max(gaps), 0.001, ".4f")
    for name, verdict in VERDICTS.items():
        targets.at_least(f"Seeds on which {name} gets `{verdict}`", verdicts[name], 7, "d")
    targets.conclude()


if __name__ == "__main__":
    main()
