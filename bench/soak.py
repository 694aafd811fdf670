"""Ten minutes of mixed load, with no error and flat memory: python bench/soak.py"""

import argparse
import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from harness.data import binary
from harness.printing import Targets
from harness.servers import Server


def megabytes(server: Server) -> float:
    process = psutil.Process(server.process.pid)
    return sum(member.memory_info().rss for member in (process, *process.children())) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    deadline = time.monotonic() + parser.parse_args().seconds
    with Server(admin_keys="soak") as server:
        client, large = server.client, binary(100_000)[0]
        client.fit("m", *binary(4_000))
        client.configure_monitor("m", retention_days=30 / 86_400)

        def track(n: int) -> None:
            (scores, labels), ids = binary(500, n), np.arange(500 * n, 500 * (n + 1))
            client.calibrate("m", scores, ids=ids)
            client.observe("m", labels=labels, ids=ids)

        def come_and_go(n: int) -> None:
            client.fit(f"brief-{n}", *binary(20_000, n, scale=2))
            client.calibrate(f"brief-{n}", large)
            client.delete(f"brief-{n}")

        def repeat(step: Callable[[int], object], pause: float) -> tuple[int, int]:
            failures = 0
            for n in itertools.count():
                if time.monotonic() > deadline:
                    break
                try:
                    step(n)
                except Exception as error:
                    print(f"Failed: {error!r}")
                    failures += 1
                time.sleep(pause)
            return n, failures

        steps = [
            (lambda n: client.calibrate("m", [0.5]), 0.005),
            (lambda n: client.calibrate("m", large), 0.2),
            (track, 0.2),
            (come_and_go, 2),
            (lambda n: client.report(*binary(30_000, n), model_id="m"), 2),
            (
                lambda n: (
                    client.drift("m"),
                    client.metrics(),
                    server.http.get("/ui/models/m").raise_for_status(),
                ),
                3,
            ),
        ]
        with ThreadPoolExecutor(len(steps)) as threads:
            loops, memory = [threads.submit(repeat, *step) for step in steps], []
            while time.monotonic() < deadline:
                memory.append(megabytes(server))
                time.sleep(1)
        done, failed = np.sum([loop.result() for loop in loops], axis=0)

    _, early, *_, late = map(np.median, np.array_split(memory, 5))  # the first fifth warms up
    targets = Targets()
    targets.at_most(f"Errors in {done:,} operations", failed, 0, "d")
    targets.at_most(
        f"Memory at the end over after warm-up ({late:.0f} and {early:.0f} MB)", late / early, 1.05
    )
    targets.conclude()


if __name__ == "__main__":
    main()
