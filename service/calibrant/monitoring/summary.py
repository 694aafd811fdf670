"""The one or two sentences that lead `/drift`: what is so, since when, for whom, and what to do."""

from calibrant import clock
from calibrant.errors import quote
from calibrant.monitoring.review import Verdict
from calibrant.schemas.monitoring import CalibrationState, MonitorSettings
from calibrant.text import sentences
from calibrant.text.rates import duration


def summary_of(
    state: CalibrationState, verdict: Verdict, settings: MonitorSettings, waiting: int
) -> str:
    """Say what the status means, and the next step. ``waiting`` counts stored predictions."""
    if alarm := verdict.assessment.alarm:
        step = "Refit it, or undo the change upstream."
        if state.classifier:
            step = f"Refit the classifier {quote(state.classifier)}, or undo the change upstream."
        if settings.auto_refit:
            step = "auto_refit is on, so refit by hand only if this alarm stays open."
        if alarm.provisional:
            ripe = clock.to_datetime(alarm.at + settings.label_delay)
            step = (
                f"Look for the cause now, and refit once the labels are final, on {ripe:%Y-%m-%d}."
            )
        return f"{alarm.sentence(state)} {step}"
    if state.status == "inconclusive" and verdict.warnings:
        return f"{sentences.calibration(state)} {verdict.warnings[0].detail}"
    if verdict.classifier and verdict.version is None:
        return (
            f"The classifier {quote(verdict.classifier)} has no current traffic, so it is not "
            "judged on its own. Its rows still count toward the model's status."
        )
    if state.status == "no_data" and waiting and settings.label_delay:
        return (
            "No label counts yet, because the rows are younger than the label delay of "
            f"{duration(settings.label_delay)}. There is nothing to do."
        )
    return sentences.calibration(state)
