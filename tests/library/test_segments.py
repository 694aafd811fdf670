import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import calibrant
from calibrant.errors import InvalidInputError, TooLargeError
from calibrant.sklearn import CalibratedClassifier
from harness.data import binary, draw_classes, multiclass
from harness.segmented import generated, segment_columns

SHIFTS = {"BR": 0.6, "DE": -0.9, "US": 0.0}


def countries(n, seed=0):
    rng, scores = np.random.default_rng((seed, 1)), binary(n, seed)[0]
    frame = pd.DataFrame(
        {"country": rng.choice(list(SHIFTS), n), "device": rng.choice(["ios", "web"], n)}
    )
    return scores, rng.binomial(1, expit(logit(scores) + frame.country.map(SHIFTS))), frame


SCORES, LABELS, FRAME = countries(20_000)
FITTED = calibrant.fit(SCORES, LABELS, segments=FRAME)
EACH = {"country": list(SHIFTS), "device": ["ios"] * 3}


@pytest.mark.parametrize(
    ("score_type", "form"),
    [("probability", np.asarray), ("logit", logit), ("raw", lambda p: 600 - 50 * logit(p))],
)
def test_each_segment_gets_its_true_probability(score_type, form):
    fitted = calibrant.fit(form(SCORES), LABELS, segments=FRAME, score_type=score_type)
    answers = fitted.apply(form(np.full(3, 0.5)), segments=EACH)
    np.testing.assert_allclose(answers, expit(list(SHIFTS.values())), atol=0.025)
    assert "The segments help" in fitted.evaluation.advice
    assert fitted.evaluation.calibrated.log_loss < fitted.evaluation.without_segments.log_loss
    assert [effect.value for effect in fitted.segment_effects[:2]] == ["DE", "BR"]


def test_rows_that_were_resampled_give_the_same_segments():
    kept = (LABELS == 1) | (np.arange(len(LABELS)) % 2 == 0)
    fitted = calibrant.fit(
        SCORES[kept], LABELS[kept], segments=FRAME[kept], base_rate=LABELS.mean()
    )
    answers = fitted.apply([0.5] * 3, segments=EACH)
    np.testing.assert_allclose(answers, expit(list(SHIFTS.values())), atol=0.03)


def test_a_tiny_segment_borrows_from_the_rest():
    frame = FRAME.copy()
    frame.loc[np.flatnonzero((LABELS == 1) & (SCORES > 0.5))[:3], "country"] = "IS"
    fitted = calibrant.fit(SCORES, LABELS, segments=frame[["country"]])
    assert 0.5 < fitted.apply([0.5], segments={"country": ["IS"]})[0] < 0.7


def test_columns_without_an_effect_are_nearly_always_dropped():
    dropped = 0
    for seed in range(8):
        rows = generated(2_000, seed, (30, 4), 0)
        fitted = calibrant.fit(rows.score, rows.label, segments=segment_columns(rows))
        answers = fitted.apply(rows.score, segments=segment_columns(rows))
        dropped += (answers == fitted.apply(rows.score)).all()
        assert "segments earned" not in fitted.evaluation.advice
    assert dropped >= 6


def test_the_map_rises_within_every_segment():
    scores, labels, frame = countries(5_000)
    labels = np.where(frame.country == "DE", 1 - labels, labels)
    fitted, grid = calibrant.fit(scores, labels, segments=frame), np.linspace(0, 1, 500)
    for country in SHIFTS:
        answers = fitted.apply(grid, segments={"country": [country] * 500})
        assert (np.diff(answers) >= 0).all()
        assert answers[-1] - answers[0] > (0.001 if country == "DE" else 0.5)


def test_unseen_null_and_missing_values_have_no_effect_and_a_misspelled_column_is_refused():
    overall = FITTED.apply([0.3] * 2)
    for segments in ({"country": ["??", None]}, {"device": ["tv", None]}):
        np.testing.assert_array_equal(FITTED.apply([0.3] * 2, segments=segments), overall)
    with pytest.raises(InvalidInputError, match=r'"contry".*"country"'):
        FITTED.apply([0.3], segments={"contry": ["BR"], "device": ["ios"]})


def test_the_order_of_rows_and_an_export_change_nothing():
    backwards = calibrant.fit(SCORES[::-1], LABELS[::-1], segments=FRAME[::-1])
    np.testing.assert_array_equal(
        calibrant.load(backwards.export()).apply(SCORES, segments=FRAME),
        FITTED.apply(SCORES, segments=FRAME),
    )


