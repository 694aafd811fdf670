"""Features, soft labels and two cutoffs, as a team with an LLM judge would use them."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import calibrant
from harness.data import binary
from harness.parallel import spread
from harness.printing import Targets, best_times, table
from harness.servers import Server

_JUDGES = "features/imagenet_three_judges"
_FEATURES = {
    _JUDGES: ["second_confidence", "second_agrees", "third_confidence", "third_agrees"],
    "streams/precipitation": ["lead_days"],
    "streams/hotel_cancellations": ["lead_time", "price"],
}
_SIZES, _SPLITS, _TESTED = (100, 300, 1_000, 10_000), 10, 20_000


def _split(case: tuple[str, int], seed: int, folder: Path) -> list[float]:
    """The held-out log loss of `auto` alone, with the features, and of logistic regression."""
    name, n = case
    rows = pd.read_csv(folder / f"{name}.csv.gz").sample(frac=1, random_state=seed)
    rows["logit"] = logit(rows.score.clip(1e-4, 1 - 1e-4))
    fit, test, columns = rows[:n], rows[n : n + _TESTED], _FEATURES[name]
    regression = make_pipeline(StandardScaler(), LogisticRegression())
    regression.fit(fit[["logit", *columns]], fit.label)
    with_features = calibrant.fit(fit.score, fit.label, features=fit[columns])
    answers = (
        calibrant.fit(fit.score, fit.label).apply(test.score),
        with_features.apply(test.score, features=test[columns]),
        regression.predict_proba(test[["logit", *columns]])[:, 1],
    )
    return [log_loss(test.label, p) for p in answers]


def _cost_of_noise(seed: int, n: int) -> float:
    rng = np.random.default_rng(seed)
    (scores, labels), (later, _) = (binary(size, (seed, size), scale=1.5) for size in (n, _TESTED))
    truth = expit(logit(later) / 1.5)
    noise, fresh = ({f"x{k}": rng.normal(size=size) for k in range(5)} for size in (n, _TESTED))
    answers = (
        calibrant.fit(scores, labels, features=noise).apply(later, features=fresh),
        calibrant.fit(scores, labels).apply(later),
    )
    noisy, plain = (-(truth * np.log(p) + (1 - truth) * np.log1p(-p)).mean() for p in answers)
    return noisy / plain - 1


def features(targets: Targets, folder: Path, runs: int) -> None:
    cases = list(product(_FEATURES, _SIZES))
    losses = {
        case: np.mean(spread(partial(_split, case, folder=folder), range(_SPLITS)), axis=0)
        for case in cases
    }
    rows = ([f"`{n}`", size, *(f"{x:.4f}" for x in row)] for (n, size), row in losses.items())
    table(["Set", "Rows", "`auto`", "With features", "Logistic regression"], rows)
    for n, limit in ((300, 0.335), (10_000, 0.325)):
        targets.at_most(
            f"three judges, {n:,} labels: log loss", losses[_JUDGES, n][1], limit, ".4f"
        )
    ratios = [ours / rival for _, ours, rival in losses.values()]
    what = (
        f"over logistic regression: mean (median {np.median(ratios):.3f}, worst {max(ratios):.3f})"
    )
    targets.at_most(what, np.mean(ratios), 1, ".4f")
    for n, limit, count in ((300, 0.005, runs), (10_000, 0.0005, runs // 5)):
        costs = spread(partial(_cost_of_noise, n=n), range(count))
        what = f"five features of noise, {n:,} rows: mean cost (worst {max(costs):.2%})"
        targets.at_most(what, np.mean(costs), limit, ".3%")


def feature_speed(targets: Targets, _folder: Path, _runs: int) -> None:
    rng = np.random.default_rng(0)
    scores, _ = binary(5_000)
    columns = {name: rng.normal(size=len(scores)) for name in "abc"}
    labels = rng.binomial(1, expit(logit(scores) + sum(columns.values()) / 2))
    given = {"features": {name: column[:1_000] for name, column in columns.items()}}
    with Server() as server:
        server.client.fit("with", scores, labels, features=columns)
        server.client.fit("without", scores, labels)

        def calls(model_id: str, **rest: object) -> None:
            for _ in range(100):
                server.client.calibrate(model_id, scores[:1_000], classes=[0, 1], **rest)

        slow, fast = best_times(partial(calls, "with", **given), partial(calls, "without"))
    targets.at_least("1,000 scores with three features: × the rate without", fast / slow, 0.5)


def _draw(seed: int) -> tuple[bool, bool, bool]:
    """Whether sound soft labels are called miscalibrated, and whether each promise is broken."""
    rng = np.random.default_rng(seed)
    (scores, labels), (traffic, _) = binary(1_000, seed), binary(200_000)
    votes = rng.binomial(5, rng.beta(2 * scores, 2 * (1 - scores))) / 5
    found = calibrant.thresholds(scores, labels, min_precision=0.75, min_npv=0.85)
    return (
        calibrant.report(scores, positives=votes).raw.status == "miscalibrated",
        found.reachable and traffic[traffic >= found.threshold].mean() < 0.75,
        found.lower.reachable and 1 - traffic[traffic <= found.lower.threshold].mean() < 0.85,
    )


def routing(targets: Targets, draws: int) -> None:
    soft, upper, lower = np.mean(spread(_draw, range(draws)), axis=0)
    targets.at_most("sound scores with soft labels: `miscalibrated`", soft, 0.07, ".1%")
    targets.at_most("two cutoffs: the precision is broken", upper, 0.12, ".1%")
    targets.at_most("two cutoffs: the negative predictive value is broken", lower, 0.12, ".1%")
