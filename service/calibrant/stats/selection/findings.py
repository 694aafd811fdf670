"""What a comparison of raw and calibrated probabilities comes to, as a code."""

from collections.abc import Iterable
from typing import Literal

from calibrant.schemas.base import Notice
from calibrant.schemas.reports import Comparison, Figures, Report, Status, Summary, ranked

Finding = Literal[
    "needed",
    "needed_but_off",
    "helps",
    "helps_but_off",
    "hurts",
    "hurts_and_was_off",
    "off_either_way",
    "repairs",
    "spoils",
    "no_gain",
]
USE_IT: tuple[Finding, ...] = ("needed", "helps", "repairs")
FIT_AGAIN: tuple[Finding, ...] = (
    "needed_but_off",
    "helps_but_off",
    "hurts_and_was_off",
    "off_either_way",
)


def finding_of(result: Comparison, raw: Status | None, calibrated: Status | None) -> Finding:
    """It follows the verdict and both statuses together. Raw scores have no verdict."""
    was_off, is_off = raw == "miscalibrated", calibrated == "miscalibrated"
    if result.verdict is None:
        return "needed_but_off" if is_off else "needed"
    if result.verdict == "helps":
        return "helps_but_off" if is_off else "helps"
    if result.verdict == "hurts":
        return "hurts_and_was_off" if was_off else "hurts"
    if was_off:
        return "off_either_way" if is_off else "repairs"
    return "spoils" if is_off else "no_gain"


def flaw_in(warnings: Iterable[Notice]) -> Notice | None:
    """What makes the scores useless as they stand. It comes before any other finding."""
    return next((n for n in warnings if n.code in ("scores_fall_with_label", "no_signal")), None)


def status_of(side: Summary | None) -> Status | None:
    return side.status if isinstance(side, Figures) else None


def parts_off(report: Report) -> tuple[str, list[str]] | None:
    """The segments, or else the labels, that are miscalibrated as they would be served."""
    if not _is_judged(report):
        return None
    if report.miscalibrated_segments:
        return "segment", report.miscalibrated_segments
    labels = report.labels or {}
    off = [
        key for key in ranked(labels, None) if _is_off(labels[key].calibrated or labels[key].raw)
    ]
    return ("label", off) if off else None


def parts_repaired(report: Report) -> tuple[str, list[str]] | None:
    """The parts that give a reason to use a calibrator which does nothing for the whole."""
    if not (_is_judged(report) and report.calibrated):
        return None
    if finding_of(report, status_of(report.raw), status_of(report.calibrated)) != "no_gain":
        return None
    for kind, parts in (("label", report.labels), ("segment", report.segments)):
        if keys := [key for key, part in (parts or {}).items() if _is_off(part.raw)]:
            return kind, keys
    return None


def _is_off(side: Summary) -> bool:
    return status_of(side) == "miscalibrated"


def _is_judged(report: Report) -> bool:
    same_rows = any(notice.code == "same_rows_as_fit" for notice in report.warnings)
    return not (same_rows or flaw_in(report.warnings))


MISSING_LABELS = ("labels_censored", "no_positives_in_range", "labels_selective")


def doubt_in(warnings: Iterable[Notice]) -> Notice | None:
    """A warning that production rows are no fair sample of the active version's predictions."""
    doubts = (*MISSING_LABELS, "rows_from_before_fit", "labels_in_order")
    return next((notice for notice in warnings if notice.code in doubts), None)
