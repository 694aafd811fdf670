"""The warnings that an expert would give. Each function returns one, or None."""

from collections.abc import Mapping, Sequence

import numpy as np

from calibrant.errors import listed, quote
from calibrant.maps.base import Map
from calibrant.numerics.arrays import mean, run_starts, run_sums
from calibrant.rows.cells import Cells
from calibrant.rows.checks.column_names import ClassNames
from calibrant.rows.container import Rows
from calibrant.schemas.base import Interval, Notice
from calibrant.schemas.monitoring import Window
from calibrant.schemas.reports import Evaluation, Figures, SegmentReport, Summary
from calibrant.stats.evidence import class_counts, effective_rows
from calibrant.stats.metrics.column_order import likely_order
from calibrant.text.rates import percents
from calibrant.text.wording import advised

_FEW_ROWS = 200
_FEW_OF_A_CLASS = 50
_FEW_OF_ONE_AMONG_MANY = 10
_SEPARATED_AUC = 0.999
_TIED_PAIRS = 0.05
_TOO_FEW_TO_TELL = 0.15  # of AUC: beyond it, a useful classifier could pass for chance


def few_rows(cells: Cells) -> Notice | None:
    """Warn if the effective sample size is too small, allowing for groups, weights and counts."""
    if (effective := effective_rows(cells)) >= _FEW_ROWS - 1e-6:
        return None
    detail = f"There are only {cells.n:,} rows. Below {_FEW_ROWS}, every figure is noisy."
    if effective < 0.9 * cells.n and cells.group_codes is not None:
        groups = len(np.unique(cells.group_codes))
        detail = (
            f"The {cells.n:,} rows come from only {groups:,} group{'' if groups == 1 else 's'}. "
            "Tests and intervals allow for that, so the intervals may be wide."
        )
    elif effective < 0.9 * cells.n:
        cause = "weights" if cells.inflation is None else "counts"
        detail = (
            f"Their {cause} make the {cells.n:,} rows worth only {effective:.0f}. "
            f"Below {_FEW_ROWS}, every figure is noisy."
        )
    return Notice(code="few_rows", detail=detail)


def repeated_rows(grouped: Cells) -> Notice:
    """Warn that the rows repeat fewer distinct cases, which tests and intervals count once each."""
    cases = int(class_counts(grouped).sum())
    detail = (
        f"The {grouped.n:,} rows repeat {cases:,} cases, each with one "
        "score and one label. Every test and interval counts a case once."
    )
    return advised("repeated_rows", detail)


def dispersed_counts(cells: Cells) -> Notice | None:
    """Warn if the counted positives vary more than independent predictions would."""
    if cells.inflation is None:
        return None
    detail = (
        f"The counts' positives vary about {mean(cells.inflation, cells.masses):,.1f} times as "
        "much as independent predictions would. Every test and interval allows for that, except "
        "binomial_p and jeffreys_p."
    )
    return Notice(code="dispersed_counts", detail=detail)


def logs_as_logits(rows: Rows) -> Notice | None:
    """Warn if scores that are declared as logits look like log-probabilities.

    The logits of rare events are negative too, but they do not crowd up against 0.
    """
    given = rows.scores
    if rows.score_type != "logit" or not rows.task.cell_task.binary or len(given) < 10:
        return None
    if not -0.3 < given.max() <= 0:
        return None
    finding = "No score is above 0, so as logits they all claim a probability of 50% at most."
    return advised("logprobs_as_logits", finding)


def leaking_feature(evaluation: Evaluation | None) -> Notice | None:
    """Warn if the features raise the AUC so far that one of them may leak the label.

    A legitimate feature does not get rid of nearly all the misranked pairs.
    """
    if evaluation is None or evaluation.without_features is None:
        return None
    now, before = (side.auc or 0.5 for side in (evaluation.calibrated, evaluation.without_features))
    if now < 0.98 or 1 - now >= (1 - before) / 5:
        return None
    detail = (
        f"The features raise the AUC from {before:.3f} to {now:.3f}, so one of them may give the "
        "label away. Use only those that are known when the prediction is made."
    )
    return Notice(code="leaking_feature", detail=detail)


def no_evaluation() -> Notice:
    detail = (
        "No rows could be held out, so there is no evaluation. "
        "That takes 10 rows, or groups, with 2 outside the most common class."
    )
    return Notice(code="no_evaluation", detail=detail)


def few_positives(cells: Cells, classes: ClassNames) -> Notice | None:
    """Warn about classes with too few labeled rows, or groups, for reliable probabilities."""
    counts = class_counts(cells)
    enough = _FEW_OF_A_CLASS if cells.task.binary else _FEW_OF_ONE_AMONG_MANY
    scarce = np.flatnonzero((counts > 0) & (counts < enough))
    if not len(scarce):
        return None
    names = listed(f"class {quote(classes[k])} has {counts[k]}" for k in scarce)
    unit = "rows" if cells.group_codes is None else "groups"
    detail = f"A class needs about {enough} {unit} for reliable probabilities, but {names}."
    return Notice(code="few_positives", detail=detail)


def class_without_labels(cells: Cells, classes: ClassNames) -> Notice | None:
    missing = np.flatnonzero(class_counts(cells) == 0)
    if not len(missing):
        return None
    names = listed(quote(classes[k]) for k in missing)
    detail = f"No row has the label {names}, so these rows say little about such outcomes."
    return Notice(code="class_without_labels", detail=detail)


def _auc_by_chance(cells: Cells) -> float:
    """Return how far from 0.5 the AUC of random scores stays, 99 times in 100."""
    counts = class_counts(cells)
    return 2.58 * float(np.sqrt((1 / counts[counts > 0]).mean() / 6))


