"""Generated models, for a first look at the dashboard."""

import time
from typing import Any

import numpy as np

from calibrant import clock
from calibrant.client import Client
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.links import expit
from calibrant.schemas.models import ModelPage

_FRAUD = "demo-fraud"
_TRACKED = "demo-tracked"
_LATE = "demo-conversions"
_DAYS = 40
_ROWS_A_DAY = 600
_CHANGED_DAYS_AGO = 10
# Each model's description, its scores' error (a scale and a shift of the logit), and its drift.
_MODELS = {
    "demo-distorted": ("Generated: an overconfident classifier, repaired.", 2.0, 0.6, 0.0),
    "demo-sound": ("Generated: a classifier that needs no calibration.", 1.0, 0.0, 0.0),
    "demo-drifting": ("Generated: its outcomes became rarer ten days ago.", 0.6, 0.0, -0.7),
}


def populate(client: Client) -> ModelPage:
    """Create the demo models with generated traffic. Models that exist are left as they are."""
    existing = {model.model_id for model in client.models()}
    for seed, (model_id, (description, scale, shift, drift)) in enumerate(_MODELS.items()):
        if model_id in existing:
            continue
        rng = np.random.default_rng(seed)
        scores, labels = _draw(rng, np.zeros(4_000), scale, shift)
        client.fit(
            model_id, scores[:300], labels[:300], method="isotonic", description="A first try."
        )
        client.fit(model_id, scores, labels, description=description, activate=True)

        days_ago = np.linspace(_DAYS, 0, _DAYS * _ROWS_A_DAY)
        scores, labels = _draw(rng, np.where(days_ago < _CHANGED_DAYS_AGO, drift, 0), scale, shift)
        client.observe(model_id, scores, labels, timestamps=_times(days_ago))
    if _FRAUD not in existing:
        _add_fraud(client)
    if _TRACKED not in existing:
        _add_tracked(client)
    if _LATE not in existing:
        _add_conversions(client)
    every = [*_MODELS, _FRAUD, _TRACKED, _LATE]
    for model_id in every:
        client.alerts(model_id)  # waits for the monitor, so that the overview is complete
    return ModelPage(models=list(map(client.model, every)), next_cursor=None)


def _add_fraud(client: Client) -> None:
    """Create the demo model with rare positives and a drift in one country's segment."""
    rng = np.random.default_rng(0)
    countries = np.array(["US", "US", "DE", "BR", "JP"])

    def payments(days_ago: Floats) -> dict[str, Any]:
        country = rng.choice(countries, len(days_ago))
        logits = rng.normal(-4.9, 1.5, len(days_ago))
        truth = (
            logits
            + 0.5 * (country == "DE")
            + 0.9 * (country == "BR") * (days_ago < _CHANGED_DAYS_AGO)
        )
        labels = rng.binomial(1, expit(truth))
        return {
            "scores": expit(1.2 * logits + 1.5),
            "labels": labels,
            "segments": {"country": country},
        }

    description = "Generated: 2% fraud, which rose in Brazil ten days ago."
    client.fit(_FRAUD, **payments(np.full(60_000, _DAYS)), description=description)
    days_ago = np.linspace(_DAYS, 0, _DAYS * 3_000)
    client.observe(_FRAUD, **payments(days_ago), timestamps=_times(days_ago))


def _add_tracked(client: Client) -> None:
    """Create the demo model whose rate rises slowly while auto_refit tracks it.

    Days are sent a few at a time, so each is served by a version tracked on the days before it.
    """
    rng = np.random.default_rng(4)
    days_ago = np.linspace(70, 0, 70 * _ROWS_A_DAY)
    season = 0.9 * expit((28 - days_ago) / 5)
    scores, labels = _draw(rng, season + rng.normal(0, 0.15, 71)[days_ago.astype(int)], 1.5, 0)
    times = _times(days_ago)
    fitted = 30 * _ROWS_A_DAY
    description = "Generated: its days differ, and its rate rose over a month."
    client.fit(
        _TRACKED,
        scores[:fitted],
        labels[:fitted],
        timestamps=times[:fitted],
        description=description,
    )
    client.configure_monitor(_TRACKED, auto_refit=True)
    for rows in np.array_split(np.arange(fitted, len(times)), 13):
        before = client.model(_TRACKED).latest_version
        deadline = time.monotonic() + 1.5
        client.observe(_TRACKED, scores[rows], labels[rows], timestamps=times[rows])
        client.alerts(_TRACKED)  # waits for the monitor
        while client.model(_TRACKED).latest_version == before and time.monotonic() < deadline:
            time.sleep(0.05)


def _add_conversions(client: Client) -> None:
    """Create the demo model with labels up to two weeks late, and a challenger classifier.

    The challenger has a fifth of the traffic.
    """
    rng = np.random.default_rng(5)
    description = "Generated: late labels, a challenger, and a rate that fell a week ago."
    for tag, scale, daily in (
        ("champion", 1.4, _ROWS_A_DAY),
        ("challenger", 0.8, _ROWS_A_DAY // 4),
    ):
        scores, labels = _draw(rng, np.zeros(8_000), scale, 0)
        client.fit(
            _LATE,
            scores,
            labels,
            classifier=tag,
            default=tag == "champion",
            description=description,
        )
        client.configure_monitor(_LATE, label_delay_seconds=14 * 86_400, missing_label=0)
        days_ago = np.linspace(_DAYS, 0, _DAYS * daily)
        scores, labels = _draw(rng, np.where(days_ago < 7, -0.8, 0), scale, 0)
        ids = np.array([f"{tag}-{row}" for row in range(len(scores))])
        client.observe(_LATE, scores, ids=ids, timestamps=_times(days_ago), classifier=tag)
        known_days_ago = days_ago - rng.exponential(3, len(ids)).clip(max=13)
        known = (labels == 1) & (known_days_ago > 0)
        times = _times(known_days_ago[known])
        client.observe(_LATE, labels=labels[known], ids=ids[known], label_timestamps=times)


def _times(days_ago: Floats) -> Any:
    return (clock.now() - days_ago * clock.DAY).astype(np.int64).astype("M8[us]")


def _draw(
    rng: np.random.Generator, drift: Floats, scale: float, shift: float
) -> tuple[Floats, Integers]:
    """Generate distorted scores and their labels. ``drift`` shifts each row's true logit."""
    logits = rng.normal(-0.5, 1.5, len(drift))
    return expit(scale * logits + shift), rng.binomial(1, expit(logits + drift))
