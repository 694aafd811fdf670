"""A fit, from validated rows to an export."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, quote
from calibrant.library.blas import OneThread
from calibrant.library.cells import fingerprint, ordered_cells, with_dependence
from calibrant.library.diagrams import diagrams_of
from calibrant.library.horizon import at_horizon
from calibrant.maps.export import FORMAT_VERSION, Export, apply_maps
from calibrant.maps.features import FeatureMap
from calibrant.maps.reference import LabelFigures, Reference
from calibrant.maps.segments import SegmentMap
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import expit, inside_unit_interval
from calibrant.rows.cells import Cells
from calibrant.rows.checks.segments import refuse_measurements, require_categories
from calibrant.rows.container import Rows
from calibrant.rows.identity import identity
from calibrant.rows.scored import Scored
from calibrant.rows.segments import FLAT
from calibrant.schemas.base import Notice
from calibrant.schemas.options import DEFAULT_TOLERANCE, FitRecipe, ReportRecipe
from calibrant.schemas.reports import Evaluation, Summary
from calibrant.stats.calibrators.additive import fit_additive
from calibrant.stats.calibrators.logistic import at_rate
from calibrant.stats.evidence import class_shares, effective_rows
from calibrant.stats.metrics.auc import binary_auc
from calibrant.stats.metrics.measurement import Measurement, measure
from calibrant.stats.reference import build_reference, label_bands
from calibrant.stats.selection.choice import Choice, choose
from calibrant.stats.selection.folds import assign_folds, with_counts_split
from calibrant.stats.selection.multilabel import choose_for_labels
from calibrant.stats.selection.segments import Segmented, as_sampled, fit_segments
from calibrant.text import warnings
from calibrant.text.advice import judge, on_features, on_segments
from calibrant.version import __version__

one_blas_thread = OneThread()


@dataclass(frozen=True)
class _Fitted:
    """The maps, and what the cells that they were fitted on say about them."""

    cells: Cells
    raw: Measurement
    figures: Summary
    choice: Choice
    feature_map: FeatureMap | None
    with_features: Floats | None
    """The held-out probabilities after the features, and before the segments."""
    segmented: Segmented | None

    @property
    def segment_map(self) -> SegmentMap | None:
        return self.segmented.map if self.segmented else None

    def apply(self, rows: Scored) -> Floats:
        return apply_maps(self.choice.map, self.feature_map, self.segment_map, rows)


def fit_rows(
    rows: Rows, recipe: FitRecipe, *, drawn: bool = False, is_refit: bool = False
) -> Export:
    """Fit and evaluate a calibrator on checked rows, and return it as an export.

    With ``drawn``, it comes with the diagrams for its page.
    """
    is_weighted = rows.weights is not None
    rows = at_horizon(_with_named_segments(rows), recipe.horizon)
    with one_blas_thread():
        whole = ordered_cells(rows, recipe.base_rate)
        _require_fittable(rows, whole, is_refit=is_refit)
        if recipe.target_rate:
            rows.task.require("target_rate")
        cells, dependent = with_dependence(whole)
        fitted = _fit_maps(with_counts_split(cells), recipe)
        flaw = warnings.flaw(fitted.cells, fitted.figures.auc, whole.space.classes)
        evaluation = diagrams = None
        if (held_out := fitted.choice.held_out) is not None:
            evaluation, served = _evaluate(fitted, held_out, flaw)
            diagrams = diagrams_of(fitted.raw, served, rows.space) if drawn else None
        notices = [flaw, warnings.leaking_feature(evaluation), dependent]
        notices += _warnings(rows, fitted, recipe.method)
        reference = _reference(rows, fitted)
        overall = fitted.choice.map
        by_segment = fitted.segment_map
        by_feature = fitted.feature_map
        if recipe.target_rate:
            maps = overall, by_feature, by_segment
            overall, by_feature, by_segment = at_rate(*maps, fitted.cells, recipe.target_rate)
    space = rows.space
    source = rows.source
    return Export(
        format_version=FORMAT_VERSION,
        method=recipe.method,
        score_type=space.declared_type,
        classes=list(space.classes),
        multilabel=space.multilabel,
        classifier=recipe.classifier,
        n=max(rows.n, 2),
        groups=None if whole.group_codes is None else int(whole.group_codes.max()) + 1,
        created_at=datetime.now(UTC),
        evaluation=evaluation,
        warnings=list(filter(None, notices)),
        candidates=fitted.choice.candidates,
        weighted=is_weighted,
        horizon=recipe.horizon,
        base_rate=recipe.base_rate,
        target_rate=recipe.target_rate,
        bins=recipe.bins,
        score_range=space.score_range,
        description=recipe.description,
        fitted_range=(whole.scores.min(), whole.scores.max()),
        data_sha256=fingerprint(whole),
        calibrant_version=__version__,
        skipped=source.skipped,
        score_columns=source.score_columns,
        columns=source.columns | ({"scores": source.score_columns} if source.score_columns else {}),
        segment_columns=list(rows.segments.columns) if rows.segments else [],
        segment_effects=fitted.segmented.effects if fitted.segmented else [],
        feature_columns=list(rows.features.columns) if rows.features else [],
        feature_edges=whole.features.quartiles(whole.sizes) if whole.features else {},
        map=overall,
        feature_map=by_feature,
        diagrams=diagrams,
        segment_map=by_segment,
        drift_reference=reference,
    )


def _with_named_segments(rows: Rows) -> Rows:
    """Unify the segments' spellings, and name a lone segment column as its file does."""
    if rows.segments is None:
        return rows
    name, *others = rows.source.columns.get("segments") or [FLAT]
    unnamed = others or identity(name) in ("", FLAT, "segments") or name.isdecimal()
    return replace(rows, segments=rows.segments.unified().renamed({} if unnamed else {FLAT: name}))


