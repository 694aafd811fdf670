"""Scores to measure with: generated, from the study's classifiers, or from a folder of files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import norm

Array = NDArray[Any]
STUDY_SEEDS = range(42, 52)


@dataclass(frozen=True)
class Scores:
    scores: Array
    labels: Array
    score_type: str = "probability"

    def __getitem__(self, rows: Any) -> "Scores":
        return Scores(self.scores[rows], self.labels[rows], self.score_type)

    def __len__(self) -> int:
        return len(self.labels)


def binary(
    n: int, seed: Any = 0, *, scale: float = 1, shift: float = 0, mean: float = -0.55
) -> tuple[Array, Array]:
    """Probabilities whose logits are ``scale`` times the true ones plus ``shift``, and labels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(mean, 1.5, n)
    return expit(scale * logits + shift), rng.binomial(1, expit(logits))


def multiclass(n: int, k: int, seed: Any = 0, *, scale: float = 1) -> tuple[Array, Array]:
    """Logits that are ``scale`` times the true ones, and labels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, (n, k))
    return scale * logits, draw_classes(softmax(logits, axis=1), rng)


def draw_classes(probabilities: Array, rng: np.random.Generator) -> Array:
    below = probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))
    return below.sum(axis=1)


def real_files(folder: Path) -> dict[str, Scores]:
    """Each file that the folder's expected.json lists with its score type."""
    import pandas as pd

    found = {}
    for name, facts in json.loads((folder / "expected.json").read_text()).items():
        table = pd.read_csv(folder / name)
        scores = np.ascontiguousarray(table.filter(regex=r"^score(_\d+)?$").to_numpy().squeeze())
        found[name.partition(".")[0]] = Scores(
            scores, table["label"].to_numpy(), facts["score_type"]
        )
    return found


def study_split(seed: int) -> list[Array]:
    """The study's training rows, test rows, training labels and test labels."""
    from sklearn.datasets import make_classification
    from sklearn.model_selection import train_test_split

    rows, labels = make_classification(
        n_samples=8_000,
        n_features=20,
        n_informative=10,
        n_redundant=8,
        n_clusters_per_class=2,
        class_sep=0.8,
        flip_y=0.02,
        weights=[0.6, 0.4],
        random_state=seed,
    )
    return train_test_split(rows, labels, test_size=0.5, stratify=labels, random_state=seed)


def study_classifiers(seed: int) -> dict[str, Any]:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import GaussianNB

    return {
        "GaussianNB": GaussianNB(),
        "RandomForest": RandomForestClassifier(100, random_state=seed),
        "LogisticRegression": LogisticRegression(max_iter=1_000),
    }


def scored_by(classifier: Any, rows: Array, labels: Array) -> Scores:
    if hasattr(classifier, "decision_function"):
        return Scores(classifier.decision_function(rows), labels, "logit")
    return Scores(classifier.predict_proba(rows)[:, 1], labels)


def at_rate(n: int, rate: float, seed: Any = 0, *, over: float = 1) -> tuple[Array, Array]:
    """Probabilities, and labels with this base rate, which they overpredict ``over`` times."""
    rng, spread = np.random.default_rng(seed), norm.ppf((np.arange(2_000) + 0.5) / 2_000) * 1.5
    true, claimed = (
        brentq(lambda mean, r=r: expit(mean + spread).mean() - r, -30, 30)
        for r in (rate, over * rate)
    )
    logits = rng.normal(0, 1.5, n)
    return expit(logits + claimed), (rng.random(n) < expit(logits + true)).astype(np.int64)
