import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calibrant
from calibrant.errors import CalibrantWarning, InvalidInputError
from calibrant.sklearn import CalibratedClassifier, CalibratorTransformer
from harness.data import binary
from tests.support import codes


def priced(n, seed=0):
    """Dear items sell less than their score says, and the color does not matter."""
    rng = np.random.default_rng(seed)
    logits, price = rng.normal(-0.5, 1.2, n), rng.lognormal(3, 0.8, n)
    truth = expit(logits - (np.log(price) - 3))
    features = {"price": price, "color": rng.normal(size=n)}
    return expit(logits), rng.binomial(1, truth), features, truth


SCORES, LABELS, FEATURES, _ = priced(6_000)
FITTED = calibrant.fit(SCORES, LABELS, features=FEATURES)


def test_a_feature_that_matters_is_used_and_noise_is_left_out():
    scores, _, features, truth = priced(20_000, 1)
    assert np.abs(FITTED.apply(scores, features=features) - truth).mean() < 0.02
    assert list(FITTED.export()["feature_map"]["terms"]) == ["price"]
    evaluation = FITTED.evaluation
    assert evaluation.calibrated.log_loss < 0.95 * evaluation.without_features.log_loss
    assert 'were left out: "color"' in evaluation.advice


def test_a_second_opinion_gains_as_much_as_logistic_regression():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, 22_000)
    first, second = truth + rng.normal(0, 1.5, (2, len(truth)))
    labels, both = rng.binomial(1, expit(truth)), np.column_stack([first, second])
    ours = calibrant.fit(expit(first[:2_000]), labels[:2_000], features={"b": second[:2_000]})
    peer = LogisticRegression().fit(both[:2_000], labels[:2_000]).predict_proba(both[2_000:])
    served = ours.apply(expit(first[2_000:]), features={"b": second[2_000:]})
    assert log_loss(labels[2_000:], served) < 1.005 * log_loss(labels[2_000:], peer)


def test_the_map_rises_with_the_score_and_is_flat_beyond_a_features_range():
    grid = np.linspace(0, 1, 200)
    at = [FITTED.apply(grid, features={"price": np.full(200, x)}) for x in (5, 1e6, 1e9)]
    assert (np.diff(at) >= 0).all()
    assert (at[1] == at[2]).all()


def test_rows_without_features_get_the_overall_map_and_one_warning():
    fresh = calibrant.load(FITTED.export())
    with pytest.warns(CalibrantWarning, match="price") as caught:
        answers = [fresh.apply([0.3]), fresh.apply([0.3])]
    assert len(caught) == 1
    nulls = fresh.apply([0.3], features={"price": [None], "color": [None]})
    assert answers[0] == nulls == calibrant.fit(SCORES, LABELS).apply([0.3])


def test_the_order_of_rows_and_counts_change_nothing():
    order = np.random.default_rng(0).permutation(len(SCORES))
    shuffled = {name: column[order] for name, column in FEATURES.items()}
    again = calibrant.fit(SCORES[order], LABELS[order], features=shuffled)
    expected = FITTED.apply(SCORES, features=FEATURES)
    assert again.apply(SCORES, features=FEATURES) == pytest.approx(expected, abs=1e-9)
    counted = calibrant.fit(SCORES, counts=np.ones(6_000), positives=LABELS, features=FEATURES)
    assert counted.apply(SCORES, features=FEATURES) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("with_nulls", [False, True])
@pytest.mark.parametrize("as_logs", [False, True])
def test_every_export_agrees_beside_segments(with_nulls, as_logs):
    duckdb = pytest.importorskip("duckdb")
    frame = pd.DataFrame(FEATURES | {"shop": np.where(np.arange(6_000) % 2, "a", "b")})
    frame["score"] = expit(logit(SCORES) + (frame.shop == "a"))
    frame["score"] = np.log(frame.score) if as_logs else frame.score
    blanked = frame.assign(price=frame.price.where(frame.index % 7 > 0))
    given = blanked if with_nulls else frame
    fitted = calibrant.fit(
        given.score,
        LABELS,
        features=given[["price", "color"]],
        segments=given[["shop"]],
        score_type="logprob" if as_logs else "probability",
        target_rate=0.3,
    )
    rows = blanked[:500]
    expected = fitted.apply(rows.score, features=rows[["price", "color"]], segments=rows[["shop"]])
    whole = fitted.apply(given.score, features=given[["price", "color"]], segments=given[["shop"]])
    assert whole.mean() == pytest.approx(0.3)
    connection = duckdb.connect().register("rows", rows)
    in_sql = connection.execute(f"SELECT {fitted.to_sql(dialect='duckdb')} FROM rows").fetchall()
    inputs = {name: rows[name].to_numpy() for name in ("price", "color", "shop")}
    session = onnxruntime.InferenceSession(fitted.to_onnx())
    (in_onnx,) = session.run(None, inputs | {"scores": rows.score.to_numpy()})
    transformed = CalibratorTransformer(fitted.export()).transform(rows)
    for answers in (in_sql, in_onnx, transformed):
        assert np.ravel(answers) == pytest.approx(expected, abs=1e-9)


def test_a_report_shows_a_features_ranges():
    found = calibrant.report(SCORES, LABELS, features={"price": FEATURES["price"]})
    assert {"price=under 12", "price=35 or more"} <= set(found.miscalibrated_segments)
    scores, labels, features, _ = priced(6_000, 2)
    after = calibrant.report(scores, labels, features=features, calibrator=FITTED)
    assert (len(after.segments), after.miscalibrated_segments) == (8, [])


def test_a_classifiers_own_columns_can_be_features():
    frame = pd.DataFrame({"z": logit(SCORES), "price": FEATURES["price"]})
    plain, wrapped = (
        CalibratedClassifier(LogisticRegression(), features=names).fit(frame, LABELS)
        for names in (None, ["price"])
    )
    assert log_loss(LABELS, wrapped.predict_proba(frame)) < log_loss(
        LABELS, plain.predict_proba(frame)
    )


def test_a_feature_that_gives_the_label_away_is_named():
    leak = LABELS + np.random.default_rng(0).normal(0, 0.1, len(LABELS))
    assert "leaking_feature" in codes(calibrant.fit(SCORES, LABELS, features={"refund": leak}))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"segments": {"price": FEATURES["price"].round(2)}}, "features"),
        ({"features": FEATURES["price"]}, "named columns"),
        ({"features": {"price": ["dear"] * 6_000}}, r"features\[0\]\[0\]"),
        ({"features": {"price": [1.0]}}, "length"),
        ({"features": FEATURES, "segments": {"Price": LABELS}}, "both a segment and a feature"),
    ],
)
def test_a_refusal_names_the_cause(given, cause):
    with pytest.raises(InvalidInputError, match=cause):
        calibrant.fit(SCORES, LABELS, **given)


def test_a_misspelled_feature_is_refused():
    with pytest.raises(InvalidInputError, match="misspelled"):
        FITTED.apply([0.5], features={"prize": [3]})


def test_only_an_export_that_needs_it_is_in_format_4():
    plain = calibrant.fit(*binary(300)).export()
    assert (plain["format_version"], FITTED.export()["format_version"]) == (3, 4)
    assert not any("feature" in name for name in (*plain, *plain["evaluation"]))
