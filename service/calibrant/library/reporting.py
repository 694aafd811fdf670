"""A report, from validated rows and perhaps a calibrator."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, Option, quote, say
from calibrant.library.cells import fingerprint, ordered_cells, with_dependence
from calibrant.library.diagrams import MOST_VIEWS, diagrams_of
from calibrant.library.horizon import at_horizon
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.cells import Cells
from calibrant.rows.container import Rows
from calibrant.rows.segments import FLAT, key_of
from calibrant.rows.space import Space
from calibrant.schemas.base import Notice
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.options import ReportRecipe
from calibrant.schemas.reports import Comparison, Figures, Report, SegmentReport, Summary, ranked
from calibrant.stats.metrics.binning import Bins
from calibrant.stats.metrics.measurement import ALPHA, Measurement, measure
from calibrant.text import warnings
from calibrant.text.advice import ON_THE_SAME_ROWS, judge, on_parts


class Subset(NamedTuple):
    """A segment or a label."""

    key: str
    n: int
    rows: Integers
    is_a_group: bool = False
    """Whether the segments are the groups, such as sites. Then each group's gap is tested."""


@dataclass(frozen=True)
class Sides:
    """The same rows as they are and, given a calibrator, after it."""

    rows: Rows
    raw: Measurement
    calibrated: Measurement | None
    same_rows: bool
    """Whether they are the rows of the calibrator's fit."""
    notices: list[Notice]
    probabilities: Floats | None
    """The calibrated ones, in the order of the raw side's sample."""


def measure_sides(rows: Rows, recipe: ReportRecipe, export: Export | None) -> Sides:
    """Prepare the rows, and measure them before and, given a version, after calibration."""
    gaps = export.gaps_in(rows).notices() if export else []
    fitted_horizon = export.horizon if export and rows.durations is not None else None
    if fitted_horizon and recipe.horizon not in (None, fitted_horizon):
        finding = (
            f" is {quote(recipe.horizon)}, but the calibrator gives the risk by "
            f"{quote(fitted_horizon)}. Leave it out, or fit a calibrator for that horizon."
        )
        raise InvalidInputError(say(Option("horizon"), finding))
    rows = at_horizon(rows, recipe.horizon or fitted_horizon)
    if export:
        rows = export.with_fitted_spellings(rows)
    elif rows.segments:
        rows = replace(rows, segments=rows.segments.unified())
    if rows.features:
        edges = rows.features.quartiles(rows.sizes)
        rows = rows.with_ranges(edges if not export else export.feature_edges or edges)
    cells = ordered_cells(rows, recipe.base_rate)
    # Counting first spares nearly every other report the hash.
    same_rows = bool(export and export.n == rows.n and export.data_sha256 == fingerprint(cells))
    (cells, dependent) = with_dependence(cells)
    calibrated = None
    served = None
    if export:
        served = cells.answers(export.apply, rows)
        calibrated = measure(served, cells)
    notices = list(filter(None, [dependent, warnings.logs_as_logits(rows), *gaps]))
    return Sides(rows, Measurement(cells), calibrated, same_rows, notices, served)


def report_rows(rows: Rows, recipe: ReportRecipe, export: Export | None) -> Report:
    return _report(measure_sides(rows, recipe, export), rows, recipe, export)


def report_with_diagrams(
    rows: Rows, recipe: ReportRecipe, export: Export | None
) -> tuple[Report, Diagrams]:
    sides = measure_sides(rows, recipe, export)
    report = _report(sides, rows, recipe, export)
    return report, diagrams_for(report, sides, rows.space)


def diagrams_for(report: Report, sides: Sides, space: Space) -> Diagrams:
    segments = ranked(report.segments or {}, report.miscalibrated_segments)[:MOST_VIEWS]
    return diagrams_of(sides.raw, sides.calibrated, space, segments)


