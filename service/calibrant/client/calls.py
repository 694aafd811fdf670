"""The routes that take scores, as calls that both clients run."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Literal
from urllib.parse import unquote

import numpy as np
import orjson
from numpy.typing import ArrayLike

from calibrant.client.encoding import encode_rows
from calibrant.client.transport import (
    NOT_IN_THE_BODY,
    ApiCall,
    Flow,
    once,
    path_of,
    result_of,
    with_body,
)
from calibrant.formats.arrays import read_npy, write_npy
from calibrant.maps.gaps import NO_GAPS, Gaps
from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.column_names import Names
from calibrant.rows.checks.columns import read_numbers
from calibrant.rows.checks.features import FeaturesLike
from calibrant.rows.checks.segments import SegmentsLike
from calibrant.rows.space import ScoreType
from calibrant.schemas.base import split_arguments
from calibrant.schemas.decisions import Thresholds
from calibrant.schemas.models import Version
from calibrant.schemas.options import Detail, Strategy
from calibrant.schemas.reports import Report

Classes = Sequence[int | str]
warned: ContextVar[set[tuple[object, ...]]] = ContextVar("warned")
"""What the client that runs a call has already warned of."""


def fit(
    model_id: str,
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    method: str | None = None,
    score_type: ScoreType | None = None,
    classes: Classes | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    target_rate: float | None = None,
    bins: int | None = None,
    score_range: Sequence[float] | None = None,
    description: str | None = None,
    activate: bool | None = None,
    default: bool | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    groups: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    horizon: float | None = None,
    multilabel: bool | None = None,
    classifier: str | None = None,
    skip_missing: bool | None = None,
    columns: Names | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Fit a new version. The first fit creates the model.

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
        activate: By default the version is activated if it passes the check.
        default: With false, the version serves only the callers that name its ``classifier``.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        groups: Rows that are not independent, such as one customer's, share a value.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        durations: How long each row was followed. Its label says whether the event came then.
        horizon: With ``durations``, in their unit: the scores are for an event by this time.
        multilabel: Whether each score column is an independent label.
        classifier: A tag for the classifier that made the scores.
        skip_missing: Leave out rows with a blank score or label, and count them in ``skipped``.
        columns: The names of the columns behind each field. A data frame supplies them.
        idempotency_key: A repeat with the same key gets the first answer. By default, a new one.

    Returns:
        The version. If it is not ``active``, ``held_back`` says why.

    >>> client.fit("fresh", [0.9] * 40, [1, 1, 1, 0] * 10).active
    True
    """
    body = encode_rows(*split_arguments(locals() | NOT_IN_THE_BODY))
    return result_of(Version, once(path_of(model_id, "/fit"), body, idempotency_key))


def calibrate(
    model_id: str,
    scores: ArrayLike,
    *,
    version: int | None = None,
    classes: Classes | None = None,
    ids: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    groups: ArrayLike | None = None,
    classifier: str | None = None,
    skip_missing: bool | None = None,
    columns: Names | None = None,
) -> Flow[Floats]:
    """Calibrated probabilities, in the shape of ``scores``. With ``ids``, the rows are stored.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        version: The version's number. By default, the active one.
        classes: The class names in column order. For binary scores, the negative one first.
        ids: A name for each prediction, by which its label finds it.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        groups: Rows that are not independent, such as one customer's, share a value.
        classifier: Use the version that was last active for this tag.
        skip_missing: Answer NaN for a row without a score, and do not record it.
        columns: The names of the columns behind each field. A data frame supplies them.

    Returns:
        One probability for each score.

    >>> client.calibrate("churn", [0.9])
    array([0.75])
    """
    rows, options = split_arguments(locals())
    if (
        rows.keys() <= {"scores"}
        and classes is None
        and not skip_missing
        and not hasattr(scores, "columns")
    ):
        content = write_npy(read_numbers("scores", scores, nested=True))
        answer = yield ApiCall(
            "POST", "/calibrate", options, content, {"Content-Type": "application/x-npy"}
        )
        if missing := answer.headers.get("calibrant-missing"):
            Gaps(*orjson.loads(unquote(missing))).warn(warned.get(), model_id)
        return read_npy(answer.content).copy()
    answer = yield with_body("POST", "/calibrate", encode_rows(rows, options))
    result = orjson.loads(answer.content)
    gaps = Gaps(*(result.get(name, none) for name, none in NO_GAPS._asdict().items()))
    gaps.warn(warned.get(), model_id)
    if skip_missing:
        return read_numbers("probabilities", result["probabilities"], nested=True, allow_null=True)
    return np.array(result["probabilities"], np.float64)


def report(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    model_id: str | None = None,
    version: int | None = None,
    score_type: ScoreType | None = None,
    classes: Classes | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    bins: int | None = None,
    strategy: Strategy | None = None,
    detail: Detail | None = None,
    tolerance: float | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    horizon: float | None = None,
    multilabel: bool | None = None,
    classifier: str | None = None,
    skip_missing: bool | None = None,
    columns: Names | None = None,
) -> Flow[Report]:
    """Measure labeled scores as they are and, with a model, after its calibrator.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        model_id: A model whose calibrator to apply first.
        version: The version's number. By default, the active one.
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
        groups: Rows that are not independent, such as one customer's, share a value.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        durations: How long each row was followed. Its label says whether the event came then.
        horizon: With ``durations``, in their unit: the scores are for an event by this time.
        multilabel: Whether each score column is an independent label.
        classifier: A tag for the classifier that made the scores.
        skip_missing: Leave out rows with a blank score or label, and count them in ``skipped``.
        columns: The names of the columns behind each field. A data frame supplies them.

    Returns:
        The figures of the scores in ``raw`` and, with a model, in ``calibrated``.

    >>> client.report([0.9] * 4, [1, 1, 1, 0], model_id="churn").calibrated.mean_predicted
    0.75
    """
    body = encode_rows(*split_arguments(locals()))
    return result_of(Report, with_body("POST", "/report", body, slow=True))


def thresholds(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    model_id: str | None = None,
    version: int | None = None,
    classifier: str | None = None,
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
    skip_missing: bool | None = None,
    columns: Names | None = None,
) -> Flow[Thresholds]:
    """The cutoff for one goal, on labeled scores as they are or after a model's calibrator.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        model_id: A model whose calibrator to apply first.
        version: The version's number. By default, the active one.
        classifier: A tag for the classifier that made the scores.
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
        columns: The names of the columns behind each field. A data frame supplies them.

    Returns:
        The cutoff, what it flags on these rows, and in ``bound`` what is promised.

    >>> client.thresholds([0.2, 0.8] * 50, [0, 1] * 50, min_precision=0.9).threshold
    0.8
    """
    body = encode_rows(*split_arguments(locals()))
    return result_of(Thresholds, with_body("POST", "/thresholds", body, slow=True))
