import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import calibrant
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.schemas.options import PageOptions
from harness.data import binary
from harness.monitored import monitored

SCORES = binary(16_000)[0]
SHIFTS = np.repeat([0, 0, 0.9, -0.3], 4_000)
LABELS = np.random.default_rng(1).binomial(1, expit(logit(SCORES) + SHIFTS))
TIMES = np.datetime64("2020-01-01") + np.arange(16_000).astype("m8[h]")
DATED = {"timestamps": TIMES, "fit_until": str(TIMES[4_000].astype("M8[s]"))}


def test_a_backtest_finds_the_change_that_the_service_finds():
    result = calibrant.backtest(SCORES, LABELS, **DATED)
    first = calibrant.fit(SCORES[:4_000], LABELS[:4_000], timestamps=TIMES[:4_000])
    with monitored(first) as model:
        for part in np.split(np.arange(4_000, 10_000), 30):
            model.observe(scores=SCORES[part], labels=LABELS[part], timestamps=TIMES[part])
            model.assessment()
        alerts = model.monitors.alerts("m", PageOptions()).alerts
    (alert,) = (alert for alert in alerts if not alert.resolved_at)
    alarm = result.alarms[0]  # they look at other moments
    assert (alert.direction, alarm.direction) == ("underpredicts",) * 2
    assert abs(alert.changed_at - alarm.changed_at).days <= 5
    assert abs(alert.alarm_at - alarm.alarm_at).days <= 10
    later = slice(4_000, None)
    assert result.log_loss.raw == pytest.approx(log_loss(LABELS[later], SCORES[later]))
    assert result.log_loss.first_fit == pytest.approx(
        log_loss(LABELS[later], first.apply(SCORES[later]))
    )
    assert "would have paid" in result.advice
    late = calibrant.backtest(SCORES, LABELS, **DATED, label_delay_seconds=30 * 86_400)
    assert (late.alarms[0].known_at - result.alarms[0].known_at).days == 30
    assert late.log_loss.refit_on_alarm > result.log_loss.refit_on_alarm


def test_rows_are_needed_on_both_sides():
    with pytest.raises(InvalidInputError, match="both sides"):
        calibrant.backtest(SCORES, LABELS, timestamps=TIMES, fit_until="2019-01-01")


def test_expected_figures_foretell_the_real_ones(watched):
    scores, labels = binary(5_000, 3, mean=0.5)
    watched.observe(scores=scores, ids=np.arange(5_000))
    drift = watched.drift(window="month")
    (expected,) = drift.expected
    assert (drift.windows, expected.n) == ([], 5_000)
    assert (expected.rate, expected.brier, expected.auc) == pytest.approx(
        (labels.mean(), brier_score_loss(labels, scores), roc_auc_score(labels, scores)), abs=0.015
    )


def test_a_shadow_run_scores_the_same_rows_with_another_version(watched):
    other = calibrant.fit(*binary(2_000, shift=1))
    watched.add(other)
    watched.add(calibrant.fit(*binary(500), classifier="next"))
    watched.activate(1)
    watched.observe(scores=SCORES[:900], labels=LABELS[:900])
    (window,) = watched.drift(version=2, window="month").windows
    assert window.mean_predicted == pytest.approx(other.apply(SCORES[:900]).mean())
    with pytest.raises(ConflictError, match="another classifier"):
        watched.drift(version=3)


def test_the_commands_and_their_pages(server, model_id, command, tmp_path):
    table = pd.DataFrame({"score": SCORES, "label": LABELS, "timestamp": TIMES})
    table.to_csv(tmp_path / "rows.csv", index=False)
    done = command("backtest", "rows.csv", "--fit-until", DATED["fit_until"], "--html", "b.html")
    assert "underpredicts" in done.stdout
    assert "A refit won" in (tmp_path / "b.html").read_text()
    version = server.client.fit(model_id, SCORES[:4_000], LABELS[:4_000], description="<b>x")
    server.client.observe(model_id, SCORES[8_000:12_000], LABELS[8_000:12_000])
    command("report", model_id, "rows.csv", "--html", "r.html")
    page = (tmp_path / "r.html").read_text()
    assert all(part in page for part in (version.data_sha256, "&lt;b&gt;x", "Fit: version 1"))
    assert "calibration_drift, open" in command("alerts", model_id).stdout
    assert "beats version 1" in command("refit", model_id).stdout
    assert "2 (active)" in command("versions", model_id).stdout
