"""The functions that users call in process. The service runs the same code."""

from collections.abc import Sequence
from datetime import date
from typing import Literal

from numpy.typing import ArrayLike

from calibrant.library.calibrator import Calibrator
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.fitting import fit_rows
from calibrant.library.reporting import report_rows
from calibrant.monitoring.backtest import backtest_of
from calibrant.rows.checking import read_labeled
from calibrant.rows.checks.features import FeaturesLike
from calibrant.rows.checks.segments import SegmentsLike
from calibrant.rows.space import ScoreType, Space
from calibrant.schemas.base import split_arguments
from calibrant.schemas.decisions import Backtest, BacktestOptions, ThresholdOptions, Thresholds
from calibrant.schemas.options import Detail, FitRecipe, ReportRecipe, Strategy
from calibrant.schemas.reports import Report


def fit(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    method: str = "auto",
    score_type: ScoreType = "probability",
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    target_rate: float | None = None,
    bins: int | None = None,
    score_range: Sequence[float] | None = None,
    description: str | None = None,
    groups: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    classifier: str | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    horizon: float | None = None,
    multilabel: bool = False,
    skip_missing: bool = False,
) -> Calibrator:
    """Fit a calibrator on labeled scores that the classifier was not trained on.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        method: How to calibrate. ``auto`` blends the methods by cross-validation.
        score_type: ``probability``, ``logit``, ``logprob``, or ``raw`` for margins and grades.
        classes: The class names in column order. For binary scores, the negative one first.
        weights: How much each row counts. Only their ratios matter.
        base_rate: Production's positive share, or its class shares, if the rows were resampled.
        target_rate: Shift the fitted map until its mean on these rows is this rate.
        bins: The number of bins of the ``histogram`` method.
        score_range: ``[low, high]``. A score outside it is refused from then on.
        description: A note to keep with the version.
        groups: Rows that are not independent, such as one customer's, share a value.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        classifier: A tag for the classifier that made the scores.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        durations: How long each row was followed. Its label says whether the event came then.
        horizon: With ``durations``, in their unit: the scores are for an event by this time.
        multilabel: Whether each score column is an independent label.
        skip_missing: Leave out rows with a blank score or label, and count them in ``skipped``.

    Returns:
        The calibrator, with its held-out ``evaluation`` and its ``warnings``.

    >>> calibrator = fit([0.9] * 40, [1, 1, 1, 0] * 10, method="isotonic")
    >>> calibrator.apply([0.9])
    array([0.75])
    """
    rows, options = split_arguments(locals())
    recipe = FitRecipe.read(options)
    batch = read_labeled(rows, Space.of(recipe), skip_missing)
    return Calibrator(fit_rows(batch, recipe))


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
    features: FeaturesLike | None = None,
    bins: int = 10,
    strategy: Strategy = "uniform",
    detail: Detail = "full",
    tolerance: float = 0.1,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    horizon: float | None = None,
    multilabel: bool | None = None,
    groups: ArrayLike | None = None,
    skip_missing: bool = False,
) -> Report:
    """Measure labeled scores as they are and, given a calibrator, after it.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        calibrator: Apply it, and measure its probabilities too.
        score_type: ``probability``, ``logit``, ``logprob``, or ``raw`` for margins and grades.
        classes: The class names in column order. For binary scores, the negative one first.
        weights: How much each row counts. Only their ratios matter.
        base_rate: Production's positive share, or its class shares, if the rows were resampled.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        bins: The number of bins of ECE and the reliability table.
        strategy: Bins of equal width, ``uniform``, or of equal mass, ``quantile``.
        detail: ``full`` adds the status, the noise floor and intervals to ``summary``.
        tolerance: The gap, in logits, that is too small to matter.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        durations: How long each row was followed. Its label says whether the event came then.
        horizon: With ``durations``, in their unit: the scores are for an event by this time.
        multilabel: Whether each score column is an independent label.
        groups: Rows that are not independent, such as one customer's, share a value.
        skip_missing: Leave out rows with a blank score or label, and count them in ``skipped``.

    Returns:
        The figures of the scores in ``raw`` and, with a calibrator, in ``calibrated``.

    >>> round(report([0.95, 1.0], [1, 0]).raw.ece, 3)
    0.475
    """
    rows, options = split_arguments(locals() | {"calibrator": None})
    recipe = ReportRecipe.read(options)
    export = calibrator._export if calibrator else None
    space = Space.resolve(recipe, export.space if export else None)
    return report_rows(read_labeled(rows, space, skip_missing), recipe, export)


