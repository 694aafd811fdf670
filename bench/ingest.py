"""Ingest beside a bare executemany, and /drift as rows pile up: python bench/ingest.py"""

import sqlite3
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import orjson
import psutil
import psycopg

from harness.data import binary
from harness.printing import Targets, best_times, run_parts, table
from harness.released import LAST_RELEASE, released
from harness.servers import Postgres, Server

BATCH, BATCHES = 5_000, 60
IDS: dict[str, Callable[[int], str]] = {
    "counting IDs": str,
    "random UUIDs": lambda _: str(uuid.uuid4()),
}
_INSERT = (
    "INSERT INTO observations (model_key, id, stage, predicted_at, turn, score, label) "
    "VALUES (?,?,?,?,?,?,?)"
)


def rates(
    new_database: Callable[[], str | None], name_of: Callable[[int], str]
) -> tuple[float, float]:
    """Rows a second over HTTP, and straight into a twin's table. The two take turns."""
    seconds = np.zeros(2)
    with Server(new_database()) as server, Server(new_database()) as twin:
        server.client.fit("m", *binary(4_000))
        twin.stop()
        if twin.database_url.startswith("sqlite"):
            bare, insert = sqlite3.connect(twin.database_url.removeprefix("sqlite:///")), _INSERT
            bare.execute("PRAGMA synchronous=FULL")
        else:
            bare, insert = psycopg.connect(twin.database_url), _INSERT.replace("?", "%s")
        with closing(bare):
            for batch in range(BATCHES):
                scores, labels = (column.tolist() for column in binary(BATCH, batch + 1))
                ids = list(map(name_of, range(batch * BATCH, (batch + 1) * BATCH)))
                body = orjson.dumps({"ids": ids, "scores": scores, "labels": labels})
                rows = [
                    (1, name, 3, batch, 0, *row)
                    for name, *row in zip(ids, scores, labels, strict=True)
                ]
                started = time.perf_counter()
                headers = {"Content-Type": "application/json"}
                server.http.post(
                    "/models/m/observations", content=body, headers=headers
                ).raise_for_status()
                between = time.perf_counter()
                bare.cursor().executemany(insert, rows)
                bare.commit()
                seconds += between - started, time.perf_counter() - between
    return tuple(BATCH * BATCHES / seconds)


def drift_costs(database_url: str | None) -> list[tuple[float, float]]:
    """The seconds of /drift and the server's megabytes, at 500,000 and at 5,000,000 rows."""
    costs = []
    with Server(database_url) as server:
        server.client.fit("m", *binary(4_000))
        for batch in range(100):
            rows = np.arange(batch * 50_000, (batch + 1) * 50_000)
            times = np.datetime64("2024-01-01") + rows.astype("m8[s]")
            server.client.observe("m", *binary(50_000, batch + 1), ids=rows, timestamps=times)
            if batch in (9, 99):
                (seconds,) = best_times(lambda: server.client.drift("m"))
                costs.append((seconds, psutil.Process(server.process.pid).memory_info().rss / 1e6))
    return costs


def beside_the_release(targets: Targets) -> None:
    with Postgres() as postgres:
        for database, new in {"SQLite": lambda: None, "PostgreSQL": postgres.new_database}.items():
            with Server(new()) as ours, Server(new(), prefix=released(LAST_RELEASE)) as old:
                seconds = np.zeros((2, 4))
                for server in (ours, old):
                    server.client.fit("m", *binary(4_000))
                for batch in range(BATCHES // 2):
                    seconds += [_one_round(server, batch) for server in (ours, old)]
            kinds = "labeled rows", "recorded batches", "late labels", "recorded calls of one row"
            for kind, ratio in zip(kinds, seconds[1] / seconds[0], strict=True):
                targets.at_least(f"Rate over {LAST_RELEASE}'s: {database}, {kind}", ratio, 0.9)


def _one_round(server: Server, batch: int) -> list[float]:
    scores, labels = binary(2 * BATCH, batch + 1)
    ids, client = np.arange(2 * BATCH) + batch * 2 * BATCH, server.client

    def call(k: int) -> None:
        client.calibrate("m", scores[k : k + 1], ids=[f"{batch}-{k}"])

    with ThreadPoolExecutor(8) as callers:
        return best_times(
            lambda: client.observe("m", scores[:BATCH], labels[:BATCH], ids=ids[:BATCH]),
            lambda: client.calibrate("m", scores[BATCH:], ids=ids[BATCH:]),
            lambda: client.observe("m", labels=labels[BATCH:], ids=ids[BATCH:]),
            lambda: list(callers.map(call, range(48))),
            rounds=1,
        )


def beside_the_database(targets: Targets) -> None:
    ingests, drifts = [], []
    with Postgres() as postgres:
        for database, new in {"SQLite": lambda: None, "PostgreSQL": postgres.new_database}.items():
            for kind, name_of in IDS.items():
                ours, bare = rates(new, name_of)
                ingests.append([f"{database}, {kind}", f"{ours:,.0f}", f"{bare:,.0f}"])
                targets.at_least(f"Ingest over bare: {database}, {kind}", ours / bare, 0.25)
            few, many = drift_costs(new())
            drifts.append(
                [
                    database,
                    *(
                        f"{seconds * 1e3:.0f} ms, {memory:.0f} MB"
                        for seconds, memory in (few, many)
                    ),
                ]
            )
            targets.at_most(
                f"Time of /drift at ten times the rows: {database}", many[0] / few[0], 2
            )
            targets.at_most(f"Memory at ten times the rows: {database}", many[1] / few[1], 1.1)
    table(["Rows a second", "Over HTTP", "Bare `executemany`"], ingests)
    table(["/drift", "500,000 rows", "5,000,000 rows"], drifts)


if __name__ == "__main__":
    run_parts(__doc__, {"database": beside_the_database, "release": beside_the_release})
