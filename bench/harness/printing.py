"""Timing, tables in Markdown, and targets that decide the exit code."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def best_times(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """The least seconds that each takes. They take turns, so that a slow spell hits all."""
    times = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            started = time.perf_counter()
            work()
            times[index] = min(times[index], time.perf_counter() - started)
    return times


class Targets:
    def __init__(self) -> None:
        self._rows: list[tuple[str, str, str, str]] = []

    def at_most(self, what: str, value: float, limit: float, form: str = ".2f") -> None:
        self.check(what, f"{value:{form}}", f"≤ {limit:{form}}", value <= limit)

    def at_least(self, what: str, value: float, limit: float, form: str = ".2f") -> None:
        self.check(what, f"{value:{form}}", f"≥ {limit:{form}}", value >= limit)

    def check(self, what: str, measured: str, target: str, met: bool) -> None:
        self._rows.append((what, measured, target, "yes" if met else "NO"))

    def conclude(self) -> None:
        table(["What", "Measured", "Target", "Met"], self._rows)
        sys.exit(any(row[-1] == "NO" for row in self._rows))


_DATA = argparse.ArgumentParser(add_help=False)
_DATA.add_argument("--data", type=Path, help="A folder of real scores: see docs/development.md")

_DATA.add_argument("--runs", type=int, default=200, help="For each simulated line")


def runs() -> int:
    return _DATA.parse_known_args()[0].runs


def data_folder() -> Path | None:
    return _DATA.parse_known_args()[0].data


def run_parts(description: str | None, parts: dict[str, Callable[[Targets], None]]) -> None:
    """Those that `--only` names, or all."""
    parser = argparse.ArgumentParser(description=description, parents=[_DATA])
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    targets = Targets()
    for name in parser.parse_args().only:
        parts[name](targets)
    targets.conclude()
