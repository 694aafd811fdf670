"""Observations, listed and erased."""

import numpy as np
import pandas as pd
import pytest

from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass


@pytest.fixture
def client(each_server, model_id):
    scores, labels = binary(500)
    each_server.client.fit(model_id, scores, np.array(["no", "yes"])[labels], classes=["no", "yes"])
    return each_server.client


def test_every_kind_of_row_is_listed_and_erased_with_its_counters(client, model_id):
    client.calibrate(model_id, [0.1, 0.2, 0.3], ids=["a", "b", "c"], segments={"land": list("xyz")})
    client.observe(model_id, labels=["yes", "no"], ids=["a", "early"])
    client.observe(model_id, ids=["c"], censored=[True])
    client.observe(model_id, [0.5], counts=[10], positives=[4], ids=[7], timestamps=["2024-01-01"])
    found = client.observations(model_id)
    assert [(o.id, o.score, o.label, o.version, o.censored, o.positives) for o in found] == [
        ("7", 0.5, None, 1, False, 4),
        ("a", 0.1, "yes", 1, False, None),
        ("b", 0.2, None, 1, False, None),
        ("c", 0.3, None, 1, True, None),
        ("early", None, "no", None, False, None),
    ]
    assert client.observations(model_id, id="b")[0].segments == {"land": "y"}
    assert client.observations(model_id, until="2025-01-01") == found[:1]

    assert client.erase(model_id, ids=[7, "c", "c", "early", "absent"]).erased == 3
    drift, event = client.drift(model_id), client.history(model_id)[0]
    assert (drift.labeled, drift.pending, drift.censored) == (1, 1, 0)
    assert (event.kind, event.reason) == ("erase", "Erased 3 observations, by ID.")
    assert client.observations(model_id) == found[1:3]
    with pytest.raises(InvalidInputError, match="ids, until and unmatched"):
        client.erase(model_id)


def test_pages_miss_no_row_and_erasure_by_age_takes_them_all(client, model_id):
    n = 23_000
    days = np.datetime64("2024-01-01") + (np.arange(n) >= 21_000)
    labels = np.array(["no", "yes", None])[np.arange(n) % 3]
    client.observe(model_id, binary(n)[0], labels, ids=np.arange(n), timestamps=days)
    assert client.erase(model_id, until="2024-01-02").erased == 21_000
    assert [int(row.id) for row in client.observations(model_id)] == list(range(21_000, n))
    drift, event = client.drift(model_id), client.history(model_id)[0]
    assert (drift.labeled, drift.pending) == (1_334, 666)
    assert event.reason.startswith("Erased 21,000 observations")


def test_the_exported_file_is_inert_and_can_be_read_again(server, model_id, command, tmp_path):
    scores, labels = multiclass(1_200, 3)
    server.client.fit(model_id, scores, labels, score_type="logit")
    segments = {"land": [None] * 1_199 + ["=1+1"]}
    server.client.observe(model_id, scores, labels, ids=np.arange(1_200), segments=segments)
    command("observations", model_id, "-o", "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").land.iloc[-1] == "'=1+1"
    assert '"duplicates": 1200' in command("observe", model_id, "out.csv", "--json").stdout
    assert "2" in command("erase", model_id, "--id", 0, "--id", 1).stdout
    assert server.client.drift(model_id).labeled == 1_198
