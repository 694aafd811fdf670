"""Retries, callers who leave, and requests that share a transaction."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pytest
import sqlalchemy

import calibrant
from calibrant.client import transport
from harness.data import binary, multiclass
from harness.servers import Server, wait_until
from tests.support import npz, rows, typed

ROWS = rows(*binary(200), method="platt")
SLOW = npz(
    **dict(zip(("scores", "labels"), multiclass(5_000, 20), strict=True)), score_type="logit"
)


@pytest.fixture(scope="module")
def narrow():
    with Server(max_running_jobs=1, max_queued_jobs=2) as server:
        yield server


def send_and_leave(server, path, body):
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        time.sleep(0.1)


def test_duplicates_wait_for_the_first_request(narrow):
    """Four fits would not find room in this server's queue."""
    request = typed(SLOW, "application/x-npz", **{"Idempotency-Key": "once"})
    with pytest.raises(httpx2.ReadTimeout):  # as a balancer gives up
        narrow.http.post("/models/once/fit", **request, timeout=0.3)
    with ThreadPoolExecutor(4) as threads:
        answers = list(
            threads.map(lambda _: narrow.http.post("/models/once/fit", **request), range(4))
        )
    assert [answer.json().get("version") for answer in answers] == [1] * 4


def test_a_queued_fit_whose_caller_has_left_is_dropped(narrow):
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(
            narrow.http.post, "/models/ahead/fit", **typed(SLOW, "application/x-npz")
        )
        time.sleep(0.2)
        send_and_leave(narrow, "/models/left/fit", json.dumps(ROWS))
        assert not ahead.done()
    assert narrow.http.post("/models/behind/fit", json=ROWS).is_success
    assert narrow.http.get("/models/left").status_code == 404


def test_a_reply_does_not_outlive_its_model(each_server, model_id):
    for version in (1, 2):
        assert each_server.client.fit(model_id, *binary(50), idempotency_key="k").version == version
        each_server.client.delete(model_id)


def test_activate_and_delete_survive_a_lost_answer(server, model_id, monkeypatch):
    server.client.fit(model_id, *binary(50))
    send, sent = httpx2.Client.send, []

    def lose_every_other(self, request, **options):
        sent.append(send(self, request, **options))
        if len(sent) % 2:
            raise httpx2.ReadTimeout("lost", request=request)
        return sent[-1]

    with monkeypatch.context() as patch, calibrant.Client(server.url) as client:
        patch.setattr(httpx2.Client, "send", lose_every_other)
        patch.setattr(transport, "_pause", lambda *_: 0)
        client.activate(model_id, 1)
        client.delete(model_id)
    assert [e.kind for e in server.client.history(model_id)] == [
        "delete",
        "activate",
        "activate",
        "fit",
    ]


def test_calls_that_arrive_together_each_get_their_own_answer(each_server, model_id):
    each_server.client.fit(model_id, *binary(200), method="platt")

    def post(n):
        ids = [f"{n}-{row}" for row in range(n % 5 + 1)]
        body = {"ids": [*ids, ids[0]], "scores": [0.5] * (len(ids) + 1)}
        body["classifier"] = "unknown" if n % 7 == 0 else None
        answer = each_server.http.post(f"/models/{model_id}/observations", json=body).json()
        return answer.get("code") or (answer["stored"], answer["duplicates"])

    with ThreadPoolExecutor(30) as threads:
        answers = list(threads.map(post, range(120)))
    assert answers == ["classifier_not_found" if n % 7 == 0 else (n % 5 + 1, 1) for n in range(120)]
    assert each_server.client.drift(model_id).pending == sum(n % 5 + 1 for n in range(120) if n % 7)


def test_a_large_post_that_is_interrupted_is_safe_to_repeat(database_url):
    scores, labels = binary(120_000, 1)
    order = np.argsort(scores)  # and no part alone may look like a shift of the scores
    request = typed(npz(scores=scores[order], labels=labels[order]), "application/x-npz")
    with Server(database_url) as server, ThreadPoolExecutor(1) as thread:
        server.client.import_version("m", calibrant.fit(*binary(4_000), method="platt").export())
        cut_off = thread.submit(server.http.post, "/models/m/observations", **request)
        engine = sqlalchemy.create_engine(
            database_url.replace("postgresql:", "postgresql+psycopg:")
        )
        # The database shows the first part at once. The service's answers may wait for the last.
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as database:
            wait_until(lambda: database.exec_driver_sql("SELECT 1 FROM observations LIMIT 1").all())
            server.kill()
        engine.dispose()
        assert cut_off.exception()
        server.start()
        assert server.http.post("/models/m/observations", **request).json()["stored"] == 120_000
        drift = server.client.drift("m")
        assert (drift.labeled, drift.scores.n, drift.scores.status) == (120_000, 120_000, "ok")
        server.client.delete("m")
