"""What a report says."""

from typing import Any, Literal

from pydantic import Field

from calibrant.schemas.base import Columns, Growing, Interval, Notice, Result, Skipped
from calibrant.schemas.options import Strategy

Verdict = Literal["helps", "no_clear_gain", "hurts"]
Status = Literal["miscalibrated", "consistent", "inconclusive"]


def ratio_of_rates() -> Any:
    """A field that follows from two before it, so that versions stored without it have it too."""

    def ratio(figures: dict[str, Any]) -> float | None:
        predicted = figures.get("mean_predicted")
        observed = figures.get("observed_rate")
        return min(predicted / observed, 1e300) if predicted is not None and observed else None

    return Field(default_factory=ratio, description="Above 1, the probabilities are too high.")


class ReliabilityBin(Result):
    lower: float
    upper: float
    count: int
    predicted: float
    observed: float
    observed_interval: Interval | None = None


class CurvePoint(Result):
    predicted: float
    observed: float
    observed_interval: Interval | None = None


class NoiseFloor(Result):
    """The ECE that a perfectly calibrated model would show on these scores."""

    mean: float
    p95: float


class BinnedEce(Result):
    strategy: Growing[Strategy]
    bins: int
    ece: float


class Intervals(Result):
    """95% intervals."""

    brier: Interval | None = None
    log_loss: Interval | None = None
    auc: Interval | None = None
    calibration_in_the_large: Interval | None = None
    slope: Interval | None = None
    predicted_over_observed: Interval | None = None


class BrierDecomposition(Result):
    """Brier = miscalibration - discrimination + uncertainty."""

    miscalibration: float
    discrimination: float
    uncertainty: float


class Summary(Result):
    """The figures of `detail=summary`. Each is null where it is undefined."""

    ece: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    mce: float | None = None
    mean_predicted: float | None = None
    observed_rate: float | None = None
    predicted_over_observed: float | None = ratio_of_rates()
    reliability: list[ReliabilityBin] | None = None


class Figures(Summary):
    """The figures of `detail=full`."""

    status: Growing[Status] | None
    """`inconclusive`: no gap was found, but odds that are off by a factor of two could hide."""
    rows_needed: int | None = None
    """Where the status is `inconclusive`: about how many such rows, in all, could tell."""
    ece_noise_floor: NoiseFloor | None = None
    ece_by_binning: list[BinnedEce] | None = None
    intervals: Intervals | None = None
    smooth_ece: float | None = None
    mmce: float | None = None
    brier_decomposition: BrierDecomposition | None = None
    slope: float | None = None
    intercept: float | None = None
    calibration_in_the_large: float | None = None
    """The intercept with the slope fixed at 1. Above 0, the probabilities are too low."""
    events: float | None = None
    """The positives. Weights are scaled to a mean of 1."""
    expected_events: float | None = None
    """The sum of the probabilities."""
    binomial_p: float | None = None
    """One-sided, for "the probabilities are too low". Null for weighted or grouped rows."""
    jeffreys_p: float | None = None
    smooth_curve: list[CurvePoint] | None = None
    ici: float | None = None
    """The rows' mean distance from the smooth curve. `e90` and `emax` are its upper end."""
    e90: float | None = None
    emax: float | None = None
    classwise_ece: float | None = None
    accuracy: float | None = None


class Comparison(Result):
    """A paired test of two sets of probabilities on the same rows."""

    verdict: Growing[Verdict] | None = None
    log_loss_gain: float | None = None
    """How much lower the log loss is with the calibrator. The verdict rests on it."""
    log_loss_gain_interval: Interval | None = None
    brier_gain: float | None = None
    """How much lower the Brier score is with the calibrator."""
    brier_gain_interval: Interval | None = None
    advice: str | None = None
    """What to do, in one sentence."""


class Evaluation(Comparison):
    """A fit's figures. `calibrated` is measured on rows that the map was not fitted on."""

    raw: Summary
    calibrated: Summary
    without_segments: Summary | None = None
    """Those of the overall map, where the fit had segments."""
    without_features: Summary | None = Field(None, exclude_if=lambda figures: figures is None)
    """Those of the map without its features, where the fit had any."""


class SegmentReport(Result):
    n: int
    raw: Figures | Summary = Field(union_mode="left_to_right")
    calibrated: Figures | Summary | None = Field(None, union_mode="left_to_right")


class Report(Comparison, SegmentReport):
    model_id: str | None = None
    version: int | None = None
    segments: dict[str, SegmentReport] | None = None
    miscalibrated_segments: list[str] | None = None
    """Worst first, for the calibrated side if there is one."""
    labels: dict[str, SegmentReport] | None = None
    """For multi-label scores, whose other figures are over all known cells."""
    skipped: Skipped = 0
    columns: Columns = None
    warnings: list[Notice]


def ranked(parts: dict[str, SegmentReport], off: list[str] | None) -> list[str]:
    """Those that are miscalibrated, worst first, and then the others by their gap beyond noise."""

    def gap(key: str) -> tuple[bool, float]:
        side = parts[key].calibrated or parts[key].raw
        noise = getattr(side, "ece_noise_floor", None)
        is_off = getattr(side, "status", None) == "miscalibrated"
        return is_off, (side.ece or 0) - (noise.p95 if noise else 0)

    return list(dict.fromkeys([*(off or ()), *sorted(parts, key=gap, reverse=True)]))
