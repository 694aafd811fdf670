"""A version applied in the caller's process, against a real service."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibrant
from calibrant.errors import (
    CalibrantError,
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from harness.data import binary, multiclass
from harness.servers import Server, wait_until


@pytest.fixture
def client(server, model_id):
    server.client.fit(model_id, *binary(2_000, scale=2), method="platt", score_range=[0, 0.99999])
    return server.client


def test_it_answers_and_refuses_as_the_service_does(client, model_id):
    with client.follow(model_id) as follower:
        for scores in ([0.3], np.array([[0.2, 0.8], [0.6, 0.4]]), []):
            np.testing.assert_array_equal(
                follower.apply(scores), client.calibrate(model_id, scores)
            )
        for bad in ({"scores": [1.0]}, {"scores": [0.5], "ids": [1, 2]}):
            with pytest.raises(InvalidInputError):
                follower.apply(**bad)
    with pytest.raises(NotFoundError):
        client.follow("no-such-model")


def test_rows_are_recorded_with_the_version_that_served_them(client, model_id):
    with client.follow(model_id) as follower:
        follower.apply(
            [0.9], ids=["a"], segments={"shop": ["x"]}, groups=["g"], timestamps=["2026-01-05"]
        )
        client.fit(model_id, *binary(2_000, 1), method="platt", activate=True)
        wait_until(lambda: follower.version == 2)
        assert follower.apply([0.9], ids=["b"]) == client.calibrate(model_id, [0.9])
    first, second = client.observations(model_id)
    assert (first.id, first.version, first.segments, first.group) == ("a", 1, {"shop": "x"}, "g")
    assert (first.timestamp.month, second.version, follower.dropped) == (1, 2, 0)
    follower.apply([0.9], ids=["late"])
    assert follower.dropped == 1


def test_named_columns_in_another_order_are_recorded_by_class(server, model_id):
    logits, labels = multiclass(500, 3)
    frame = pd.DataFrame(softmax(logits, axis=1), columns=["oak", "elm", "ash"])
    server.client.fit(model_id, frame, frame.columns[labels], method="temperature")
    turned = frame[["ash", "oak", "elm"]][:1]
    with server.client.follow(model_id) as follower:
        np.testing.assert_allclose(
            follower.apply(turned, ids=[1]), server.client.calibrate(model_id, turned)
        )
    assert server.client.observations(model_id)[0].score == pytest.approx(frame.iloc[0].tolist())


def test_scores_without_ids_reach_the_monitor(client, model_id):
    with client.follow(model_id) as follower:
        follower.apply(np.full(900, 0.97))
        for _ in range(100):
            follower.apply([0.97])
    scores = client.drift(model_id).scores
    assert (scores.status, scores.n) == ("shifted", 1_000)


def test_threads_lose_no_row(client, model_id):
    with client.follow(model_id) as follower, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda k: follower.apply([0.5, 0.6], ids=[k, -k - 1]), range(4_000)))
        follower.apply(np.full(12_000, 0.4), ids=np.arange(12_000) + 10_000)
        follower.flush()
        assert client.drift(model_id).pending == 20_000


def test_it_serves_through_an_outage_and_counts_what_did_not_fit():
    with Server() as server:
        server.client.fit("m", *binary(500), method="platt")
        with server.client.follow("m", buffer=100) as follower:
            server.kill()
            assert len({follower.apply([0.5], ids=[k])[0] for k in range(130)}) == 1
            with pytest.raises(UnavailableError):
                follower.flush(timeout=0.3)
            server.start()
            follower.flush()
            assert (server.client.drift("m").pending, follower.dropped) == (100, 30)


def test_rows_outlast_a_proxy_that_answers_in_the_services_place():
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with Server() as server:
        server.client.fit("m", *binary(500), method="platt")
        with server.client.follow("m") as follower:
            server.kill()
            with HTTPServer(("127.0.0.1", server.port), NotFound) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                follower.apply([0.5], ids=["a"])
                wait_until(lambda: "not from Calibrant" in failure_of(follower))
                proxy.shutdown()
            server.start()
            follower.flush()
            assert (server.client.drift("m").pending, follower.dropped) == (1, 0)


def test_a_batch_that_a_proxy_always_rejects_holds_up_no_other(server, client, model_id):
    class Firewall(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if b"segments" in body:
                return self.send_error(403)
            answer = server.http.request(
                self.command,
                self.path,
                content=body,
                headers={"Content-Type": self.headers.get("Content-Type", "")},
            )
            self.send_response(answer.status_code)
            self.end_headers()
            return self.wfile.write(answer.content)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Firewall) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        with (
            calibrant.Client(f"http://127.0.0.1:{proxy.server_port}") as own,
            own.follow(model_id) as follower,
        ):
            follower.apply([0.5], ids=["a"], segments=["forbidden"])
            follower.apply([0.5], ids=["b"])
            with pytest.raises(ForbiddenError):
                follower.flush()
        proxy.shutdown()
    assert ([row.id for row in client.observations(model_id)], follower.dropped) == (["b"], 1)


def test_a_flush_raises_when_another_thread_closes_before_its_rows_are_stored():
    with Server() as server, ThreadPoolExecutor(1) as thread:
        server.client.fit("m", *binary(500), method="platt")
        follower = server.client.follow("m")
        server.kill()
        follower.apply([0.5], ids=["a"])
        waiting = thread.submit(follower.flush)
        follower.close(0.3)
        assert isinstance(waiting.exception(), UnavailableError)


def failure_of(follower):
    with pytest.raises(CalibrantError) as raised:
        follower.flush(timeout=0.2)
    return raised.value.detail


def test_a_flush_gives_up_on_a_service_that_hangs():
    with Server() as server:
        server.client.fit("m", *binary(500), method="platt")
        with server.client.follow("m") as follower:
            os.kill(server.process.pid, signal.SIGSTOP)
            follower.apply([0.5], ids=["a"])
            failure = failure_of(follower)
            os.kill(server.process.pid, signal.SIGCONT)
        assert failure == "The service has not answered in time."
        assert (server.client.drift("m").pending, follower.dropped) == (1, 0)


def test_a_multiprocessing_worker_flushes_as_it_ends(server, client, model_id):
    program = f"""
