"""Reports on few groups, few events, repeats and votes: their error rates and their intervals."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import norm

import calibrant
from calibrant.library.cells import ordered_cells, with_dependence
from calibrant.rows.checking import read_labeled
from calibrant.rows.space import Space
from calibrant.stats.metrics.measurement import Measurement
from harness.data import Array, binary
from harness.parallel import spread
from harness.printing import Targets

RUNS = 1_000
Columns = dict[str, Any]
Case = Callable[[int], Columns]


def status(case: Case, seed: int) -> str | None:
    """A report's status, without the cost of its other figures."""
    rows = read_labeled(case(seed), Space(), False)
    return Measurement(with_dependence(ordered_cells(rows, None))[0]).status(0.1)


def share(case: Case, wanted: str) -> float:
    return float(np.mean(np.array(spread(partial(status, case), range(RUNS))) == wanted))


def plain(seed: int, n: int, **distortion: float) -> Columns:
    return dict(zip(("scores", "labels"), binary(n, seed, **distortion), strict=True))


def in_groups(
    seed: int, count: int, size: int = 1_000, effect: float = 0.2, odds: float = 1, mean: float = -1
) -> Columns:
    """Each group has a probit effect that the scores do not know. On average they are sound."""
    rng, groups = np.random.default_rng(seed), np.arange(count).repeat(size)
    known = rng.normal(mean, 0.8, len(groups))
    labels = known + rng.normal(0, effect, count)[groups] + rng.normal(size=len(groups)) > 0
    sound = norm.cdf(known / np.hypot(1, effect))
    return {"scores": expit(logit(sound) + np.log(odds)), "labels": labels, "groups": groups}


def few_events(seed: int, expected: float, unevenness: float = 0) -> Columns:
    rng = np.random.default_rng(seed)
    scores = np.exp(rng.normal(0, unevenness, 1_000))
    scores *= expected / scores.sum()
    return {"scores": scores, "labels": rng.random(1_000) < scores}


def repeats(seed: int, mean: float = -0.55, most: int = 40) -> Columns:
    times = np.random.default_rng([seed, 1]).integers(1, most, 300)
    return {name: column.repeat(times) for name, column in plain(seed, 300, mean=mean).items()}


def votes(seed: int, agreement: float, shift: float = 0, items: int = 600) -> Columns:
    """Five raters an item, whose votes have the correlation ``agreement``."""
    rng, true = np.random.default_rng([seed, 1]), binary(items, seed)[0]
    size = 1 / max(agreement, 1e-9) - 1
    positives = rng.binomial(5, rng.beta(size * true, size * (1 - true)))
    return {"scores": expit(logit(true) + shift), "counts": [5] * items, "positives": positives}


@cache
def _real_votes(folder: Path) -> tuple[Array, Array, Array]:
    """Moderation's items, with a map that is sound over all their raters' votes."""
    import pandas as pd

    items = pd.read_csv(folder / "field/moderation.csv.gz")
    fitted = calibrant.fit(items.score, counts=items.raters, positives=items.votes)
    return fitted.apply(items.score), items.raters.to_numpy(), items.votes.to_numpy()


def real_votes(seed: int, folder: Path) -> Columns:
    columns = _real_votes(folder)
    rows = np.random.default_rng(seed).integers(0, len(columns[0]), 600)
    return dict(zip(("scores", "counts", "positives"), (c[rows] for c in columns), strict=True))


@cache
def _truths() -> dict[str, float]:
    """Of scores whose logits are 1.1 times the true ones, less 0.3, by numerical integration."""
    logits = norm.ppf((np.arange(20_000) + 0.5) / 20_000, -0.55, 1.5)
    claimed, rate = 1.1 * logits - 0.3, expit(logits).mean()
    return {
        "calibration_in_the_large": brentq(lambda a: expit(claimed + a).mean() - rate, -5, 5),
        "slope": 1 / 1.1,
        "predicted_over_observed": expit(claimed).mean() / rate,
    }


