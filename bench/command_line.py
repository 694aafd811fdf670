"""The command's start-up, time and memory on large files: python bench/command_line.py"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import duckdb

from harness.data import binary
from harness.printing import Targets, best_times
from harness.released import FIRST_RELEASE, released
from harness.servers import Server, clean_environment

CALIBRANT = Path(sys.executable).with_name("calibrant")
ROWS = 10_000_000
_COPY = "import sys, pyarrow.parquet as p; p.write_table(p.read_table(sys.argv[1]), sys.argv[2])"


def quietly(*command: object) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def peak_and_seconds(server: Server, *arguments: object, **variables: str) -> tuple[float, float]:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "calibrant", *map(str, arguments)],
        env=clean_environment(url=server.url) | variables,
        stdout=subprocess.DEVNULL,
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"calibrant {arguments[0]} failed.")
    return usage.ru_maxrss / 1_024, time.perf_counter() - started


def write_rows(file: Path, n: int) -> Path:
    duckdb.execute(
        "COPY (SELECT id, score, (RANDOM() < score)::INT AS label FROM "
        f"(SELECT id, ROUND(RANDOM(), 6) AS score FROM RANGE({n}) AS t(id))) TO '{file}'"
    )
    return file


def main(observed_rows: int) -> None:
    targets = Targets()
    ours, theirs = best_times(
        lambda: quietly(CALIBRANT, "--help"),
        lambda: quietly(sys.executable, "-c", "import sklearn"),
        rounds=2,
    )
    targets.at_most(f"`calibrant --help` ({ours:.2f} s) over `import sklearn`", ours / theirs, 0.5)
    with Server() as server, Server(prefix=released(FIRST_RELEASE)) as old:
        for each in (server, old):
            each.client.fit("m", *binary(4_000))
        variables = dict([released(FIRST_RELEASE)[-1].split("=", 1)])
        for command, n, goal in (("calibrate", ROWS, 1 / 3), ("observe", observed_rows, 1 / 2)):
            file = write_rows(server.folder / "rows.csv", n)
            peak, seconds = peak_and_seconds(server, command, "m", file)
            before = peak_and_seconds(old, command, "m", file, **variables)[1]
            what = f"`{command}` on {n:,} rows"
            targets.at_most(f"{what} ({seconds:.0f} s): × {FIRST_RELEASE}", seconds / before, goal)
            targets.at_most(f"{what}: peak MB", peak, 500, ".0f")
        file, copy = write_rows(server.folder / "a.parquet", ROWS), server.folder / "b.parquet"
        ours, theirs = best_times(
            lambda: peak_and_seconds(server, "calibrate", "m", file, "-o", copy),
            lambda: quietly(sys.executable, "-c", _COPY, file, copy),
            rounds=2,
        )
        targets.at_most(f"Parquet to Parquet ({ours:.1f} s): × pyarrow's copy", ours / theirs, 2)
    targets.conclude()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observed-rows", type=int, default=1_000_000)
    main(parser.parse_args().observed_rows)
