import asyncio
import re
from contextlib import closing
from datetime import date

import httpx2
import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant import errors
from calibrant.client import transport
from harness.data import binary
from harness.servers import free_port

P, Y = binary(400, scale=2)


def test_lists_arrays_and_pandas_give_the_same_version(server, model_id):
    names = np.array(["no", "yes"])[Y]
    frame = pd.DataFrame(
        {"no": 1 - P, "yes": P, "label": pd.Categorical(names)}, index=np.arange(400)[::-1]
    )
    forms = [
        (P.tolist(), names.tolist()),
        (P, names),
        (frame["yes"], frame["label"]),
        (frame[["no", "yes"]], frame["label"]),
    ]
    versions = [
        server.client.fit(model_id, *rows, classes=np.array(["no", "yes"])) for rows in forms
    ]
    assert len({version.data_sha256 for version in versions}) == 1
    np.testing.assert_array_equal(
        server.client.calibrate(model_id, frame["yes"]), calibrant.fit(P, Y).apply(P)
    )


def test_values_that_an_array_would_change_arrive_as_they_are(server, model_id):
    server.client.fit(model_id, P, [["1st", 2][y] for y in Y], classes=["1st", 2])
    times = pd.Series(pd.to_datetime(["2024-03-01 00:30"] * 2).tz_localize("Europe/Paris"))
    counts = server.client.observe(model_id, [0.1, 0.2], [None, 2], ids=["a", 7], timestamps=times)
    drift = server.client.drift(model_id, window="day", since=date(2024, 1, 1))
    assert (counts.stored, drift.pending, drift.windows[0].start.day) == (2, 1, 29)


def test_the_async_twin_has_the_same_calls(server, model_id):
    async def use():
        async with calibrant.AsyncClient(server.url) as client:
            await client.fit(model_id, P, Y)
            await client.import_version(model_id, await client.export(model_id))
            return (
                await client.calibrate(model_id, [0.5]),
                await client.versions(model_id),
                await client.ready(),
            )

    answer, versions, ready = asyncio.run(use())
    assert (answer, versions, ready) == (
        server.client.calibrate(model_id, [0.5]),
        server.client.versions(model_id),
        True,
    )


def test_problems_become_one_tree_of_exceptions(server, model_id):
    with pytest.raises(errors.NotFoundError) as caught:
        server.client.calibrate(model_id, [0.5])
    assert (caught.value.status, caught.value.code) == (404, "model_not_found")
    with pytest.raises(errors.InvalidInputError, match=r"scores\[0\] is 3.2"):
        server.client.fit(model_id, [3.2, 0], [1, 0])
    with pytest.raises(errors.InvalidInputError, match="model_id"):
        server.client.delete("a/../b")
    away = calibrant.Client(f"http://127.0.0.1:{free_port()}", retries=1)
    with closing(away), pytest.raises(errors.UnavailableError, match="No answer"):
        away.models()


def test_a_lost_answer_is_retried_and_stored_once(server, model_id, monkeypatch):
    server.client.fit(model_id, P, Y)
    send, sent = httpx2.Client.send, []

    def lose_the_first_two(self, request, **options):
        sent.append(request.headers["content-type"])
        response = send(self, request, **options)
        if len(sent) == 1:
            raise httpx2.ReadTimeout("lost", request=request)
        return httpx2.Response(503) if len(sent) == 2 else response

    with monkeypatch.context() as patch, calibrant.Client(server.url) as client:
        patch.setattr(httpx2.Client, "send", lose_the_first_two)
        patch.setattr(transport, "_pause", lambda *_: 0)
        assert client.observe(model_id, P, Y).stored == 400
    assert sent == ["application/x-npz"] * 3
    assert server.client.drift(model_id).labeled == 400


def test_kinds_and_statuses_from_a_newer_service_are_accepted(server, model_id, monkeypatch):
    server.client.fit(model_id, P, Y)
    server.client.observe(model_id, P, 1 - Y)
    send = httpx2.Client.send

    def from_a_newer_release(self, request, **options):
        listed = r'"(kind|status|verdict|direction|region|strategy|score_type)":"\w+"'
        text = re.sub(listed, r'"\1":"newer"', send(self, request, **options).text)
        return httpx2.Response(200, text=text)

    monkeypatch.setattr(httpx2.Client, "send", from_a_newer_release)
    client, report = server.client, server.client.report(P, Y)
    drift, (version,) = client.drift(model_id), client.versions(model_id)
    assert {
        *(item.kind for item in [*client.history(model_id), *client.alerts(model_id)]),
        *(drift.calibration.status, drift.calibration.direction, drift.scores.status),
        *(version.evaluation.verdict, version.score_type, client.model(model_id).score_type),
        *(report.raw.status, report.raw.ece_by_binning[0].strategy),
    } == {"newer"}
    assert '"status":"newer"' in report.model_dump_json()


def test_loopback_calls_skip_the_proxy_and_an_unusable_one_is_named(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name, scheme in (("http_proxy", "http"), ("all_proxy", "socks4")):
        monkeypatch.setenv(name, f"{scheme}://127.0.0.1:{free_port()}")
    with calibrant.Client(server.url, retries=0) as client:
        assert client.ready()
    with pytest.raises(errors.InvalidInputError, match="ALL_PROXY"):
        calibrant.Client("http://calibrant.invalid")  # it fails before any connection
