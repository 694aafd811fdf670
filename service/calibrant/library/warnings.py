"""The warnings that an expert would give. Each function returns one, or None."""

from collections.abc import Mapping

import numpy as np

from calibrant.errors import listed, quote
from calibrant.numerics.arrays import Floats, effective_size, run_starts
from calibrant.numerics.sample import Sample
from calibrant.schemas.base import ClassNames, Interval, Notice
from calibrant.schemas.reports import Figures, SegmentReport, Summary

_FEW_ROWS = 200
_FEW_OF_A_CLASS = 50
_FEW_OF_ONE_AMONG_MANY = 10
_SEPARATED_AUC = 0.999
_TIED_PAIRS = 0.05


def few_rows(sample: Sample) -> Notice | None:
    rows, effective = sample.n, effective_size(sample.weights)
    if effective >= _FEW_ROWS - 1e-6:
        return None
    worth = f", which their weights make worth {effective:.0f}" if effective < 0.9 * rows else ""
    detail = f"There are only {rows:,} rows{worth}. Below {_FEW_ROWS}, every figure is noisy."
    return Notice(code="few_rows", detail=detail)


def no_evaluation() -> Notice:
    detail = (
        "No rows could be held out, so there is no evaluation. "
        "That takes 10 rows, with 2 in each of two classes."
    )
    return Notice(code="no_evaluation", detail=detail)


def few_positives(sample: Sample, classes: ClassNames) -> Notice | None:
    counts = sample.class_counts()
    enough = _FEW_OF_A_CLASS if sample.task.binary else _FEW_OF_ONE_AMONG_MANY
    scarce = np.flatnonzero((counts > 0) & (counts < enough))
    if not len(scarce):
        return None
    names = listed(f"class {quote(classes[k])} has {counts[k]}" for k in scarce)
    detail = f"A class needs about {enough} rows for its probabilities to be sure, but {names}."
    return Notice(code="few_positives", detail=detail)


def class_without_labels(sample: Sample, classes: ClassNames) -> Notice | None:
    missing = np.flatnonzero(sample.class_counts() == 0)
    if not len(missing):
        return None
    names = listed(quote(classes[k]) for k in missing)
    detail = f"No row has the label {names}, so these rows say little about such outcomes."
    return Notice(code="class_without_labels", detail=detail)


def falling_scores(sample: Sample, auc: float) -> Notice | None:
    # Two standard errors of the AUC of scores that know nothing.
    chance = 2 * np.sqrt((1 / np.maximum(sample.class_counts(), 1)).mean() / 6)
    if sample.score_type == "raw" or auc >= max(0.5 - chance, 0.25):
        return None
    detail = (
        f"The scores fall as the label rises (AUC {auc:.3f}). Check the order of the classes, and "
        'that the scores are the positive class\'s. Scores meant to fall are score_type "raw".'
    )
    return Notice(code="scores_fall_with_label", detail=detail)


def separated_scores(sample: Sample, auc: float) -> Notice | None:
    if sample.n < 20 or (auc if sample.rising else 1 - auc) < _SEPARATED_AUC:
        return None
    if not sample.task.binary and (sample.scores.argmax(axis=1) == sample.labels).mean() < 0.99:
        return None
    detail = (
        f"The scores separate the classes almost perfectly (AUC {auc:.4f}). If these rows trained "
        "the classifier, the calibrator will be overconfident: fit on rows that it never saw."
    )
    return Notice(code="possible_training_rows", detail=detail)


def ranking_lost(sample: Sample, probabilities: Floats, method: str) -> Notice | None:
    if not sample.task.binary or method not in ("isotonic", "histogram"):
        return None
    before, after = (
        np.square(np.diff(run_starts(values), append=len(values)) / len(values)).sum()
        for values in (sample.scores, probabilities)
    )
    if after - before < _TIED_PAIRS:
        return None
    detail = (
        f"The map's flat steps tie {after - before:.0%} of all pairs of rows that the scores had "
        "ranked. Where ranking matters, use centered_isotonic, or rank by the raw score."
    )
    return Notice(code="ranking_lost", detail=detail)


def outside_range(sample: Sample, fitted_range: Interval) -> Notice | None:
    low, high = fitted_range
    slack = (high - low) / 10
    outside = (sample.scores < low - slack) | (sample.scores > high + slack)
    share = (outside if sample.task.binary else outside.any(axis=1)).mean()
    if share < 0.01:
        return None
    detail = (
        f"{share:.0%} of the rows lie far outside [{low:.4g}, {high:.4g}], the range that the "
        "version was fitted on. Its answers there are guesses."
    )
    return Notice(code="outside_fitted_range", detail=detail)


def same_rows() -> Notice:
    detail = (
        "These are the rows that the version was fitted on, so the calibrated figures flatter it "
        "and there is no verdict. The version's own evaluation is held out."
    )
    return Notice(code="same_rows_as_fit", detail=detail)


def undefined_figures(
    sample: Sample, whole: Summary, segments: Mapping[str, SegmentReport]
) -> Notice | None:
    lacking = [quote(name) for name, segment in segments.items() if segment.raw.auc is None]
    has_line = sample.task.binary and sample.score_type != "raw" and isinstance(whole, Figures)
    if whole.auc is None:
        detail = "AUC is null, because the labels hold only one class."
    elif lacking:
        detail = f"AUC is null where the labels hold only one class: in segment {listed(lacking)}."
    elif has_line and getattr(whole, "slope", None) is None:
        detail = "slope and intercept are null, because the classes' scores do not overlap."
    else:
        return None
    return Notice(code="undefined_figure", detail=detail)
