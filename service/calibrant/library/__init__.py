"""Fit, report and load: the whole job, without a server. The service runs the same code.

Fitting and reporting are imported on first use, so that ``load`` and ``apply`` need no SciPy.
Saved pickles name ``calibrant.library.load``: it must stay here.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from calibrant.errors import UnreadableError
from calibrant.library.calibrator import Calibrator
from calibrant.maps.export import read_export
from calibrant.rows import Space, read_batch, split_arguments
from calibrant.rows.reading.segments import SegmentsLike
from calibrant.schemas.base import ScoreType
from calibrant.schemas.decisions import Backtest, BacktestOptions, ThresholdOptions, Thresholds
from calibrant.schemas.options import Detail, FitRecipe, ReportRecipe, Strategy
from calibrant.schemas.reports import Report

__all__ = ["Calibrator", "backtest", "fit", "load", "report", "thresholds"]


def fit(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    method: str = "auto",
    score_type: ScoreType = "probability",
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    bins: int | None = None,
    score_range: Sequence[float] | None = None,
    description: str | None = None,
    groups: ArrayLike | None = None,
    classifier: str | None = None,
    segments: SegmentsLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool = False,
) -> Calibrator:
    """Fit a calibrator on labeled scores that the classifier was not trained on.

    >>> calibrator = fit([0.9] * 40, [1, 1, 1, 0] * 10, method="isotonic")
    >>> calibrator.apply([0.9])
    array([0.75])
    """
    rows, options = split_arguments(locals())
    from calibrant.library.fitting import fit_batch

    recipe = FitRecipe.read(options)
    batch = read_batch(rows, Space.for_fit(recipe, None), "scores", "labels")
    return Calibrator(fit_batch(batch, recipe))


def report(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    calibrator: Calibrator | None = None,
    score_type: ScoreType | None = None,
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: SegmentsLike | None = None,
    bins: int = 10,
    strategy: Strategy = "uniform",
    detail: Detail = "full",
    tolerance: float = 0.1,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool | None = None,
    groups: ArrayLike | None = None,
) -> Report:
    """Measure labeled scores as they are and, given a calibrator, after it.

    >>> round(report([0.95, 1.0], [1, 0]).raw.ece, 3)
    0.475
    """
    rows, options = split_arguments(locals() | {"calibrator": None})
    from calibrant.library.reporting import report_batch

    recipe = ReportRecipe.read(options)
    export = calibrator._export if calibrator else None
    space = Space.resolve(recipe, export.space if export else None)
    return report_batch(read_batch(rows, space, "scores", "labels"), recipe, export)


def thresholds(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    calibrator: Calibrator | None = None,
    cost_false_positive: float | None = None,
    cost_false_negative: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    set_coverage: float | None = None,
    confidence: float | None = None,
    score_type: ScoreType | None = None,
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: SegmentsLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool | None = None,
) -> Thresholds:
    """The cutoff for one goal: the two costs, a precision, a recall, or a set's coverage."""
    rows, options = split_arguments(locals() | {"calibrator": None})
    from calibrant.library.cutoffs import thresholds_of

    goal, export = ThresholdOptions.read(options), calibrator._export if calibrator else None
    space = Space.resolve(goal, export.space if export else None)
    return thresholds_of(read_batch(rows, space, "scores", "labels"), goal, export)


def backtest(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    timestamps: ArrayLike,
    fit_until: date | str,
    label_delay_seconds: float = 0,
    tolerance: float = 0.1,
    method: str = "auto",
    score_type: ScoreType = "probability",
    classes: Sequence[int | str] | None = None,
    segments: SegmentsLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool = False,
) -> Backtest:
    """Fit on the rows before ``fit_until``, and replay the others with alarms and refits."""
    rows, options = split_arguments(locals())
    from calibrant.library.replay import backtest_of

    plan = BacktestOptions.read(options)
    batch = read_batch(rows, Space.for_fit(plan, None), "scores", "labels", "timestamps")
    return backtest_of(batch, plan)


def load(source: str | PathLike[str] | Mapping[str, Any]) -> Calibrator:
    """Open an export, from its file or from its parsed JSON."""
    try:
        document = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"The export is not JSON: {error}.") from None
    return Calibrator(read_export(document))
