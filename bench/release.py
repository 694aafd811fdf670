"""Lists every figure that moved since a release, with the line of the changelog that explains it.

python bench/release.py [--release COMMIT] [--data FOLDER]. It exits with 1 if a move has none.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from harness.changes import CHANGES_SINCE
from harness.combinations import differences
from harness.printing import Targets, table
from harness.released import LAST_RELEASE, RELEASES, source_of

ROOT = Path(__file__).parents[1]
TOLERANCE = 1e-6
Answers = dict[str, dict[str, Any]]


class Move(NamedTuple):
    call: str
    path: str
    before: Any
    after: Any


def answers_of(sources: list[Path], data: Path | None) -> list[Answers]:
    """Each source answers the same cases, in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, str(number)) for number in range(len(sources))]
        command = [sys.executable, "-m", "harness.release_cases"]
        processes = [
            subprocess.Popen(
                [*command, output, *filter(None, [data])],
                env={"PYTHONPATH": f"{source}:{ROOT / 'bench'}", "OPENBLAS_NUM_THREADS": "1"},
            )
            for source, output in zip(sources, outputs, strict=True)
        ]
        if any([process.wait() for process in processes]):  # noqa: C419
            sys.exit("A release could not answer the cases.")
        documents = [json.loads(output.read_text()) for output in outputs]
    for source, document in zip(sources, documents, strict=True):
        assert Path(document["source"]).is_relative_to(source)
    return [document["answers"] for document in documents]


def moves_between(old: Answers, new: Answers) -> list[Move]:
    """A field that the release never gives is an addition, and has not moved."""
    given = (path for answer in old.values() for path in answer if answer[path] is not None)
    known = {*map(_kind, given), "/refused"}
    return [
        Move(call, path, *values)
        for call in old
        for path, values in differences(old[call], new[call], TOLERANCE).items()
        if _kind(path) in known and "/refused" not in old[call]
    ]


def _kind(path: str) -> str:
    """The path without its positions, and without its segment or label."""
    return re.sub(r"/\d+|^/(segments|labels)/.*?(?=/(raw|calibrated|n)\b)", "", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", choices=CHANGES_SINCE, default=LAST_RELEASE)
    parser.add_argument("--data", type=Path, help="A folder of real scores")
    arguments = parser.parse_args()
    old, new = answers_of([source_of(arguments.release), ROOT / "service"], arguments.data)
    later = RELEASES[RELEASES.index(arguments.release) :]
    changes = [change for release in later for change in CHANGES_SINCE[release]]

    by_cause: dict[tuple[str | None, str], list[Move]] = defaultdict(list)
    for move in moves_between(old, new):
        cause = next((c.words for c in changes if c.explains(move.call, move.path)), None)
        by_cause[cause, f"{move.call.split()[1]} {_kind(move.path)}"].append(move)
    table(
        ["Changelog", "Figure", "Cases", "For example", "Was", "Is"],
        sorted(
            [
                cause or "UNEXPLAINED",
                figure,
                len({move.call for move in moves}),
                moves[0].call.split()[0],
                *(f"{value!s:.40}" for value in (moves[0].before, moves[0].after)),
            ]
            for (cause, figure), moves in by_cause.items()
        ),
    )
    changelog, targets = (ROOT / "CHANGELOG.md").read_text(), Targets()
    unexplained = sum(len(moves) for (cause, _), moves in by_cause.items() if cause is None)
    compared = sum(map(len, old.values()))
    targets.at_most(
        f"Unexplained moves, of {compared:,} figures in {len(old):,} calls", unexplained, 0, ","
    )
    missing = [change.words for change in changes if change.words not in changelog]
    targets.check("Explanations that the changelog lacks", str(missing or 0), "0", not missing)
    targets.conclude()


if __name__ == "__main__":
    main()
