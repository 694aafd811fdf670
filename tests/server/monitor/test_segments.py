import numpy as np
import pytest
from scipy.special import expit, logit

import calibrant
from calibrant import clock
from calibrant.schemas.options import PageOptions
from harness.data import binary
from tests.support import assert_problem, rows


def by_country(n, seed, shift):
    """Two segments of a tenth each move in opposite ways, so that the whole looks sound."""
    rng, scores = np.random.default_rng((seed, 1)), binary(n, seed)[0]
    country = rng.choice(["BR", "DE", "US"], n, p=[0.1, 0.1, 0.8])
    truth = expit(logit(scores) + shift * (country == "BR") - shift * (country == "DE"))
    return {"scores": scores, "labels": rng.binomial(1, truth), "segments": {"country": country}}


def test_an_alarm_names_the_segment_and_a_refit_repairs_it(watched):
    watched.observe(**by_country(5_000, 1, 0))
    assert watched.drift().calibration.status == "ok"
    watched.wait(1)
    watched.observe(**by_country(20_000, 2, 0.9))
    drift = watched.drift(segment="country=BR")
    assert drift.calibration.segment in ("country=BR", "country=DE")
    (alert,) = watched.monitors.alerts("m", PageOptions()).alerts
    assert drift.calibration.segment == alert.segment
    assert alert.segment in alert.summary
    assert (drift.segment_status, drift.segments[-1].segment) == ("drift", "country=US")
    assert watched.drift(segment="country=US").segment_status == "ok"

    assert watched.refit().segment_columns == ["country"]
    answers = watched.serving().apply([0.5] * 2, segments={"country": ["BR", "DE"]})
    np.testing.assert_allclose(answers, expit([0.9, -0.9]), atol=0.06)
    watched.wait(1)
    watched.observe(**by_country(9_000, 3, 0.9))
    assert watched.drift().calibration.status == "ok"


def test_only_the_largest_segments_are_watched(watched):
    scores, labels = binary(3_000, 1)
    segments = np.where(np.arange(3_000) % 2, "large", np.arange(3_000).astype(str))
    watched.observe(scores=scores, labels=labels, segments=segments)
    drift = watched.drift()
    assert (len(drift.segments), drift.segments_truncated) == (200, True)
    assert max(drift.segments, key=lambda state: state.n).segment == "large"


def test_a_label_that_drifts_is_named(watched):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.5, (9_000, 6))
    options = {"multilabel": True, "classes": list("abcdef")}
    labels = rng.binomial(1, expit(logits[:3_000]))
    watched.start("tags", calibrant.fit(expit(logits[:3_000]), labels, **options))
    labels = rng.binomial(1, expit(logits[3_000:] + np.array([0, 0, 0.8, -0.8, 0, 0]))) * 1.0
    labels[::3, 0] = np.nan
    watched.observe(scores=expit(logits[3_000:]), labels=labels)
    assert watched.drift().calibration.segment in ("label=c", "label=d")
    assert watched.refit().multilabel


@pytest.mark.parametrize(
    ("hour", "shift", "status"),
    [
        *((hour, 0, "ok") for hour in (1, 16)),
        *((hour, 0.5, "drift") for hour in (1, 6, 11, 16, 21)),
    ],
)
def test_hourly_counts_are_watched_as_that_many_rows(watched, hour, shift, status):
    scores, counts = np.tile(np.linspace(0.05, 0.9, 20), 48), np.full(960, 50_000)
    hours = np.arange(48).repeat(20)
    truth = expit(logit(scores) + shift * (hours >= 24))
    watched.now = (watched.now // clock.DAY + 3) * clock.DAY + hour * clock.HOUR
    watched.observe(
        scores=scores,
        counts=counts,
        positives=np.random.default_rng(0).binomial(counts, truth),
        timestamps=(watched.now - 2 * clock.DAY) / clock.DAY * 86_400 + 3_600 * hours,
    )
    drift = watched.drift()
    assert (drift.calibration.status, drift.labeled) == (status, 48_000_000)
    assert sum(window.n for window in drift.windows) == 48_000_000


def test_segments_reach_every_door(each_server, model_id, command, tmp_path):
    client, http, data = each_server.client, each_server.http, by_country(6_000, 1, 0.9)
    data["segments"]["device"] = np.resize(["ios", "web"], 6_000)
    version = client.fit(model_id, **data)
    assert version.segment_columns == ["country", "device"]
    expected = calibrant.fit(**data).apply([0.5], segments={"country": ["BR"]})

    def calibrate(**body):
        return http.post("/calibrate", json={"model_id": model_id, "scores": [0.5], **body})

    answer = calibrate(segments={"country": ["BR"]}, ids=["a"]).json()
    assert (answer["probabilities"], answer["missing_segments"]) == (expected.tolist(), ["device"])
    assert calibrate().json()["missing_segments"] == ["country", "device"]
    assert_problem(calibrate(segments={"land": ["BR"]}), 422, '"land"')
    assert f'calibrant_missing_segment_rows_total{{column="device",model_id="{model_id}"}} 2' in (
        client.metrics()
    )
    client.observe(model_id, labels=[1], ids=["a"])
    (window,) = client.drift(model_id, segment="country=BR").windows
    assert window.mean_predicted == pytest.approx(expected[0])
    assert http.post("/report", json=rows([0.2], [1], segments=[None])).status_code == 200

    file = tmp_path / "rows.csv"
    cells = zip(data["scores"], data["labels"], *data["segments"].values(), strict=True)
    file.write_text(
        "score,label,country,device\n" + "\n".join("{},{},{},{}".format(*c) for c in cells)
    )
    flags = file, "--segment-column", "country", "--segment-column", "device", "--fail-on"
    assert "country=DE" in command("report", *flags, "any-segment", expect=1).stdout
    command("report", model_id, *flags, "any-segment", url=each_server.url)
