"""The drawn combinations, and other ways to state the same evidence."""

import os
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy.special import expit, softmax

from harness.combinations import Combination, expanded, taken

COMBINATIONS = [Combination.drawn(seed) for seed in range(int(os.environ.get("LAW_DRAWS", 45)))]


def combinations(applies=lambda combination: True, most=1):
    """Runs a test on each that ``applies``, or on that share of them."""
    chosen = list(filter(applies, COMBINATIONS))
    assert chosen
    return pytest.mark.parametrize("case", chosen[: round(most * len(chosen))], ids=str)


def unchanged(values):
    return values


@dataclass
class Restated:
    rows: dict
    options: dict = field(default_factory=dict)
    to_scores: object = unchanged
    """From the first statement's scores to this one's."""
    from_answers: object = unchanged


def size(rows):
    return len(rows["scores"])


def shuffled(case, rows):
    return Restated(taken(rows, np.random.default_rng(0).permutation(size(rows))))


def with_scaled_weights(case, rows):
    return Restated(rows | {"weights": 8 * rows.get("weights", np.ones(size(rows)))})


def with_weightless_rows(case, rows):
    """They repeat some scores with other outcomes."""
    n = size(rows)
    more = taken(rows | {"weights": rows.get("weights", np.ones(n))}, np.r_[0:n, 0:50])
    more["weights"][n:] = 0
    more["positives" if "positives" in more else "labels"][n:] = 0
    return Restated(more)


def one_row_a_prediction(case, rows):
    return Restated(expanded(rows))


def doubled_and_repeated(rows):
    """Some rows with twice their weight, and the same rows twice."""
    n = size(rows)
    times = 1 + (np.random.default_rng(0).random(n) < 0.3)
    doubled = rows | {"weights": times * rows.get("weights", 1.0)}
    return doubled, taken(rows, np.arange(n).repeat(times))


def as_probabilities(case, rows):
    def link(logits):
        return softmax(logits, axis=1) if case.task == "multiclass" else expit(logits)

    return Restated(rows | {"scores": link(rows["scores"])}, {"score_type": "probability"}, link)


def with_swapped_classes(case, rows):
    def swap(values):
        return 1 - values if case.task == "binary" else values[:, ::-1]

    def to_scores(scores):
        is_margin = case.task == "binary" and case.score_type != "probability"
        return -scores if is_margin else swap(scores)

    swapped = rows | {"scores": to_scores(rows["scores"])}
    if "positives" in rows:
        swapped["positives"] = rows["counts"] - rows["positives"]
    else:
        swapped["labels"] = (
            2 - rows["labels"] if case.task == "multiclass" else swap(rows["labels"])
        )
    if (rate := rows.get("base_rate")) is not None:
        swapped["base_rate"] = 1 - rate if case.task == "binary" else rate[::-1]
    return Restated(swapped, {}, to_scores, swap)


def distance(one, other):
    """The root mean square difference of two sets of probabilities."""
    return np.sqrt(np.mean((one - other) ** 2))