def _off_by_known(seed: int, weighted: bool = False) -> tuple[Columns, dict[str, float], Callable]:
    rows = plain(seed, 2_000 if weighted else 1_000, scale=1.1, shift=-0.3)
    if weighted:  # one in four of the low scores is labeled
        weights = np.where(rows["scores"] < 0.3, 4, 1)
        kept = np.random.default_rng([seed, 1]).random(len(weights)) < 1 / weights
        rows = {name: column[kept] for name, column in (rows | {"weights": weights}).items()}
    return rows, _truths(), lambda p: expit((logit(p) + 0.3) / 1.1)


def _sound(seed: int, case: Case) -> tuple[Columns, dict[str, float], Callable]:
    return case(seed), dict(zip(_truths(), (0, 1, 1), strict=True)), lambda p: p


def covers(seed: int, case: Callable[[int], tuple[Columns, dict[str, float], Callable]]) -> list:
    rows, truths, curve = case(seed)
    figures = calibrant.report(**rows).raw
    intervals = dict(figures.intervals)
    band = [
        point.observed_interval[0] <= curve(point.predicted) <= point.observed_interval[1]
        for point in figures.smooth_curve
    ]
    hits = [intervals[name][0] <= truth <= intervals[name][1] for name, truth in truths.items()]
    return [*hits, np.mean(band)]


def measure(targets: Targets, folder: Path | None) -> None:
    sound: dict[str, Case] = {
        f"{n} groups": partial(in_groups, count=n, size=3_000 // n) for n in (3, 5, 10, 30)
    }
    sound["10 groups, with 15 events"] = partial(
        in_groups, count=10, size=200, effect=0.3, mean=-3.2
    )
    for expected in (0.5, 2, 10):
        sound[f"{expected} expected events, one grade"] = partial(few_events, expected=expected)
        sound[f"{expected} expected events, varied scores"] = partial(
            few_events, expected=expected, unevenness=1
        )
    sound |= {"plain repeats": repeats, "repeats of rare events": partial(repeats, mean=-4.9)}
    sound |= {f"votes with correlation {r}": partial(votes, agreement=r) for r in (0.1, 0.5)}
    if folder:
        sound["moderation's votes"] = partial(real_votes, folder=folder)
    for name, case in sound.items():
        targets.at_most(
            f"`miscalibrated`: sound, {name}", share(case, "miscalibrated"), 0.07, ".1%"
        )

    wrong = {
        f"odds three times too low, {n} groups": partial(in_groups, count=n, odds=1 / 3)
        for n in (5, 10)
    }
    wrong["independent votes, shifted by 0.25"] = partial(votes, agreement=0, shift=0.25)
    for name, case in wrong.items():
        targets.at_least(f"`miscalibrated`: {name}", share(case, "miscalibrated"), 0.95, ".1%")

    families: dict[str, list[Case]] = {}
    for way, odds in (("high", 2), ("low", 0.5)):
        off = partial(plain, shift=np.log(odds))
        families[f"10 to 500 rows, too {way}"] = [
            partial(off, n=n) for n in (10, 100, 200, 300, 500)
        ]
        families[f"rare events, too {way}"] = [
            partial(off, n=n, mean=-4.9) for n in (1_000, 2_000, 4_000)
        ]
        families[f"3 to 10 groups, too {way}"] = [
            partial(in_groups, count=n, size=300, odds=odds) for n in (3, 5, 10)
        ]
    for name, cases in families.items():
        worst = max(share(case, "consistent") for case in cases)
        targets.at_most(f"`consistent` at worst: odds off by two, {name}", worst, 0.1, ".1%")

    for name, trial in {
        "1,000 rows": _off_by_known,
        "weighted rows": partial(_off_by_known, weighted=True),
        "10 groups": partial(_sound, case=partial(in_groups, count=10, size=300)),
        "agreeing votes": partial(_sound, case=partial(votes, agreement=0.5)),
    }.items():
        found = np.mean(spread(partial(covers, case=trial), range(RUNS)), axis=0)
        for figure, held in zip([*_truths(), "smooth_curve"], found, strict=True):
            targets.check(
                f"`{figure}` holds the truth: {name}",
                f"{held:.1%}",
                "93% to 97%",
                0.93 <= held <= 0.97,
            )
