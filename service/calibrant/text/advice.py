"""What to do about a calibrator. The advice follows the verdict and both statuses together."""

from calibrant.errors import listed, quote
from calibrant.numerics.arrays import mean
from calibrant.schemas.base import Notice
from calibrant.schemas.reports import Comparison
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare, material_gain
from calibrant.text.rates import percents

_FIT_AGAIN = "fit again, with method auto and more or newer rows."


def judge(
    raw: Measurement, calibrated: Measurement, tolerance: float, flaw: Notice | None
) -> Comparison:
    comparison = compare(raw, calibrated)
    advice = flaw.detail if flaw else _advice(comparison, raw, calibrated, tolerance)
    return comparison.model_copy(update={"advice": advice})


def _advice(result: Comparison, raw: Measurement, calibrated: Measurement, tolerance: float) -> str:
    was_off, is_off = (side.status(tolerance) == "miscalibrated" for side in (raw, calibrated))
    if result.log_loss_gain is None:
        if is_off:
            return f"The calibrated probabilities are miscalibrated on these rows: {_FIT_AGAIN}"
        return "Use the calibrator: raw scores are not probabilities without it."

    if result.verdict == "helps":
        loss = mean(calibrated.log_losses, calibrated.sample.weights) + result.log_loss_gain
        (share,) = percents(result.log_loss_gain / loss)
        if is_off:
            return f"The log loss falls by {share}, but it is still miscalibrated: {_FIT_AGAIN}"
        return f"Use the calibrator: it lowers the log loss by {share}."
    if was_off and result.verdict == "hurts":
        return f"The raw scores are miscalibrated, and this calibrator is worse: {_FIT_AGAIN}"
    if result.verdict == "hurts":
        return "Keep the raw scores: the calibrator makes the log loss worse, beyond chance."

    if was_off and is_off:
        return f"The scores are miscalibrated with and without this calibrator: {_FIT_AGAIN}"
    if was_off:
        return (
            "Use the calibrator: the raw scores are miscalibrated and its probabilities are not, "
            "though the gain in log loss is small or uncertain."
        )
    if is_off:
        return "Keep the raw scores: they are consistent, and the calibrated ones are not."
    interval = result.log_loss_gain_interval
    if interval is None or interval[1] > 10 * material_gain(calibrated):
        return "Collect more labeled rows: these cannot tell a real gain from chance."
    return "Keep the raw scores if you like: calibration brings no gain that matters."


def on_segments(overall: Measurement, segmented: Measurement) -> str:
    """Whether a fit's segments earned their place, on held-out rows."""
    if segmented is overall:
        return "The segments did not earn their place: none differs from the rest, beyond chance."
    result = compare(overall, segmented)
    gain, interval = result.log_loss_gain or 0, result.log_loss_gain_interval
    if interval is None or interval[0] <= 0:
        return "The segments have not clearly earned their place: their gain is within chance."
    (share,) = percents(gain / mean(overall.log_losses, overall.sample.weights))
    return f"The segments earned their place: they lower the log loss by {share}."


def on_parts(kind: str, off: list[str], *, calibrated: bool) -> str:
    """In place of advice that would call the whole fine, where some of its parts are not."""
    names = listed(map(quote, off))
    repair = "Fit with these segments" if kind == "segment" else "Fit a multi-label calibrator"
    what = "calibrated probabilities" if calibrated else "scores"
    return f"{repair}: the {what} are miscalibrated in {kind}{'s' * (len(off) > 1)} {names}."
