"""A score that lies far out, such as the -9999 that stands for an absent token."""

import numpy as np
import pytest
from scipy.special import expit

import calibrant
from harness.data import binary

LOGITS = np.repeat([-2.0, 2.0], 100)
LABELS = np.concatenate([np.resize([1, 0, 0, 0], 100), np.resize([1, 1, 1, 0], 100)])
CURVES = ["auto", "platt", "sigmoid", "beta", "spline", "temperature", "vector", "matrix"]


def fit(more_logits, more_labels, **options):
    logits, labels = np.append(LOGITS, more_logits), np.append(LABELS, more_labels)
    return calibrant.fit(logits, labels, **{"score_type": "logit"} | options)


@pytest.mark.parametrize("method", [*CURVES, "centered_isotonic"])
@pytest.mark.parametrize(
    ("logits", "labels"),
    [
        ([-9999], [1]),
        ([-9999], [0]),
        ([-9999, 9999], [1, 0]),
        ([-40], [1]),
        ([-1e30, -100], [1, 1]),
    ],
)
def test_it_does_not_flatten_the_curve(method, logits, labels):
    answers = fit(logits, labels, method=method).apply([-2, 2])
    assert answers == pytest.approx([0.25, 0.75], abs=0.015)


@pytest.mark.parametrize("method", ["auto", "platt", "temperature"])
@pytest.mark.parametrize("rows", [100, 1_000])
def test_many_such_scores_are_served_their_own_rate(method, rows):
    fitted = fit([-9999] * rows, np.resize([1] + [0] * 19, rows), method=method)
    assert fitted.apply([-9999, -2, 2]) == pytest.approx([0.05, 0.25, 0.75], abs=0.01)
    assert fitted.evaluation.calibrated.log_loss < 0.5


def test_a_raw_score_is_extreme_by_the_spread_of_the_others():
    assert fit([-9999], [1], score_type="raw").apply([-2, 2]) == pytest.approx(
        [0.25, 0.75], abs=0.01
    )
    grades = calibrant.fit(
        [0, 1, 10] * 99, np.arange(297) % 9 // 4 > 0, score_type="raw", method="platt"
    )
    assert grades.export()["map"]["kind"] == "curve"


def test_one_tiny_probability_does_not_carry_the_exact_zeros_with_it():
    scores, labels = binary(3_000, mean=-2.5)
    votes = scores.round(1)
    first, second = (
        calibrant.fit(np.append(votes, last), np.append(labels, 0), method="platt").apply([0, 0.5])
        for last in (0, 1e-300)
    )
    assert second == pytest.approx(first, abs=1e-3)


@pytest.mark.parametrize("kind", ["logit", "probability"])
def test_a_sound_reports_slope_stays_at_one(kind):
    logits = np.random.default_rng(0).normal(0, 2, 2_000)
    labels = np.random.default_rng(1).binomial(1, expit(logits))
    scores, wild = (logits, -9999) if kind == "logit" else (expit(logits), 1e-300)
    sound = calibrant.report(scores, labels, score_type=kind).raw
    after = calibrant.report(np.append(scores, wild), np.append(labels, 1), score_type=kind).raw
    assert (after.slope, *after.intervals.slope) == pytest.approx(
        (sound.slope, *sound.intervals.slope)
    )
    assert after.slope == pytest.approx(1, abs=0.1)
