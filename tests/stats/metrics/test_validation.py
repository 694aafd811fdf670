"""What a validator signs: few groups, few events, repeats, votes, and the figures to hand in."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass
from harness.validation import few_events, in_groups, repeats, votes
from tests.support import codes

SCORES, LABELS = binary(3_000, scale=1.3, shift=-0.3)


def statuses(case, runs=30, **options):
    return [calibrant.report(**case(seed, **options)).raw.status for seed in range(runs)]


@pytest.mark.parametrize("count", [5, 10])
def test_a_few_groups_can_show_a_gross_error_and_their_own_effects_are_none(count):
    assert statuses(in_groups, 10, count=count, odds=0.1) == ["miscalibrated"] * 10
    assert statuses(in_groups, count=count, size=300, effect=0.4).count("miscalibrated") <= 3


def test_one_group_shows_nothing():
    figures = calibrant.report(**in_groups(0, 1, odds=0.3)).raw
    assert figures.status == "inconclusive"
    assert {interval for _, interval in figures.intervals} == {None}


def test_the_interval_on_groups_is_students_on_their_sums():
    rows = in_groups(0, 6, size=500)
    figures = calibrant.report(**rows).raw
    pulls = rows["scores"] / rows["scores"].sum() - rows["labels"] / rows["labels"].sum()
    reach = stats.t.ppf(0.975, 5) * np.bincount(rows["groups"], pulls).std(ddof=1) * 6**0.5
    expected = figures.predicted_over_observed * np.exp([-reach, reach])
    assert figures.intervals.predicted_over_observed == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(("events", "status"), [(7, "miscalibrated"), (3, "inconclusive")])
def test_one_expected_default_is_judged_by_its_exact_tail(events, status):
    figures = calibrant.report([0.001], counts=[1_000], positives=[events]).raw
    assert (figures.status, figures.events, figures.expected_events) == (status, events, 1)
    assert figures.binomial_p == pytest.approx(stats.binom.sf(events - 1, 1_000, 0.001))
    assert figures.jeffreys_p == pytest.approx(
        stats.beta.cdf(0.001, events + 0.5, 1_000.5 - events)
    )


def test_a_small_grade_is_found_among_large_sound_ones():
    grades = {
        "counts": [1_000, 9_000, 9_000],
        "positives": [8, 900, 1_800],
        "segments": list("ABC"),
    }
    assert calibrant.report([0.001, 0.1, 0.2], **grades).miscalibrated_segments == ["A"]
    assert statuses(few_events, 100, expected=0.5).count("miscalibrated") <= 5


def test_one_miss_at_a_score_rounded_to_zero_is_no_finding():
    scores, labels = binary(5_000, mean=-4)
    labels[scores.argmin()] = 1
    assert calibrant.report(scores.round(2), labels).raw.status == "consistent"


@pytest.mark.parametrize(
    "given", [{"weights": 1 + np.arange(3_000) % 2}, {"groups": np.arange(3_000) // 2}]
)
def test_exact_tests_are_for_plain_rows_only(given):
    figures = calibrant.report(SCORES, LABELS, **given).raw
    assert (figures.binomial_p, figures.jeffreys_p) == (None, None)


def test_inconclusive_says_how_many_rows_would_tell():
    few = calibrant.report([0.5] * 8, [0, 1] * 4).raw
    assert few.status == "inconclusive"
    half = few.rows_needed // 2
    assert calibrant.report([0.5], counts=[2 * half], positives=[half]).raw.status == "consistent"
    doubled = np.random.default_rng(0).binomial(few.rows_needed, 2 / 3, 60)
    found = [
        calibrant.report([0.5], counts=[few.rows_needed], positives=[k]).raw.status for k in doubled
    ]
    assert found.count("miscalibrated") >= 53


def test_only_the_new_gate_fails_on_inconclusive_rows(command, tmp_path):
    (tmp_path / "few.csv").write_text("score,label\n" + "0.4,0\n0.6,1\n" * 4)
    assert "Label about" in command("report", "few.csv", "--fail-on", "miscalibrated").stdout
    command("report", "few.csv", "--fail-on", "inconclusive", expect=1)


def test_plain_repeats_are_their_cases():
    rows = repeats(0)
    found, grouped = (
        calibrant.report(**rows),
        calibrant.report(**rows, groups=rows["scores"].astype(str)),
    )
    assert "repeated_rows" in codes(found)
    assert found.raw.intervals.slope == pytest.approx(grouped.raw.intervals.slope)
    assert statuses(repeats).count("miscalibrated") <= 2


def test_coarse_scores_are_no_repeats():
    logits, classes = multiclass(2_000, 12)
    for scores, labels in (
        (np.round(SCORES * 5) / 5, LABELS),
        (np.round(SCORES, 1), SCORES.round(1) > 0.5),
        (np.eye(12)[classes], classes),
        (np.eye(12)[logits.argmax(axis=1)], classes),
    ):
        assert "repeated_rows" not in codes(calibrant.report(scores, labels))


def test_raters_who_agree_are_not_five_predictions():
    assert statuses(votes, 40, agreement=0.6).count("miscalibrated") <= 3
    assert statuses(votes, 10, agreement=0, shift=0.3) == ["miscalibrated"] * 10
    rows = votes(0, agreement=0.6)
    report = calibrant.report(**rows)
    assert "dispersed_counts" in codes(report)
    assert report.raw.observed_rate == pytest.approx(rows["positives"].mean() / 5)
    assert calibrant.fit(**rows).evaluation.verdict == "no_clear_gain"


def test_the_effects_of_segments_are_no_dispersion():
    scores, shop = np.tile(expit(np.linspace(-5, -1, 60)), 2), np.repeat([0, 1], 60)
    clicks = np.random.default_rng(0).binomial(10**5, expit(logit(scores) + shop - 0.5))
    report = calibrant.report(scores, counts=[10**5] * 120, positives=clicks, segments=shop)
    assert (codes(report), len(report.miscalibrated_segments)) == (set(), 2)


def test_level_and_slope_have_walds_intervals():
    figures, z = calibrant.report(SCORES, LABELS).raw, logit(SCORES)
    level = brentq(lambda a: (expit(z + a) - LABELS).sum(), -3, 3)
    reach = 1.959964 / np.sqrt((expit(z + level) * expit(-z - level)).sum())
    assert figures.calibration_in_the_large == pytest.approx(level)
    assert figures.intervals.calibration_in_the_large == pytest.approx(
        (level - reach, level + reach)
    )
    line = LogisticRegression(C=np.inf, tol=1e-10).fit(z[:, None], LABELS)
    x, spread = np.array([z, np.ones(len(z))]), line.predict_proba(z[:, None]).prod(axis=1)
    reach = 1.959964 * np.linalg.inv(x * spread @ x.T)[0, 0] ** 0.5
    assert figures.intervals.slope == pytest.approx(line.coef_[0] + [-reach, reach], abs=1e-5)


def test_the_smooth_curve_follows_a_known_bend():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.02, 0.98, 100_000)
    figures = calibrant.report(scores, rng.random(len(scores)) < scores**2).raw
    gaps = scores - scores**2
    assert [figures.ici, figures.e90, figures.emax] == pytest.approx(
        [gaps.mean(), np.quantile(gaps, 0.9), 0.25], abs=0.01
    )
    assert max(abs(point.observed - point.predicted**2) for point in figures.smooth_curve) < 0.015


def test_the_method_intercept_shifts_the_logit_and_nothing_else():
    shifts = logit(calibrant.fit(SCORES, LABELS, method="intercept").apply(SCORES)) - logit(SCORES)
    assert shifts == pytest.approx(calibrant.report(SCORES, LABELS).raw.calibration_in_the_large)


@pytest.mark.parametrize(
    "method", ["auto", "identity", "beta", "isotonic", "temperature", "vector"]
)
@pytest.mark.parametrize("segmented", [False, True])
def test_a_target_rate_is_the_mean_on_the_rows_of_the_fit(method, segmented):
    segments = np.where(LABELS + np.arange(3_000) % 3 > 1, "a", "b") if segmented else None
    plain, moved = (
        calibrant.fit(SCORES, LABELS, method=method, segments=segments, target_rate=rate).apply(
            SCORES, segments=segments
        )
        for rate in (None, 0.03)
    )
    assert moved.mean() == pytest.approx(0.03)
    assert (
        np.quantile(
            np.abs(logit(moved) - logit(plain) - np.median(logit(moved) - logit(plain))), 0.95
        )
        < 0.05
    )


def test_a_target_rate_needs_two_classes():
    with pytest.raises(InvalidInputError, match="target_rate is for binary"):
        calibrant.fit(*multiclass(100, 3), score_type="logit", target_rate=0.1)


@pytest.mark.parametrize(
    ("score_type", "sign"), [("raw", 1), ("raw", -1), ("logit", 1), ("probability", 1)]
)
@pytest.mark.parametrize("signal", [0, 0.6, 1], ids=["none", "a step", "separated"])
def test_auto_keeps_every_rank_within_and_beyond_its_range(score_type, sign, signal):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2_000)
    labels = rng.random(2_000) < 0.5 + signal * np.sign(sign * x) / 2
    as_given = expit if score_type == "probability" else np.asarray
    probes = as_given(np.linspace(-30, 30, 5_001))
    steps = np.diff(calibrant.fit(as_given(x), labels, score_type=score_type).apply(probes))
    assert (steps * sign > 0).all() or (not signal and (steps * sign < 0).all())


def test_a_grade_rated_at_zero_fails_on_five_defaults_and_not_on_one():
    def figures(defaults):
        return calibrant.report(np.zeros(1_000), np.arange(1_000) < defaults).raw

    assert (figures(5).status, figures(1).status) == ("miscalibrated", "inconclusive")
    assert figures(5).calibration_in_the_large is None


def test_sites_that_are_also_the_groups_are_each_judged_on_their_own_rows():
    sites = np.arange(12_000) % 6
    scores, labels = binary(12_000)
    scores = np.where(sites == 2, expit(logit(scores) - 1), scores)
    grouped = calibrant.report(scores, labels, segments=sites, groups=sites)
    assert grouped.segments == calibrant.report(scores, labels, segments=sites).segments
    assert (grouped.miscalibrated_segments, grouped.segments["0"].raw.status) == (
        ["2"],
        "consistent",
    )
