"""The fields that only some rows have, laid over every combination.

Where they say nothing they change no answer, and where they say something the other laws hold.
"""

import numpy as np
import pytest
from scipy.special import expit, logit

import calibrant
from harness.combinations import differences, figures, taken
from tests.laws.restatements import combinations

FIELDS = ("features", "durations", "label_timestamps", "classifiers")
ROWS = 1_200


def is_binary(case):
    return case.task == "binary"


def served(case, rows, scores, **options):
    fitted = calibrant.fit(**rows, **case.options | options, method=case.method)
    return fitted.apply(scores, segments=rows.get("segments"), features=rows.get("features"))


@combinations(is_binary, most=0.5)
def test_a_constant_feature_and_a_horizon_that_all_rows_reach_change_nothing(case):
    rows = case.rows(ROWS)
    scores = rows["scores"]
    same = np.full(len(scores), 7.0)
    expected = served(case, rows, scores)
    assert served(case, rows | {"features": {"x": same}}, scores) == pytest.approx(expected)
    reports = [
        figures(calibrant.report(**rows, **case.options, **timed).model_dump())
        for timed in ({}, {"durations": same, "horizon": 7})
    ]
    assert rows.get("counts") is not None or differences(*reports, 1e-9) == {}
    timed = served(case, rows | {"durations": same}, scores, horizon=7)
    assert timed == pytest.approx(expected, abs=0.03 if "counts" in rows else 1e-9)


@combinations(
    lambda case: (
        case.score_type == "probability" and case.method in ("platt", "beta", "temperature", "auto")
    ),
    most=0.6,
)
def test_probabilities_and_their_logarithms_give_the_same_fit(case):
    rows = case.rows(ROWS)
    with np.errstate(divide="ignore"):
        logs = np.log(rows["scores"])
    expected = served(case, rows, rows["scores"])
    answers = served(case, rows | {"scores": logs}, logs, score_type="logprob")
    assert np.abs(answers - expected).mean() < 0.003


@combinations(is_binary, most=0.5)
def test_with_a_feature_the_order_of_the_rows_leaves_no_trace_and_the_total_holds(case):
    rows, rng = case.rows(ROWS), np.random.default_rng(case.seed)
    scores = rows["scores"]
    plain = served(case, rows, scores)
    outcomes = (
        rows["labels"] if "labels" in rows else rows["positives"] / np.maximum(rows["counts"], 1)
    )
    hint = outcomes + rng.normal(0, 1.5, len(scores))
    rows |= {"features": {"hint": hint}}
    order = rng.permutation(len(scores))
    answers = served(case, rows, scores)
    assert served(case, taken(rows, order), scores[order]) == pytest.approx(
        answers[order], abs=1e-8
    )
    if not case.sampling:
        sizes = rows.get("counts")
        totals = (np.average(p, weights=sizes) for p in (answers, plain))
        assert expit(np.subtract(*map(logit, totals))) == pytest.approx(0.5, abs=0.02)


@combinations(lambda case: case.task != "multiclass" and case.sampling != "base_rate", most=0.15)
def test_one_classifier_and_labels_without_a_delay_change_no_backtest(case):
    rows = case.rows(ROWS)
    n = len(rows["scores"])
    days = np.datetime64("2026-01-01") + np.random.default_rng(0).integers(12, size=n)
    given = rows | case.options | {"timestamps": days, "fit_until": "2026-01-06", "method": "platt"}
    plain = calibrant.backtest(**given)
    marked = calibrant.backtest(**given, label_timestamps=days, classifiers=["a"] * n)
    assert (marked.log_loss, len(marked.alarms)) == (plain.log_loss, len(plain.alarms))