def test_many_classes_get_a_temperature_for_each_segment():
    logits, sharp = multiclass(12_000, 4)[0], np.arange(12_000) % 2 == 0
    truth = softmax(logits * np.where(sharp, 1.5, 0.5)[:, None], axis=1)
    labels, segments = draw_classes(truth, np.random.default_rng(1)), np.where(sharp, "a", "b")
    fitted = calibrant.fit(logits, labels, score_type="logit", segments=segments)
    answers = fitted.apply(logits, segments=segments)
    assert log_loss(labels, answers) < 1.01 * log_loss(labels, truth)
    assert log_loss(labels, fitted.apply(logits)) > 1.05 * log_loss(labels, truth)


def test_a_report_ranks_and_names_the_segments_that_are_off():
    scores, labels, frame = countries(20_000, 1)
    before = calibrant.report(scores, labels, segments=frame)
    assert before.miscalibrated_segments == ["country=DE", "country=BR"]
    assert "country=DE" in before.advice
    after = calibrant.report(scores, labels, segments=frame, calibrator=FITTED)
    assert after.miscalibrated_segments == []
    assert set(calibrant.report(scores, labels, segments=frame.country).segments) == set(SHIFTS)


@pytest.mark.parametrize("pair", [("BR", "br"), ("BR", "BR "), ("S\xe3o", "Sa\u0303o")])
def test_spellings_of_one_value_are_one_segment(pair):
    (segment,) = calibrant.report(*binary(400), segments=np.resize(pair, 400)).segments.values()
    assert segment.n == 400


def test_ids_and_too_many_columns_are_refused():
    with pytest.raises(InvalidInputError, match="ID"):
        calibrant.fit(*binary(3_000), segments={"user": np.arange(3_000)})
    with pytest.raises(TooLargeError, match="segment columns"):
        calibrant.fit(*binary(50), segments={f"c{k}": ["a"] * 50 for k in range(17)})


def test_the_scikit_learn_wrapper_takes_segments():
    features = pd.DataFrame({"x": logit(SCORES), "country": FRAME.country})
    classifier = make_pipeline(
        make_column_transformer(("passthrough", ["x"])), LogisticRegression()
    )
    wrapper = CalibratedClassifier(classifier.fit(features, LABELS), segments=["country"])
    each = pd.DataFrame({"x": 0.0, "country": list(SHIFTS)})
    answers = wrapper.fit(features, LABELS).predict_proba(each)[:, 1]
    np.testing.assert_allclose(answers, expit(list(SHIFTS.values())), atol=0.025)


def test_a_shift_that_comes_from_a_bend_has_an_interval():
    rng = np.random.default_rng(0)
    logits, bent = rng.normal(0, 1.5, 20_000), rng.choice([-1, 1], 20_000)
    labels = rng.random(20_000) < expit(logits + 0.6 * bent * (np.abs(logits) - 0.87))
    effects = calibrant.fit(expit(logits), labels, segments=bent, method="platt").segment_effects
    for effect in effects:
        low, high = effect.interval
        assert low + 0.01 < effect.shift < high - 0.01
    assert sorted(effect.shift for effect in effects) == pytest.approx([-0.52, 0.52], abs=0.12)


def test_copies_within_a_group_do_not_narrow_a_segments_interval():
    rng = np.random.default_rng(0)
    logits, shops = rng.normal(0, 1, 3_000), np.arange(3_000) % 6
    labels = rng.binomial(1, expit(logits + np.linspace(-0.6, 0.6, 6)[shops]))

    def widths(rows):
        fitted = calibrant.fit(
            expit(logits[rows]), labels[rows], segments=shops[rows], groups=rows, method="platt"
        )
        return [np.ptp(effect.interval) for effect in fitted.segment_effects]

    once, ten_times = (widths(np.arange(3_000).repeat(copies)) for copies in (1, 10))
    assert len(once) == 6
    assert ten_times == pytest.approx(once, rel=0.1)


def test_each_pair_of_values_is_served_its_own_effect():
    rng = np.random.default_rng(0)
    shifts = np.array([[1, -1, 0], [0, 1, -1], [-1, 0, 1]])  # neither column matters alone
    logits, (shops, devices) = rng.normal(0, 1, 27_000), rng.integers(3, size=(2, 27_000))
    labels = rng.binomial(1, expit(logits + shifts[shops, devices]))
    calibrator = calibrant.fit(expit(logits), labels, segments={"shop": shops, "device": devices})
    shops, devices = np.divmod(np.arange(9), 3)
    served = calibrator.apply(np.full(9, 0.5), segments={"shop": shops, "device": devices})
    assert served == pytest.approx(expit(shifts.ravel()), abs=0.03)
