"""Every acknowledged row is stored exactly once, and an erased ID is gone."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import select, text

import calibrant
from calibrant import clock
from calibrant.rows.checking import read_observations
from calibrant.server.monitor.observations.arrivals import Arrival
from calibrant.server.registry.idempotency import Caller
from calibrant.server.store import Database, tables
from harness.data import binary
from harness.servers import Server, wait_until
from tests.support import npz, typed

NPZ = "application/x-npz"


def body(n, seed=1):
    return npz(**dict(zip(("scores", "labels"), binary(n, seed), strict=True)))


def create(server, model_id):
    return server.client.fit(model_id, *binary(300), method="platt")


def has_rows(server, model_id):
    return server.http.get(f"/models/{model_id}/observations?limit=1").json()["observations"]


def test_two_posts_of_the_same_rows_at_once_are_both_stored(each_server, model_id):
    create(each_server, model_id)

    def post(key):
        request = typed(body(10_001), NPZ, **{"Idempotency-Key": key})
        return each_server.http.post(f"/models/{model_id}/observations", **request).json()["stored"]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(post, "aba")) == [10_001] * 3
    assert each_server.client.drift(model_id).labeled == 20_002


@pytest.mark.parametrize("finishes_first", [False, True])
def test_a_post_whose_caller_hung_up_is_stored_once(each_server, model_id, finishes_first):
    create(each_server, model_id)
    path, content = f"/models/{model_id}/observations", body(100_000)
    with socket.create_connection(("127.0.0.1", each_server.port)) as link:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {NPZ}\r\n"
        link.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
        wait_until(lambda: has_rows(each_server, model_id))
    if finishes_first:
        wait_until(lambda: each_server.client.drift(model_id).labeled == 100_000)
    assert each_server.http.post(path, **typed(content, NPZ)).json()["stored"] == 100_000
    assert each_server.client.drift(model_id).labeled == 100_000
    each_server.client.delete(model_id)


def test_a_post_that_a_crash_cut_off_is_finished_unasked(database_url):
    with Server(database_url) as server, ThreadPoolExecutor(1) as thread:
        create(server, "m")
        cut_off = thread.submit(
            server.http.post, "/models/m/observations", **typed(body(100_000), NPZ)
        )
        wait_until(lambda: has_rows(server, "m"))
        server.kill()
        assert cut_off.exception()
        server.start()
        assert server.client.drift("m").labeled < 100_000
        wait_until(lambda: server.client.drift("m").labeled == 100_000, 60)


def test_behind_a_backlog_a_correction_outlasts_the_label_that_it_corrects(database_url):
    with (
        Server(database_url) as server,
        closing(Database(database_url)) as database,
        ThreadPoolExecutor(3) as threads,
    ):
        create(server, "m")
        ids = np.arange(6_000)
        server.client.observe("m", np.full(6_000, 0.5), ids=ids)
        with database.write("m"):
            posts = [threads.submit(server.client.observe, "m", [0.5], [1])]
            for label in (1, 0):
                time.sleep(0.5)
                posts += [
                    threads.submit(server.client.observe, "m", None, [label] * 6_000, ids=ids)
                ]
            time.sleep(0.5)
        assert not any(post.exception() for post in posts)
        assert {row.label for row in server.client.observations("m") if row.id} == {0}


def test_a_repeated_label_also_outlasts_an_earlier_one(watched):
    def label(value, at):
        rows = read_observations({"ids": ["a"], "labels": [value]}, watched.space)
        arrival = Arrival(rows, watched.cache.fetch_model("m").key, start + at, Caller())
        (counts,) = watched.monitors.observe("m", [arrival])
        return [name for name, count in counts if count == 1]

    watched.observe(ids=["a"], scores=[0.5])
    start = clock.exact() - 100
    assert [label(1, 1), label(1, 3), label(0, 2), label(0, 4)] == [
        ["stored"],
        ["duplicates"],
        ["conflicts"],
        ["corrected"],
    ]


def test_posts_that_were_queued_for_a_deleted_model_do_not_reach_its_successor(database_url):
    with Server(database_url) as server, ThreadPoolExecutor(8) as threads:
        export = calibrant.fit(*binary(300), method="platt").export()
        server.client.import_version("m", export)
        requests = [typed(body(n, seed), NPZ) for seed, n in enumerate([10_000, 40_000] * 4)]
        posts = [threads.submit(server.http.post, "/models/m/observations", **r) for r in requests]
        wait_until(lambda: has_rows(server, "m"))
        time.sleep(0.3)
        server.client.delete("m")
        server.client.import_version("m", export)
        assert {post.result().status_code for post in posts} <= {200, 404, 409}
        assert server.client.drift("m").labeled == 0


def test_a_replica_that_missed_a_recreation_stores_under_the_new_version(database_url):
    with Server(database_url) as one, Server(database_url) as other:
        export = calibrant.fit(*binary(300), method="platt").export()
        for turn in range(1, 5):
            one.client.import_version("m", export)
            other.client.calibrate("m", [0.5], ids=["a"])
            assert [row.version for row in one.client.observations("m")] == [turn]
            assert one.http.get("/ui/models/m").status_code == 200
            one.client.delete("m")


def test_a_reply_of_format_1_does_not_outlive_its_model(database_url):
    with Server(database_url) as server, closing(Database(database_url)) as database:
        create(server, "m")
        server.client.observe("m", *binary(100), idempotency_key="k")
        with database.write("m") as connection:
            connection.execute(text("UPDATE replies SET model_id = NULL"))
        for recreated in (False, True):
            if recreated:
                server.client.delete("m")
                create(server, "m")
            assert server.client.observe("m", *binary(100), idempotency_key="k").stored == 100
            assert server.client.drift("m").labeled == 100


@pytest.mark.parametrize("n", [2, 12_000])
def test_an_erased_id_is_nowhere_in_the_database(each_server, model_id, n):
    create(each_server, model_id)
    name = f"erased-{model_id}"
    ids = [name, *map(str, range(n - 2)), name]
    counts = each_server.client.observe(model_id, np.linspace(0, 1, n), ids=ids)
    assert [(notice.code, notice.row) for notice in counts.warnings] == [("conflicting_ids", n - 1)]
    each_server.client.erase(model_id, ids=[name])
    with closing(Database(each_server.database_url)) as database, database.read() as connection:
        for table in ("replies", "history", "monitors", "posts", "post_parts"):
            assert name not in str(connection.execute(select(tables.metadata.tables[table])).all())
