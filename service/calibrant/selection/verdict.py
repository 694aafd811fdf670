"""Whether one set of probabilities beats another: a paired test on each row's Brier loss."""

from calibrant.metrics.measurement import Measurement
from calibrant.metrics.scoring import mean_interval
from calibrant.numerics.arrays import mean
from calibrant.schemas.reports import Comparison, Verdict

MATERIAL_SHARE = 0.002
"""The least change in the Brier score that matters: about what a 0.1 logit error costs."""


def judge(raw: Measurement, calibrated: Measurement) -> Comparison:
    """Judge two measurements of the same rows. Raw scores have no Brier loss to beat."""
    if raw.sample.score_type == "raw":
        return Comparison(advice="Use the calibrator: raw scores are not probabilities without it.")
    before, after, weights = raw.brier_losses, calibrated.brier_losses, raw.sample.weights
    gains = before - after
    gain, baseline = mean(gains, weights), mean(before, weights)
    interval = mean_interval(gains, weights)
    verdict: Verdict = "no_clear_gain"
    if interval and abs(gain) > max(MATERIAL_SHARE * baseline, 1e-12):
        verdict = "helps" if interval[0] > 0 else "hurts" if interval[1] < 0 else verdict

    if verdict == "helps":
        advice = f"Use the calibrator: it lowers the Brier score by {gain / baseline:.1%}."
    elif verdict == "hurts":
        advice = "Keep the raw scores: the calibrator makes the Brier score worse, beyond chance."
    elif interval and interval[1] > 10 * MATERIAL_SHARE * baseline:
        advice = "Collect more labeled rows: these cannot tell a real gain from chance."
    else:
        advice = "Keep the raw scores if you like: calibration brings no gain that matters."
    return Comparison(verdict=verdict, brier_gain=gain, brier_gain_interval=interval, advice=advice)
