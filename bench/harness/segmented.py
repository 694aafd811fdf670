"""Scores whose truth differs by segment."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def generated(n: int, seed: int, sizes: tuple[int, ...], spread: float) -> pd.DataFrame:
    """Columns of that many values, with Zipf's sizes. All but the last move the true logit."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-0.5, 1.5, n)
    table, truth = pd.DataFrame({"score": expit(1.3 * logits + 0.3)}), logits.copy()
    for index, size in enumerate(sizes):
        shares = 1 / np.arange(1, size + 1)
        codes = rng.choice(size, n, p=shares / shares.sum())
        table[f"c{index}"] = pd.Categorical.from_codes(codes, [f"v{k}" for k in range(size)])
        if index < len(sizes) - 1:
            shifts, slopes = rng.normal(0, spread, (2, size))
            truth += shifts[codes] + slopes[codes] / 4 * logits
    return table.assign(label=rng.binomial(1, expit(truth)))


def segment_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=["score", "label"])


def tables_in(folder: Path) -> dict[str, pd.DataFrame]:
    return {path.name.partition(".")[0]: pd.read_csv(path) for path in sorted(folder.iterdir())}
