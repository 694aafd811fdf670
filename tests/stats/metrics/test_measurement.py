import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import calibrant
from harness.data import binary, multiclass
from tests.stats.metrics.direct import decomposition, smooth_ece
from tests.support import codes

P, Y = binary(1_000, scale=1.5, shift=0.3)
W = np.random.default_rng(0).integers(0, 4, 1_000)


def figures(*rows, **options):
    return calibrant.report(*rows, **options).raw


def test_the_worked_example():
    found = figures([0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9], [0, 0, 1, 0, 1, 0, 1, 1])
    assert (found.brier, found.auc) == pytest.approx((0.175, 0.8125))
    assert list(dict(found.brier_decomposition).values()) == pytest.approx([0.05, 0.125, 0.25])
    assert found.smooth_ece == pytest.approx(0.0885, abs=0.002)


def test_one_falls_in_the_last_bin():
    assert figures([0.95, 1], [1, 0]).ece == pytest.approx(0.475)


def test_bins_are_closed_on_the_left():
    edges = np.linspace(0, 1, 11)[:-1]
    assert [row.lower for row in figures(edges, [0, 1] * 5).reliability] == edges.tolist()


def test_quantile_bins_never_split_a_tie():
    found = figures([0.9] * 4, [0, 0, 0, 1], strategy="quantile")
    assert (len(found.reliability), found.ece, found.mce) == pytest.approx((1, 0.65, 0.65))


def test_quantile_bins_hold_equal_counts():
    assert [row.count for row in figures(P, Y, strategy="quantile", bins=8).reliability] == [
        125
    ] * 8


def test_one_class_has_a_brier_score_and_no_auc():
    report = calibrant.report([0.2, 0.4], [0, 0])
    assert (report.raw.brier, report.raw.auc, report.raw.slope) == (pytest.approx(0.1), None, None)
    assert "undefined_figure" in codes(report)


def test_auc_comes_from_the_scores_as_given():
    assert figures([40, 50], [0, 1], score_type="logit").auc == 1


def test_raw_scores_have_only_an_auc():
    found = figures(P * 500, Y, score_type="raw", detail="summary").model_dump()
    assert {name for name, value in found.items() if value is not None} == {"auc"}


@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize("scores", [P, np.round(P, 1).clip(0.01, 0.99)], ids=["distinct", "tied"])
def test_binary_figures_equal_scikit_learns(scores, weights):
    found = figures(scores, Y, weights=weights)
    for ours, theirs in (
        (found.brier, metrics.brier_score_loss),
        (found.log_loss, metrics.log_loss),
        (found.auc, metrics.roc_auc_score),
    ):
        assert ours == pytest.approx(theirs(Y, scores, sample_weight=weights))
    line = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(scores)[:, None], Y, weights)
    assert (found.slope, found.intercept) == pytest.approx(
        (line.coef_.item(), line.intercept_.item()), abs=1e-6
    )
    assert dict(found.brier_decomposition) == pytest.approx(decomposition(scores, Y, weights))


def test_multiclass_figures_equal_scikit_learns_and_a_direct_count():
    logits, labels = multiclass(1_000, 5, scale=1.5)
    p, found = softmax(logits, axis=1), figures(logits, labels, score_type="logit", weights=W)
    assert found.brier == pytest.approx(metrics.brier_score_loss(labels, p, sample_weight=W))
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, p, sample_weight=W))
    assert found.auc == pytest.approx(
        metrics.roc_auc_score(labels, p, multi_class="ovr", sample_weight=W)
    )
    assert found.accuracy == pytest.approx(
        metrics.accuracy_score(labels, p.argmax(axis=1), sample_weight=W)
    )

    def ece(predicted, happened):
        return (
            np.abs(np.histogram(predicted, 10, (0, 1), weights=W * (happened - predicted))[0]).sum()
            / W.sum()
        )

    assert found.ece == pytest.approx(ece(p.max(axis=1), p.argmax(axis=1) == labels))
    assert found.classwise_ece == pytest.approx(
        np.mean([ece(p[:, k], labels == k) for k in range(5)])
    )


def test_kernel_errors_equal_their_formulas():
    found, residuals = figures(P, Y), (Y - P) / len(P)
    assert found.mmce == pytest.approx(
        np.sqrt(residuals @ np.exp(-np.abs(P[:, None] - P) / 0.4) @ residuals)
    )
    assert found.smooth_ece == pytest.approx(smooth_ece(P, Y), abs=1e-4)


