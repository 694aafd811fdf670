"""`client.follow` beside MLServer, and through kills: python bench/follow.py --mlserver VENV"""

import argparse
import itertools
import logging
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import numpy as np

from calibrant.errors import UnavailableError
from harness.data import binary
from harness.printing import Targets, best_times
from harness.servers import Server, wait_until
from serving import start_mlserver

CALLS, KILLS = 1_000, 50


def speed(targets: Targets, environment: Path) -> None:
    """The follower's time includes storing its rows in the service, where MLServer stores none."""
    rows, ids = binary(100_000, scale=1.5), itertools.count()
    body = {"inputs": [{"name": "scores", "shape": [1], "datatype": "FP64", "data": [0.3]}]}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(folder / "rows.npy", rows)
        url, http = start_mlserver(stack, environment, folder), stack.enter_context(httpx2.Client())
        client = stack.enter_context(Server()).client
        client.fit("m", *rows)
        follower = stack.enter_context(client.follow("m"))

        def follow() -> None:
            for _ in range(50 * CALLS):
                follower.apply([0.3], ids=[f"row-{next(ids)}"])
            follower.flush()

        ours, theirs = best_times(
            follow, lambda: [http.post(url, json=body).json() for _ in range(CALLS)]
        )
        ours, theirs = ours / 50 / CALLS, theirs / CALLS
        targets.at_least(
            f"One score with an ID ({ours * 1e6:.0f} µs), × MLServer ({theirs * 1e6:.0f} µs)",
            theirs / ours,
            30,
            ".0f",
        )
        client.fit("m", *binary(1_000), activate=False)
        waits = []
        for version in [2, 1] * 10:
            started = time.perf_counter()
            client.activate("m", version)
            wait_until(lambda version=version: follower.version == version)
            waits.append(time.perf_counter() - started)
        targets.at_most("Seconds until an activation is followed, at worst of 20", max(waits), 2)


def kills(targets: Targets) -> None:
    Server.forks, rng, done = True, np.random.default_rng(0), threading.Event()
    logging.getLogger("calibrant.follow").setLevel(logging.ERROR)  # it warns of each outage
    sent, flushed, missing = [0], 0, 0
    with Server() as server:
        server.client.fit("m", *binary(1_000))
        with server.client.follow("m") as follower:

            def serve() -> None:
                while not done.wait(0.005):
                    follower.apply(rng.random(10), ids=range(sent[0], sent[0] + 10))
                    sent[0] += 10

            def flush_in_vain() -> None:
                with suppress(UnavailableError):
                    follower.flush(0.1)

            (caller := threading.Thread(target=serve)).start()
            for kill in range(KILLS):
                flushed = sent[0]
                follower.flush()
                time.sleep(0.2)
                threading.Thread(target=flush_in_vain).start()
                time.sleep(kill / KILLS * 0.04)  # before, during and after its write
                server.kill()
                server.start()
                missing += not server.client.observations("m", id=flushed - 1) and flushed > 0
            done.set()
            caller.join()
        stored = [row.id for row in server.client.observations("m")]
        wrong = len(set(stored) ^ set(map(str, range(sent[0])))) + len(stored) - len(set(stored))
        wrong += missing + abs(server.client.drift("m").pending - sent[0])
        targets.at_most(f"Rows lost or doubled, of {sent[0]:,}, in {KILLS} kills", wrong, 0, "d")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlserver", type=Path, required=True, help="its virtual environment")
    targets = Targets()
    speed(targets, parser.parse_args().mlserver.resolve())
    kills(targets)
    targets.conclude()
