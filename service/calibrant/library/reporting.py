"""A report, from validated rows and perhaps a calibrator."""

import numpy as np
from numpy.typing import NDArray

from calibrant import limits
from calibrant.library import warnings
from calibrant.library.samples import fingerprint, ordered_sample
from calibrant.maps.export import Export
from calibrant.metrics.measurement import ALPHA, Measurement, measure
from calibrant.numerics.arrays import Integers
from calibrant.schemas.options import ReportRecipe
from calibrant.schemas.reports import Comparison, Figures, Report, SegmentReport, Summary
from calibrant.selection.advice import judge
from calibrant.validation import Batch


def report_batch(batch: Batch, recipe: ReportRecipe, export: Export | None) -> Report:
    names = sorted(set(batch.segments or ()))
    limits.require(len(names), limits.SEGMENTS, "segments")
    cells = len(names) * max(recipe.bins, len(batch.space.classes))
    limits.require(cells, limits.SEGMENT_CELLS, "bins, or classes, over all segments")
    sample, order = ordered_sample(batch, recipe.base_rate)
    raw = Measurement(sample)
    calibrated = measure(export.apply(sample), sample) if export else None
    whole = _figures(raw, recipe, ALPHA)

    # Counting first spares nearly every other report the hash.
    same_rows = export and export.n == batch.n and export.data_sha256 == fingerprint(sample)
    comparison, flaw = Comparison(), warnings.flaw(sample, whole.auc, batch.space.classes)
    if same_rows:
        comparison = Comparison(advice="Report on fresh rows: these are the rows of the fit.")
    elif calibrated:
        comparison = judge(raw, calibrated, recipe.tolerance, flaw)

    segments = None
    if batch.segments is not None:
        codes = {name: code for code, name in enumerate(names)}
        by_row = np.fromiter(map(codes.__getitem__, batch.segments), np.int16, batch.n)
        counts, members = np.bincount(by_row), _group(by_row[order], len(names))
        alpha = ALPHA / len(names)  # or one in twenty sound segments would be flagged
        segments = {
            name: SegmentReport(
                n=count,
                raw=_figures(raw.take(rows), recipe, alpha),
                calibrated=calibrated and _figures(calibrated.take(rows), recipe, alpha),
            )
            for name, count, rows in zip(names, counts, members, strict=True)
        }

    classes = batch.space.classes
    notices = [
        warnings.same_rows() if same_rows else None,
        flaw,
        warnings.weights_used(batch.columns),
        warnings.repeated_rows(sample),
        warnings.few_rows(sample),
        warnings.few_positives(sample, classes),
        warnings.class_without_labels(sample, classes),
        warnings.undefined_figures(sample, whole, segments or {}),
        None if export is None else warnings.outside_range(sample, export.fitted_range),
        *batch.notices,
    ]
    return Report(
        n=batch.n,
        model_id=export and export.model_id,
        version=export and export.version,
        raw=whole,
        calibrated=calibrated and _figures(calibrated, recipe, ALPHA),
        segments=segments,
        columns=batch.columns,
        warnings=list(filter(None, notices)),
        **dict(comparison),
    )


def _group(codes: NDArray[np.int16], count: int) -> list[Integers]:
    """The rows of each code, each group still in the order of its scores."""
    ends = np.cumsum(np.bincount(codes, minlength=count))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def _figures(measurement: Measurement, recipe: ReportRecipe, alpha: float) -> Summary:
    full = recipe.detail == "full"
    if not measurement.sample.n:  # a segment whose weights are all 0
        return Figures(status=None) if full else Summary()
    return measurement.full(recipe, alpha) if full else measurement.summary(recipe)
