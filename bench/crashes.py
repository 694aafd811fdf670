"""kill -9 during fits and ingest, and an outage under load: python bench/crashes.py"""

import argparse
import itertools
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import orjson
from sqlalchemy import create_engine, text

import calibrant
from calibrant.errors import UnavailableError
from harness.data import binary
from harness.load import Call
from harness.printing import Targets
from harness.servers import Postgres, Server, wait_until

BATCH = 250


def until_it_dies(step: Callable[[], None]) -> None:
    with suppress(UnavailableError):
        while True:
            step()


def kill_rounds(name: str, database_url: str | None, rounds: int, targets: Targets) -> None:
    versions, batches, recorded, numbers = [], [], [], itertools.count()
    server, dice = Server(database_url), random.Random(0)
    client, export = server.client, calibrant.fit(*binary(200), method="platt").export()

    def add_version(kind: str) -> None:
        mark = str(next(numbers))
        if kind == "fit":
            version = client.fit(
                "m", *binary(200), method="platt", description=mark, activate=False
            )
        else:  # the same write, without the wait for a job: many more of them meet the kill
            # Each needs its own rows, since importing the same fit again stores nothing.
            fitted = calibrant.fit(*binary(200, int(mark) + 1), method="platt").export()
            version = client.import_version("m", fitted | {"description": mark}, activate=False)
        versions.append((version.version, mark))

    def ingest() -> None:
        mark = next(numbers)
        client.observe(
            "m",
            *binary(BATCH, mark),
            ids=[f"{mark}-{row}" for row in range(BATCH)],
            segments=[mark] * BATCH,
        )
        batches.append(str(mark))

    def record() -> None:
        mark = str(next(numbers))
        client.calibrate("online", [0.5], ids=[mark])
        recorded.append(mark)

    with server, ThreadPoolExecutor(12) as threads:
        for model_id in ("m", "online"):
            client.import_version(model_id, export)
        for turn in range(rounds):
            steps = [lambda: add_version("import"), ingest, ingest, *[record] * 8]
            if turn % 10 == 0:  # a job process takes longer to start than all the rest
                add_version("fit")
                steps.append(lambda: add_version("fit"))
            writers = [threads.submit(until_it_dies, step) for step in steps]
            time.sleep(dice.uniform(0.02, 0.3))
            server.kill()
            for writer in writers:
                writer.result()
            server.start()

        stored = {version.version: version.description for version in client.versions("m")}
        drift, pending = client.drift("m"), client.drift("online").pending
        ids = [row.id for row in client.observations("online")]
        with create_engine(server.database_url).connect() as connection:
            sizes = dict(
                connection.execute(
                    text("SELECT segment, count(*) FROM observations WHERE label >= 0 GROUP BY 1")
                ).all()
            )
    targets.at_most(
        f"{name}: lost, of {len(versions):,} acknowledged versions",
        sum(stored.get(n) != mark for n, mark in versions),
        0,
        "d",
    )
    targets.at_most(
        f"{name}: version numbers used twice", len(versions) - len(dict(versions)), 0, "d"
    )
    targets.at_most(
        f"{name}: lost, of {len(batches):,} acknowledged batches",
        len(set(batches) - set(sizes)),
        0,
        "d",
    )
    targets.at_most(
        f"{name}: lost or counted twice, of {len(recorded):,} acknowledged calls with an ID",
        len(set(recorded) - set(ids)) + abs(pending - len(set(ids))),
        0,
        "d",
    )
    targets.at_most(
        f"{name}: half-stored batches", sum(size != BATCH for size in sizes.values()), 0, "d"
    )
    targets.at_most(
        f"{name}: rows that the detector missed or took twice",
        abs(drift.calibration.rows - sum(sizes.values())),
        0,
        "d",
    )


def outage(postgres: Postgres, targets: Targets) -> None:
    with Server(postgres.new_database()) as server, ThreadPoolExecutor(1) as thread:
        rows = binary(200)
        server.client.fit("m", *rows)
        call = Call(f"{server.url}/calibrate", [orjson.dumps({"model_id": "m", "scores": [0.5]})])
        load = thread.submit(call.hammer, 70, 8, pinned=False)
        time.sleep(2)
        postgres.stop()
        time.sleep(60)
        postgres.start()
        back = time.perf_counter()
        body = {"scores": rows[0].tolist(), "labels": rows[1].tolist()}
        wait_until(lambda: server.http.post("/models/m/fit", json=body).is_success)
        targets.at_most(
            "Seconds from PostgreSQL's return to a stored fit", time.perf_counter() - back, 3
        )
        # hammer raises where any request fails.
        targets.at_least(
            "Calls served, none failing, around a minute's outage", 70 * load.result()[0], 1, ",.0f"
        )


def failover(targets: Targets) -> None:
    """The primary dies under load, and a second later its synchronous standby is promoted."""
    with Postgres() as primary, ExitStack() as stack:
        url = primary.new_database()
        standby = stack.enter_context(Postgres(standby_of=primary))
        primary.wait_for_standby()
        server = stack.enter_context(Server(url.replace("@", f"@127.0.0.1:{standby.port},")))
        server.client.fit("m", *binary(200))
        numbers, answers, end = itertools.count(), [], time.perf_counter() + 12

        def write() -> None:
            while time.perf_counter() < end:
                body = {"model_id": "m", "scores": [0.5], "ids": [next(numbers)]}
                status = server.http.post("/calibrate", json=body).status_code
                answers.append((status, str(body["ids"][0]), time.perf_counter()))

        with ThreadPoolExecutor(8) as threads:
            writers = [threads.submit(write) for _ in range(8)]
            time.sleep(3)
            primary.stop()
            time.sleep(1)
            promoted = time.perf_counter()
            standby.promote()
        for writer in writers:
            writer.result()
        stored = standby.execute(
            "SELECT array_agg(id) FROM observations", database=url.rpartition("/")[2]
        )
    acknowledged = {name: at for status, name, at in answers if status == 200}
    targets.at_most(
        "Failover: answers other than 200 and 503",
        sum(a[0] not in (200, 503) for a in answers),
        0,
        "d",
    )
    targets.at_most(
        f"Failover: lost, of {len(acknowledged):,} acknowledged rows",
        len(acknowledged.keys() - set(stored)),
        0,
        "d",
    )
    resumed = min((at for at in acknowledged.values() if at > promoted), default=float("inf"))
    targets.at_most("Failover: seconds from the promotion to a write", resumed - promoted, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--only-failover", action="store_true")
    arguments, targets = parser.parse_args(), Targets()
    Server.forks = True
    failover(targets)
    if arguments.only_failover:
        targets.conclude()
    rounds = arguments.rounds
    with Postgres() as postgres:
        with ThreadPoolExecutor(2) as threads:
            databases = {"SQLite": None, "PostgreSQL": postgres.new_database()}
            list(
                threads.map(
                    lambda name: kill_rounds(name, databases[name], rounds, targets), databases
                )
            )
        outage(postgres, targets)
    targets.conclude()


if __name__ == "__main__":
    main()
