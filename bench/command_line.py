"""The command's start-up, and its memory on a 10,000,000-row file: python bench/command_line.py"""

import os
import subprocess
import sys
import time
from pathlib import Path

from harness.data import binary
from harness.printing import Targets, best_times
from harness.servers import Server, clean_environment

CALIBRANT = Path(sys.executable).with_name("calibrant")
PARTS, ROWS = 200, 50_000


def quietly(*command: object) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def peak_and_seconds(server: Server, *arguments: object) -> tuple[float, float]:
    started = time.perf_counter()
    process = subprocess.Popen(
        [CALIBRANT, *arguments], env=clean_environment(url=server.url), stdout=subprocess.DEVNULL
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"calibrant {arguments[0]} failed.")
    return usage.ru_maxrss / 1_024, time.perf_counter() - started


def main() -> None:
    targets = Targets()
    ours, theirs = best_times(
        lambda: quietly(CALIBRANT, "--help"),
        lambda: quietly(sys.executable, "-c", "import sklearn"),
    )
    targets.at_most(f"`calibrant --help` ({ours:.2f} s) over `import sklearn`", ours / theirs, 0.5)
    with Server() as server:
        server.client.fit("m", *binary(4_000))
        file = server.folder / "rows.csv"
        with file.open("w") as stream:
            stream.write("id,score,label\n")
            for part in range(PARTS):
                rows = enumerate(
                    zip(*(column.tolist() for column in binary(ROWS, part + 1)), strict=True),
                    part * ROWS,
                )
                stream.writelines(f"{n},{score:.6f},{label}\n" for n, (score, label) in rows)
        for command in ("calibrate", "observe"):
            peak, seconds = peak_and_seconds(server, command, "m", file)
            targets.at_most(
                f"Peak MB of `{command}` on 10,000,000 rows ({seconds:.0f} s)", peak, 500, ".0f"
            )
    targets.conclude()


if __name__ == "__main__":
    main()