def _report(sides: Sides, rows: Rows, recipe: ReportRecipe, export: Export | None) -> Report:
    """Assemble a report from the measured rows: figures, verdict, parts and warnings."""
    raw = sides.raw
    calibrated = sides.calibrated
    cells = sides.raw.cells
    whole = _figures(raw, recipe, ALPHA)
    classes = rows.space.outcomes
    comparison = Comparison()
    flaw = warnings.flaw(cells, whole.auc, classes)
    if sides.same_rows:
        comparison = Comparison(advice=ON_THE_SAME_ROWS)
    elif calibrated:
        comparison = judge(raw, calibrated, recipe.tolerance, flaw)

    segments = labels = off = unlisted = None
    if outputs := cells.outputs:
        sizes = outputs.sizes(cells.counts).tolist()
        members = zip(outputs.values, sizes, outputs.members(), strict=True)
        labels = _parts(sides, [Subset(*member) for member in members], recipe)[0]
    if cells.segments:
        parts, unlisted = _segments(sides.rows, cells, recipe, export)
        segments, off = _parts(sides, parts, recipe)

    notices = [
        warnings.same_rows() if sides.same_rows else None,
        flaw,
        unlisted,
        warnings.few_rows(cells),
        warnings.few_positives(cells, classes),
        warnings.class_without_labels(cells, classes),
        warnings.undefined_figures(cells, whole, segments or {}),
        None if export is None else warnings.outside_range(cells, export.fitted_range),
        *sides.notices,
    ]
    report = Report(
        n=rows.n,
        model_id=export and export.model_id,
        version=export and export.version,
        raw=whole,
        calibrated=calibrated and _figures(calibrated, recipe, ALPHA),
        segments=segments,
        miscalibrated_segments=off if recipe.detail == "full" else None,
        labels=labels,
        skipped=rows.source.skipped,
        columns=rows.source.columns,
        warnings=list(filter(None, notices)),
        **dict(comparison),
    )
    return report.model_copy(update={"advice": on_parts(report) or report.advice})


def _segments(
    batch: Rows, cells: Cells, recipe: ReportRecipe, export: Export | None
) -> tuple[list[Subset], Notice | None]:
    """List the segments to report on, with a warning if only the largest fit.

    A version may need more segments than a report can list.
    """
    given = batch.segments.compact().columns if batch.segments else {}
    parts: list[Subset] = []
    for name, column in (cells.segments.columns if cells.segments else {}).items():
        sizes = given[name].sizes(batch.counts).tolist()
        are_groups = batch.groups is not None and _same_partition(column.codes, cells.group_codes)
        parts += (
            Subset(key_of(name, value), n, rows, are_groups)
            for value, n, rows in zip(column.values, sizes, column.members(), strict=True)
        )
    width = max(recipe.bins, len(batch.space.classes))
    if list(given) == [FLAT] and not (export and export.segment_columns):
        limits.require(len(parts), limits.SEGMENTS, "segments")
        limits.require(
            len(parts) * width, limits.SEGMENT_CELLS, "bins, or classes, over all segments"
        )
    if len(parts) <= (most := min(limits.SEGMENTS, limits.SEGMENT_CELLS // width)):
        return parts, None
    detail = (
        f"There are {len(parts):,} segments, and only the largest {most:,} are listed and tested."
    )
    return sorted(parts, key=lambda part: -part.n)[:most], Notice(
        code="segments_left_out", detail=detail
    )


def _same_partition(codes: Integers, groups: Integers | None) -> bool:
    """Whether the segment codes divide the rows exactly as the groups do."""
    if groups is None or codes.max() - codes.min() < groups.max():
        return False
    pairs = np.unique(codes * (groups.max() + 1) + groups)
    return len(pairs) == len(np.unique(codes)) == len(np.unique(groups))


def _measured(whole: Measurement, part: Subset) -> Measurement:
    """Measure one segment or label. If it is itself a group, ignore the given groups."""
    cells = whole.cells[part.rows]
    if part.is_a_group and len(cells):
        cells = with_dependence(replace(cells, group_codes=None))[0]
    return Measurement(cells)


def _parts(
    sides: Sides, parts: list[Subset], recipe: ReportRecipe
) -> tuple[dict[str, SegmentReport], list[str]]:
    """Report on each segment or label, and list the keys of the miscalibrated ones.

    The largest gap in logits comes first.
    """
    alpha = ALPHA / max(len(parts), 1)  # Bonferroni correction across parts
    reports = {}
    gaps = {}
    for part in parts:
        raw = _measured(sides.raw, part)
        calibrated = sides.calibrated and _measured(sides.calibrated, part)
        reports[part.key] = report = SegmentReport(
            n=part.n,
            raw=_figures(raw, recipe, alpha),
            calibrated=calibrated and _figures(calibrated, recipe, alpha),
        )
        if getattr(report.calibrated or report.raw, "status", None) == "miscalibrated":
            outcomes = (calibrated or raw).outcomes
            gaps[part.key] = (
                Bins(outcomes, 4, "quantile").ece()
                * outcomes.total
                / (outcomes.information.sum() + 1e-9)
            )
    return reports, sorted(gaps, key=lambda key: -gaps[key])


def _figures(measurement: Measurement, recipe: ReportRecipe, alpha: float) -> Summary:
    """Compute the summary or the full metrics, as the recipe's `detail` asks."""
    full = recipe.detail == "full"
    if not measurement.cells.n:  # a segment whose weights are all 0
        return Figures(status=None) if full else Summary()
    return measurement.full(recipe, alpha) if full else measurement.summary(recipe)
