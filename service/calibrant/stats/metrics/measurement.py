"""The figures of one set of probabilities, at each level of detail."""

import math
from functools import cached_property
from typing import get_args

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, mean
from calibrant.numerics.links import logit, logit_bounds, one_vs_rest_logits
from calibrant.rows.cells import Cells
from calibrant.schemas.base import Interval
from calibrant.schemas.options import ReportRecipe, Strategy
from calibrant.schemas.reports import BinnedEce, Figures, Intervals, Status, Summary
from calibrant.stats.metrics.auc import binary_auc, macro_auc
from calibrant.stats.metrics.binning import Bins, classwise_ece
from calibrant.stats.metrics.gaps import has_class_gap, has_gap, rows_to_tell
from calibrant.stats.metrics.kernels import mmce, smooth_ece
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.stats.metrics.scoring import brier_losses, decompose_brier, log_losses, mean_interval
from calibrant.stats.metrics.smooth_curve import SmoothCurve, smooth_curve
from calibrant.stats.metrics.validation import (
    Estimate,
    calibration_in_the_large,
    calibration_line,
    one_sided_tests,
    ratio_interval,
)

ALPHA = 0.05
_BIN_COUNTS = (5, 10, 20, 50)


class Measurement:
    """Measures a sample's scores as they stand. Raw scores have an AUC and nothing else."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self._gaps: dict[tuple[float, float], bool] = {}

    @cached_property
    def probabilities(self) -> Floats:
        return self.cells.task.claimed(self.cells.scores, self.cells.score_type)

    @cached_property
    def brier_losses(self) -> Floats:
        return brier_losses(self.probabilities, self.cells)

    @cached_property
    def outcomes(self) -> Outcomes:
        cells = self.cells
        return Outcomes.sort(*cells.task.event(self.probabilities, cells.labels), cells)

    def take(self, rows: Integers) -> "Measurement":
        return Measurement(self.cells[rows])

    def status(self, tolerance: float, alpha: float = ALPHA) -> Status | None:
        """Judge the probabilities miscalibrated, consistent or inconclusive. None if raw.

        ``alpha`` bounds the chance that sound probabilities are called miscalibrated.
        """
        if self.cells.score_type == "raw":
            return None
        if (test := (tolerance, alpha)) not in self._gaps:
            self._gaps[test] = has_gap(self.outcomes, self._logits, *test) or (
                not self.cells.task.binary and has_class_gap(self.probabilities, self.cells, *test)
            )
        if self._gaps[test]:
            return "miscalibrated"
        return "consistent" if rows_to_tell(self.outcomes, *test) == 1 else "inconclusive"

    def rows_needed(self, tolerance: float, alpha: float = ALPHA) -> int | None:
        """Estimate, to two digits, how many rows would settle an inconclusive status."""
        if self.status(tolerance, alpha) != "inconclusive":
            return None
        if (needed := self.cells.n * rows_to_tell(self.outcomes, tolerance, alpha)) > 1e18:
            return None
        step: int = 10 ** max(int(math.log10(needed)) - 1, 0)
        return math.ceil(needed / step) * step

    @cached_property
    def curve(self) -> SmoothCurve:
        return smooth_curve(self.outcomes, self._logits)

    def summary(self, options: ReportRecipe, *, intervals: bool = False) -> Summary:
        auc = self._auc(interval=False)[0]
        if self.cells.score_type == "raw":
            return Summary(auc=auc)
        bins = Bins(self.outcomes, options.bins, options.strategy)
        return Summary(
            **self._summary(bins), auc=auc, reliability=bins.reliability(intervals=intervals)
        )

    def full(self, options: ReportRecipe, alpha: float = ALPHA) -> Figures:
        """Compute every metric of a full report, with intervals and the status."""
        auc, auc_interval = self._auc(interval=True)
        if self.cells.score_type == "raw":
            return Figures(auc=auc, status=None, intervals=Intervals(auc=auc_interval))

        cells = self.cells
        outcomes = self.outcomes
        bins = Bins(outcomes, options.bins, options.strategy)
        summary = self._summary(bins)
        particular: dict[str, object]
        level = slope = Estimate()
        if cells.task.binary:
            level = calibration_in_the_large(outcomes, self._logits)
            slope, intercept = calibration_line(outcomes, self._logits)
            particular = self._events() | {
                "calibration_in_the_large": level.value,
                "slope": slope.value,
                "intercept": intercept,
                "brier_decomposition": decompose_brier(outcomes, summary["brier"]),
            }
        else:
            rows = (self.probabilities, cells.labels, cells.masses)
            particular = {
                "classwise_ece": classwise_ece(*rows, options.bins),
                "accuracy": summary["observed_rate"],
            }
        return Figures(
            **summary,
            **particular,
            auc=auc,
            reliability=bins.reliability(intervals=True),
            status=self.status(options.tolerance, alpha),
            rows_needed=self.rows_needed(options.tolerance, alpha),
            ece_noise_floor=bins.noise_floor(),
            ece_by_binning=[
                BinnedEce(strategy=strategy, bins=count, ece=Bins(outcomes, count, strategy).ece())
                for strategy in get_args(Strategy)
                for count in _BIN_COUNTS
            ],
            intervals=Intervals(
                brier=self._loss_interval(self.brier_losses),
                log_loss=self._loss_interval(self.log_losses),
                auc=auc_interval,
                calibration_in_the_large=level.interval,
                slope=slope.interval,
                predicted_over_observed=ratio_interval(outcomes),
            ),
            smooth_curve=self.curve.points,
            ici=self.curve.ici,
            e90=self.curve.e90,
            emax=self.curve.emax,
            smooth_ece=smooth_ece(outcomes),
            mmce=mmce(outcomes),
        )

    @cached_property
    def log_losses(self) -> Floats:
        return log_losses(self.probabilities, self.cells)

    def _summary(self, bins: Bins) -> dict[str, float]:
        return {
            "ece": bins.ece(),
            "brier": mean(self.brier_losses, self.cells.masses),
            "log_loss": mean(self.log_losses, self.cells.masses),
            "mce": bins.mce(),
            "mean_predicted": float(self.outcomes.expected.sum()) / self.outcomes.total,
            "observed_rate": float(self.outcomes.positives.sum()) / self.outcomes.total,
        }

    def _events(self) -> dict[str, object]:
        """Return the observed and expected event counts, and the p-values that compare them."""
        outcomes = self.outcomes
        events = float(outcomes.positives.sum())
        (binomial, jeffreys) = one_sided_tests(outcomes)
        return {
            "events": round(events, 6),  # equal weights are 1 only up to rounding
            "expected_events": float(outcomes.expected.sum()),
            "binomial_p": binomial,
            "jeffreys_p": jeffreys,
        }

    def _auc(self, *, interval: bool) -> tuple[float | None, Interval | None]:
        cells = self.cells
        if not cells.task.binary:
            # From the logits as given: a softmax rounds every margin above 37 to exactly 1.
            logits = cells.score_type == "logit"
            ranks = one_vs_rest_logits(cells.scores) if logits else self.probabilities
            return macro_auc(ranks, cells, interval=interval)
        if cells.score_type == "probability":
            return binary_auc(self.outcomes, interval=interval)
        # From the scores as given: logits 40 and 50 are one and the same probability.
        ranked = Outcomes.sort(cells.scores, cells.labels, cells)
        return binary_auc(ranked, interval=interval)

    @cached_property
    def _logits(self) -> Floats:
        """The logits of ``outcomes``, in their order."""
        if self.cells.task.binary and self.cells.score_type == "logit":
            return np.sort(self.cells.scores)
        predicted = self.outcomes.predicted
        return logit(predicted.clip(*logit_bounds(predicted)))

    def _loss_interval(self, losses: Floats) -> Interval | None:
        interval = mean_interval(losses, self.cells)
        return interval and (max(interval[0], 0.0), interval[1])


def measure(probabilities: Floats, cells: Cells) -> Measurement:
    """Measure ``probabilities`` against the sample's labels."""
    return Measurement(cells.with_probabilities(probabilities))
