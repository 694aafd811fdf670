"""Each method against an independent answer."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calibrant
from harness.data import binary, multiclass
from harness.peers import ScikitLearn
from tests.support import codes

P, Y = binary(2_000, scale=1.8, shift=0.4)
FRESH = binary(500, 1, scale=1.8, shift=0.4)[0]
LOGITS, CLASSES = multiclass(600, 3, scale=2)
WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(2_000)) * 2_000


@pytest.mark.filterwarnings("ignore:Since FrozenEstimator")
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("score_type", ["probability", "logit"])
@pytest.mark.parametrize(
    ("method", "tolerance"), [("isotonic", 1e-12), ("sigmoid", 1e-6), ("temperature", 1e-6)]
)
def test_binary_methods_equal_scikit_learn(method, tolerance, score_type, weights):
    fit, fresh = (P, FRESH) if score_type == "probability" else (logit(P), logit(FRESH))
    expected = ScikitLearn(method, fit, Y, score_type, weights).apply(fresh)
    if method == "isotonic":
        expected = expected.clip(1 / 4_002, 1 - 1 / 4_002)
    ours = calibrant.fit(fit, Y, method=method, score_type=score_type, weights=weights)
    np.testing.assert_allclose(ours.apply(fresh), expected, atol=tolerance)


def test_isotonic_ties_vanishing_probabilities_as_scikit_learn_does():
    scores = expit(logit(P) * 20)
    expected = ScikitLearn("isotonic", scores, Y).apply(scores).clip(1 / 4_002, 1 - 1 / 4_002)
    np.testing.assert_allclose(
        calibrant.fit(scores, Y, method="isotonic").apply(scores), expected, atol=1e-9
    )


@pytest.mark.parametrize(("method", "tolerance"), [("temperature", 1e-6), ("isotonic", 2e-3)])
def test_multiclass_methods_equal_scikit_learn(method, tolerance):
    scores = softmax(LOGITS, axis=1)
    expected = ScikitLearn(method, scores, CLASSES).apply(scores)
    np.testing.assert_allclose(
        calibrant.fit(scores, CLASSES, method=method).apply(scores), expected, atol=tolerance
    )


@pytest.mark.parametrize(
    ("method", "features"),
    [
        ("platt", lambda p: logit(p)[:, None]),
        ("beta", lambda p: np.column_stack([np.log(p), -np.log1p(-p)])),
    ],
)
def test_platt_and_beta_are_logistic_regressions(method, features):
    regression = LogisticRegression(C=np.inf, tol=1e-10).fit(features(P), Y)
    expected = regression.predict_proba(features(FRESH))[:, 1]
    np.testing.assert_allclose(calibrant.fit(P, Y, method=method).apply(FRESH), expected, atol=2e-4)


def test_platt_leaves_calibrated_probabilities_alone():
    grid = np.linspace(0.01, 0.99, 50)
    np.testing.assert_allclose(
        calibrant.fit(*binary(50_000), method="platt").apply(grid), grid, atol=0.01
    )


def test_exact_zeros_do_not_dominate_a_fit():
    scores, labels = binary(5_000)
    votes = np.random.default_rng(0).binomial(20, scores) / 20
    answers = calibrant.fit(votes, labels, method="platt").apply([0.0, 0.8])
    assert answers == pytest.approx(
        [labels[votes == 0].mean(), labels[votes == 0.8].mean()], abs=0.04
    )


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("method", ["vector", "matrix"])
def test_matrix_scaling_minimizes_its_published_objective(method, k):
    logits, labels = multiclass(600, k, scale=2)
    logits, n = logits + np.arange(k), 600
    tempered = calibrant.fit(logits, labels, method="temperature", score_type="logit").apply(logits)
    u, mask = np.log((n * tempered + 1 / k) / (n + 1)), np.eye(k) if method == "vector" else 1

    def predict(x):
        return log_softmax(u @ (np.eye(k) + x[k:].reshape(k, k) * mask).T + x[:k], axis=1)

    def objective(x):
        d = x[k:].reshape(k, k)
        own, mixed = (np.diag(d) ** 2).sum(), (d**2).sum() - (np.diag(d) ** 2).sum()
        penalty = k / n * (x[:k] @ x[:k] + own) + k * (k - 1) / n * mixed
        return penalty - predict(x)[np.arange(n), labels].mean()

    expected = np.exp(predict(minimize(objective, np.zeros(k + k * k), tol=1e-9).x))
    ours = calibrant.fit(logits, labels, method=method, score_type="logit")
    np.testing.assert_allclose(ours.apply(logits), expected, atol=1e-4)


@pytest.mark.parametrize("strength", [1, 100])
def test_biased_temperature_recovers_a_known_distortion(strength):
    logits, labels = multiclass(20_000, 4)
    distorted = 2 * logits + strength * np.array([1, 0, -2, 0])
    ours = calibrant.fit(distorted, labels, method="biased_temperature", score_type="logit")
    np.testing.assert_allclose(ours.apply(distorted), softmax(logits, axis=1), atol=0.03)


def test_auto_mends_a_strong_bias_together_with_mixed_classes():
    logits, labels = multiclass(21_000, 4)
    distorted = logits @ (0.3 * np.eye(4) + 0.15 * np.eye(4, k=1)) + [4, 0, -3, 1]

    def excess_loss(method):
        fitted = calibrant.fit(distorted[:1_000], labels[:1_000], method=method, score_type="logit")
        best = log_loss(labels[1_000:], softmax(logits[1_000:], axis=1))
        return log_loss(labels[1_000:], fitted.apply(distorted[1_000:])) - best

    assert max(excess_loss("auto"), excess_loss("biased_matrix")) < 0.03
    assert min(excess_loss("matrix"), excess_loss("biased_temperature")) > 0.06


@pytest.mark.parametrize("labels", [CLASSES, LOGITS.argmin(axis=1)], ids=["sound", "reversed"])
def test_temperature_never_changes_the_predicted_class(labels):
    answers = calibrant.fit(LOGITS, labels, method="temperature", score_type="logit").apply(LOGITS)
    np.testing.assert_array_equal(answers.argmax(axis=1), LOGITS.argmax(axis=1))


def test_centered_isotonic_joins_the_centers_of_its_steps():
    # Steps: {1, 2} at 1/2, and {3, 4, 5} at 2/3.
    ours = calibrant.fit(
        [1, 2, 3, 4, 5], [1, 0, 1, 1, 0], method="centered_isotonic", score_type="logit"
    )
    assert ours.apply([1.5, 2.75, 4]) == pytest.approx([1 / 2, 7 / 12, 2 / 3])


def test_centered_isotonic_keeps_the_ranking_that_isotonic_loses():
    stepped, centered = (
        calibrant.fit(P[:300], Y[:300], method=m) for m in ("isotonic", "centered_isotonic")
    )
    assert (np.diff(centered.apply(np.sort(P[:300]))) > 0).all()
    assert "ranking_lost" in codes(stepped) - codes(centered)


def test_histogram_answers_each_bins_rate():
    scores, labels = np.arange(12) / 12, [0, 1, 0, 0, 1, 1, 1, 0, 0, 1, 0, 1]
    answers = calibrant.fit(scores, labels, method="histogram", bins=3).apply(
        [0, 0.33, 4 / 12, 0.66, 1]
    )
    assert answers.tolist() == [0.25, 0.25, 0.75, 0.75, 0.5]


def test_one_vs_rest_answers_a_distribution_where_every_map_is_near_zero():
    scores = np.repeat(np.eye(3) * 0.85 + 0.05, 20, axis=0)
    scores = np.vstack([scores, np.repeat(np.eye(3) * 0.1 + 0.3, 20, axis=0)])
    calibrator = calibrant.fit(scores, scores.argmax(axis=1), method="isotonic")
    assert calibrator.apply([[1 / 3] * 3])[0] == pytest.approx([1 / 3] * 3)
