"""The one sentence that sums up a report or a fit, and its color. Both follow from the figures."""

from collections.abc import Callable
from dataclasses import dataclass

from calibrant.schemas.base import Notice
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import Version
from calibrant.schemas.reports import Comparison, Figures, Report, Status
from calibrant.stats.selection.verdict import (
    FIT_AGAIN,
    USE_IT,
    finding_of,
    flaw_in,
    parts_off,
    parts_repaired,
    status_of,
)
from calibrant.text.sentences import inconclusive
from calibrant.text.wording import worded

Speller = Callable[[str], str]
_VERDICTS = {"helps": "It helps. ", "no_clear_gain": "No clear gain. ", "hurts": "It hurts. "}
_ON_RAW_SCORES = {
    "miscalibrated": "These scores are miscalibrated, beyond chance: fit a calibrator.",
    "consistent": "These scores are consistent with being calibrated: no gap that matters stands "
    "out from chance.",
}


@dataclass(frozen=True)
class Conclusion:
    text: str
    tone: str
    """Green only where nothing is left to do."""
    flaw: Notice | None = None
    """The warning that the text repeats, if any."""


def of_report(report: Report, spell: Speller) -> Conclusion:
    """Sum up a report in one sentence, with the tone that colors it."""
    if flaw := flaw_in(report.warnings):  # whatever the verdict, the scores are not what they seem
        return Conclusion(worded(flaw, spell), "warning", flaw)
    if parts_off(report):  # the verdict on the whole would mislead
        return Conclusion(report.advice or "", "warning")
    if parts_repaired(report):
        return Conclusion(_with_verdict(report), "helps")
    if any(notice.code == "same_rows_as_fit" for notice in report.warnings):
        return Conclusion(report.advice or "", "")
    if report.calibrated:
        return _compared(report, status_of(report.raw), status_of(report.calibrated))
    if report.raw.ece is None:
        return Conclusion(
            "Raw scores are not probabilities: fit a calibrator to turn them into some.", ""
        )
    if not isinstance(report.raw, Figures) or not report.raw.status:
        return Conclusion("A summary cannot tell a gap from noise: the full detail does.", "")
    if report.raw.status == "inconclusive":
        return Conclusion(f"Inconclusive. {inconclusive(report.raw.rows_needed)}", "inconclusive")
    return Conclusion(_ON_RAW_SCORES.get(report.raw.status, ""), report.raw.status)


def of_fit(version: Version, spell: Speller, drawn: Diagrams | None = None) -> Conclusion | None:
    """Sum up a fit's held-out evaluation in one sentence, or return None if it has none.

    An evaluation holds no calibration statuses, so they come from the diagrams, which only a
    version that was fitted in this service has.
    """
    if version.evaluation is None:
        return None
    if flaw := flaw_in(version.warnings):
        return Conclusion(worded(flaw, spell), "warning", flaw)
    sides = (drawn.views[0].raw, drawn.views[0].calibrated) if drawn else (None, None)
    return _compared(version.evaluation, *(side.status if side else None for side in sides))


def _compared(result: Comparison, raw: Status | None, calibrated: Status | None) -> Conclusion:
    """Conclude from a comparison of raw and calibrated scores, and from the status of each."""
    finding = finding_of(result, raw, calibrated)
    tone = "warning" if finding in FIT_AGAIN else "helps" if finding in USE_IT else result.verdict
    if finding in USE_IT and calibrated == "inconclusive":
        return Conclusion(_with_verdict(result), calibrated)
    return Conclusion(_with_verdict(result), tone or "")


def _with_verdict(result: Comparison) -> str:
    """Return the comparison's advice, preceded by its verdict in words."""
    return _VERDICTS.get(result.verdict or "", "") + (result.advice or "")
