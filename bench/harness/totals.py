"""Whether the probabilities that a fit serves add up to what comes true."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import calibrant
from harness.data import Array
from harness.parallel import spread
from harness.printing import Targets

RUNS, RUNS_ON_A_FILE, CAMPAIGNS = 200, 40, 200


def votes(seed: int) -> float:
    """Four hundred calibrated items with five votes each. This is the total over the truth's."""
    rng = np.random.default_rng(seed)
    scores, fresh = expit(rng.normal(-2.3, 1.1, 400)), expit(rng.normal(-2.3, 1.1, 20_000))
    fitted = calibrant.fit(scores, counts=[5] * 400, positives=rng.binomial(5, scores))
    return fitted.apply(fresh).sum() / fresh.sum()


def _impressions(rng: np.random.Generator, effects: Array, n: int) -> tuple[Array, Array, Array]:
    """Scores, campaigns and true probabilities."""
    logits, campaigns = rng.normal(-4.7, 1, n), rng.integers(CAMPAIGNS, size=n)
    return expit(logits), campaigns, expit(logits + effects[campaigns])


def _on_fresh_impressions(
    fitted: calibrant.Calibrator, rng: np.random.Generator, effects: Array
) -> float:
    scores, campaigns, truth = _impressions(rng, effects, 100_000)
    return fitted.apply(scores, segments=campaigns).sum() / truth.sum()


def counted_campaigns(seed: int) -> float:
    rng = np.random.default_rng(seed)
    effects = rng.normal(0, 0.5, CAMPAIGNS)
    scores, campaigns, truth = _impressions(rng, effects, 20_000)
    counts = rng.geometric(0.1, len(scores))
    fitted = calibrant.fit(
        scores, counts=counts, positives=rng.binomial(counts, truth), segments=campaigns
    )
    return _on_fresh_impressions(fitted, rng, effects)


def resampled_campaigns(seed: int, share: float, given: str) -> float:
    """Every positive and that ``share`` of the negatives, with weights or with the base rate."""
    rng = np.random.default_rng(seed)
    effects = rng.normal(0, 0.5, CAMPAIGNS)
    scores, campaigns, truth = _impressions(rng, effects, 300_000)
    labels = rng.random(len(truth)) < truth
    kept = labels | (rng.random(len(truth)) < share)
    either = {"weights": np.where(labels[kept], 1, 1 / share), "base_rate": labels.mean()}
    fitted = calibrant.fit(
        scores[kept], labels[kept], segments=campaigns[kept], **{given: either[given]}
    )
    return _on_fresh_impressions(fitted, rng, effects)


def resampled_file(path: Path, seed: int) -> float:
    """Positives are thinned to a rare class. Half the rows fit, with a tenth of their negatives."""
    rng, rows = np.random.default_rng(seed), pd.read_csv(path)
    rows = rows[(rows.label == 0) | (rng.random(len(rows)) < 0.1)]
    is_fitted = rng.random(len(rows)) < 0.5
    fit = rows[is_fitted & ((rows.label == 1) | (rng.random(len(rows)) < 0.1))]
    test, columns = rows[~is_fitted], list(rows.columns.drop(["score", "label"]))
    fitted = calibrant.fit(
        fit.score, fit.label, segments=fit[columns], weights=np.where(fit.label, 1, 10)
    )
    return fitted.apply(test.score, segments=test[columns]).sum() / test.label.sum()


def measure(targets: Targets, folder: Path | None) -> None:
    trials = {"five votes an item": votes, "counts by campaign": counted_campaigns}
    for share in (0.005, 0.02):
        for given in ("weights", "base_rate"):
            name = f"{share:.1%} of the negatives, 200 campaigns, `{given}`"
            trials[name] = partial(resampled_campaigns, share=share, given=given)
    for path in sorted((folder / "segments").iterdir()) if folder else ():
        trials[f"`{path.name.partition('.')[0]}`, resampled"] = partial(resampled_file, path)
    for name, trial in trials.items():
        runs = RUNS_ON_A_FILE if name.endswith("resampled") else RUNS
        errors = np.array(spread(trial, range(runs))) - 1
        worst = errors[np.abs(errors).argmax()]
        targets.check(
            f"The total served, over the truth: {name}",
            f"{errors.mean():+.1%} (median {np.median(errors):+.1%}, worst {worst:+.0%})",
            "within 3%",
            abs(errors.mean()) <= 0.03,
        )
