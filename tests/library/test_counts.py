import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass
from harness.engines import in_duckdb
from tests.support import codes


def figures(tree, path=""):
    if isinstance(tree, dict | list | tuple):
        for name, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from figures(value, f"{path}/{name}")
    elif not any(word in path for word in ("noise_floor", "p_value", "warnings", "advice")):
        yield path, tree


@settings(max_examples=20)
@given(
    st.integers(0, 1_000),
    st.sampled_from([2, 3]),
    st.sampled_from(["uniform", "quantile"]),
    st.booleans(),
)
def test_a_report_on_counts_is_that_on_the_repeated_rows(seed, k, strategy, weighted):
    rng = np.random.default_rng(seed)
    scores, labels = binary(150, seed) if k == 2 else multiclass(150, k, seed)
    counts, rows = rng.integers(0, 6, 150), {"scores": scores, "labels": labels}
    rows |= {"weights": rng.uniform(0.5, 2, 150)} if weighted else {}
    options = {"strategy": strategy, "score_type": "probability" if k == 2 else "logit"}
    counted = calibrant.report(**rows, counts=counts, **options)
    repeated = calibrant.report(**{n: c.repeat(counts, 0) for n, c in rows.items()}, **options)
    assert dict(figures(counted.model_dump())) == pytest.approx(
        dict(figures(repeated.model_dump())), abs=1e-9
    )


def test_buckets_of_a_hundred_million_impressions_get_their_true_rates():
    scores, counts = expit(np.linspace(-8, -2, 100)), np.full(100, 1_000_000)
    truth = expit(0.7 * logit(scores) - 1.5 + 0.3 * np.sin(logit(scores)))
    clicks = np.random.default_rng(0).binomial(counts, truth)
    fitted = calibrant.fit(scores, counts=counts, positives=clicks)
    assert (fitted.n, fitted.evaluation.verdict, codes(fitted)) == (10**8, "helps", set())
    np.testing.assert_allclose(fitted.apply(scores)[clicks > 1_000], truth[clicks > 1_000], 0.05)


@pytest.mark.parametrize("method", ["auto", "platt", "isotonic"])
def test_five_votes_an_item_are_fitted_to_their_rate(method):
    rng = np.random.default_rng(0)
    scores = expit(rng.normal(-2.3, 1.1, 400))
    votes = rng.binomial(5, scores)
    fitted = calibrant.fit(scores, counts=[5] * 400, positives=votes, method=method)
    assert fitted.apply(scores).mean() == pytest.approx(votes.mean() / 5, rel=0.04)
    assert fitted.evaluation.raw.observed_rate == pytest.approx(votes.mean() / 5)
    assert fitted.evaluation.verdict != "helps"


def test_a_summary_by_campaign_is_fitted_to_its_rate():
    rng = np.random.default_rng(0)
    scores = expit(rng.normal(-4.5, 1, 200_000))
    rows = pd.DataFrame({"score": scores, "label": rng.binomial(1, scores)})
    rows["campaign"] = rng.integers(50, size=len(rows))
    query = calibrant.summary_sql("rows", dialect="duckdb", segment_columns=["campaign"])
    table = in_duckdb(query, rows)
    fitted = calibrant.fit(
        table.score, counts=table["count"], positives=table.positives, segments=table[["campaign"]]
    )
    served = fitted.apply(rows.score, segments=rows[["campaign"]])
    assert served.mean() == pytest.approx(rows.label.mean(), rel=0.02)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"counts": [5, 1.5], "labels": [0, 1]}, r"counts\[1\]"),
        ({"counts": [5, -1], "labels": [0, 1]}, r"counts\[1\]"),
        ({"counts": [5, 2], "positives": [1, 3]}, r"positives\[1\]"),
        ({"positives": [1, 3]}, "counts"),
        ({"counts": [5, 2], "positives": [1, 1], "labels": [0, 1]}, "labels"),
        ({"counts": [0, 0], "labels": [0, 1]}, "count"),
        ({"counts": [5, 1e18], "labels": [0, 1]}, "count"),
    ],
)
def test_impossible_counts_are_refused(rows, cause):
    with pytest.raises(InvalidInputError, match=cause):
        calibrant.report([0.2, 0.7], **rows)


def test_votes_that_always_agree_get_the_interval_of_one_vote():
    scores, labels = binary(2_000)
    one = calibrant.report(scores, labels).raw.intervals
    nine = calibrant.report(scores, counts=np.full(2_000, 9), positives=9 * labels).raw.intervals
    for name in ("brier", "calibration_in_the_large"):
        assert np.ptp(getattr(nine, name)) == pytest.approx(np.ptp(getattr(one, name)), rel=0.25)


def test_a_class_is_scarce_by_its_predictions_and_not_by_its_rows():
    given = {"scores": [0.1, 0.4, 0.8], "counts": [1_000] * 3}
    assert "few_positives" not in codes(calibrant.report(**given, positives=[100, 400, 800]))
    assert "few_positives" in codes(calibrant.report(**given, positives=[1, 4, 8]))


def test_tied_rows_that_differ_only_in_weight_give_one_fit_in_any_order():
    scores, labels = binary(400, scale=2)
    rows = np.array([scores.round(1), labels, np.random.default_rng(0).exponential(size=400)])
    one, other = (
        calibrant.fit(s, y.astype(int), weights=w).evaluation.calibrated.log_loss
        for s, y, w in (rows, rows[:, ::-1])
    )
    assert one == pytest.approx(other, rel=1e-9)


def test_a_fit_remembers_the_rate_that_its_weights_and_counts_stand_for():
    """The activation check compares the next fit's rate with it."""
    rows = {"scores": [0.1, 0.4, 0.8], "counts": [8_000, 1_000, 500], "positives": [800, 400, 400]}
    export = calibrant.fit(**rows, weights=[1, 2, 0.5], method="platt").export()
    assert export["drift_reference"]["class_shares"][1] == pytest.approx(1_800 / 10_250)


def test_counts_that_vary_more_than_chance_get_the_intervals_of_their_groups():
    rng = np.random.default_rng(0)
    scores, counts = rng.uniform(0.1, 0.9, 1_000), np.full(1_000, 50)
    positives = rng.binomial(counts, rng.beta(6 * scores, 6 * (1 - scores)))
    found = calibrant.report(scores, counts=counts, positives=positives)
    told = calibrant.report(scores, counts=counts, positives=positives, groups=np.arange(1_000))
    assert "dispersed_counts" in codes(found)
    for name in ("brier", "log_loss"):
        widths = (np.ptp(getattr(report.raw.intervals, name)) for report in (found, told))
        assert next(widths) == pytest.approx(next(widths), rel=0.2)


def test_weights_hold_in_a_fit_that_is_large_enough_to_be_binned():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.05, 0.95, 30_000)
    labels, weights = rng.binomial(1, scores**2), np.where(scores > 0.5, 5, 1)
    fitted = calibrant.fit(scores, labels, weights=weights)
    probes = np.array([0.2, 0.4, 0.6, 0.8])
    assert fitted.apply(probes) == pytest.approx(probes**2, abs=0.015)
    expected = -np.average(np.log(np.where(labels, scores**2, 1 - scores**2)), weights=weights)
    assert fitted.evaluation.calibrated.log_loss == pytest.approx(expected, rel=0.002)