@given(
    st.lists(
        st.tuples(st.integers(0, 20), st.booleans(), st.integers(1, 3)), min_size=1, max_size=40
    )
)
def test_weight_two_equals_the_row_twice(table):
    twentieths, labels, weights = np.array(table).T
    weighted = figures(twentieths / 20, labels, weights=weights / 7)
    repeated = figures((twentieths / 20).repeat(weights), labels.repeat(weights))
    for name in ("ece", "mce", "brier", "log_loss", "auc", "smooth_ece", "mmce", "observed_rate"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), abs=1e-7), name
    assert [b.ece for b in weighted.ece_by_binning] == pytest.approx(
        [b.ece for b in repeated.ece_by_binning]
    )


def test_intervals_equal_scipys_and_the_bootstraps():
    found, losses = figures(P, Y), (P - Y) ** 2
    assert found.intervals.brier == pytest.approx(
        tuple(stats.ttest_1samp(losses, 0).confidence_interval())
    )
    for row in found.reliability:
        wilson = stats.binomtest(round(row.observed * row.count), row.count).proportion_ci(
            method="wilson"
        )
        assert row.observed_interval == pytest.approx(tuple(wilson))
    draws = np.random.default_rng(0).integers(1_000, size=(400, 1_000))
    aucs = [metrics.roc_auc_score(Y[rows], P[rows]) for rows in draws]
    assert found.intervals.auc == pytest.approx(np.quantile(aucs, [0.025, 0.975]), abs=0.005)


@pytest.mark.parametrize(("n", "mean", "weights"), [(500, 0, None), (60, -3, None), (1_000, 0, W)])
def test_the_noise_floor_equals_a_row_by_row_simulation(n, mean, weights):
    rng, (scores, labels) = np.random.default_rng(1), binary(n, mean=mean)
    w = np.ones(n) if weights is None else weights
    members = w[:, None] * ((scores * 10).astype(int)[:, None] == np.arange(10))
    eces = np.abs((rng.binomial(1, scores, (4_000, n)) - scores) @ members).sum(axis=1) / w.sum()
    floor = figures(scores, labels, weights=weights).ece_noise_floor
    assert (floor.mean, floor.p95) == pytest.approx(
        (eces.mean(), np.quantile(eces, 0.95)), rel=0.08
    )


def test_status_needs_a_gap_beyond_both_chance_and_tolerance():
    slight = binary(400_000, shift=0.06)
    assert figures(*slight).status == "consistent"
    assert figures(*slight, tolerance=0).status == "miscalibrated"
    assert figures(*binary(20, shift=0.4)).status == "inconclusive"
    assert figures(*binary(2_000, shift=0.4)).status == "miscalibrated"
    assert figures(*binary(2_000, scale=1.5, mean=0)).status == "miscalibrated"


def test_status_sees_a_wiggle_and_a_single_class():
    scores, labels = binary(20_000, mean=0)
    assert (
        figures(
            scores + 0.08 * np.sin(6 * np.pi * scores) * (abs(scores - 0.5) < 0.34), labels
        ).status
        == "miscalibrated"
    )
    logits, labels = multiclass(10_000, 10)
    assert (
        figures(logits - 0.6 * (np.arange(10) == 3), labels, score_type="logit").status
        == "miscalibrated"
    )


def test_sound_scores_are_seldom_called_miscalibrated():
    assert sum(figures(*binary(300, seed)).status == "miscalibrated" for seed in range(150)) <= 12


def test_segments_equal_reports_on_their_own_rows():
    segments, calibrator = np.where(np.arange(1_000) % 3, "a", "b"), calibrant.fit(*binary(500, 1))
    report = calibrant.report(P, Y, weights=W + 1, segments=segments, calibrator=calibrator)
    for name, segment in report.segments.items():
        rows = segments == name
        alone = calibrant.report(P[rows], Y[rows], weights=W[rows] + 1, calibrator=calibrator)
        assert segment.n == alone.n
        for side in ("raw", "calibrated"):
            ours, theirs = getattr(segment, side), getattr(alone, side)
            assert (ours.ece, ours.auc, ours.slope, *ours.intervals.brier) == pytest.approx(
                (theirs.ece, theirs.auc, theirs.slope, *theirs.intervals.brier)
            )


def test_a_segment_without_weight_has_no_figures():
    report = calibrant.report(
        [0.1, 0.9, 0.5], [0, 1, 1], weights=[1, 1, 0], segments=["a", "a", "b"]
    )
    assert (report.segments["b"].n, report.segments["b"].raw.ece) == (1, None)


def test_a_report_is_deterministic():
    assert calibrant.report(P, Y) == calibrant.report(P[::-1], Y[::-1])
