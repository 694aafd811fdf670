"""A fit, from validated rows to an export."""

from dataclasses import replace
from datetime import UTC, datetime

from calibrant import __version__
from calibrant.drift.reference import build_reference
from calibrant.errors import InvalidInputError, quote
from calibrant.library import warnings
from calibrant.library.blas import OneThread
from calibrant.library.samples import fingerprint, ordered_sample
from calibrant.maps.export import FORMAT_VERSION, Export
from calibrant.metrics.measurement import Measurement, measure
from calibrant.schemas.options import DEFAULT_TOLERANCE, FitRecipe, ReportRecipe
from calibrant.schemas.reports import Evaluation
from calibrant.selection.advice import judge
from calibrant.selection.choice import choose
from calibrant.validation import Batch

one_blas_thread = OneThread()


def fit_batch(batch: Batch, recipe: FitRecipe) -> Export:
    with one_blas_thread():
        return _fit(batch, recipe)


def _fit(batch: Batch, recipe: FitRecipe) -> Export:
    sample, _ = ordered_sample(batch, recipe.base_rate)
    space = batch.space
    if sample.labels.min() == sample.labels.max():
        rows = "label" if batch.weights is None else "label with a positive weight"
        raise InvalidInputError(
            f"labels hold one class: every {rows} is {quote(space.classes[sample.labels[0]])}. "
            "A fit needs rows of at least two classes.",
            "one_class",
        )

    raw = Measurement(sample)
    raw_figures = raw.summary(ReportRecipe(), intervals=True)
    auc = 0.5 if raw_figures.auc is None else raw_figures.auc
    sample = replace(sample, rising=space.score_type != "raw" or auc >= 0.5)
    choice = choose(sample, recipe.method, recipe.bins)
    flaw = warnings.flaw(sample, raw_figures.auc, space.classes)
    evaluation = None
    if choice.held_out is not None:
        held_out = measure(choice.held_out, sample)
        evaluation = Evaluation(
            raw=raw_figures,
            calibrated=held_out.summary(ReportRecipe(), intervals=True),
            **dict(judge(raw, held_out, DEFAULT_TOLERANCE, flaw)),
        )

    probabilities = choice.map.apply(sample.scores)
    repeats = 1 if sample.groups is None else measure(probabilities, sample).outcomes.design_effect
    leader = recipe.method
    if choice.candidates and choice.candidates[0].weight > 0.99:
        leader = choice.candidates[0].method
    notices = [
        flaw,
        warnings.weights_used(batch.columns),
        warnings.repeated_rows(sample),
        warnings.few_rows(sample),
        warnings.no_evaluation() if evaluation is None else None,
        warnings.few_positives(sample, space.classes),
        warnings.class_without_labels(sample, space.classes),
        warnings.separated_scores(sample, auc),
        warnings.ranking_lost(sample, probabilities, leader),
        *batch.notices,
    ]
    return Export(
        format_version=FORMAT_VERSION,
        classifier=recipe.classifier,
        groups=None if sample.groups is None else int(sample.groups.max()) + 1,
        method=recipe.method,
        score_type=space.score_type,
        classes=list(space.classes),
        n=batch.n,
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
        data_sha256=fingerprint(sample),
        calibrant_version=__version__,
        columns=batch.columns | ({"scores": batch.score_columns} if batch.score_columns else {}),
        map=choice.map,
        drift_reference=build_reference(sample, probabilities, repeats),
    )
