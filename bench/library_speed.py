"""Time and memory in process, beside scikit-learn's: python bench/library_speed.py DATA_FOLDER"""

import argparse
import resource
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import calibrant
from calibrant.rows.cells import Cells
from calibrant.rows.space import YES_OR_NO
from calibrant.stats.calibrators.isotonic import fit_isotonic
from harness.data import Array, binary, real_files
from harness.printing import Targets, best_times, table
from harness.released import SECOND_RELEASE, released

N = 1_000_000
_TIMED_REPORT = f"""
import calibrant
from harness.data import binary
from harness.printing import best_times
rows, fitted = binary({N}, scale=1.5), calibrant.fit(*binary(4_000, 1, scale=1.5), method="platt")
print(*best_times(lambda: calibrant.report(*rows, calibrator=fitted)))
"""


def jobs(n: int) -> dict[str, Callable[[], object]]:
    scores, labels = binary(n, scale=1.5, shift=0.3)
    calibrator = calibrant.fit(*binary(4_000, 1, scale=1.5, shift=0.3))
    return {
        "fit": partial(calibrant.fit, scores, labels),
        "report": partial(calibrant.report, scores, labels, calibrator=calibrator),
        "calibrate": partial(calibrator.apply, scores),
    }


def process_peak(name: str) -> float:
    """In megabytes, interpreter and rows included. It runs in a process of its own."""
    jobs(N)[name]()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024


def allocated(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report_seconds(prefix: tuple[str, ...]) -> float:
    command = [*prefix, sys.executable, "-c", _TIMED_REPORT]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, targets = parser.parse_args().folder, Targets()
    for name in ("fit", "report"):  # first: a new process starts at its parent's peak
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            targets.at_most(
                f"Peak MB of a {name}", process.submit(process_peak, name).result(), 1_000, ",.0f"
            )

    turns = [
        [report_seconds(prefix) for prefix in ((), released(SECOND_RELEASE))] for _ in range(3)
    ]
    ours, old = np.min(turns, axis=0)
    targets.at_most(f"Time of a full report, × {SECOND_RELEASE}'s", ours / old, 1.3)

    from sklearn import calibration, isotonic, metrics

    from harness.peers import ScikitLearn

    def three_metrics(p: Array, y: Array) -> object:
        return metrics.roc_auc_score(y, p), metrics.brier_score_loss(y, p), metrics.log_loss(y, p)

    (scores, labels), small, large = binary(N, scale=1.5, shift=0.3), jobs(N // 10), jobs(N)
    pairs = {
        "`auto` fit, against the sigmoid `CalibratedClassifierCV`": (
            large["fit"],
            lambda: ScikitLearn("sigmoid", scores, labels),
            0.7,
        ),
        "Full report, raw and calibrated, against AUC, Brier and log loss": (
            large["report"],
            lambda: three_metrics(scores, labels),
            3,
        ),
        "The isotonic map, against `IsotonicRegression.fit`": (
            lambda: fit_isotonic(Cells(YES_OR_NO, scores, labels, np.ones(N))),
            lambda: isotonic.IsotonicRegression().fit(scores, labels),
            0.5,
        ),
        "Summary report, against those three and `calibration_curve`": (
            lambda: calibrant.report(scores, labels, detail="summary"),
            lambda: (
                three_metrics(scores, labels),
                calibration.calibration_curve(labels, scores, n_bins=10),
            ),
            0.5,
        ),
    }
    rows = []
    for name, (ours, theirs, limit) in pairs.items():
        times = best_times(ours, theirs)
        rows.append([name, *(f"{seconds:.3f}" for seconds in times)])
        targets.at_most(name, times[0] / times[1], limit)
    table(["Seconds for 1,000,000 rows", "Calibrant", "scikit-learn"], rows)

    for name in large:
        few, many = best_times(small[name], large[name], rounds=7)
        targets.at_most(f"Ten times the rows: time of {name}", many / few, 13, ".1f")
        targets.at_most(
            f"Ten times the rows: memory of {name}",
            allocated(large[name]) / allocated(small[name]),
            11,
            ".1f",
        )
    cifar = real_files(folder)["cifar100_resnet20_logits"]
    (seconds,) = best_times(
        lambda: calibrant.fit(cifar.scores, cifar.labels, score_type="logit"), rounds=1
    )
    targets.at_most("Seconds for an `auto` fit of CIFAR-100", seconds, 60, ".1f")
    targets.conclude()


if __name__ == "__main__":
    main()
