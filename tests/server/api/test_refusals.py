"""Bad input and limits: a problem that names the cause, and nothing stored."""

import gzip
import json
import socket

import numpy as np
import pytest

from calibrant import limits
from harness.data import binary
from harness.servers import Server
from tests.support import assert_problem, npy, npz, typed

JSON, NPZ = "application/json", "application/x-npz"
GOOD = {"scores": [0.1, 0.9], "labels": [0, 1]}


@pytest.fixture(scope="module")
def known(server):
    return server.client.fit("known", *binary(100)).model_id


@pytest.mark.parametrize("route", ["fit", "calibrate", "report", "observations"])
@pytest.mark.parametrize(
    ("scores", "fragment"),
    [
        ("[0.1, NaN]", "scores[1] is NaN"),
        ("[0.1, -Infinity]", "scores[1] is -Infinity"),
        ("[0.1, 1e999]", "scores[1] is Infinity"),
        ("[0.1, null]", "scores[1] is null"),
        ("[0.1, true]", "scores[1] is true"),
        ('[0.1, "0.2"]', 'scores[1] is "0.2"'),
        ("[0.1, 3.2]", 'score_type "logit" or "raw"'),
        ("[0.1, [0.2]]", "scores[1] is [0.2]"),
        ("[[0.5, 0.5], [1]]", "scores[1] is [1]"),
        ("0.5", "must be a list"),
        ('[0.1, 0.2], "scroes": 1', "Did you mean scores?"),
    ],
)
def test_bad_scores_are_refused_alike_everywhere(server, known, route, scores, fragment):
    path = f"/models/{known}/{route}" if route in ("fit", "observations") else f"/{route}"
    rest = f'"model_id": "{known}"' if route == "calibrate" else '"labels": [0, 1]'
    assert_problem(
        server.http.post(path, **typed(f'{{"scores": {scores}, {rest}}}', JSON)), 422, fragment
    )
    assert server.client.model(known).latest_version == 1
    assert server.client.drift(known).labeled == 0


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"labels": [0]}, "labels has length 1"),
        ({"labels": [0, 2]}, "labels[1] is 2"),
        ({"labels": [1, 1]}, "one class"),
        ({"labels": None}, "labels is required"),
        ({"scores": [], "labels": []}, "empty"),
        ({"weights": [1, -1]}, "weights[1] is -1"),
        ({"weights": [0, 0]}, "all 0"),
        ({"weights": [0, 1]}, "one class"),
        ({"classes": ["a", "b"]}, "labels[0] is 0"),
        ({"classes": ["a", "a"]}, "once"),
        ({"base_rate": 1}, "base_rate is 1"),
        ({"base_rate": [0.2, 0.2]}, "sum to 1"),
        ({"method": "magic"}, "take auto"),
        ({"bins": 5}, "histogram"),
        ({"bins": limits.BINS + 1, "method": "histogram"}, "bins is 1001"),
        ({"score_range": [1, 0]}, "low end"),
        ({"activate": "yes"}, "activate"),
        ({"description": "x" * (limits.TEXT_LENGTH + 1)}, "description"),
        ({"description": "\0"}, "description"),
    ],
)
def test_a_bad_fit_creates_no_model(server, model_id, change, fragment):
    assert_problem(server.http.post(f"/models/{model_id}/fit", json=GOOD | change), 422, fragment)
    assert server.http.get(f"/models/{model_id}/history").status_code == 404


@pytest.mark.parametrize("path", ["/calibrate", "/report", "/models/x/fit", "/models/x/import"])
@pytest.mark.parametrize(
    ("body", "status"),
    [
        (typed(json.dumps(GOOD)[:-5], JSON), 400),
        (typed('{"scores": ' + "[" * 100_000, JSON), 400),
        (typed('{"scores": ' + "[" * 900 + "]" * 900 + "}", JSON), (400, 422)),
        (typed(b"\xff\xfe", JSON), 400),
        (typed("", JSON), 400),
        (typed("[1]", JSON), 422),
        (typed("{}", "text/plain"), 415),
        (typed("{}", JSON, **{"Content-Encoding": "br"}), 415),
        (typed("{}", JSON, **{"Content-Encoding": "gzip"}), 400),
    ],
)
def test_an_unreadable_body_is_refused(server, path, body, status):
    response = server.http.post(path, **body)
    assert response.status_code in np.atleast_1d(status)
    assert_problem(response, response.status_code)


