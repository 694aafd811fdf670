"""How often reports and verdicts are wrong, by simulation: python bench/error_rates.py"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit
from scipy.stats import norm

import calibrant
from harness.data import Array, binary, multiclass
from harness.parallel import spread
from harness.printing import Targets

RUNS = 1_000


def rate(trial: Callable[[int], object]) -> Array:
    return np.mean(spread(trial, range(RUNS)), axis=0)


def flags_binary(seed: int, n: int, **distortion: float) -> bool:
    return calibrant.report(*binary(n, seed, **distortion)).raw.status == "miscalibrated"


def flags_multiclass(seed: int, n: int, scale: float = 1) -> bool:
    report = calibrant.report(*multiclass(n, 10, seed, scale=scale), score_type="logit")
    return report.raw.status == "miscalibrated"


def flags_resampled(seed: int, shift: float = 0) -> bool:
    """Rare positives, all kept, with one negative in twenty and the true base rate."""
    scores, labels = binary(40_000, seed, mean=-4.9, shift=shift)
    kept = (labels == 1) | (np.arange(len(labels)) % 20 == 0)
    return (
        calibrant.report(scores[kept], labels[kept], base_rate=labels.mean()).raw.status
        == "miscalibrated"
    )


def sees_no_gain(seed: int) -> bool:
    return calibrant.fit(*binary(2_000, seed)).evaluation.verdict == "no_clear_gain"


def covers(seed: int) -> list[float]:
    """Against the population's own figures, by numerical integration."""
    logits = norm.ppf((np.arange(20_000) + 0.5) / 20_000, -0.55, 1.5)
    true, claimed = expit(logits), expit(1.3 * logits)
    truths = {
        "brier": np.mean(true * (1 - claimed) ** 2 + (1 - true) * claimed**2),
        "log_loss": -np.mean(true * np.log(claimed) + (1 - true) * np.log1p(-claimed)),
        "auc": true @ (np.cumsum(1 - true) - (1 - true) / 2) / true.sum() / (1 - true).sum(),
    }
    figures = calibrant.report(*binary(1_000, seed, scale=1.3)).raw
    hits = [low <= truths[name] <= high for name, (low, high) in figures.intervals]
    bins = [
        row.observed_interval[0]
        <= true[(row.lower <= claimed) & (claimed < row.upper)].mean()
        <= row.observed_interval[1]
        for row in figures.reliability
    ]
    return [*hits, np.mean(bins)]


def main() -> None:
    targets = Targets()
    sound = {f"calibrated, {n:,} rows": partial(flags_binary, n=n) for n in (200, 2_000, 50_000)}
    sound |= {
        f"calibrated, 10 classes, {n:,} rows": partial(flags_multiclass, n=n)
        for n in (200, 2_000, 50_000)
    }
    sound["calibrated, 2% positives, 2,000 rows"] = partial(flags_binary, n=2_000, mean=-4.9)
    sound["calibrated, resampled, with `base_rate`"] = flags_resampled
    for name, trial in sound.items():
        targets.at_most(f"`miscalibrated`: {name}", rate(trial), 0.06, ".1%")
    for name, trial in {
        "logits shifted by 0.4": partial(flags_binary, n=2_000, shift=0.4),
        "logits scaled by 1.5": partial(flags_binary, n=2_000, scale=1.5),
        "10-class logits scaled by 1.5": partial(flags_multiclass, n=2_000, scale=1.5),
        "shifted by 0.4, resampled, with `base_rate`": partial(flags_resampled, shift=0.4),
    }.items():
        targets.at_least(f"`miscalibrated`: {name}", rate(trial), 0.9, ".1%")
    targets.at_least(
        "`no_clear_gain`: a fit on 2,000 calibrated rows", rate(sees_no_gain), 0.9, ".1%"
    )
    for name, coverage in zip(
        ("Brier", "log loss", "AUC", "a bin's rate"), rate(covers), strict=True
    ):
        targets.check(
            f"The interval covers {name}, 1,000 rows",
            f"{coverage:.1%}",
            "93% to 97%",
            0.93 <= coverage <= 0.97,
        )
    targets.conclude()


if __name__ == "__main__":
    main()
