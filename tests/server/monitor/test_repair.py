"""From /calibrate to alert and refit, against a real server."""

import numpy as np
import pytest

from calibrant.errors import ConflictError
from harness.data import binary, multiclass
from harness.servers import wait_until
from tests.support import assert_problem, codes


def drifted(n, seed):
    """The scores are spread as before, but their true logits are lower by 0.7."""
    return binary(n, seed, shift=0.7, mean=-1.25)


def hours(start, n):
    return np.datetime64("2020-01-01") + np.arange(start, start + n).astype("m8[h]")


@pytest.fixture
def client(each_server, model_id):
    each_server.client.fit(model_id, *binary(4_000))
    return each_server.client


def test_calibrate_stores_rows_with_ids_and_only_counts_the_others(client, model_id):
    client.calibrate(model_id, [])
    assert client.drift(model_id).scores.status == "no_data"
    client.calibrate(model_id, [0.1, 0.2], ids=["a", "b"], segments=["x", "y"])
    assert client.drift(model_id).pending == 2
    assert client.observe(model_id, labels=[1], ids=["b"]).stored == 1
    assert client.drift(model_id, segment="y").windows[0].n == 1
    for part in np.split(binary(3_000, 1, mean=1)[0], 6):
        client.calibrate(model_id, part)
    # The list of metrics flushes nothing, so this waits for the background.
    wait_until(lambda: f'calibrant_score_shifted{{model_id="{model_id}"}} 1' in client.metrics())
    drift = client.drift(model_id)
    assert (drift.labeled, drift.pending, drift.scores.n, drift.scores.status) == (
        1,
        1,
        3_002,
        "shifted",
    )


def test_multiclass_rows_come_back_whole(each_server, model_id):
    client, (logits, labels) = each_server.client, multiclass(600, 3)
    names = np.array(["a", "b", "c"])[labels]
    client.fit(model_id, logits, names, classes=["a", "b", "c"], score_type="logit")
    client.calibrate(model_id, logits, ids=range(600))
    assert client.observe(model_id, logits, names, ids=range(600)).stored == 600
    (window,) = client.drift(model_id, window="month").windows
    assert window.brier == pytest.approx(
        client.report(logits, names, model_id=model_id).calibrated.brier
    )


def test_a_batch_with_one_bad_row_is_refused_whole(each_server, client, model_id):
    for change, fragment in (
        ({"labels": [0, 7]}, "labels[1] is 7"),
        ({"timestamps": ["2020-01-01", "soon"]}, "timestamps[1]"),
        ({"timestamps": ["2020-01-01", "9999-01-01"]}, "a day ahead"),
        ({"labels": None}, "scores with labels"),
    ):
        body = {"scores": [0.1, 0.2], "labels": [0, 1]} | change
        assert_problem(
            each_server.http.post(f"/models/{model_id}/observations", json=body), 422, fragment
        )
    assert client.drift(model_id).labeled == 0


def test_a_refit_needs_rows_and_replaces_only_what_it_beats(client, model_id):
    client.observe(model_id, *binary(150, 1), timestamps=hours(0, 150))
    with pytest.raises(ConflictError, match=r"150 mature.* needs 200"):
        client.refit(model_id)
    client.observe(model_id, *binary(5_000, 2), timestamps=hours(150, 5_000))
    needless = client.refit(model_id)
    assert (needless.active, codes(needless)) == (False, {"not_activated"})

    client.observe(model_id, *drifted(6_000, 3), timestamps=hours(5_150, 6_000))
    compared = client.refit(model_id, activate=False)
    assert (compared.active, compared.comparison.verdict) == (False, "helps")
    assert client.drift(model_id).calibration.status == "drift"
    repaired = client.refit(model_id)
    assert repaired.active
    assert 5_500 < repaired.n < 6_500  # since the estimated change
    assert "beats version 1" in client.history(model_id)[0].reason
    assert client.report(*drifted(50_000, 4), model_id=model_id).calibrated.ece < 0.025


def test_a_score_range_holds_from_then_on_and_identity_is_refitted_with_auto(server, model_id):
    client, (scores, labels) = server.client, drifted(3_000, 1)
    client.fit(model_id, scores, labels, method="identity")
    client.observe(model_id, np.append(scores, 1), np.append(labels, 0), idempotency_key="first")
    client.fit(model_id, scores, labels, score_range=[0, 0.9999])
    client.activate(model_id, 1)
    assert_problem(server.http.post("/calibrate", json={"model_id": model_id, "scores": [1]}), 422)
    assert (
        client.observe(
            model_id, np.append(scores, 1), np.append(labels, 0), idempotency_key="first"
        ).stored
        == 3_001
    )
    refit = client.refit(model_id)
    assert (refit.n, refit.method, refit.active, refit.score_range) == (
        3_000,
        "auto",
        True,
        [0, 0.9999],
    )


def test_auto_refit_repairs_by_itself_but_not_while_labels_are_stale(client, model_id):
    client.configure_monitor(model_id, stale_after_seconds=0.001)
    client.observe(model_id, *drifted(6_000, 1))
    wait_until(lambda: len(client.alerts(model_id)) == 2)
    client.configure_monitor(model_id, auto_refit=True)
    with pytest.raises(TimeoutError):
        wait_until(lambda: client.model(model_id).latest_version > 1, 2.5)
    client.configure_monitor(model_id, stale_after_seconds=3_600)
    wait_until(lambda: client.model(model_id).active_version == 2)
    assert client.history(model_id)[0].actor == "auto_refit"
    assert all(alert.resolved_at for alert in client.alerts(model_id))
