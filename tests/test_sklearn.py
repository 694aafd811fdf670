import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_blobs, make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import estimator_checks_generator

import calibrant
from calibrant.sklearn import CalibratedClassifier, CalibratorTransformer
from harness.data import binary

X, Y = make_classification(900, flip_y=0.2, random_state=0)
NAMES = np.array(["no", "yes"])[Y]
# Weights are ratios here, not counts of rows; and the array API is not supported.
CHECKS = [
    pytest.param(estimator, check, id=check.func.__name__)
    for estimator, check in estimator_checks_generator(
        CalibratedClassifier(LogisticRegression(), cv=2)
    )
    if not any(name in check.func.__name__ for name in ("sample_weight_equivalence", "array_api"))
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_the_estimator_checks_that_apply(estimator, check):
    check(estimator)


@pytest.mark.parametrize("base", [GaussianNB(), LogisticRegression()])
def test_a_fitted_classifier_is_left_alone_and_calibrated_as_scikit_learn_would(base):
    base.fit(X[:400], NAMES[:400])
    before = base.predict_proba(X)
    ours = CalibratedClassifier(base, method="sigmoid").fit(X[400:], NAMES[400:])
    theirs = CalibratedClassifierCV(FrozenEstimator(base)).fit(X[400:], NAMES[400:])
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_array_equal(base.predict_proba(X), before)


def test_a_frozen_classifier_survives_clone():
    base = GaussianNB().fit(X[:400], Y[:400])
    one, other = (
        c.fit(X[400:], Y[400:])
        for c in (CalibratedClassifier(base), clone(CalibratedClassifier(FrozenEstimator(base))))
    )
    np.testing.assert_array_equal(one.predict_proba(X), other.predict_proba(X))


def test_a_class_that_the_classifier_lacks_is_refused():
    with pytest.raises(ValueError, match=r"y\[0\] is 7"):
        CalibratedClassifier(GaussianNB().fit(X, Y)).fit(X, np.append(7, Y[1:]))


def test_the_transformer_works_in_a_pickled_pipeline():
    scores, labels = binary(300, scale=2)
    calibrator = calibrant.fit(scores, labels)
    pipeline = pickle.loads(
        pickle.dumps(make_pipeline(clone(CalibratorTransformer(calibrator.export()))))
    )
    np.testing.assert_array_equal(
        pipeline.transform(scores[:, None])[:, 0], calibrator.apply(scores)
    )


@pytest.mark.parametrize("k", [3, 4])
@pytest.mark.parametrize("fitted", [False, True])
def test_one_vs_one_margins_become_one_score_a_class(k, fitted):
    rows, labels = make_blobs(600, centers=k, cluster_std=1.5, random_state=1)
    base = SVC(decision_function_shape="ovo")
    base = make_pipeline(base).fit(rows[:150], labels[:150]) if fitted else base
    ours = CalibratedClassifier(base, method="temperature").fit(rows[150:300], labels[150:300])
    assert ours.predict_proba(rows[300:]).shape == (300, k)
    assert (
        ours.score(rows[300:], labels[300:])
        > ours.estimator_.score(rows[300:], labels[300:]) - 0.02
    )


@pytest.mark.filterwarnings("ignore:The least populated", "ignore:The estimator takes no")
@pytest.mark.parametrize(
    ("base", "cv", "labels", "arguments", "rows"),
    [
        (LogisticRegression(), 5, np.append(2, Y[1:]), {}, 899),
        (GaussianNB(), 5, np.append(2, Y[1:]), {}, 899),
        (make_pipeline(GaussianNB()), 5, Y, {"sample_weight": 1 + Y}, 900),
        (make_pipeline(GaussianNB()), 5, Y, {"gaussiannb__sample_weight": 1 + Y}, 900),
        (GaussianNB(), GroupKFold(3), Y, {"groups": np.arange(900) // 9}, 900),
        (GaussianNB(), 3, Y, {"groups": np.arange(900) // 9}, 900),
        (GaussianNB(), TimeSeriesSplit(5), Y, {}, 750),
    ],
)
def test_what_scikit_learns_own_wrapper_accepts(base, cv, labels, arguments, rows):
    ours = CalibratedClassifier(base, method="temperature", cv=cv).fit(X, labels, **arguments)
    assert (ours.calibrator_.n, ours.score(X, labels) > 0.7) == (rows, True)


def test_the_transformer_names_its_output():
    transformer = CalibratorTransformer(calibrant.fit(*binary(300)).export())
    frame = transformer.set_output(transform="pandas").fit_transform([[0.3, 0.7]])
    assert list(frame) == ["probability_0", "probability_1"]
    assert list(pickle.loads(pickle.dumps(transformer)).transform([[0.7]])) == ["probability"]


def routed_cases():
    def plain():
        return LogisticRegression()

    weighted = make_pipeline(
        StandardScaler().set_fit_request(sample_weight=True),
        plain().set_fit_request(sample_weight=True),
    )
    return {
        "declined": (plain().set_fit_request(sample_weight=False), "sample_weight", False),
        "alias": (plain().set_fit_request(sample_weight="w"), "w", True),
        "inner pipeline": (weighted, "sample_weight", True),
    }


@pytest.mark.parametrize("case", ["declined", "alias", "inner pipeline"])
def test_weights_go_where_metadata_routing_sends_them(case):
    X, y = make_classification(300, random_state=0)
    with config_context(enable_metadata_routing=True):
        estimator, name, is_weighted = routed_cases()[case]
        fitted = CalibratedClassifier(estimator, method="platt").fit(X, y, **{name: 1 + 9.0 * y})
        weights = {"sample_weight": 1 + 9.0 * y} if is_weighted else {}
        alone = clone(estimator).fit(X, y, **weights)
    margins = fitted.estimator_.decision_function(X)
    np.testing.assert_allclose(margins, alone.decision_function(X))
    assert (margins.mean() > 1) == is_weighted


def test_groups_reach_the_splitter_through_a_pipeline():
    X, y = make_classification(300, random_state=0)
    with config_context(enable_metadata_routing=True):
        wrapper = CalibratedClassifier(LogisticRegression(), method="platt", cv=GroupKFold(3))
        make_pipeline(StandardScaler(), wrapper).fit(X, y, groups=np.arange(300) // 5)
    assert wrapper.calibrator_.export()["groups"] == 60


def test_a_segments_position_follows_its_column_in_a_reordered_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2_000), "shop": rng.integers(2, size=2_000)})
    labels = rng.normal(frame.x + 2 * frame.shop) > 1
    model = make_pipeline(ColumnTransformer([("x", "passthrough", ["x"])]), LogisticRegression())
    fitted = CalibratedClassifier(model, segments=[1]).fit(frame, labels)
    assert fitted.calibrator_.segment_effects
    expected = fitted.predict_proba(frame)
    np.testing.assert_array_equal(fitted.predict_proba(frame[["shop", "x"]]), expected)


@pytest.mark.parametrize("cv", [None, np.int64(4)])
def test_any_count_of_folds_keeps_groups_whole(cv):
    rng, groups = np.random.default_rng(0), np.tile(np.arange(100), 5)
    rows, labels = rng.normal(size=(100, 3))[groups], rng.integers(2, size=100)[groups]
    fitted = CalibratedClassifier(KNeighborsClassifier(1), cv=cv).fit(rows, labels, groups=groups)
    assert fitted.calibrator_.evaluation.raw.auc < 0.7  # a group's other rows would give it away