def _require_fittable(rows: Rows, cells: Cells, *, is_refit: bool) -> None:
    if cells.labels.min() == cells.labels.max():
        which = "label" if rows.weights is None else "label with a positive weight"
        only = quote(cells.space.classes[cells.labels[0]])
        raise InvalidInputError(
            f"labels hold one class: every {which} is {only}. "
            "A fit needs rows of at least two classes.",
            "one_class",
        )
    if rows.segments:
        if not is_refit:
            refuse_measurements(rows.segments.compact())
        require_categories(rows.segments.compact())
        limits.require(rows.scores.size, limits.SEGMENTED_SCORES, "scores for a fit with segments")
    if rows.features:
        values = len(rows) * len(rows.features.columns)
        limits.require(values, limits.FEATURE_VALUES, "feature values for a fit")
    if rows.counts is not None:
        rows.task.require("counts")


def _fit_maps(cells: Cells, recipe: FitRecipe) -> _Fitted:
    """Fit the overall map, then the effects of features, and then those of segments."""
    raw = Measurement(cells)
    figures = raw.summary(ReportRecipe(), intervals=True)
    falls = cells.score_type == "raw" and figures.auc is not None and figures.auc < 0.5
    cells = replace(cells, space=replace(cells.space, rising=not falls))
    plain = replace(cells, segments=None, features=None)
    if cells.outputs:
        choice = choose_for_labels(plain, cells.outputs, recipe.method, recipe.bins)
    else:
        choice = choose(plain, recipe.method, recipe.bins)
    held_out = choice.held_out
    feature_map = segmented = None
    if cells.features and held_out is not None:
        additive = fit_additive(as_sampled(cells, held_out), cells.features, assign_folds(cells))
        if additive:
            feature_map, held_out = additive[0], inside_unit_interval(expit(additive[1]))
    if cells.segments and held_out is not None:
        segmented = fit_segments(cells, cells.segments, held_out, assign_folds(cells))
    return _Fitted(cells, raw, figures, choice, feature_map, held_out, segmented)


