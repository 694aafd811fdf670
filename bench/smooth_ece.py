"""The smooth ECE beside its authors' library, relplot: python bench/smooth_ece.py DATA_FOLDER"""

import argparse
from pathlib import Path

import relplot

import calibrant
from harness.data import real_files
from harness.printing import Targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    # relplot half-counts scores near 0 and 1, so only a file without such scores can agree.
    data, targets = real_files(parser.parse_args().folder)["nfl_elo"], Targets()
    gap = calibrant.report(data.scores, data.labels).raw.smooth_ece - relplot.smECE(
        data.scores, data.labels
    )
    targets.at_most("The gap to relplot on nfl_elo", abs(gap), 0.002, ".4f")
    targets.conclude()


if __name__ == "__main__":
    main()
