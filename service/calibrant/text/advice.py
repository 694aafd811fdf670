"""What to do about a calibrator. The advice follows the verdict and both statuses together."""

from calibrant.errors import listed, quote
from calibrant.numerics.arrays import mean
from calibrant.schemas.base import Notice
from calibrant.schemas.reports import Comparison, Report
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import (
    USE_IT,
    Finding,
    compare,
    finding_of,
    material_gain,
    parts_off,
    parts_repaired,
)
from calibrant.text.rates import percents
from calibrant.text.sentences import inconclusive

_FIT_AGAIN = "fit again, with method auto and more or newer rows."


_ADVICE: dict[Finding, str] = {
    "needed": "Use the calibrator: raw scores are not probabilities without it.",
    "needed_but_off": f"The calibrated probabilities are miscalibrated on these rows: {_FIT_AGAIN}",
    "helps": "Use the calibrator: it lowers the log loss by {share}.",
    "helps_but_off": "The log loss falls by {share}, but it is still miscalibrated: " + _FIT_AGAIN,
    "hurts": "Keep the raw scores: the calibrator makes the log loss worse, beyond chance.",
    "hurts_and_was_off": (
        f"The raw scores are miscalibrated, and this calibrator is worse: {_FIT_AGAIN}"
    ),
    "off_either_way": (
        f"The scores are miscalibrated with and without this calibrator: {_FIT_AGAIN}"
    ),
    "repairs": (
        "Use the calibrator: the raw scores are miscalibrated and its probabilities show no gap, "
        "though the gain in log loss is small or uncertain."
    ),
    "spoils": "Keep the raw scores: they show no gap, and the calibrated ones do.",
    "no_gain": "Keep the raw scores if you like: calibration brings no gain that matters.",
}
ON_THE_SAME_ROWS = "Report on fresh rows: these are the rows of the fit."


def judge(
    raw: Measurement, calibrated: Measurement, tolerance: float, flaw: Notice | None
) -> Comparison:
    """Compare calibrated with raw scores, and attach advice. A ``flaw`` replaces the advice."""
    result = compare(raw, calibrated)
    advice = flaw.detail if flaw else _advice(result, raw, calibrated, tolerance)
    return result.model_copy(update={"advice": advice})


def _advice(result: Comparison, raw: Measurement, calibrated: Measurement, tolerance: float) -> str:
    """Word the advice: use the calibrator, keep the raw scores, fit again, or collect more rows."""
    finding = finding_of(result, raw.status(tolerance), calibrated.status(tolerance))
    interval = result.log_loss_gain_interval
    gain = result.log_loss_gain or 0
    unsure = ""
    if calibrated.status(tolerance) == "inconclusive":
        unsure = f" {inconclusive(calibrated.rows_needed(tolerance))}"
    could_gain = interval is None or interval[1] > 10 * material_gain(calibrated)
    if finding == "no_gain" and (could_gain or unsure):
        return f"Collect more labeled rows: these cannot tell a real gain from chance.{unsure}"
    loss = mean(calibrated.log_losses, calibrated.cells.masses) + gain
    advice = _ADVICE[finding].format(share=percents(gain / loss)[0] if gain > 0 else None)
    return advice + unsure if finding in USE_IT else advice


def on_segments(overall: Measurement, segmented: Measurement) -> str:
    """Say in a sentence whether a fit's segments lower the log loss on held-out rows."""
    if segmented is overall:
        return "The segments do not help: none differs from the rest by more than chance."
    result = compare(overall, segmented)
    gain = result.log_loss_gain or 0
    interval = result.log_loss_gain_interval
    if interval is None or interval[0] <= 0:
        return "The segments do not clearly help: their gain is within chance."
    (share,) = percents(gain / mean(overall.log_losses, overall.cells.masses))
    return f"The segments help: they lower the log loss by {share}."


def on_features(
    names: list[str], used: list[str], without: Measurement, served: Measurement
) -> str:
    """Say which of a fit's features lower the log loss on held-out rows, and by how much."""
    unused = listed(quote(name) for name in names if name not in used)
    if not used:
        return f"The features do not help, so they were left out: {unused}."
    gain = max(compare(without, served).log_loss_gain or 0, 0)
    (share,) = percents(gain / mean(without.log_losses, without.cells.masses))
    text = f"These features help, and lower the log loss by {share}: "
    text += f"{listed(map(quote, used))}."
    return f"{text} These do not, and were left out: {unused}." if unused else text


def on_parts(report: Report) -> str | None:
    """Return advice about segments or labels that are miscalibrated or repaired, if any are.

    It replaces the overall advice, which would hide them.
    """
    if off := parts_off(report):
        kind, keys = off
        repair = "Fit with these segments" if kind == "segment" else "Fit a multi-label calibrator"
        what = "calibrated probabilities" if report.calibrated else "scores"
        where = f"{kind}s" if len(keys) > 1 else kind
        return f"{repair}: the {what} are miscalibrated in {where} {listed(map(quote, keys))}."
    if repaired := parts_repaired(report):
        kind, keys = repaired
        return f"Use the calibrator: it repairs the {kind} {listed(map(quote, keys))}."
    return None
