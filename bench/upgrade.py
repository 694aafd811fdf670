"""A replica of the last release that outlives the migration, under load: python bench/upgrade.py"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from harness.data import binary
from harness.printing import Targets
from harness.released import LAST_RELEASE, released
from harness.servers import Postgres, Server

READS = ("", "/versions", "/history", "/drift", "/monitor", "/alerts", "/observations")


def roll(targets: Targets, name: str, database_url: str | None) -> None:
    statuses, acknowledged, stop = Counter(), set(), threading.Event()

    def post(caller: int) -> None:
        for n in count():
            row = {"ids": [f"{caller}-{n}"], "scores": [0.5], "labels": [n % 2]}
            answer = old.http.post("/models/m/observations", json=row)
            statuses[answer.status_code] += 1
            acknowledged.update(row["ids"] if answer.is_success else ())
            if stop.is_set():
                return

    with (
        Server(database_url, prefix=released(LAST_RELEASE)) as old,
        ThreadPoolExecutor(4) as pool,
    ):
        old.client.fit("m", *binary(1_000))
        callers = [pool.submit(post, caller) for caller in range(4)]
        with Server(old.database_url) as new:
            for model_id in ("m", "fresh"):
                new.client.fit(model_id, *binary(1_000, 1))
                new.client.configure_monitor(model_id, tolerance=0.2)
                time.sleep(0.5)
                statuses.update(old.http.get(f"/models/{model_id}{p}").status_code for p in READS)
                call = {"model_id": model_id, "scores": [0.5]}
                statuses[old.http.post("/calibrate", json=call).status_code] += 1
            stop.set()
            for caller in callers:
                caller.result()
            missed = acknowledged - {row.id for row in new.client.observations("m")}
            uncounted = len(acknowledged) - new.client.drift("m").labeled
    what = f"{name}: of {len(acknowledged):,} rows that the old replica acknowledged, missed"
    targets.at_most(what, len(missed) + abs(uncounted), 0, "d")
    targets.at_most(f"{name}: its answers of 500, among {dict(statuses)}", statuses[500], 0, "d")


def main() -> None:
    targets = Targets()
    roll(targets, "SQLite", None)
    with Postgres() as postgres:
        roll(targets, "PostgreSQL", postgres.new_database())
    targets.conclude()


if __name__ == "__main__":
    main()
