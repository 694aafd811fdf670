"""Simulated production streams: 4,000 rows to fit on, and then the rows to watch."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from harness.data import Array, Scores, multiclass

FIT_ROWS, BEFORE, STEADY = 4_000, 20_000, 100_000
COMMON, RARE = -0.58, -4.9  # mean logits for base rates of 40% and 2%


@dataclass(frozen=True)
class Stream:
    fit: Scores
    live: Scores
    base_rate: float | None = None
    log_ratios: Array | None = None
    """Each live row's log likelihood ratio for the change, which only an oracle knows."""


def logistic(
    seed: int,
    *,
    mean: float = COMMON,
    shift: float = 0,
    scale: float = 1,
    move: float = 0,
    grades: bool = False,
) -> Stream:
    """After BEFORE rows the truth is shifted or scaled under the scores, or both move together."""
    rng = np.random.default_rng(seed)
    changes = (shift, scale, move) != (0, 1, 0)
    n = FIT_ROWS + (2 * BEFORE if changes else STEADY)
    late = np.arange(n) >= FIT_ROWS + BEFORE
    logits = rng.normal(mean, 1.5, n) + move * late
    labels = rng.binomial(1, expit(np.where(late, scale * logits + shift, logits)))
    # Where calibration holds, the oracle looks out for a shift of 0.5.
    feared = scale * logits + (shift if (shift, scale) != (0, 1) else 0.5)
    signs = 2 * labels - 1
    log_ratios = np.log(expit(signs * feared) / expit(signs * logits))
    rows = Scores(expit(1.4 * logits + 0.3), labels)
    if grades:
        rows = Scores(np.round(5.5 + 1.3 * (logits - mean)).clip(1, 10), labels, "raw")
    return Stream(rows[:FIT_ROWS], rows[FIT_ROWS:], log_ratios=log_ratios[FIT_ROWS:])


def balanced_fit(seed: int, shift: float = 0) -> Stream:
    """Positives are 2% of production, but half of the fit's rows."""
    pool = logistic(seed + 10**6, mean=RARE).live
    rows = np.concatenate(
        [np.flatnonzero(pool.labels == label)[: FIT_ROWS // 2] for label in (0, 1)]
    )
    stream = logistic(seed, mean=RARE, shift=shift)
    return Stream(pool[rows], stream.live, float(pool.labels.mean()), stream.log_ratios)


def ten_classes(seed: int) -> Stream:
    rows = Scores(*multiclass(FIT_ROWS + STEADY, 10, seed, scale=1.4), "logit")
    return Stream(rows[:FIT_ROWS], rows[FIT_ROWS:])


def resampled(seed: int, data: Scores, tripled: int | None = None) -> Stream:
    """Rows drawn from a real file. After BEFORE of them, one class's share may triple."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(data), size=FIT_ROWS + (STEADY if tripled is None else BEFORE))
    if tripled is not None:
        member = data.labels == tripled
        share = member.mean()
        odds = np.where(member, 3, (1 - 3 * share) / (1 - share))
        rows = np.append(rows, rng.choice(len(data), 5_000, p=odds / odds.sum()))
    return Stream(data[rows[:FIT_ROWS]], data[rows[FIT_ROWS:]])