def thresholds(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    calibrator: Calibrator | None = None,
    cost_false_positive: float | None = None,
    cost_false_negative: float | None = None,
    min_precision: float | None = None,
    min_npv: float | None = None,
    min_recall: float | None = None,
    set_coverage: float | None = None,
    confidence: float | None = None,
    per: Literal["segment", "class"] | None = None,
    score_type: ScoreType | None = None,
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    horizon: float | None = None,
    multilabel: bool | None = None,
    skip_missing: bool = False,
) -> Thresholds:
    """The cutoff for one goal: the two costs, a precision, a recall, or a set's coverage.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        calibrator: Apply it, and measure its probabilities too.
        cost_false_positive: The cost of a wrong flag. It goes with ``cost_false_negative``.
        cost_false_negative: The cost of a positive that is not flagged.
        min_precision: The precision to promise. With more classes, the top label's accuracy.
        min_npv: The share of the cleared rows that must be negative. See ``lower``.
        min_recall: The recall to promise.
        set_coverage: How often the classes at or above the cutoff must hold the truth.
        confidence: The probability with which the promise holds; 0.9 by default.
        per: Also find a cutoff for each ``segment``, or each ``class``. They are in ``parts``.
        score_type: ``probability``, ``logit``, ``logprob``, or ``raw`` for margins and grades.
        classes: The class names in column order. For binary scores, the negative one first.
        weights: How much each row counts. Only their ratios matter.
        base_rate: Production's positive share, or its class shares, if the rows were resampled.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        groups: Rows that are not independent, such as one customer's, share a value.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        durations: How long each row was followed. Its label says whether the event came then.
        horizon: With ``durations``, in their unit: the scores are for an event by this time.
        multilabel: Whether each score column is an independent label.
        skip_missing: Leave out rows with a blank score or label, and count them in ``skipped``.

    Returns:
        The cutoff, what it flags on these rows, and in ``bound`` what is promised.

    >>> found = thresholds([0.2] * 50 + [0.8] * 50, [0] * 50 + [1] * 50, min_precision=0.9)
    >>> found.threshold, found.recall
    (0.8, 1.0)
    """
    rows, options = split_arguments(locals() | {"calibrator": None})
    goal = ThresholdOptions.read(options)
    export = calibrator._export if calibrator else None
    space = Space.resolve(goal, export.space if export else None)
    return thresholds_of(read_labeled(rows, space, skip_missing), goal, export)


def backtest(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    timestamps: ArrayLike,
    fit_until: date | str,
    label_delay_seconds: float = 0,
    label_timestamps: ArrayLike | None = None,
    classifiers: ArrayLike | None = None,
    tolerance: float = 0.1,
    method: str = "auto",
    score_type: ScoreType = "probability",
    classes: Sequence[int | str] | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool = False,
    skip_missing: bool = False,
) -> Backtest:
    """Fit on the rows before ``fit_until``, and replay the others with alarms and refits.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        fit_until: The rows before this time fit the first calibrator.
        label_delay_seconds: How long after its prediction a label is known.
        label_timestamps: When each label became known, so that young rows can be read early.
        classifiers: The tag of the classifier that made each score.
        tolerance: The gap, in logits, that is too small to matter.
        method: How to calibrate. ``auto`` blends the methods by cross-validation.
        score_type: ``probability``, ``logit``, ``logprob``, or ``raw`` for margins and grades.
        classes: The class names in column order. For binary scores, the negative one first.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        weights: How much each row counts. Only their ratios matter.
        groups: Rows that are not independent, such as one customer's, share a value.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        multilabel: Whether each score column is an independent label.
        skip_missing: Leave out rows with a blank score or label, and count them in ``skipped``.

    Returns:
        The alarms that would have come, and the log loss under each policy.

    >>> days = ["2026-01-05"] * 400 + ["2026-02-05"] * 400
    >>> result = backtest([0.25] * 800, [1, 0, 0, 0] * 200, timestamps=days, fit_until="2026-02-01")
    >>> result.n, result.alarms
    (400, [])
    """
    rows, options = split_arguments(locals())
    plan = BacktestOptions.read(options)
    batch = read_labeled(rows, Space.of(plan), skip_missing, "timestamps")
    return backtest_of(batch, plan)
