"""The verdict and its advice, at every base rate."""

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss

import calibrant
from calibrant.text import conclusions, sentences
from calibrant.text.rates import percents
from harness.data import at_rate, binary
from tests.support import codes


@pytest.mark.parametrize("rate", [0.003, 0.1])
def test_overprediction_by_half_is_worth_repairing_at_any_rate(rate):
    scores, labels = at_rate(round(600 / rate), rate, over=1.5)
    evaluation = calibrant.fit(scores, labels).evaluation
    assert (evaluation.verdict, evaluation.advice[:18]) == ("helps", "Use the calibrator")
    assert evaluation.raw.predicted_over_observed == pytest.approx(scores.sum() / labels.sum())
    gain = log_loss(labels, scores) - evaluation.calibrated.log_loss
    assert evaluation.log_loss_gain == pytest.approx(gain)


def test_the_gains_are_weighted_as_scikit_learn_weighs_them():
    scores, labels = binary(3_000, 1, shift=0.5)
    calibrator, weights = calibrant.fit(*binary(3_000, shift=0.5)), 1 + 9 * scores
    report = calibrant.report(scores, labels, calibrator=calibrator, weights=weights)
    for gain, loss in ((report.log_loss_gain, log_loss), (report.brier_gain, brier_score_loss)):
        raw, calibrated = (
            loss(labels, p, sample_weight=weights) for p in (scores, calibrator.apply(scores))
        )
        assert gain == pytest.approx(raw - calibrated)


def test_one_wrong_certainty_does_not_decide_the_test():
    scores, labels = binary(2_000, shift=0.4)
    scores[0] = 1 - labels[0]
    assert calibrant.fit(scores, labels).evaluation.verdict == "helps"


def test_a_rare_class_that_happens_to_be_absent_proves_no_gain():
    scores, labels = at_rate(20_000, 0.01, over=2)
    fresh = np.sort(scores)[5_000:5_300]  # a quarter of a positive is due
    report = calibrant.report(fresh, np.zeros(300), calibrator=calibrant.fit(scores, labels))
    assert report.log_loss_gain_interval[0] > 0
    assert report.verdict == "no_clear_gain"


def test_advice_never_contradicts_a_status():
    seen = set()
    for fitted in (0, 0.25, 0.6, -0.6):
        calibrator = calibrant.fit(*binary(20_000, shift=fitted), method="platt")
        for seed, shift in enumerate(np.linspace(-0.6, 0.9, 16)):
            report = calibrant.report(*binary(2_000, seed + 1, shift=shift), calibrator=calibrator)
            assert not (report.raw.status == "miscalibrated" and "Keep the raw" in report.advice)
            assert not (report.calibrated.status == "miscalibrated" and "Use the" in report.advice)
            seen.add((report.raw.status, report.calibrated.status))
    assert len(seen) == 4


@pytest.mark.parametrize("score_type", ["raw", "probability"])
def test_pure_noise_is_called_so(score_type):
    scores, labels = binary(5_000, 1)[0], binary(5_000, 2)[1]
    calibrator = calibrant.fit(scores, labels, score_type=score_type)
    assert codes(calibrator) == {"no_signal"}
    assert "no signal" in calibrator.evaluation.advice
    report = calibrant.report(scores, labels, score_type=score_type)
    assert "no signal" in conclusions.of_report(report, str).text


def test_small_rates_are_told_apart():
    assert percents(0.00448, 0.00301) == ["0.45%", "0.30%"]
    assert percents(0.0000121, 0.0000124) == ["0.00121%", "0.00124%"]
    assert percents(0.5, 0.333) == ["50.0%", "33.3%"]
    assert (sentences.number(0.00121), sentences.number(0.25)) == ("0.00121", "0.2500")


@pytest.mark.parametrize("k", [10, 100])
def test_auto_keeps_up_with_temperature_on_few_rows_a_class(k):
    rng, losses = np.random.default_rng(0), np.zeros(2)

    def draw(n):
        labels = np.arange(n) % k
        return 6 * (3 * np.eye(k)[labels] + rng.normal(size=(n, k))), labels

    fresh = draw(3_000)
    for _ in range(6):
        rows = draw(100)
        for index, method in enumerate(("auto", "temperature")):
            answers = calibrant.fit(*rows, method=method, score_type="logit").apply(fresh[0])
            losses[index] += log_loss(fresh[1], answers)
    assert losses[0] < 1.015 * losses[1]
