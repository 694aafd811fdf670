"""A fit, from validated rows to an export."""

from dataclasses import replace
from datetime import UTC, datetime

from calibrant import __version__, limits
from calibrant.errors import InvalidInputError, quote
from calibrant.library.blas import OneThread
from calibrant.library.diagrams import diagrams_of
from calibrant.library.samples import base_rate_of, cells_in_groups, fingerprint, ordered_sample
from calibrant.maps.export import FORMAT_VERSION, Export
from calibrant.numerics.arrays import Floats
from calibrant.rows import Batch
from calibrant.rows.reading.segments import require_categories
from calibrant.rows.reshaping import unfold
from calibrant.schemas.base import Notice
from calibrant.schemas.options import DEFAULT_TOLERANCE, FitRecipe, ReportRecipe
from calibrant.schemas.reports import Evaluation, Summary
from calibrant.stats.drift.reference import build_reference, label_bands
from calibrant.stats.metrics.measurement import Measurement, measure
from calibrant.stats.selection.choice import choose
from calibrant.stats.selection.folds import deal, with_counts_split
from calibrant.stats.selection.multilabel import choose_for_labels
from calibrant.stats.selection.segments import Segmented, fit_segments
from calibrant.text import warnings
from calibrant.text.advice import judge, on_segments

one_blas_thread = OneThread()


def fit_batch(batch: Batch, recipe: FitRecipe, *, drawn: bool = False) -> Export:
    """A version that is ``drawn`` comes with the diagrams for its page."""
    with one_blas_thread():
        return _fit(batch, recipe, drawn)


def _fit(batch: Batch, recipe: FitRecipe, drawn: bool) -> Export:
    rows, places = unfold(batch)
    whole, order = ordered_sample(rows, base_rate_of(batch, recipe.base_rate))
    space, classes = batch.space, rows.space.classes
    if whole.labels.min() == whole.labels.max():
        which = "label" if batch.weights is None else "label with a positive weight"
        raise InvalidInputError(
            f"labels hold one class: every {which} is {quote(classes[whole.labels[0]])}. "
            "A fit needs rows of at least two classes.",
            "one_class",
        )
    if batch.segments:
        require_categories(batch.segments.compact())
        limits.require(batch.scores.size, limits.SEGMENTED_SCORES, "scores for a fit with segments")
    if space.multilabel and batch.counts is not None:
        raise InvalidInputError("A multi-label fit takes no counts. Fit each label's counts alone.")
    sample = cells_in_groups(whole, places, order) if space.multilabel else with_counts_split(whole)
    label = places[1][order] if space.multilabel else None

    raw = Measurement(sample)
    raw_figures = raw.summary(ReportRecipe(), intervals=True)
    auc = 0.5 if raw_figures.auc is None else raw_figures.auc
    sample = replace(sample, rising=space.score_type != "raw" or auc >= 0.5)
    plain = replace(sample, segments=None)
    if label is None:
        choice = choose(plain, recipe.method, recipe.bins)
    else:
        choice = choose_for_labels(plain, label, len(space.classes), recipe.method, recipe.bins)
    segmented = None
    if sample.segments and choice.held_out is not None:
        labels = None if label is None else (label, len(space.classes))
        segmented = fit_segments(sample, sample.segments, choice.held_out, deal(sample), labels)
    flaw = warnings.flaw(sample, raw_figures.auc, classes)
    evaluation = diagrams = None
    if choice.held_out is not None:
        evaluation, served = _evaluate(raw, raw_figures, choice.held_out, segmented, flaw)
        diagrams = diagrams_of(raw, served, space, label) if drawn else None

    segment_map = segmented and segmented.map
    if label is None:
        probabilities = overall = choice.map.apply(sample.scores)
        if segment_map and sample.segments:
            probabilities = segment_map.apply(overall, sample.segments, space.task)
    else:
        overall = choice.map.apply(batch.scores)
        if segment_map and batch.segments:
            overall = segment_map.apply(overall, batch.segments, space.task)
        probabilities = overall = overall[places][order]
    repeats = 1 if sample.groups is None else measure(probabilities, sample).outcomes.design_effect
    bands = segmented.bands if segmented else {}
    if label is not None:
        bands |= label_bands(sample, probabilities, label, space.classes)

    leader = recipe.method
    if choice.candidates and choice.candidates[0].weight > 0.99:
        leader = choice.candidates[0].method
    notices = [
        flaw,
        warnings.weights_used(batch.columns),
        warnings.repeated_rows(sample),
        warnings.similar_segments(batch.segments),
        warnings.few_rows(sample),
        warnings.no_evaluation() if evaluation is None else None,
        warnings.few_positives(sample, classes),
        warnings.class_without_labels(sample, classes),
        warnings.separated_scores(sample, auc),
        warnings.ranking_lost(sample, overall, leader) if label is None else None,
        *batch.notices,
    ]
    reference = build_reference(sample, probabilities, repeats)
    return Export(
        format_version=FORMAT_VERSION,
        method=recipe.method,
        score_type=space.score_type,
        classes=list(space.classes),
        multilabel=space.multilabel,
        classifier=recipe.classifier,
        n=max(batch.predictions, 2),
        groups=None if whole.groups is None else int(whole.groups.max()) + 1,
        created_at=datetime.now(UTC),
        evaluation=evaluation,
        warnings=list(filter(None, notices)),
        candidates=choice.candidates,
        weighted=batch.weights is not None,
        base_rate=recipe.base_rate,
        bins=recipe.bins,
        score_range=space.score_range,
        description=recipe.description,
        fitted_range=(sample.scores.min(), sample.scores.max()),
        data_sha256=fingerprint(whole),
        calibrant_version=__version__,
        columns=batch.columns | ({"scores": batch.score_columns} if batch.score_columns else {}),
        segment_columns=list(batch.segments.columns) if batch.segments else [],
        segment_effects=segmented.effects if segmented else [],
        map=choice.map,
        diagrams=diagrams,
        segment_map=segment_map,
        drift_reference=reference.model_copy(update={"segment_bands": bands}),
    )


def _evaluate(
    raw: Measurement,
    figures: Summary,
    held_out: Floats,
    segmented: Segmented | None,
    flaw: Notice | None,
) -> tuple[Evaluation, Measurement]:
    served = overall = measure(held_out, raw.sample)
    if segmented and segmented.map:
        served = measure(segmented.held_out, raw.sample)
    comparison = judge(raw, served, DEFAULT_TOLERANCE, flaw)
    fields = dict(comparison) | {
        "raw": figures,
        "calibrated": served.summary(ReportRecipe(), intervals=True),
    }
    if segmented:
        fields["without_segments"] = overall.summary(ReportRecipe(), intervals=True)
        fields["advice"] = f"{comparison.advice} {on_segments(overall, served)}"
    return Evaluation(**fields), served
