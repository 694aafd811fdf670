"""Fit, report and load: the whole job, without a server. The service runs the same code."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from calibrant.batch import Space, read_batch
from calibrant.errors import UnreadableError
from calibrant.library.calibrator import Calibrator
from calibrant.library.exports import read_export
from calibrant.library.fitting import fit_batch
from calibrant.library.reporting import report_batch
from calibrant.schemas.base import ScoreType, plain
from calibrant.schemas.options import Detail, FitRecipe, ReportRecipe, Strategy
from calibrant.schemas.reports import Report

__all__ = ["Calibrator", "fit", "load", "report"]


def fit(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    method: str = "auto",
    score_type: ScoreType = "probability",
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    bins: int | None = None,
    score_range: Sequence[float] | None = None,
    description: str | None = None,
) -> Calibrator:
    """Fit a calibrator on labeled scores that the classifier was not trained on.

    >>> calibrator = fit([0.9] * 40, [1, 1, 1, 0] * 10, method="isotonic")
    >>> calibrator.apply([0.9])
    array([0.75])
    """
    options = plain(
        method=method,
        score_type=score_type,
        classes=classes,
        base_rate=base_rate,
        bins=bins,
        score_range=score_range,
        description=description,
    )
    recipe = FitRecipe.read(options)
    space = Space.for_fit(recipe, None)
    rows = {"scores": scores, "labels": labels, "weights": weights}
    return Calibrator(fit_batch(read_batch(rows, space, "scores", "labels"), recipe))


def report(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    calibrator: Calibrator | None = None,
    score_type: ScoreType | None = None,
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: ArrayLike | None = None,
    bins: int = 10,
    strategy: Strategy = "uniform",
    detail: Detail = "full",
    tolerance: float = 0.1,
) -> Report:
    """Measure labeled scores as they are and, given a calibrator, after it.

    >>> round(report([0.95, 1.0], [1, 0]).raw.ece, 3)
    0.475
    """
    options = plain(
        score_type=score_type,
        classes=classes,
        base_rate=base_rate,
        bins=bins,
        strategy=strategy,
        detail=detail,
        tolerance=tolerance,
    )
    recipe = ReportRecipe.read(options)
    export = calibrator._export if calibrator else None
    space = Space.resolve(recipe, export.space if export else None)
    rows = {"scores": scores, "labels": labels, "weights": weights, "segments": segments}
    return report_batch(read_batch(rows, space, "scores", "labels"), recipe, export)


def load(source: str | PathLike[str] | Mapping[str, Any]) -> Calibrator:
    """Open an export, from its file or from its parsed JSON."""
    try:
        document = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"The export is not JSON: {error}.") from None
    return Calibrator(read_export(document))