@pytest.mark.parametrize(
    ("method", "path", "status", "fragment"),
    [
        ("GET", "/models?limt=5", 422, "Did you mean limit?"),
        ("GET", "/models?limit=0", 422, "limit is 0"),
        ("GET", "/models/known?x=1", 422, '"x"'),
        ("GET", "/models/-bad", 422, "model_id"),
        ("GET", "/models/known%0A", 422, "model_id"),
        ("GET", "/models/known/versions/one", 422, "version"),
        ("GET", "/models/known/drift?since=soon", 422, "ISO 8601"),
        ("GET", "/models/known/drift?since=1701011012345", 422, "ISO 8601"),
        ("PATCH", "/models/known/monitor?missing_label=7&label_delay_seconds=1", 422, "is 7,"),
        ("GET", "/models/unknown/alerts", 404, "unknown"),
        ("GET", "/nowhere", 404, "no route"),
        ("GET", "/calibrate", 405, "no route"),
    ],
)
def test_a_bad_address_is_refused(server, known, method, path, status, fragment):
    assert_problem(server.http.request(method, path), status, fragment)


def test_an_option_may_not_differ_between_body_and_query(server):
    assert_problem(server.http.post("/report?bins=5", json=GOOD | {"bins": 6}), 422, "differs")
    assert server.http.post("/report?bins=5", json=GOOD | {"bins": 5}).is_success


@pytest.mark.parametrize(
    ("arrays", "fragment"),
    [
        ({"scores": np.zeros(limits.ROWS + 1, np.float16)}, "rows of scores"),
        ({"scores": np.zeros((1, limits.CLASSES + 1)), "labels": [0]}, "classes"),
        ({"scores": np.zeros((limits.SCORES // 100 + 1, 100), np.int8)}, "values in scores"),
        (
            {"scores": np.zeros(1_001), "labels": np.zeros(1_001), "segments": np.arange(1_001)},
            "segments",
        ),
    ],
)
def test_input_over_a_limit_is_refused(server, arrays, fragment):
    body = typed(npz(**{"labels": [0]} | arrays), NPZ)
    assert_problem(server.http.post("/report", **body), 413, fragment, "limit")


def test_a_body_over_the_limit_is_refused_however_it_comes():
    with Server(max_body_bytes=100_000) as server:
        assert_problem(
            server.http.post("/calibrate", **typed(npy(np.zeros(20_000)), "application/x-npy")),
            413,
            "100,000",
        )
        assert_problem(server.http.post("/report", **typed(iter([b" " * 10_000] * 11), JSON)), 413)
        assert_problem(
            server.http.post("/report", **typed(npz(scores=np.zeros(20_000)), NPZ)), 413, "unpacked"
        )
        with socket.create_connection(
            ("127.0.0.1", server.port), 10
        ) as link:  # before any of it is sent
            link.sendall(
                b"POST /report HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100001\r\n\r\n"
            )
            assert link.recv(100).startswith(b"HTTP/1.1 413")


def test_gzip_is_read_within_the_limit_once_unpacked():
    def post(packed):
        return server.http.post(
            "/report", **typed(packed, "text/csv", **{"Content-Encoding": "gzip"})
        )

    with Server(max_body_bytes=3_000_000) as server:
        head, body = gzip.compress(b"score,label\n"), gzip.compress(b"0.25,1\n0.75,0\n" * 100_000)
        assert post(head + body).json()["n"] == 200_000
        assert_problem(post(head + body * 3), 413, "3,000,000")
        assert_problem(post(head + body[:-20]), 400, "gzip")
