"""Recorded calls, late labels, many models and wide fits: python bench/recorded.py [--only PART]"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import calibrant
from calibrant.server.store import Database
from harness.data import binary
from harness.load import Call
from harness.monitored import Monitored
from harness.printing import Targets, best_times, run_parts
from harness.released import FIRST_RELEASE, SECOND_RELEASE, released
from harness.servers import Postgres, Server

_WIDE_FIT = """
import json, resource, time, numpy, psutil, calibrant, calibrant.library.fitting
from harness.data import multiclass
logits, labels = numpy.empty((12_000, 1_000)), numpy.empty(12_000, int)
for k in range(0, 12_000, 200):
    logits[k : k + 200], labels[k : k + 200] = multiclass(200, 1_000, k, scale=1.5)
before, started = psutil.Process().memory_info().rss / 1024, time.perf_counter()
fitted = calibrant.fit(logits[:10_000], labels[:10_000], score_type="logit")
seconds = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
loss = -numpy.log(fitted.apply(logits[10_000:])[range(2_000), labels[10_000:]]).mean()
print(json.dumps([seconds, peak / 1024, loss]))
"""


def with_ids(targets: Targets) -> None:
    def compare(name: str, database: Callable[[], str | None]) -> None:
        body = [b'{"model_id": "m", "scores": [0.5], "ids": ["#"]}']
        with Server(database()) as new, Server(database(), prefix=released(SECOND_RELEASE)) as old:
            calls = [Call(f"{s.url}/calibrate", body, fresh_ids=True) for s in (new, old)]
            for server in (new, old):
                server.client.fit("m", *binary(4_000))
            for connections in (64, 1):
                rates = [
                    [c.hammer(2, connections, pinned=False)[0] for c in calls] for _ in range(3)
                ]
                ours, theirs = np.median(rates, axis=0)
                what = (
                    f"{name}, {connections} connections ({ours:,.0f} a second): × {SECOND_RELEASE}"
                )
                targets.at_least(what, ours / theirs, 0.9)

    compare("SQLite", lambda: None)
    with Postgres() as postgres:
        compare("PostgreSQL", postgres.new_database)


def late_labels(targets: Targets) -> None:
    n, seconds = 1_000_000, []
    (scores, labels), ids = binary(n, 1), np.arange(n)
    with Postgres() as postgres:
        for prefix in ((), released(SECOND_RELEASE)):
            with Server(postgres.new_database(), prefix=prefix) as server:
                server.client.fit("m", *binary(4_000))
                server.client.calibrate("m", scores, ids=ids)
                started = time.perf_counter()
                server.client.observe("m", labels=labels, ids=ids)
                seconds.append(time.perf_counter() - started)
    what = f"{n:,} late labels on PostgreSQL ({seconds[0]:.0f} s): × {SECOND_RELEASE}'s speed"
    targets.at_least(what, seconds[1] / seconds[0], 2)


def fill(server: Server, models: int) -> None:
    server.stop()
    fitted = calibrant.fit(*binary(4_000, scale=1.5), method="isotonic")
    with closing(Database(server.database_url)) as database:
        registry = Monitored(database)
        for number in range(models):
            registry.model_id = str(number)
            registry.add(fitted)
            registry.configure()


def overview(targets: Targets) -> None:
    with Server() as server:
        fill(server, 3_000)
        server.start()
        paths = ("/", "/?q=29", "/?status=no_data&sort=ece&page=40") * 10
        seconds = [
            server.http.get(path).raise_for_status().elapsed.total_seconds() for path in paths
        ]
    what = f"The overview of 3,000 models, median ms (slowest {max(seconds) * 1e3:.0f})"
    targets.at_most(what, np.median(seconds) * 1e3, 300, ".0f")


def start_up(targets: Targets) -> None:
    with Server() as one, Server() as many:
        fill(one, 1)
        fill(many, 10_000)

        def restart(server: Server) -> None:
            server.start().client.calibrate("0", [0.5])
            server.kill()

        few, lots = best_times(lambda: restart(one), lambda: restart(many), rounds=3)
    targets.at_most(f"Ready with 10,000 models ({lots:.1f} s): × with one", lots / few, 1.5)


def wide_fit(targets: Targets) -> None:
    ours, theirs = (
        json.loads(
            subprocess.check_output(
                [*prefix, sys.executable, "-c", _WIDE_FIT], cwd=Path(__file__).parent
            )
        )
        for prefix in ((), released(FIRST_RELEASE))
    )
    what = "`auto` on 10,000 rows of 1,000 classes"
    targets.at_least(f"{what} ({ours[0]:.1f} s): × {FIRST_RELEASE}'s speed", theirs[0] / ours[0], 4)
    targets.at_most(f"its memory ({ours[1]:,.0f} MB)", ours[1] / theirs[1], 0.5)
    targets.at_most("its log loss on other rows", ours[2] / theirs[2], 1.0005, ".4f")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (with_ids, late_labels, overview, start_up, wide_fit)}
    run_parts(__doc__, parts)
