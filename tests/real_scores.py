"""Public model outputs, against figures that others computed: make test-real DATA=FOLDER"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

import calibrant
from harness.data import real_files
from tests.stats.metrics.direct import decomposition, smooth_ece
from tests.support import assert_problem, typed


@pytest.fixture(scope="module")
def real_folder():
    return Path(os.environ["DATA"])


@pytest.fixture(scope="module")
def real_data(real_folder):
    return real_files(real_folder)


def test_every_file_reports_its_expected_figures_fits_and_calibrates(
    server, real_folder, real_data
):
    expected = json.loads((real_folder / "expected.json").read_text())
    for (name, data), facts in zip(real_data.items(), expected.values(), strict=True):
        report = server.client.report(data.scores, data.labels, score_type=data.score_type)
        assert report.n == facts["n"]
        for figure in ("ece", "brier", "log_loss", "auc"):
            assert getattr(report.raw, figure) == pytest.approx(facts[figure], abs=1e-5), name
        server.client.fit(name, data.scores[::2], data.labels[::2], score_type=data.score_type)
        rest = data[1::2]
        after = calibrant.report(
            server.client.calibrate(name, rest.scores), rest.labels, detail="summary"
        )
        before = calibrant.report(
            rest.scores, rest.labels, score_type=data.score_type, detail="summary"
        )
        assert after.raw.log_loss < 1.002 * before.raw.log_loss, name


@pytest.mark.parametrize(
    ("name", "published"),  # Ferrer and Ramos, TMLR 2025
    [
        ("fvcaus_plda_logit_imbalanced", 1.887),
        ("agnews_gpt2_4class_logits", 0.797),
        ("cifar10_resnet20_logits", 0.101),
        ("cifar100_resnet20_logits", 0.244),
    ],
)
def test_temperature_scaling_gives_the_published_cross_entropy(real_data, name, published):
    data = real_data[name]
    evaluation = calibrant.fit(
        data.scores, data.labels, method="temperature", score_type="logit"
    ).evaluation
    assert evaluation.calibrated.log_loss / entropy(np.bincount(data.labels)) == pytest.approx(
        published, abs=0.005
    )


def test_the_decomposition_and_smooth_ece_agree_with_independent_answers(real_data):
    for name, data in real_data.items():
        if data.scores.ndim == 1:
            p = data.scores if data.score_type == "probability" else 1 / (1 + np.exp(-data.scores))
            figures = calibrant.report(data.scores, data.labels, score_type=data.score_type).raw
            assert dict(figures.brier_decomposition) == pytest.approx(
                decomposition(p, data.labels), abs=1e-9
            ), name
            assert figures.smooth_ece == pytest.approx(smooth_ece(p, data.labels), abs=2e-4), name


def test_the_housing_replay_raises_both_alerts(server, real_folder, model_id):
    table = pd.read_csv(real_folder / "california_housing_shift.csv.gz")
    reference, later = (
        table[(table["segment"] == "reference") == which] for which in (True, False)
    )
    server.client.fit(model_id, reference["score"], reference["label"])
    for _, day in later.groupby(later["timestamp"].str[:7]):
        server.client.observe(model_id, day["score"], day["label"], timestamps=day["timestamp"])
    assert {alert.kind for alert in server.client.alerts(model_id)} == {
        "calibration_drift",
        "score_shift",
    }


def test_files_as_their_authors_saved_them_need_only_options(server, real_folder, real_data):
    def report(name, query):
        return server.http.post(
            f"/report?{query}", **typed((real_folder / "as-saved" / name).read_bytes(), "text/csv")
        )

    outcomes = "&".join(
        f"score_column={c}&label_column={c}_outcome" for c in ("prob1", "probtie", "prob2")
    )
    for name, query, clean in (
        ("zygmuntz_y_and_p.csv", "label_column=1&score_column=2", "adult_random_forest"),
        ("fivethirtyeight_club_soccer_matches.csv", outcomes, "soccer_spi_3class_probs"),
    ):
        rows = real_data[clean][:300]
        expected = calibrant.report(rows.scores, rows.labels).raw.brier
        assert report(name, query).json()["raw"]["brier"] == pytest.approx(expected, abs=1e-6)
    tie = report("fivethirtyeight_nfl_games.csv", "score_column=elo_prob1&label_column=result1")
    assert_problem(tie, 422, "Line 14", "0.5", "remove such rows")


def field(name):
    return pd.read_csv(next(Path(os.environ["DATA"]).glob(f"field/{name}.*")))


def test_gusto_has_the_figures_of_statsmodels_and_rms():
    rows = field("gusto_mortality")
    found = calibrant.report(rows.score, rows.label).raw
    level = found.calibration_in_the_large, *found.intervals.calibration_in_the_large
    assert (found.events, round(found.expected_events, 1)) == (2_716, 2_560.5)
    assert level == pytest.approx((0.0799, 0.0360, 0.1237), abs=5e-5)
    assert (found.slope, *found.intervals.slope) == pytest.approx(
        (0.7834, 0.7545, 0.8123), abs=5e-5
    )
    assert found.ici == pytest.approx(0.0129, abs=0.003)


def test_defaults_have_scipys_tails_and_ten_years_show_a_tenfold_error():
    rows = field("sp_defaults").rename(columns={"count": "counts"})
    one, later = rows.query("year == 1990 and grade == 'BB'"), rows.query("year > 1990")
    found = calibrant.report(one.score, counts=one.counts, positives=one.positives).raw
    assert (found.binomial_p, found.jeffreys_p) == pytest.approx((0.000625, 0.000311), abs=5e-7)
    given = {"counts": later.counts, "positives": later.positives, "groups": later.year}
    assert calibrant.report(later.score / 10, **given).raw.status == "miscalibrated"


def test_auto_keeps_a_search_engines_ranking():
    rows = field("trec_bm25")
    half = rows[rows["query"].isin(rows["query"].unique()[::2])]
    scores = np.unique(rows.score)
    assert (
        np.diff(calibrant.fit(half.score, half.label, score_type="raw").apply(scores)) > 0
    ).all()
