"""Slips of a nightly job. Each gives the arguments of a good fit, and then of a bad one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, logit

from harness.data import at_rate, binary

Arguments = dict[str, Any]
ROWS, RATE = 4_000, 0.07


def good(seed: Any, n: int = ROWS) -> Arguments:
    scores, labels = at_rate(n, RATE, seed, over=1.5)
    return {"scores": scores, "labels": labels}


def training_rows(seed: int) -> tuple[Arguments, Arguments]:
    from sklearn.ensemble import RandomForestClassifier

    rng = np.random.default_rng(seed)
    features = rng.normal(size=(2_000, 5))
    labels = rng.binomial(1, expit(features[:, :3].sum(axis=1)))
    forest = RandomForestClassifier(20, random_state=seed).fit(features[:1_000], labels[:1_000])
    scores = forest.predict_proba(features)[:, 1]
    return tuple(
        {"scores": scores[rows], "labels": labels[rows]}
        for rows in (slice(1_000, None), slice(1_000))
    )


def four_rows(seed: int) -> tuple[Arguments, Arguments]:
    return good(seed), {"scores": np.sort(good([seed, 1], 4)["scores"]), "labels": [0, 0, 0, 1]}


def failed_join(seed: int) -> tuple[Arguments, Arguments]:
    rows = good([seed, 1])
    rows["labels"] = rows["labels"] * (np.random.default_rng([seed, 2]).random(ROWS) < 0.07)
    return good(seed), rows


def balanced_rows(seed: int) -> tuple[Arguments, Arguments]:
    rows = good([seed, 1])
    positives, negatives = (np.flatnonzero(rows["labels"] == label) for label in (1, 0))
    kept = np.append(positives, negatives[: len(positives)])
    return good(seed), {name: column[kept] for name, column in rows.items()}


def with_equal_weights(seed: int) -> tuple[Arguments, Arguments]:
    first, second = failed_join(seed)
    return first, second | {"weights": np.ones(ROWS)}


def other_scale(seed: int) -> tuple[Arguments, Arguments]:
    first, second = good(seed), good([seed, 1])
    first["scores"] = (500 - 50 * logit(first["scores"])).clip(300, 850)
    return first | {"score_type": "raw"}, second | {"score_type": "raw"}


def other_scale_with_a_placeholder(seed: int) -> tuple[Arguments, Arguments]:
    first, second = other_scale(seed)
    second["scores"][:40] = 999
    return first, second


def tags(seed: Any) -> Arguments:
    rng = np.random.default_rng(seed)
    logits = rng.normal([-1, -2, -2, 0], 1.5, (1_000, 4))
    return {
        "scores": expit(2 * logits),
        "labels": rng.binomial(1, expit(logits)),
        "multilabel": True,
        "method": "platt",
    }


def failed_join_of_one_label(seed: int) -> tuple[Arguments, Arguments]:
    rows = tags([seed, 1])
    rows["labels"][:, 1] *= np.arange(1_000) % 14 == 0
    return tags(seed), rows


def swapped_labels(seed: int) -> tuple[Arguments, Arguments]:
    rows = tags([seed, 1])
    return tags(seed), rows | {"scores": rows["scores"][:, [0, 2, 1, 3]]}


def by_country(
    seed: Any, column: str = "country", values: tuple[str | None, ...] = ("BR", "DE")
) -> Arguments:
    side = np.arange(2_000) % 2
    shift = 2.0 * side - 1
    scores, labels = binary(2_000, seed, mean=shift, shift=-shift)
    return {"scores": scores, "labels": labels, "segments": {column: np.array(values)[side]}}


FITS: dict[str, tuple[Callable[[int], tuple[Arguments, Arguments]], str]] = {
    "a forest's own training rows": (training_rows, "training_rows"),
    "four rows": (four_rows, "too_few_rows"),
    "a join that left 7% of the positives": (failed_join, "rate_changed"),
    "balanced rows without `base_rate`": (balanced_rows, "rate_changed"),
    "scores from 0 to 1 after 300 to 850": (other_scale, "scale_changed"),
    "that, with 999 for missing scores": (other_scale_with_a_placeholder, "scale_changed"),
    "a failed join, with weights of 1": (with_equal_weights, "rate_changed"),
    "a forgotten `target_rate`": (
        lambda seed: (good(seed) | {"target_rate": 0.01}, good([seed, 1])),
        "rate_changed",
    ),
    "a failed join of one label in four": (failed_join_of_one_label, "rate_changed"),
    "two labels' scores, swapped": (swapped_labels, "useless_scores"),
    "a segment column of nulls": (
        lambda seed: (by_country(seed), by_country([seed, 1], values=(None, None))),
        "segments_lost",
    ),
    "a segment column of one value": (
        lambda seed: (by_country(seed), by_country([seed, 1], values=("BR", "BR"))),
        "segments_lost",
    ),
    "a dropped segment column": (
        lambda seed: (by_country(seed), by_country([seed, 1]) | {"segments": None}),
        "segments_lost",
    ),
    "a renamed segment column": (
        lambda seed: (by_country(seed), by_country([seed, 1], "nation")),
        "segments_lost",
    ),
    "renamed segment values": (
        lambda seed: (by_country(seed), by_country([seed, 1], values=("Brazil", "Germany"))),
        "segments_lost",
    ),
}
"""Each slip, and the reason that it should be held back for."""


def before_a_retrain(seed: int, fit: Callable[..., Any], observe: Callable[..., Any]) -> None:
    """The only labeled rows are the old classifier's."""
    fit(*binary(2_000, [seed, 0], shift=-1.5))
    observe(*binary(2_000, [seed, 1], shift=-1.5))
    fit(*binary(2_000, [seed, 2], shift=1.5))


def negatives_first(seed: int, fit: Callable[..., Any], observe: Callable[..., Any]) -> None:
    fit(*at_rate(10_000, 0.02, [seed, 0]))
    scores, labels = at_rate(9_000, 0.02, [seed, 1])
    for label in (0, 1):
        observe(scores[labels == label], labels[labels == label])


REFITS = {
    "a refit on rows from before an untagged retrain": before_a_retrain,
    "a refit after the negatives were posted first": negatives_first,
}
