"""Bursts, and one model's large requests beside another's calls: python bench/overload.py"""

import argparse
import asyncio
import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import orjson

from harness.arrivals import Callers
from harness.data import binary
from harness.printing import Targets, table
from harness.released import FIRST_RELEASE, released
from harness.servers import Postgres, Server

NUMBERS = itertools.count()


def recorded(model_id: str, rows: int) -> bytes:
    call = next(NUMBERS)
    ids = [f"{call}-{row}" for row in range(rows)]
    return orjson.dumps({"model_id": model_id, "scores": [0.3] * rows, "ids": ids})


async def burst(server: Server, rows: int, usual: float | None) -> tuple[float, float, float]:
    """Capacity, and the useful rate during a burst and two seconds after it, each as a share.

    Without a ``usual`` rate, it is half the measured capacity, and the burst three times that.
    """
    body, probe = partial(recorded, "b", rows), Callers(server.port, 30)
    await probe.in_turn(32, lambda: probe.now < 4, "/calibrate", body)
    capacity = probe.useful_rate(1, 4)
    usual, peak = (usual, 3 * usual) if usual else (capacity / 2, 3 * capacity)
    callers = Callers(server.port, patience=1)
    await callers.at_rates([(1, usual), (12, peak), (4, usual)], body)
    for group in (probe, callers):
        group.close()
    return (
        capacity,
        callers.useful_rate(3, 13) / min(capacity, peak),
        callers.useful_rate(15, 17) / usual,
    )


async def beside(server: Server, path: str, body: bytes) -> tuple[float, float, int]:
    """The longest waits of model b's calls without IDs and with, and how many failed."""
    plain, with_ids, own = (Callers(server.port, 120) for _ in range(3))
    headers = {"Content-Type": "application/json"}
    request = partial(
        server.http.request, "POST" if body else "GET", path, content=body, headers=headers
    )
    large = asyncio.create_task(asyncio.to_thread(request))
    one_score = orjson.dumps({"model_id": "b", "scores": [0.3]})

    def runs() -> bool:
        return not large.done()

    await asyncio.gather(
        plain.in_turn(1, runs, "/calibrate", lambda: one_score, 0.02),
        with_ids.in_turn(1, runs, "/calibrate", partial(recorded, "b", 1), 0.02),
        own.in_turn(16, runs, "/calibrate", partial(recorded, "a", 1), 0.5),  # a's own traffic
    )
    large.result().raise_for_status()
    waits = [max(outcome.waited for outcome in group.outcomes) for group in (plain, with_ids)]
    for group in (plain, with_ids, own):
        group.close()
    return *waits, sum(outcome.status != 200 for outcome in plain.outcomes + with_ids.outcomes)


def large_requests(server: Server, rows: int) -> dict[str, tuple[float, float, int]]:
    (scores, labels), ids = binary(rows, 1), [f"row-{n:07d}" for n in range(rows)]
    requests = {
        "a post": ("observations", {"ids": ids, "scores": scores}),
        "a label join": ("observations", {"ids": ids, "labels": labels}),
        "a wide `/drift`": ("drift?since=2000-01-01", None),
    }
    found = {}
    for name, (route, body) in requests.items():
        content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) if body else b""
        found[name] = asyncio.run(beside(server, f"/models/a/{route}", content))
    return found


def with_models(
    url: str | None, prefix: tuple[str, ...], measure: Callable[[Server], object]
) -> object:
    with Server(url, prefix=prefix) as server:
        for model_id in "ab":
            server.client.fit(model_id, *binary(4_000), method="platt")
        for _ in range(3):  # a first call loads code and opens connections
            server.client.calibrate("b", [0.3], ids=[next(NUMBERS)])
        return measure(server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("bursts", "neighbors"))
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments, targets, waits = parser.parse_args(), Targets(), []
    with Postgres() as postgres:
        for database, new_url in (("SQLite", lambda: None), ("PostgreSQL", postgres.new_database)):
            if arguments.only != "neighbors":
                for rows, usual in ((200, None), (1, 100)):
                    capacity, during, after = with_models(
                        new_url(), (), lambda s, r=rows, u=usual: asyncio.run(burst(s, r, u))
                    )
                    load = "300 a second" if usual else f"3 × {capacity:.0f} a second"
                    case = f"{database}, {rows}-row calls at {load}: useful answers"
                    targets.at_least(f"{case}, of those possible", during, 0.7, ".0%")
                    targets.at_least(f"{case} 2 s after it", after, 0.98, ".0%")
            if arguments.only != "bursts":
                measure = partial(large_requests, rows=arguments.rows)
                ours, old = (
                    with_models(new_url(), prefix, measure)
                    for prefix in ((), released(FIRST_RELEASE))
                )
                for name, (*longest, failed) in ours.items():
                    waits.append(
                        [database, name, *(f"{w:.2f}" for w in (*longest, *old[name][:2]))]
                    )
                    targets.at_most(f"{database}, beside {name}: failed calls", failed, 0, "d")
                    for kind, ratio in zip(
                        ("without", "with"), np.divide(longest, old[name][:2]), strict=True
                    ):
                        targets.at_most(
                            f"{database}, beside {name}: wait {kind} IDs, × {FIRST_RELEASE}",
                            ratio,
                            0.2,
                        )
    table(
        [
            "Longest wait, s",
            "Beside",
            "Without IDs",
            "With IDs",
            f"{FIRST_RELEASE} without",
            "With",
        ],
        waits,
    )
    targets.conclude()


if __name__ == "__main__":
    main()
