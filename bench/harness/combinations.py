"""Labeled rows in a drawn combination of features, from a population whose truth is known.

It uses NumPy alone, so that the same rows can be sent to any release.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from scipy.special import expit, softmax

from harness.data import Array

Columns = dict[str, Any]
WIDTH = 3
SEGMENT_SHIFTS = np.array([-0.8, 0, 0.3, 0.8])
KEPT_NEGATIVES = 0.25
_ANY_TASK = ("isotonic", "centered_isotonic", "histogram", "temperature", "vector", "matrix")
_TWO_CLASSES = ("platt", "sigmoid", "beta", "spline", "venn_abers", "intercept")
_MORE_CLASSES = ("biased_temperature", "biased_matrix")
_NOT_FOR_RAW = ("temperature", "vector", "matrix", "intercept")


@dataclass(frozen=True)
class Traffic:
    scores: Array
    truth: Array
    segments: dict[str, Array] | None


@dataclass(frozen=True)
class Combination:
    seed: int
    task: Literal["binary", "multiclass", "multilabel"]
    score_type: Literal["probability", "logit", "raw"]
    method: str
    counts: Literal["labels", "positives"] | None
    """Whether each row is one outcome's count, or an item's count with its positives."""
    sampling: Literal["by_label", "by_score", "base_rate"] | None
    """How the rows were thinned. The first two come with weights."""
    groups: bool
    segments: bool
    coarse: bool

    @classmethod
    def drawn(cls, seed: int) -> Self:
        rng = np.random.default_rng((seed, 0))

        def one_of(*choices: Any) -> Any:
            return choices[rng.integers(len(choices))]

        task = ("binary", "multiclass", "binary", "multilabel", "binary")[seed % 5]
        score_type = one_of("probability", "logit", *["raw"] * (task == "binary"))
        methods = _ANY_TASK + (_MORE_CLASSES if task == "multiclass" else _TWO_CLASSES)
        methods = tuple(m for m in methods if score_type != "raw" or m not in _NOT_FOR_RAW)
        counts, sampling = None, one_of(None, "by_score")
        if task != "multilabel":
            sampling = one_of(None, "by_label", "by_score", "base_rate")
            has_positives = task == "binary" and sampling != "by_label"
            counts = one_of(None, "labels", *["positives"] * has_positives)
        method = one_of("auto", one_of(*methods))
        return cls(
            seed, task, score_type, method, counts, sampling, *(rng.random(3) < 0.45).tolist()
        )

    def __str__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        words = (
            name if value is True else value for name, value in values if value or name == "seed"
        )
        return "-".join(map(str, words))

    @property
    def options(self) -> dict[str, Any]:
        """What every call must be told about the scores."""
        return {"score_type": self.score_type, "multilabel": self.task == "multilabel"}

    def traffic(self, n: int, stream: int = 1, *, sound: bool = False, drift: float = 0) -> Traffic:
        """Unless ``sound``, the scores are overconfident, and know nothing of the segments."""
        rng = np.random.default_rng((self.seed, stream))
        logits = rng.normal(-1, 1.3, (n, 1 if self.task == "binary" else WIDTH))
        logits = np.round(logits * 2) / 2 if self.coarse else logits
        codes = rng.integers(len(SEGMENT_SHIFTS), size=n)
        true_logits = logits.copy()
        true_logits[:, -1] += SEGMENT_SHIFTS[codes] * (self.segments and not sound) + drift
        claimed = logits if sound else 1.5 * logits
        if self.task == "binary":
            claimed, true_logits = claimed[:, 0], true_logits[:, 0]
        link = (lambda z: softmax(z, axis=1)) if self.task == "multiclass" else expit
        scores = {"probability": link(claimed), "logit": claimed, "raw": 600 - 40 * claimed}
        segments = {"shop": np.array(["a", "b", "c", "d"])[codes]} if self.segments else None
        return Traffic(scores[self.score_type], link(true_logits), segments)

    def rows(self, n: int, stream: int = 2, **traffic: Any) -> Columns:
        """About ``n`` labeled predictions, as the keyword arguments of a call."""
        rng = np.random.default_rng((self.seed, stream, 1))
        sizes = rng.integers(1, 8, n // 4) if self.counts else np.ones(n, np.int64)
        sizes = np.tile(sizes, 2 if self.sampling else 1)
        items = self.traffic(len(sizes), stream, **traffic)
        columns: Columns = {"scores": items.scores, "segments": items.segments}
        if self.groups:
            columns["groups"] = np.arange(len(sizes)) // 3
        kept = np.ones(len(sizes), bool)
        if self.sampling == "by_score":
            first = items.scores.reshape(len(sizes), -1)[:, 0]
            chances = np.where(first > np.median(first), 0.75, 0.25)
            columns["weights"], kept = 1 / chances, rng.random(len(sizes)) < chances
        if self.task == "multilabel":
            return taken(columns | {"labels": rng.binomial(1, items.truth)}, kept)

        truth = items.truth
        outcomes = rng.multinomial(sizes, truth if truth.ndim == 2 else np.c_[1 - truth, truth])
        if self.sampling == "base_rate":
            shares = outcomes.sum(axis=0) / sizes.sum()
            columns["base_rate"] = shares[1] if self.task == "binary" else shares.tolist()
        if self.sampling in ("by_label", "base_rate"):
            outcomes[:, 0] = rng.binomial(outcomes[:, 0], KEPT_NEGATIVES)
        if self.counts == "positives":
            columns |= {"counts": outcomes.sum(axis=1), "positives": outcomes[:, 1]}
            return taken(columns, kept & outcomes.any(axis=1))
        places, labels = np.nonzero(outcomes * kept[:, None])
        columns = taken(columns, places) | {"labels": labels}
        if self.sampling == "by_label":
            columns["weights"] = np.where(labels == 0, 1 / KEPT_NEGATIVES, 1)
        return columns | ({"counts": outcomes[places, labels]} if self.counts else {})


def taken(columns: Columns, rows: Any) -> Columns:
    """Those rows of every column. Options stay as they are."""

    def take(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: column[rows] for name, column in value.items()}
        return value[rows] if isinstance(value, np.ndarray) else value

    return {name: take(value) for name, value in columns.items() if value is not None}


def expanded(columns: Columns) -> Columns:
    """One row for each prediction."""
    if (counts := columns.get("counts")) is None:
        return columns
    rows = taken(columns, np.arange(len(counts)).repeat(counts))
    del rows["counts"]
    if "positives" in rows:
        turns = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        rows["labels"] = (turns < rows.pop("positives")).astype(np.int64)
    return rows


def figures(tree: Any, path: str = "") -> dict[str, Any]:
    """The leaves of an answer, by their paths."""
    if not isinstance(tree, dict | list | tuple):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for name, branch in branches for k, v in figures(branch, f"{path}/{name}").items()}


def differences(one: dict[str, Any], other: dict[str, Any], tolerance: float) -> dict[str, Any]:
    """Both values of each figure that differs. The tolerance is relative for numbers above 1."""

    def differ(left: Any, right: Any) -> bool:
        if isinstance(left, float) and isinstance(right, float):
            return not math.isclose(left, right, rel_tol=tolerance, abs_tol=tolerance)
        return bool(left != right)

    both = ((path, (one.get(path), other.get(path))) for path in one | other)
    return {path: values for path, values in both if differ(*values)}
