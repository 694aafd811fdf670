"""Replicas, outages and deaths, with real processes."""

import re
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import psutil
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from calibrant.server.settings import Settings
from harness.data import binary, multiclass
from harness.servers import PgBouncer, Postgres, Server, wait_until
from tests.support import ROOT, assert_problem, npz, require_tool, rows, typed

ROWS = rows(*binary(200), method="platt")
ONE_SCORE = {"model_id": "m", "scores": [0.5]}


@pytest.fixture(scope="module")
def slow_fit():
    logits, labels = multiclass(8_000, 30)
    return typed(npz(scores=logits, labels=labels, score_type="logit"), "application/x-npz")


def busy_job(server):
    """The process that runs a fit, once it does."""

    server_priority = psutil.Process(server.process.pid).nice()

    def find():
        children = psutil.Process(server.process.pid).children()
        return next(
            (
                child
                for child in children
                if child.nice() > server_priority and child.status() == "running"
            ),
            None,
        )

    return wait_until(find)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "pgbouncer"])
def test_replicas_that_start_together_act_as_one(kind, request, tmp_path):
    with ExitStack() as stack:
        url = f"sqlite:///{tmp_path / 'shared.db'}"
        if kind != "sqlite":
            url = (postgres := request.getfixturevalue("postgres")).new_database()
        if kind == "pgbouncer":
            require_tool("pgbouncer")
            url = stack.enter_context(PgBouncer(postgres)).route(url)
        one, other = replicas = [Server(url), Server(url)]
        for step in (Server.launch, Server.wait):
            for replica in replicas:
                step(replica)
                if step is Server.launch:
                    stack.callback(replica.close)
        threads = stack.enter_context(ThreadPoolExecutor(50))

        fits = threads.map(
            lambda n: replicas[n % 2].http.post("/models/m/fit", json=ROWS), range(50)
        )
        assert sorted(response.json()["version"] for response in fits) == list(range(1, 51))
        key = {"Idempotency-Key": "once"}
        retries = threads.map(
            lambda n: replicas[n % 2].http.post("/models/m/fit", json=ROWS, headers=key), range(6)
        )
        assert {response.json()["version"] for response in retries} == {51}

        assert other.http.post("/calibrate", json=ONE_SCORE).is_success
        one.client.activate("m", 7)
        wait_until(lambda: other.http.post("/calibrate", json=ONE_SCORE).json()["version"] == 7, 1)

        def observe(n):  # each batch goes to both
            scores, labels = binary(500, n // 2, shift=1.5, mean=-2.05)
            return (
                replicas[n % 2]
                .client.observe("m", scores, labels, ids=[f"{n // 2}-{i}" for i in range(500)])
                .stored
            )

        assert (
            sum(threads.map(observe, range(20)))
            == other.client.drift("m").calibration.rows
            == 5_000
        )
        assert [alert.kind for alert in one.client.alerts("m")].count("calibration_drift") == 1


@pytest.mark.parametrize("pooled", [False, True])
def test_known_models_keep_serving_while_postgres_is_away(pooled):
    require_tool("initdb")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        url = postgres.new_database()
        if pooled:  # it holds queries instead of refusing them
            require_tool("pgbouncer")
            url = stack.enter_context(PgBouncer(postgres)).route(url)
        http = stack.enter_context(Server(url)).http
        http.post("/models/m/fit", json=ROWS)
        postgres.stop()

        with ThreadPoolExecutor(4) as threads:
            needy = [
                threads.submit(http.post, "/models/m/fit", json=ROWS, timeout=10),
                threads.submit(http.post, "/calibrate", json=ONE_SCORE | {"ids": [1]}, timeout=10),
                threads.submit(http.get, "/models", timeout=10),
            ]
            for _ in range(300):
                assert http.post("/calibrate", json=ONE_SCORE).is_success
        for future in needy:
            assert_problem(future.result(), 503, "database")
            assert future.result().headers["retry-after"] == "1"
        wait_until(lambda: http.get("/readyz").json()["status"] == "degraded")
        assert "calibrant_database_up 0" in http.get("/metrics").text

        postgres.start()
        version = wait_until(lambda: http.post("/models/m/fit", json=ROWS).json().get("version"))
        assert (version, http.get("/models/m/drift").json()["pending"]) == (2, 0)


def test_a_held_query_gives_503_while_the_database_refuses_all_others(postgres):
    """As PgBouncer does when PostgreSQL leaves: it holds the first queries and refuses the rest."""
    url = postgres.new_database()
    cluster, _, name = url.rpartition("/")
    with (
        Server(url) as server,
        ThreadPoolExecutor(1) as thread,
        psycopg.connect(f"{cluster}/postgres", autocommit=True) as operator,
        psycopg.connect(url) as blocker,
    ):
        server.client.fit("m", *binary(200), method="platt")
        blocker.execute("LOCK TABLE versions")
        held = thread.submit(server.http.get, "/models/m/versions", timeout=10)
        sessions = f"FROM pg_stat_activity WHERE datname = '{name}'"
        wait_until(
            lambda: operator.execute(f"SELECT {sessions} AND wait_event = 'relation'").rowcount
        )
        operator.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")

        def cut_off_the_others():
            operator.execute(
                f"SELECT pg_terminate_backend(pid) {sessions} AND pid <> {blocker.info.backend_pid}"
                " AND wait_event IS DISTINCT FROM 'relation'"
            )
            return held.done()

        wait_until(cut_off_the_others)
        assert_problem(held.result(), 503, "database")


@pytest.mark.skipif(
    not hasattr(psutil, "RLIMIT_FSIZE"), reason="only Linux can limit a running process"
)
def test_a_disk_that_takes_no_more_gives_503_and_no_damage():
    with Server() as server:
        server.http.post("/models/m/fit", json=ROWS)
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (2_000_000, psutil.RLIM_INFINITY))
        batch, stored = rows(*binary(5_000)), 0
        while (response := server.http.post("/models/m/observations", json=batch)).is_success:
            stored += 5_000
            assert stored < 500_000
        assert_problem(response, 503, "full")
        assert server.http.post("/calibrate", json=ONE_SCORE).is_success
        time.sleep(1.5)  # through a probe
        assert (server.client.ready(), "calibrant_database_up 0" in server.client.metrics()) == (
            False,
            True,
        )
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        assert server.http.post("/models/m/observations", json=batch).is_success
        wait_until(server.client.ready)
        drift = server.client.drift("m", since="2000-01-01")
        assert drift.labeled == sum(window.n for window in drift.windows) == stored + 5_000


