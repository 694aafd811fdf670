"""How often the check before activation holds a version back, through the service's own code."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.special import expit

import calibrant
from calibrant.errors import ConflictError, InvalidInputError
from harness import slips
from harness.data import Array, Scores, at_rate, multiclass, real_files
from harness.monitored import Monitored, monitored
from harness.parallel import spread
from harness.printing import Targets

RUNS = 200


def observed(model: Monitored, scores: Array, labels: Array) -> None:
    model.observe(scores=scores, labels=labels)


def holds_slip(seed: int, name: str) -> bool:
    first, second = slips.FITS[name][0](seed)
    with monitored(calibrant.fit(**first)) as model:
        return not model.add(calibrant.fit(**second), activate=None).active


def holds_bad_refit(seed: int, name: str) -> bool:
    with monitored() as model:
        slips.REFITS[name](
            seed, lambda *rows: model.add(calibrant.fit(*rows)), partial(observed, model)
        )
        return refit_is_held(model, even_a_loser=True)


def refit_is_held(model: Monitored, *, even_a_loser: bool = False) -> bool:
    """A refit that does not win is not activated either, but the check has no part in that."""
    try:
        held = model.refit().held_back
    except ConflictError:
        return even_a_loser
    return held is not None and (even_a_loser or held.reason != "no_win")


def distorted(rows: Scores, rng: np.random.Generator) -> Scores:
    """The same rows, as another classifier of the same quality would score them."""
    scale, shift = np.exp(rng.uniform(-0.5, 0.5)), rng.uniform(-1, 1)
    if rows.score_type != "probability":
        return Scores(scale * rows.scores + shift, rows.labels, rows.score_type)
    powers = rows.scores**scale
    if powers.ndim == 2:
        return Scores(powers / powers.sum(axis=1, keepdims=True), rows.labels)
    odds = powers * np.exp(shift)
    return Scores(odds / (odds + (1 - rows.scores) ** scale), rows.labels)


def fitted(rows: Scores) -> calibrant.Calibrator:
    # The blend is slow on many rows or classes. Only on few rows does the method sway the check.
    method = "temperature" if rows.scores.ndim == 2 else "auto" if len(rows) < 1_000 else "beta"
    return calibrant.fit(rows.scores, rows.labels, score_type=rows.score_type, method=method)


def holds_ordinary(seed: int, source: Callable[[int], Scores], n: int) -> tuple[bool, bool]:
    """A retrain after some production rows; and a refit after the scores have changed."""
    rng, rows = np.random.default_rng(seed), source(seed)
    first, live, second = (rows[part[:n]] for part in np.array_split(rng.permutation(len(rows)), 3))
    try:
        active, retrained = fitted(first), fitted(distorted(second, rng))
    except InvalidInputError:  # one class only: nothing is fitted, so nothing is held back
        return False, False
    with monitored(active) as model:
        observed(model, live.scores, live.labels)
        retrain_is_held = not model.add(retrained, activate=None).active
        model.model_id = "refitted"
        model.add(active)
        changed = distorted(live, rng)
        observed(model, changed.scores, changed.labels)
        return retrain_is_held, refit_is_held(model)


def simulated(seed: int, rate: float) -> Scores:
    return Scores(*at_rate(12_000, rate, seed))


def ten_classes(seed: int) -> Scores:
    return Scores(*multiclass(12_000, 10, seed), "logit")


def weak(seed: int) -> Scores:
    """An AUC near 0.6."""
    rng = np.random.default_rng(seed)
    scores = expit(rng.normal(0, 0.4, 12_000))
    return Scores(scores, rng.binomial(1, scores))


_real = cache(real_files)


def real(_seed: int, folder: Path, name: str) -> Scores:
    return _real(folder)[name]


def measure(targets: Targets, data: Path | None) -> None:
    for trial, cases in ((holds_slip, slips.FITS), (holds_bad_refit, slips.REFITS)):
        for name in cases:
            share = np.mean(spread(partial(trial, name=name), range(RUNS)))
            targets.at_least(f"Held back: {name}", share, 0.95, ".1%")
    sources = {f"{rate:.0%} positives": partial(simulated, rate=rate) for rate in (0.02, 0.07, 0.4)}
    sources |= {"10 classes": ten_classes, "a weak classifier": weak}
    sources |= {name: partial(real, folder=data, name=name) for name in _real(data)} if data else {}
    for name, source in sources.items():
        for n in (300, 2_000):
            shares = np.mean(spread(partial(holds_ordinary, source=source, n=n), range(RUNS)), 0)
            what = f"Ordinary retrains and refits held back: {name}, {n:,} rows"
            targets.check(what, "{:.1%} and {:.1%}".format(*shares), "≤ 2%", shares.max() <= 0.02)
