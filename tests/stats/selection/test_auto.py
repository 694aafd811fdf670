import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss

import calibrant
from harness.data import binary, multiclass


def test_candidates_show_their_losses_and_weights():
    candidates = calibrant.fit(*binary(1_000, scale=2)).candidates
    losses, weights = np.array([(c.log_loss, c.weight) for c in candidates]).T
    expected = np.exp(-0.5 * 1_000 * (losses - losses.min()))
    assert weights == pytest.approx(expected / expected.sum(), abs=2e-3)
    assert "identity" in {c.method for c in candidates}
    assert "histogram" not in {c.method for c in candidates}


def test_a_blend_is_the_weighted_mean_of_its_candidates():
    for scores, labels in (binary(400, scale=2), multiclass(400, 3, scale=2)):
        auto = calibrant.fit(scores, labels, score_type="logit")
        parts = [
            c.weight
            * calibrant.fit(scores, labels, method=c.method, score_type="logit").apply(scores)
            for c in auto.candidates
        ]
        np.testing.assert_allclose(
            auto.apply(scores), sum(parts), atol=2e-3 if scores.ndim == 1 else 1e-6
        )


@pytest.mark.parametrize("n", [3_000, 60_000], ids=["exact", "condensed"])
def test_auto_follows_a_shape_that_no_curve_has(n):
    rng = np.random.default_rng(0)
    scores = rng.random(n)
    truth = np.where(scores < 0.5, 0.1 + 0.1 * scores, 0.7 + 0.2 * scores)
    answers = calibrant.fit(scores, rng.binomial(1, truth)).apply(scores)
    assert np.abs(answers - truth).mean() < 1.5 / np.sqrt(n)


def test_auto_stays_sharp_on_near_separable_rare_positives():
    rng, ours, theirs = np.random.default_rng(0), 0, 0
    for _ in range(5):
        labels = rng.random(104_000) < 0.02
        scores = rng.normal(np.where(labels, 8, -6), 2.4)
        fit, test = slice(4_000), slice(4_000, None)
        ours += log_loss(
            labels[test],
            calibrant.fit(scores[fit], labels[fit], score_type="logit").apply(scores[test]),
        )
        theirs += log_loss(
            labels[test],
            LogisticRegression()
            .fit(scores[fit, None], labels[fit])
            .predict_proba(scores[test, None]),
        )
    assert ours < 1.25 * theirs


@pytest.mark.parametrize("method", ["auto", "isotonic"])
def test_the_evaluation_does_not_flatter(method):
    fresh, optimism = binary(20_000, 99, scale=2), []
    for seed in range(25):
        scores, labels = binary(150, seed, scale=2)
        calibrator, truth = (
            calibrant.fit(scores, labels, method=method),
            expit(np.log(scores / (1 - scores)) / 2),
        )
        # Against the true probabilities on the same rows, which takes out most of the noise.
        held_out = calibrator.evaluation.calibrated.brier - brier_score_loss(labels, truth)
        best = brier_score_loss(fresh[1], expit(np.log(fresh[0] / (1 - fresh[0])) / 2))
        optimism.append(brier_score_loss(fresh[1], calibrator.apply(fresh[0])) - best - held_out)
    assert np.mean(optimism) < 2 * stats.sem(optimism)


@pytest.mark.parametrize(
    ("rows", "options", "verdict", "advice"),
    [
        (binary(3_000, scale=2.5), {}, "helps", "Use the calibrator"),
        (binary(20_000), {}, "no_clear_gain", "Keep the raw scores"),
        (binary(3_000), {"method": "histogram", "bins": 2}, "hurts", "Keep the raw scores"),
        (binary(60, scale=1.5), {"method": "platt"}, "no_clear_gain", "Collect more"),
        (binary(3_000), {"score_type": "raw"}, None, "Use the calibrator"),
    ],
)
def test_the_verdict_says_what_to_do(rows, options, verdict, advice):
    evaluation = calibrant.fit(*rows, **options).evaluation
    assert evaluation.verdict == verdict
    assert evaluation.advice.startswith(advice)


def test_the_verdict_is_a_paired_t_test():
    calibrator, (scores, labels) = calibrant.fit(*binary(1_000, scale=2)), binary(800, 1, scale=2)
    errors = np.abs([scores - labels, calibrator.apply(scores) - labels])
    report = calibrant.report(scores, labels, calibrator=calibrator)
    for interval, losses in (
        (report.log_loss_gain_interval, -np.log1p(-errors)),
        (report.brier_gain_interval, errors**2),
    ):
        assert interval == pytest.approx(tuple(stats.ttest_rel(*losses).confidence_interval()))


def test_a_sure_gain_that_is_too_small_to_matter_is_no_clear_gain():
    evaluation = calibrant.fit(*binary(400_000, shift=0.05), method="platt").evaluation
    assert evaluation.brier_gain_interval[0] > 0
    assert evaluation.verdict == "no_clear_gain"
