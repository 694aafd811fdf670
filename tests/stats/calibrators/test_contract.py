"""Every method against every awkward data set."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import calibrant
from calibrant.errors import InvalidInputError
from calibrant.stats.calibrators import METHODS
from harness.data import binary, multiclass
from tests.support import codes

ALL = ["auto", *METHODS]
BINARY = [name for name in ALL if not name.startswith("biased_")]
RAW = ["auto", "platt", "sigmoid", "beta", "isotonic", "centered_isotonic", "histogram"]
MULTICLASS = [name for name in ALL if name not in ("intercept", "platt", "sigmoid", "beta")]

P, Y = binary(300, scale=2, shift=0.5)
Z = np.log(P / (1 - P))
LOGITS, CLASSES = multiclass(200, 4, scale=2)
WILD = np.array([-1e100, -1e9, -745, -40, -1, 0, 5e-324, 1, 40, 745, 1e9, 1e100])
CASES = {
    "distorted": (P, Y, "probability"),
    "two rows": ([0.2, 0.8], [0, 1], "probability"),
    "two rows, reversed": ([0.8, 0.2], [0, 1], "probability"),
    "exact 0 and 1": (np.round(P * 3) / 3, Y, "probability"),
    "only 0 and 1": (np.round(P), Y, "probability"),
    "all equal": (np.full(300, 0.7), Y, "probability"),
    "all 0": (np.zeros(300), Y, "probability"),
    "separated": (P, P > 0.5, "probability"),
    "falling": (1 - P, Y, "probability"),
    "one positive": (P, np.arange(300) == 7, "probability"),
    "vanishing": (expit(Z * 150 - 300), Y, "probability"),
    "logits": (Z, Y, "logit"),
    "huge logits": (Z * 1e6, Y, "logit"),
    "an outlier": (np.append(Z[1:], -1e30), Y, "logit"),
    "grades": (np.ceil(P * 10), Y, "raw"),
    "falling credit scores": (600 - 40 * Z, Y, "raw"),
    "equal raw scores": (np.full(300, 1e8), Y, "raw"),
    "4 classes": (softmax(LOGITS, axis=1), CLASSES, "probability"),
    "one-hot scores": (np.eye(4)[LOGITS.argmax(axis=1)], CLASSES, "probability"),
    "4-class logits": (LOGITS, CLASSES, "logit"),
    "a class without labels": (LOGITS, CLASSES % 3, "logit"),
    "a class with one label": (LOGITS, np.append(CLASSES[1:] % 3, 3), "logit"),
    "a masked class": (np.where(np.arange(4) == 3, -1e30, LOGITS), CLASSES % 3, "logit"),
    "4 classes, always right": (LOGITS, LOGITS.argmax(axis=1), "logit"),
    "4 classes, always wrong": (LOGITS, LOGITS.argmin(axis=1), "logit"),
    "4 classes, all equal": (np.zeros((200, 4)), CLASSES, "logit"),
    "denormal margins": (np.eye(3)[[1, 0, 2]] * 5e-324, [1, 0, 0], "logit"),
    "4 classes, two rows": (LOGITS[:2], [0, 1], "logit"),
}


def methods_for(scores, score_type):
    return MULTICLASS if np.ndim(scores) == 2 else RAW if score_type == "raw" else BINARY


def probes_for(scores, score_type):
    """The rows themselves, and others far outside them."""
    if np.ndim(scores) == 1:
        extra = (
            np.append(expit(WILD), np.linspace(0, 1, 600)) if score_type == "probability" else WILD
        )
        return np.sort(np.append(scores, extra))
    k = np.shape(scores)[1]
    wild = np.random.default_rng(0).choice(WILD, (600, k))
    return np.vstack([scores, softmax(wild, axis=1) if score_type == "probability" else wild])


def check_contract(calibrator, probes):
    answers = calibrator.apply(probes)
    assert answers.shape == probes.shape
    assert ((answers > 0) & (answers < 1)).all()
    if probes.ndim == 2:
        np.testing.assert_allclose(answers.sum(axis=1), 1, atol=1e-12)
    elif calibrator.method != "histogram":
        steps = np.diff(answers)
        may_fall = calibrator.score_type == "raw" or calibrator.method == "sigmoid"
        assert steps.min() >= -1e-15 or (may_fall and steps.max() <= 1e-15)

    one_by_one = [calibrator.apply(probes[row : row + 1])[0] for row in range(0, len(probes), 41)]
    np.testing.assert_array_equal(one_by_one, answers[::41])
    np.testing.assert_array_equal(calibrator.apply(probes[::-1]), answers[::-1])
    loaded = calibrant.load(json.loads(json.dumps(calibrator.export(), allow_nan=False)))
    np.testing.assert_array_equal(loaded.apply(probes), answers)


@pytest.mark.parametrize(
    ("case", "method"),
    [(case, method) for case, (s, _, kind) in CASES.items() for method in methods_for(s, kind)],
)
def test_answers_are_finite_monotone_batch_independent_and_exportable(case, method):
    scores, labels, score_type = CASES[case]
    calibrator = calibrant.fit(scores, labels, method=method, score_type=score_type)
    check_contract(calibrator, probes_for(scores, score_type))


@settings(max_examples=250)
@given(st.data())
def test_the_contract_holds_on_any_valid_rows(data):
    score_type = data.draw(st.sampled_from(["probability", "logit", "raw"]))
    k = 2 if score_type == "raw" else data.draw(st.sampled_from([2, 2, 3]))
    number = st.floats(0, 1) if (score_type, k) == ("probability", 2) else st.floats(-1e100, 1e100)
    score = number if k == 2 else st.tuples(number, number, number)
    row = st.tuples(score, st.integers(0, k - 1), st.floats(1e-300, 1e300))
    scores, labels, weights = map(
        np.array, zip(*data.draw(st.lists(row, min_size=2, max_size=30)), strict=True)
    )
    labels[:2] = 0, 1
    if (score_type, k) == ("probability", 3):
        scores = softmax(scores, axis=1)
    options = {"score_type": score_type, "weights": data.draw(st.sampled_from([None, weights]))}
    method = data.draw(st.sampled_from(methods_for(scores, score_type)))
    calibrator = calibrant.fit(scores, labels, method=method, **options)
    check_contract(calibrator, probes_for(scores, score_type))
    assert calibrant.report(scores, labels, calibrator=calibrator, **options).calibrated.brier <= 2


@pytest.mark.parametrize("method", BINARY)
class TestEveryBinaryMethod:
    def test_row_order_does_not_matter(self, method):
        tied, order = np.round(P, 1), np.random.default_rng(1).permutation(300)
        one, other = (
            calibrant.fit(tied[rows], Y[rows], method=method).export() for rows in (order, ...)
        )
        assert one | {"created_at": 0} == other | {"created_at": 0}

    def test_only_the_ratios_of_weights_matter(self, method):
        weights = np.random.default_rng(1).dirichlet(np.ones(300))
        one, other = (
            calibrant.fit(P, Y, method=method, weights=w).apply(P) for w in (weights, 300 * weights)
        )
        np.testing.assert_allclose(one, other, atol=2e-6)

    def test_one_row_may_outweigh_all_others(self, method):
        weights = np.append(1e20, np.ones(19))
        check_contract(calibrant.fit(P[:20], Y[:20], method=method, weights=weights), np.sort(P))

    def test_a_row_of_no_weight_is_no_row(self, method):
        weighted = calibrant.fit(P, Y, method=method, weights=1.0 * (np.arange(300) < 200))
        np.testing.assert_array_equal(
            weighted.apply(P), calibrant.fit(P[:200], Y[:200], method=method).apply(P)
        )

    def test_two_columns_are_the_flat_form(self, method):
        columns = np.column_stack([1 - P, P])
        flat = calibrant.fit(P, Y, method=method).apply(P)
        answers = calibrant.fit(columns, Y, method=method).apply(columns)
        np.testing.assert_array_equal(answers, np.column_stack([1 - flat, flat]))

    def test_single_precision_and_pickles_change_nothing(self, method):
        single = P.astype(np.float32)
        calibrator = pickle.loads(
            pickle.dumps(calibrant.fit(single, Y.astype(bool), method=method))
        )
        expected = calibrant.fit(single.tolist(), Y.tolist(), method=method).apply(P)
        np.testing.assert_array_equal(calibrator.apply(P), expected)

    def test_one_class_is_refused(self, method):
        with pytest.raises(InvalidInputError, match="one class"):
            calibrant.fit(P, np.ones(300), method=method)


@pytest.mark.parametrize("method", RAW)
class TestEveryMethodOnRawScores:
    def test_equal_scores_give_the_base_rate(self, method):
        calibrator = calibrant.fit(np.full(300, 0.7), Y, method=method, score_type="raw")
        assert calibrator.apply([0.7])[0] == pytest.approx(Y.mean(), abs=0.002)

    @pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1, 1e8), (-1, 0)])
    def test_units_and_direction_do_not_matter(self, method, scale, offset):
        grid = np.round(Z * 2**16) / 2**16  # exact beside 1e8 too
        plain, moved = (
            calibrant.fit(s, Y, method=method, score_type="raw").apply(s)
            for s in (grid, grid * scale + offset)
        )
        # Reversed rows fall into other folds and other equal-mass bins.
        loose = scale < 0 and method in ("auto", "histogram")
        np.testing.assert_allclose(moved, plain, atol=0.05 if loose else 2e-6)

    def test_a_base_rate_moves_the_map(self, method):
        scores, labels = binary(20_000, mean=0)
        calibrator = calibrant.fit(scores, labels, method=method, base_rate=0.01)
        assert calibrator.apply([0.5])[0] == pytest.approx(0.01, abs=0.004)
        assert calibrator.evaluation.verdict == "helps"


@pytest.mark.parametrize("method", ["isotonic", "centered_isotonic", "histogram"])
def test_knot_maps_keep_their_end_values(method):
    calibrator = calibrant.fit(Z, Y, method=method, score_type="logit")
    np.testing.assert_array_equal(
        calibrator.apply([-1e9, 1e9]), calibrator.apply([Z.min(), Z.max()])
    )


@pytest.mark.parametrize("method", MULTICLASS)
def test_a_class_without_labels_keeps_its_column_and_warns(method):
    calibrator = calibrant.fit(LOGITS, CLASSES % 3, method=method, score_type="logit")
    assert calibrator.classes == [0, 1, 2, 3]
    assert "class_without_labels" in codes(calibrator)


@pytest.mark.parametrize(
    ("scores", "score_type", "method"),
    [
        (Z, "raw", "identity"),
        (Z, "raw", "temperature"),
        (LOGITS, "logit", "platt"),
        (P, "probability", "isotonik"),
    ],
)
def test_an_unsuitable_method_is_refused_with_those_that_suit(scores, score_type, method):
    with pytest.raises(InvalidInputError, match=f'method is "{method}", but .* take auto, '):
        calibrant.fit(scores, Y[: len(scores)], method=method, score_type=score_type)
