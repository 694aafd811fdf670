"""How often reports, verdicts, totals and the check before activation are wrong.

python bench/error_rates.py [--only reports totals validation activation] [--data FOLDER]
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import norm

import calibrant
from harness import activation, totals, validation
from harness.data import Array, at_rate, binary, multiclass
from harness.parallel import spread
from harness.printing import Targets, data_folder, run_parts

RUNS, FEW_RUNS = 1_000, 200
INTERVALS = ("Brier", "log loss", "AUC", "a bin's rate")


def rate(trial: Callable[[int], object], runs: int = RUNS) -> Array:
    return np.mean(spread(trial, range(runs)), axis=0)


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


def verdict_is(seed: int, verdicts: set[str], base_rate: float, over: float) -> bool:
    rows = at_rate(round(500 / base_rate), base_rate, seed, over=over)
    return calibrant.fit(*rows).evaluation.verdict in verdicts


def repeated(seed: int, groups: int, repeats: int, **options: float) -> dict[str, Any]:
    scores, labels = (column.repeat(repeats) for column in binary(groups, seed, **options))
    codes = np.arange(groups).repeat(repeats) if repeats > 1 else None
    return {"scores": scores, "labels": labels, "groups": codes}


def flags_groups(seed: int, **options: float) -> bool:
    return calibrant.report(**repeated(seed, 300, 20, **options)).raw.status == "miscalibrated"


def flags_shared_effects(seed: int) -> bool:
    """A group's rows differ, but share an effect that the scores do not know."""
    rng, groups = np.random.default_rng(seed), np.arange(300).repeat(20)
    known, unknown = rng.normal(-0.5, 1, 6_000), rng.normal(0, 1, 300)[groups]
    labels = known + unknown + rng.normal(0, 1, 6_000) > 0
    report = calibrant.report(norm.cdf(known / np.sqrt(2)), labels, groups=groups)
    return report.raw.status == "miscalibrated"


def helps_groups(seed: int) -> bool:
    return calibrant.fit(**repeated(seed, 300, 20)).evaluation.verdict == "helps"


def covers(seed: int, groups: int = 1_000, repeats: int = 1) -> list[float]:
    """Against the population's own figures, by numerical integration."""
    logits = norm.ppf((np.arange(20_000) + 0.5) / 20_000, -0.55, 1.5)
    true, claimed = expit(logits), expit(1.3 * logits)
    truths = {
        "brier": np.mean(true * (1 - claimed) ** 2 + (1 - true) * claimed**2),
        "log_loss": -np.mean(true * np.log(claimed) + (1 - true) * np.log1p(-claimed)),
        "auc": true @ (np.cumsum(1 - true) - (1 - true) / 2) / true.sum() / (1 - true).sum(),
    }
    figures = calibrant.report(**repeated(seed, groups, repeats, scale=1.3)).raw
    intervals = dict(figures.intervals)
    hits = [intervals[name][0] <= truth <= intervals[name][1] for name, truth in truths.items()]
    bins = [
        row.observed_interval[0]
        <= true[(row.lower <= claimed) & (claimed < row.upper)].mean()
        <= row.observed_interval[1]
        for row in figures.reliability
    ]
    return [*hits, np.mean(bins)]


def reports(targets: Targets) -> None:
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
    for name, coverage in zip(INTERVALS, rate(covers), strict=True):
        targets.check(
            f"The interval covers {name}, 1,000 rows",
            f"{coverage:.1%}",
            "93% to 97%",
            0.93 <= coverage <= 0.97,
        )
    for name, coverage in zip(
        INTERVALS, rate(partial(covers, groups=300, repeats=20)), strict=True
    ):
        targets.at_least(f"The interval covers {name}, 300 groups of 20", coverage, 0.92, ".1%")
    for name, trial in {
        "`miscalibrated`: 300 groups of 20 repeats": flags_groups,
        "`miscalibrated`: the same with 2% positives": partial(flags_groups, mean=-4.9),
        "`miscalibrated`: 300 groups of 20 that share an effect": flags_shared_effects,
        "`helps`: 300 groups of 20 repeats": helps_groups,
    }.items():
        targets.at_most(name, rate(trial, FEW_RUNS if trial is helps_groups else RUNS), 0.08, ".1%")
    for base_rate in (0.001, 0.01, 0.1):
        case, trial = f"500 positives at {base_rate:.1%}", partial(verdict_is, base_rate=base_rate)
        found = rate(partial(trial, verdicts={"helps"}, over=1.5), FEW_RUNS)
        targets.at_least(f"`helps`: {case}, overpredicted by half", found, 0.95, ".1%")
        wrong = rate(partial(trial, verdicts={"helps", "hurts"}, over=1), FEW_RUNS)
        targets.at_most(f"`helps` or `hurts`: {case}, sound", wrong, 0.05, ".1%")


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "reports": reports,
            "totals": lambda targets: totals.measure(targets, data_folder()),
            "validation": lambda targets: validation.measure(targets, data_folder()),
            "activation": lambda targets: activation.measure(targets, data_folder()),
        },
    )
