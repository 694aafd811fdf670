"""Labels that come as they really do, through the service's own storage."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

import calibrant
from calibrant import clock
from harness.data import Array, binary
from harness.monitored import Monitored, monitored

ROWS = 8_000
IDS = np.arange(ROWS)
Send = Callable[[Monitored, Array, Array, np.random.Generator], None]


def sorted_by_label(model: Monitored, scores: Array, labels: Array, _rng: object) -> None:
    for rows in np.split(labels.argsort(), 8):
        model.observe(scores=scores[rows], labels=labels[rows])


def positives_first(model: Monitored, scores: Array, labels: Array, _rng: object) -> None:
    model.observe(ids=IDS, scores=scores)
    for label in (1, 0):
        model.assessment()
        model.observe(ids=IDS[labels == label], labels=labels[labels == label])


def corrected(model: Monitored, scores: Array, labels: Array, _rng: object) -> None:
    model.observe(ids=IDS, scores=scores, labels=1 - labels)
    model.assessment()
    model.observe(ids=IDS, labels=labels)


def last_year_loaded_later(
    model: Monitored, scores: Array, labels: Array, rng: np.random.Generator
) -> None:
    def dates(days_ago: int, days: int) -> Array:
        return (clock.now() - (days_ago + rng.integers(days, size=ROWS)) * clock.DAY).astype(
            "M8[us]"
        )

    model.observe(scores=scores, labels=labels, timestamps=dates(0, 7))
    model.observe(
        scores=scores, labels=rng.binomial(1, expit(logit(scores) - 1)), timestamps=dates(365, 30)
    )


def dropouts(model: Monitored, scores: Array, labels: Array, rng: np.random.Generator) -> None:
    gone = (labels == 0) & (rng.random(ROWS) < 0.4)
    model.observe(ids=IDS, scores=scores, labels=np.where(gone, np.nan, labels), censored=gone)


def _sampled(labels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Every positive and a fifth of the negatives, with their weights."""
    kept = (labels == 1) | (rng.random(len(labels)) < 0.2)
    return kept, np.where(labels[kept] == 1, 1.0, 5.0)


def weighted_log(model: Monitored, scores: Array, labels: Array, rng: np.random.Generator) -> None:
    kept, weights = _sampled(labels, rng)
    model.observe(scores=scores[kept], labels=labels[kept], weights=weights)


def unweighted_log(
    model: Monitored, scores: Array, labels: Array, rng: np.random.Generator
) -> None:
    kept, _ = _sampled(labels, rng)
    model.observe(scores=scores[kept], labels=labels[kept])


CASES: dict[str, Send] = {
    send.__name__.replace("_", " "): send
    for send in (
        sorted_by_label,
        positives_first,
        corrected,
        last_year_loaded_later,
        dropouts,
        weighted_log,
        unweighted_log,
    )
}


def play(model: Monitored, name: str, seed: int, shift: float = 0) -> None:
    rng, (scores, labels) = np.random.default_rng(seed), binary(8_000, [seed, 0])
    kept, weights = _sampled(labels, rng) if "log" in name else (slice(4_000), None)
    model.add(calibrant.fit(scores[kept], labels[kept], weights=weights, method="platt"))
    CASES[name](model, *binary(ROWS, [seed, 1], shift=-shift), rng)


def status_after(seed: int, name: str, shift: float) -> str:
    with monitored() as model:
        play(model, name, seed, shift)
        with model.monitors.current(model.model_id) as monitor:
            return monitor.status_of(monitor.review.worst)
