"""Three generated models, for a first look at the dashboard."""

import numpy as np

from calibrant import clock
from calibrant.client import Client
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.links import expit
from calibrant.schemas.models import ModelPage

_DAYS, _ROWS_A_DAY, _CHANGED_DAYS_AGO = 40, 600, 10
# Each model's description, its scores' error (a scale and a shift of the logit), and its drift.
_MODELS = {
    "demo-distorted": ("Generated: an overconfident classifier, repaired.", 2.0, 0.6, 0.0),
    "demo-sound": ("Generated: a classifier that needs no calibration.", 1.0, 0.0, 0.0),
    "demo-drifting": ("Generated: its outcomes became rarer ten days ago.", 0.6, 0.0, -0.7),
}


def populate(client: Client) -> ModelPage:
    """Models that exist are left as they are."""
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
        times = (clock.now() - days_ago * clock.DAY).astype(np.int64).astype("M8[us]")
        client.observe(model_id, scores, labels, timestamps=times)
    return ModelPage(models=list(map(client.model, _MODELS)), next_cursor=None)


def _draw(
    rng: np.random.Generator, drift: Floats, scale: float, shift: float
) -> tuple[Floats, Integers]:
    logits = rng.normal(-0.5, 1.5, len(drift))
    return expit(scale * logits + shift), rng.binomial(1, expit(logits + drift))