def test_a_job_that_dies_fails_alone_and_a_full_queue_says_so(slow_fit):
    with Server(max_queued_jobs=0) as server, ThreadPoolExecutor(3) as threads:
        fits = [
            threads.submit(server.http.post, f"/models/{name}/fit", **slow_fit) for name in "abc"
        ]
        wait_until(lambda: any(fit.done() for fit in fits))
        busy_job(server).kill()
        outcomes = sorted(fit.result().json().get("code", "fitted") for fit in fits)
        assert outcomes == ["fitted", "job_died", "overloaded"]
        assert len(server.client.models()) == 1
        assert server.http.post("/models/m/fit", json=ROWS).is_success


def test_probes_and_pages_answer_head(server):
    for path in ("/healthz", "/readyz", "/metrics", "/", "/ui/upload", "/models"):
        answer = server.http.head(path)
        assert (answer.status_code, answer.content) == (200, b"")


def test_the_defaults_outlast_a_balancer_and_a_job():
    minutes = re.search(r"stop_grace_period: (\d+)m", (ROOT / "docker-compose.yml").read_text())[1]
    assert int(minutes) * 60 > Settings().job_timeout_seconds
    assert Settings().keep_alive_seconds > 600


def test_a_job_that_runs_out_of_time_is_ended(slow_fit):
    with Server(job_timeout_seconds=0.2) as server:
        assert_problem(server.http.post("/models/m/fit", **slow_fit), 503, "0.2 seconds")
        assert server.client.models() == []


def test_sigterm_drains_the_requests_in_flight(slow_fit):
    with Server() as server, ThreadPoolExecutor(1) as thread:
        fit = thread.submit(server.http.post, "/models/m/fit", **slow_fit)
        job = busy_job(server)
        for process in (server.process, job):  # as a service manager would: to the whole group
            process.terminate()
        assert fit.result().status_code == 201
        server.process.wait(30)
        assert not job.is_running()


def test_an_upload_that_is_cut_off_stores_nothing(server, model_id):
    server.http.post(f"/models/{model_id}/fit", json=ROWS)
    head = (
        f"POST /models/{model_id}/observations HTTP/1.1\r\nHost: "
        "localhost\r\nContent-Type: text/csv\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        link.sendall(f"{head}Content-Length: 999\r\n\r\nscore,label\n0.5,1\n".encode())
        time.sleep(0.1)
    wait_until(lambda: f'{model_id}/observations","status":400' in server.log.read_text())
    assert server.client.drift(model_id).labeled == 0


def test_metrics_add_up_over_workers_and_forget_a_deleted_model():
    def samples(server):
        families = text_string_to_metric_families(httpx2.get(f"{server.url}/metrics").text)
        return {
            (s.name, *sorted(s.labels.values())): s.value
            for family in families
            for s in family.samples
        }

    with Server(workers=2) as server, ThreadPoolExecutor(8) as threads:
        wait_until(lambda: server.log.read_text().count("startup complete") == 2)
        server.http.post("/models/m/fit", json=ROWS)
        server.client.observe("m", *binary(300, 1))
        answers = threads.map(
            lambda _: httpx2.post(f"{server.url}/calibrate", json=ONE_SCORE), range(40)
        )
        assert all(answer.is_success for answer in answers)
        wait_until(
            lambda: samples(server)["calibrant_requests_total", "/calibrate", "200", "POST"] == 40
        )
        found = samples(server)
        assert (
            found["calibrant_rows_total", "calibrate"]
            == found["calibrant_request_duration_seconds_count", "/calibrate"]
            == 40
        )
        assert (
            found["calibrant_active_version", "m"]
            == found["calibrant_drift_status", "m", "ok"]
            == 1
        )
        assert 0 < found["calibrant_recent_ece", "m"] < 0.2
        server.client.delete("m")
        assert not [key for key in samples(server) if "m" in key]

        (counters,) = server.folder.glob("calibrant-metrics-*")
        shutil.rmtree(counters)  # as a cleaner of temporary files would

        def counts_again():
            httpx2.get(f"{server.url}/models")
            return samples(server).get(("calibrant_requests_total", "/models", "200", "GET"))

        wait_until(counts_again)
        assert '"status":500' not in server.log.read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"database_url": "mysql://localhost/db"}, "sqlite:///FILE"),
        ({"max_body_bytes": "lots"}, "CALIBRANT_MAX_BODY_BYTES"),
        ({"webhook_url": "http://127.0.0.1:1"}, "CALIBRANT_WEBHOOK_SECRET"),
    ],
)
def test_a_bad_setting_is_one_line(command, settings, message):
    (line,) = command("serve", expect=2, **settings).stderr.splitlines()
    assert message in line