def _reference(rows: Rows, fitted: _Fitted) -> Reference:
    """Build the baseline that the monitor compares this version's traffic with."""
    cells = fitted.cells
    answers = cells.answers(fitted.apply, rows)
    repeats = 1 if cells.is_independent else measure(answers, cells).outcomes.design_effect
    bands = (fitted.segmented.bands if fitted.segmented else {}) | label_bands(cells, answers)
    reference = build_reference(cells, answers, repeats)
    return reference.model_copy(update={"segment_bands": bands, "labels": _label_figures(cells)})


def _label_figures(cells: Cells) -> list[LabelFigures]:
    """List each label's rate, effective size and AUC, for a multi-label fit."""
    if cells.outputs is None:
        return []
    order = cells.outputs.codes.argsort(kind="stable")
    ends = np.bincount(cells.outputs.codes, minlength=len(cells.outputs.values)).cumsum()
    figures = []
    for members in np.split(order, ends[:-1]):
        if not len(members):
            figures.append(LabelFigures(rate=0, rows=0, auc=0.5))
            continue
        label = cells[members]
        auc = binary_auc(Measurement(label).outcomes, interval=False)[0]
        figures.append(
            LabelFigures(
                rate=class_shares(label)[1],
                rows=effective_rows(label),
                auc=0.5 if auc is None else min(auc, 1),
            )
        )
    return figures


def _warnings(rows: Rows, fitted: _Fitted, method: str) -> list[Notice | None]:
    cells = fitted.cells
    auc = fitted.figures.auc
    return [
        warnings.logs_as_logits(rows),
        warnings.few_rows(cells),
        warnings.no_evaluation() if fitted.choice.held_out is None else None,
        warnings.few_positives(cells, cells.space.classes),
        warnings.class_without_labels(cells, cells.space.classes),
        warnings.separated_scores(cells, 0.5 if auc is None else auc),
        warnings.ranking_lost(cells, fitted.choice.map, method) if rows.task.binary else None,
    ]


def _evaluate(
    fitted: _Fitted, held_out: Floats, flaw: Notice | None
) -> tuple[Evaluation, Measurement]:
    """Compare the fit's held-out probabilities with the raw scores.

    The measurement that comes with the evaluation includes features and segments.
    """
    raw = fitted.raw
    segmented = fitted.segmented
    served = overall = plain = measure(held_out, raw.cells)
    if fitted.feature_map and fitted.with_features is not None:
        served = overall = measure(fitted.with_features, raw.cells)
    if segmented and segmented.map:
        served = measure(segmented.held_out, raw.cells)
    comparison = judge(raw, served, DEFAULT_TOLERANCE, flaw)
    fields: dict[str, Any] = dict(comparison) | {
        "raw": fitted.figures,
        "calibrated": served.summary(ReportRecipe(), intervals=True),
    }
    if features := fitted.cells.features:
        without = _without_features(fitted, plain, served)
        used = list(fitted.feature_map.terms) if fitted.feature_map else []
        fields["without_features"] = without.summary(ReportRecipe(), intervals=True)
        fields["advice"] += f" {on_features(list(features.columns), used, without, served)}"
    if segmented:
        fields["without_segments"] = overall.summary(ReportRecipe(), intervals=True)
        fields["advice"] += f" {on_segments(overall, served)}"
    return Evaluation(**fields), served


def _without_features(fitted: _Fitted, plain: Measurement, served: Measurement) -> Measurement:
    """Measure the held-out probabilities that the fit would give without its features."""
    cells = fitted.cells
    if fitted.feature_map is None:
        return served
    if cells.segments is None or fitted.choice.held_out is None:
        return plain
    segmented = fit_segments(cells, cells.segments, fitted.choice.held_out, assign_folds(cells))
    return measure(segmented.held_out, fitted.raw.cells)