import multiprocessing, calibrant
follower = calibrant.Client({server.url!r}).follow({model_id!r})
multiprocessing.get_context("fork").Process(target=lambda: follower.apply([0.5], ids=["a"])).start()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert client.drift(model_id).pending == 1


def test_rows_of_a_deleted_model_do_not_reach_its_successor():
    with Server() as server:
        server.client.fit("m", *binary(500), method="platt")
        with server.client.follow("m") as follower:
            with follower._threads.recorder._progress:  # so that the row still waits
                follower.apply([0.5], ids=["old"])
                server.client.delete("m")
                server.client.fit("m", *binary(500, 1, shift=2), method="platt")
            with pytest.raises(ConflictError):
                follower.flush()
            wait_until(lambda: follower.apply([0.5]) == server.client.calibrate("m", [0.5]))
            assert (server.client.drift("m").pending, follower.dropped) == (0, 1)


def test_each_forked_worker_follows_and_records_for_itself(server, client, model_id):
    program = f"""
import os, sys, time, calibrant
client = calibrant.Client({server.url!r})
follower = client.follow({model_id!r})
follower.apply([0.5], ids=["parent"])
for worker in range(2):
    if os.fork() == 0:
        while follower.version == 1:
            time.sleep(0.05)
        follower.apply([0.5], ids=[worker])
        sys.exit()
client.fit({model_id!r}, [0.2, 0.8] * 9, [0, 1] * 9, activate=True)
assert os.wait()[1] == os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    found = {row.id: row.version for row in client.observations(model_id)}
    assert found == {"parent": 1, "0": 2, "1": 2}


def test_the_async_client_follows_too(server, client, model_id):
    async def serve():
        async with calibrant.AsyncClient(server.url) as own, own.follow(model_id) as follower:
            follower.apply([0.5], ids=["a"])
            await follower.flush()
            pending = (await own.drift(model_id)).pending
            follower.apply([0.5], ids=["b"])
            await (await own.follow(model_id)).aclose()
        return pending

    assert (asyncio.run(serve()), client.drift(model_id).pending) == (1, 2)


def test_a_batch_job_that_outruns_the_service_loses_nothing(server, model_id):
    logits, labels = multiclass(3_000, 200)
    server.client.fit(model_id, logits, labels, score_type="logit", method="temperature")
    with server.client.follow(model_id) as follower:
        for first in (0, 3_000):
            follower.apply(logits, ids=np.arange(3_000) + first)
        follower.flush()
    assert (server.client.drift(model_id).pending, follower.dropped) == (6_000, 0)


def test_an_overflow_is_logged_and_the_next_flush_raises(caplog):
    with Server() as server:
        server.client.fit("m", *binary(500), method="platt")
        with server.client.follow("m", buffer=100) as follower:
            server.kill()
            follower.apply(np.full(130, 0.5), ids=np.arange(130))
            assert (follower.dropped, "The buffer is full" in caplog.text) == (30, True)
            server.start()
            with pytest.raises(UnavailableError, match="buffer is full"):
                follower.flush()
            follower.flush()


def test_it_follows_a_service_that_returns_on_a_new_database(tmp_path, caplog):
    with Server() as server:
        server.client.fit("m", *binary(500), method="platt")
        with server.client.follow("m") as follower:
            server.kill()
            follower.apply([0.5], ids=["for the old model"])
            wait_until(lambda: follower.problem)
            with Server(database := f"sqlite:///{tmp_path / 'new.db'}") as other:
                other.client.fit("m", *binary(500, 1, shift=2), method="platt")
            server.restart_on(database)
            wait_until(lambda: follower.apply([0.5]) == server.client.calibrate("m", [0.5]))
            wait_until(lambda: follower.dropped == 1 and not follower.problem)
    assert "fitted anew" in caplog.text


def test_a_version_that_it_cannot_read_stops_neither_serving_nor_recording(
    client, model_id, caplog, monkeypatch
):
    with client.follow(model_id) as follower:
        monkeypatch.setattr("calibrant.maps.export.FORMAT_VERSION", 2)
        client.fit(model_id, *binary(500), activate=True)
        assert "Upgrade Calibrant" in wait_until(lambda: follower.problem)
        follower.apply([0.5], ids=["a"])
        follower.flush()
        assert (follower.version, client.observations(model_id)[0].version) == (1, 1)
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_a_client_and_a_follower_can_be_sent_to_another_process(client, model_id):
    task = """
import pickle, sys
client, first, second = (pickle.load(sys.stdin.buffer) for _ in range(3))
assert first is second
assert first.apply([0.5], ids=["a"]) == client.calibrate(sys.argv[1], [0.5])
"""
    with client.follow(model_id) as follower:
        pickled = b"".join(map(pickle.dumps, (client, follower, follower)))
    client.fit(model_id, *binary(500), activate=True)
    subprocess.run([sys.executable, "-c", task, model_id], input=pickled, check=True, timeout=60)
    assert [row.version for row in client.observations(model_id)] == [2]


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_a_signal_loses_nothing_or_only_the_last_moment(server, client, model_id, ending):
    program = f"""
import os, signal, time, calibrant
follower = calibrant.Client({server.url!r}).follow({model_id!r})
for k in range(200):
    follower.apply([0.5], ids=[k])
time.sleep({1 if ending == "SIGKILL" else 0})
os.kill(os.getpid(), signal.{ending})
time.sleep(30)
"""
    done = subprocess.run([sys.executable, "-c", program], timeout=60)
    assert (done.returncode, client.drift(model_id).pending) == (-getattr(signal, ending), 200)
