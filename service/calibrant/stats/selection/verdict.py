"""Whether one set of probabilities beats another, and what that comes to for a report."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from calibrant.numerics.arrays import mean
from calibrant.schemas.base import Notice
from calibrant.schemas.reports import Comparison, Figures, Report, Status, Summary, Verdict, ranked
from calibrant.stats.evidence import evidence_per_weight
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.metrics.scoring import mean_interval

_MATERIAL_LOGITS = 0.1
_LEAST_EVIDENCE = math.log(20)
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


def material_gain(measurement: Measurement) -> float:
    """The least change in log loss that matters: what an error of 0.1 logits costs these rows."""
    outcomes = measurement.outcomes
    return _MATERIAL_LOGITS**2 / 2 * float(outcomes.information.sum()) / outcomes.total


def compare(before: Measurement, after: Measurement) -> Comparison:
    """Test whether ``after`` has a lower log loss than ``before``.

    This is a paired t-test on each cell's log loss (Diebold and Mariano 1995).

    The Brier score would not do: among rare events, even a large relative error hardly changes it.
    Raw scores have no loss to beat.
    """
    cells = before.cells
    if cells.score_type == "raw":
        return Comparison()
    # Without a cap, one wrong score of exactly 0 or 1 would decide the test. No row can show a
    # probability to be a hundredth of its own share of the sample.
    cap = math.log(100 * cells.total_weight / float(cells.unit_weights.min()))
    gains = np.minimum(before.log_losses, cap) - np.minimum(after.log_losses, cap)
    gain = mean(gains, cells.masses)
    interval = mean_interval(gains, cells)

    # A t-test is overconfident where a rare class is almost absent, because the other rows all
    # gain alike. The total gain is a log likelihood ratio, and holds at any count.
    rows = cells.total_weight * evidence_per_weight(cells) / after.outcomes.design_effect
    verdict: Verdict = "no_clear_gain"
    if interval and abs(gain) > max(material_gain(after), _LEAST_EVIDENCE / rows):
        verdict = "helps" if interval[0] > 0 else "hurts" if interval[1] < 0 else verdict

    brier_gains = before.brier_losses - after.brier_losses
    return Comparison(
        verdict=verdict,
        log_loss_gain=gain,
        log_loss_gain_interval=interval,
        brier_gain=mean(brier_gains, cells.masses),
        brier_gain_interval=mean_interval(brier_gains, cells),
    )


def finding_of(result: Comparison, raw: Status | None, calibrated: Status | None) -> Finding:
    """Combine the verdict with the raw and calibrated statuses into one finding.

    Raw scores have no verdict.
    """
    was_off = raw == "miscalibrated"
    is_off = calibrated == "miscalibrated"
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
    """Find a warning that the scores are useless as they stand. It outranks other findings."""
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
    """List the miscalibrated labels or segments that justify a calibrator with no gain.

    None unless the finding for all rows together is "no_gain".
    """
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
    """Whether the report supports a verdict: its rows are new, and its scores usable."""
    same_rows = any(notice.code == "same_rows_as_fit" for notice in report.warnings)
    return not (same_rows or flaw_in(report.warnings))


LABEL_DOUBTS = (
    "labels_censored",
    "no_positives_in_range",
    "labels_selective",
    "labels_missing",
    "label_delay_too_short",
    "labels_unmatched",
    "weights_missing",
)


def doubt_in(warnings: Iterable[Notice]) -> Notice | None:
    """Find a warning that production rows are a biased sample of the version's predictions."""
    doubts = (*LABEL_DOUBTS, "rows_from_before_fit", "labels_in_order")
    return next((notice for notice in warnings if notice.code in doubts), None)