def _no_signal(cells: Cells, auc: float | None) -> Notice | None:
    """Warn if the AUC is within chance of 0.5, although there are enough rows to tell."""
    reach = _auc_by_chance(cells)
    if auc is None or abs(auc - 0.5) > reach or reach > _TOO_FEW_TO_TELL:
        return None
    detail = (
        f"Check that scores and labels are in the same order: the scores carry no signal beyond "
        f"chance (AUC {auc:.3f}), so a calibrator can only give the base rate."
    )
    return Notice(code="no_signal", detail=detail)


def flaw(cells: Cells, auc: float | None, classes: ClassNames) -> Notice | None:
    """Warn if the scores are useless as given: columns or classes in the wrong order, or no signal.

    This warning takes precedence over any other finding.
    """
    if not cells.task.binary and (order := likely_order(cells)):
        names = listed((quote(classes[k]) for k in order), 12)
        detail = (
            f"Check the order of the score columns: the labels fit them far better as {names}. "
            "A column that is named for its class is matched to it."
        )
    elif (
        cells.score_type != "raw"
        and auc is not None
        and auc < max(0.5 - _auc_by_chance(cells), 0.25)
    ):
        detail = (
            f"Check the order of the classes: the scores fall as the label rises (AUC {auc:.3f}), "
            "so they may be the negative class's."
        )
        return advised("scores_fall_with_label", detail)
    else:
        return _no_signal(cells, auc)
    return Notice(code="scores_fall_with_label", detail=detail)


def separated_scores(cells: Cells, auc: float) -> Notice | None:
    """Warn if the scores separate the classes so well that these may be the training rows."""
    if cells.n < 20 or (auc if cells.space.rising else 1 - auc) < _SEPARATED_AUC:
        return None
    if not cells.task.binary and (cells.scores.argmax(axis=1) == cells.labels).mean() < 0.99:
        return None
    detail = (
        f"The scores separate the classes almost perfectly (AUC {auc:.4f}). If these rows trained "
        "the classifier, the calibrator will be overconfident: fit on rows that it never saw."
    )
    return Notice(code="possible_training_rows", detail=detail)


def ranking_lost(cells: Cells, fitted: Map, method: str) -> Notice | None:
    """Warn if a binary step map, isotonic or histogram, ties many rows that the scores ranked."""
    if method not in ("isotonic", "histogram"):
        return None
    before, after = (
        np.square(run_sums(cells.masses, run_starts(values)) / cells.total_weight).sum()
        for values in (cells.scores, fitted.apply(cells.scores))
    )
    if after - before < _TIED_PAIRS:
        return None
    detail = (
        f"The map's flat steps tie {after - before:.0%} of all pairs of rows that the scores had "
        "ranked. Where ranking matters, use auto, or rank by the raw score."
    )
    return Notice(code="ranking_lost", detail=detail)


def outside_range(cells: Cells, fitted_range: Interval) -> Notice | None:
    """Warn if 1% of the rows or more have scores far outside the range of the fit."""
    low, high = fitted_range
    slack = (high - low) / 10
    outside = (cells.scores < low - slack) | (cells.scores > high + slack)
    share = np.average(outside if cells.task.binary else outside.any(axis=1), weights=cells.counts)
    if share < 0.01:
        return None
    detail = (
        f"{share:.0%} of the rows lie far outside [{low:.4g}, {high:.4g}], the range that the "
        "version was fitted on. Its probabilities there are unreliable."
    )
    return Notice(code="outside_fitted_range", detail=detail)


def same_rows() -> Notice:
    detail = (
        "These are the rows that the version was fitted on, so the calibrated figures flatter it "
        "and there is no verdict. The version's own evaluation is held out."
    )
    return Notice(code="same_rows_as_fit", detail=detail)


def undefined_figures(
    cells: Cells, whole: Summary, segments: Mapping[str, SegmentReport]
) -> Notice | None:
    """Explain why AUC, or the slope and intercept, are null in a report, if they are."""
    lacking = [quote(name) for name, segment in segments.items() if segment.raw.auc is None]
    has_line = cells.task.binary and cells.score_type != "raw" and isinstance(whole, Figures)
    if whole.auc is None:
        detail = "AUC is null, because the labels hold only one class."
    elif lacking:
        detail = f"AUC is null where the labels hold only one class: in segment {listed(lacking)}."
    elif has_line and getattr(whole, "slope", None) is None:
        constant = cells.scores.min() == cells.scores.max()
        cause = "all scores are the same" if constant else "the classes' scores do not overlap"
        detail = f"slope and intercept are null, because {cause}."
    else:
        return None
    return Notice(code="undefined_figure", detail=detail)


def sampled_labels(windows: Sequence[Window]) -> Notice | None:
    """Warn if some scores are labeled more often than others, which biases the windows' metrics."""
    if not (sampled := [window for window in windows if window.sampled]):
        return None
    largest = max(sampled, key=lambda window: window.n)
    rates = percents(
        largest.observed_rate, largest.estimated_rate or 0, *largest.estimated_rate_interval or ()
    )
    detail = (
        "Some scores are labeled more often than others, so the windows' figures describe the "
        "labeled rows alone, except for the estimated rate. In the largest such window, {} of the "
        "labels are positive, and the rate over all predictions is about {} ({} to {})."
    )
    return Notice(code="labels_sampled", detail=detail.format(*rates))


def unlike_the_traffic(psi: float) -> Notice:
    """Warn that the rows were reweighted, because their scores differ from those in production."""
    detail = (
        f"These rows' scores are spread unlike the model's recorded ones (PSI {psi:.2f}), so they "
        "were reweighted to match, roughly, and nothing is promised. For a promise, give a random "
        "sample of the traffic, or each row's weight."
    )
    return Notice(code="unlike_the_traffic", detail=detail)
