"""The routes outside the monitor, as calls that both clients run."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import ArrayLike

from calibrant.client.encoding import encode_json, encode_rows, given
from calibrant.client.requests import (
    NOT_IN_THE_BODY,
    all_pages,
    once,
    path_of,
    result_of,
    with_body,
)
from calibrant.client.retries import Flow, Request
from calibrant.errors import ConflictError
from calibrant.formats.arrays import read_npy, write_npy
from calibrant.numerics.arrays import Floats
from calibrant.rows.reading.column_names import Names
from calibrant.rows.reading.columns import read_numbers
from calibrant.rows.reading.segments import SegmentsLike
from calibrant.rows.space import ScoreType
from calibrant.schemas.base import split_arguments
from calibrant.schemas.decisions import Thresholds
from calibrant.schemas.models import Event, Model, Version
from calibrant.schemas.options import Detail, Dialect, Strategy
from calibrant.schemas.reports import Report

Classes = Sequence[int | str]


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
    segments: SegmentsLike | None = None,
    groups: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool | None = None,
    classifier: str | None = None,
    skip_missing: bool | None = None,
    columns: Names | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Fit a new version. The first fit creates the model.

    Args:
        model_id: The model's ID.
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        method: How to calibrate. ``auto`` blends the methods by cross-validation.
        score_type: ``probability``, ``logit``, or ``raw`` for margins, grades and points.
        classes: The class names in column order. For binary scores, the negative one first.
        weights: How much each row counts. Only their ratios matter.
        base_rate: Production's positive share, or its class shares, if the rows were resampled.
        target_rate: Shift the fitted map until its mean on these rows is this rate.
        bins: The number of bins of the ``histogram`` method.
        score_range: ``[low, high]``. A score outside it is refused from then on.
        description: A note to keep with the version.
        activate: By default the version is activated if it passes the check.
        segments: A segment for each row, or named columns of them.
        groups: Rows that are not independent, such as one customer's, share a value.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        counts: How many predictions each row stands for.
        positives: How many of them came true, in place of ``labels``.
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
    groups: ArrayLike | None = None,
    classifier: str | None = None,
    columns: Names | None = None,
) -> Flow[Floats]:
    """Calibrated probabilities, in the shape of ``scores``. With ``ids``, the rows are stored.

    Args:
        model_id: The model's ID.
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        version: The version's number. By default, the active one.
        classes: The class names in column order. For binary scores, the negative one first.
        ids: A name for each prediction, by which its label finds it.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        segments: A segment for each row, or named columns of them.
        groups: Rows that are not independent, such as one customer's, share a value.
        classifier: Use the version that was last active for this tag.
        columns: The names of the columns behind each field. A data frame supplies them.

    Returns:
        One probability for each score.

    >>> client.calibrate("churn", [0.9])
    array([0.75])
    """
    rows, options = split_arguments(locals())
    if rows.keys() <= {"scores"} and classes is None and not hasattr(scores, "columns"):
        content = write_npy(read_numbers("scores", scores, nested=True))
        answer = yield Request(
            "POST", "/calibrate", options, content, {"Content-Type": "application/x-npy"}
        )
        return read_npy(answer.content).copy()
    answer = yield with_body("POST", "/calibrate", encode_rows(rows, options))
    return np.array(orjson.loads(answer.content)["probabilities"], np.float64)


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
    bins: int | None = None,
    strategy: Strategy | None = None,
    detail: Detail | None = None,
    tolerance: float | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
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
        score_type: ``probability``, ``logit``, or ``raw`` for margins, grades and points.
        classes: The class names in column order. For binary scores, the negative one first.
        weights: How much each row counts. Only their ratios matter.
        base_rate: Production's positive share, or its class shares, if the rows were resampled.
        segments: A segment for each row, or named columns of them.
        bins: The number of bins of ECE and the reliability table.
        strategy: Bins of equal width, ``uniform``, or of equal mass, ``quantile``.
        detail: ``full`` adds the status, the noise floor and intervals to ``summary``.
        tolerance: The gap, in logits, that is too small to matter.
        groups: Rows that are not independent, such as one customer's, share a value.
        counts: How many predictions each row stands for.
        positives: How many of them came true, in place of ``labels``.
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
    min_recall: float | None = None,
    set_coverage: float | None = None,
    confidence: float | None = None,
    per: Literal["segment", "class"] | None = None,
    score_type: ScoreType | None = None,
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: SegmentsLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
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
        min_recall: The recall to promise.
        set_coverage: How often the classes at or above the cutoff must hold the truth.
        confidence: The probability with which the promise holds; 0.9 by default.
        per: Also find a cutoff for each ``segment``, or each ``class``. They are in ``parts``.
        score_type: ``probability``, ``logit``, or ``raw`` for margins, grades and points.
        classes: The class names in column order. For binary scores, the negative one first.
        weights: How much each row counts. Only their ratios matter.
        base_rate: Production's positive share, or its class shares, if the rows were resampled.
        segments: A segment for each row, or named columns of them.
        groups: Rows that are not independent, such as one customer's, share a value.
        counts: How many predictions each row stands for.
        positives: How many of them came true, in place of ``labels``.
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


def models() -> Flow[list[Model]]:
    """Every model, in the order of their IDs.

    Returns:
        Those that the key may see.

    >>> "churn" in [model.model_id for model in client.models()]
    True
    """
    return all_pages(Model, "/models", "models")


def model(model_id: str) -> Flow[Model]:
    """What the model's scores are, and which version is active.

    Args:
        model_id: The model's ID.

    Returns:
        The model.

    >>> client.model("churn").classes
    [0, 1]
    """
    return result_of(Model, Request("GET", path_of(model_id)))


def delete(model_id: str) -> Flow[None]:
    """Delete the model with its versions, observations and alerts. Its history stays.

    Args:
        model_id: The model's ID.

    >>> client.delete("churn")
    """
    yield Request("DELETE", path_of(model_id), headers={"Idempotency-Key": str(uuid.uuid4())})


def versions(model_id: str) -> Flow[list[Version]]:
    """Newest first. Of those that tracking has published, only the latest few.

    Args:
        model_id: The model's ID.

    Returns:
        The versions, each with its evaluation.

    >>> [version.method for version in client.versions("churn")]
    ['isotonic']
    """
    return all_pages(Version, path_of(model_id, "/versions"), "versions")


def version(model_id: str, version: int) -> Flow[Version]:
    """One version, with its evaluation.

    Args:
        model_id: The model's ID.
        version: The version's number.

    Returns:
        The version.

    >>> client.version("churn", client.model("churn").active_version).n
    400
    """
    return result_of(Version, Request("GET", path_of(model_id, f"/versions/{version:d}")))


def activate(model_id: str, version: int, *, reason: str | None = None) -> Flow[Model]:
    """Promote a version, or roll back to one.

    Args:
        model_id: The model's ID.
        version: The version to serve.
        reason: Why, for the history.

    Returns:
        The model, with its new ``active_version``.

    >>> oldest = client.versions("churn")[-1].version
    >>> client.activate("churn", oldest, reason="A rollback.").active_version == oldest
    True
    """
    body = encode_json(given(version=version, reason=reason))
    return result_of(Model, once(path_of(model_id, "/active"), body, None, "PUT"))


def history(model_id: str) -> Flow[list[Event]]:
    """Every fit, import, refit, activation and delete, newest first.

    Args:
        model_id: The model's ID.

    Returns:
        Who did what, and when.

    >>> client.history("churn")[0].kind
    'activate'
    """
    return all_pages(Event, path_of(model_id, "/history"), "events")


def export(model_id: str, version: int | None = None) -> Flow[dict[str, Any]]:
    """A version, by default the active one, as the document that ``calibrant.load`` reads.

    Args:
        model_id: The model's ID.
        version: The version's number. By default, the active one.

    Returns:
        Plain numbers and text, which every later release reads.

    >>> calibrant.load(client.export("churn")).apply([0.9])
    array([0.75])
    """
    return dict(orjson.loads((yield from _exported(model_id, version))))


def export_sql(
    model_id: str,
    version: int | None = None,
    *,
    dialect: Dialect,
    score_column: str | Sequence[str] | None = None,
) -> Flow[str]:
    """A version as a SQL expression or, with a column for each class, as a list for a SELECT.

    Args:
        model_id: The model's ID.
        version: The version's number. By default, the active one.
        dialect: The engine, such as ``postgres``, ``duckdb`` or ``spark``.
        score_column: The score's column, or a list with one for each class.

    Returns:
        The SQL.

    >>> expression = client.export_sql("churn", dialect="postgres", score_column="p")
    """
    options = given(format="sql", dialect=dialect, score_column=score_column)
    return (yield from _exported(model_id, version, **options)).decode()


def export_onnx(model_id: str, version: int | None = None) -> Flow[bytes]:
    """A version as an ONNX model.

    Args:
        model_id: The model's ID.
        version: The version's number. By default, the active one.

    Returns:
        The serialized model.

    >>> model = client.export_onnx("churn")
    """
    return _exported(model_id, version, format="onnx")


def _exported(model_id: str, version: int | None, **options: Any) -> Flow[bytes]:
    if version is None:
        version = (yield from model(model_id)).active_version
    if version is None:
        raise ConflictError(
            f'Model "{model_id}" has no active version. Name one.', "no_active_version"
        )
    answer = yield Request("GET", path_of(model_id, f"/versions/{version:d}/export"), options)
    return answer.content


def import_version(
    model_id: str,
    export: Mapping[str, Any],
    *,
    activate: bool | None = None,
    classifier: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Store an export as the model's next version.

    Args:
        model_id: The model's ID.
        export: A document from ``export``.
        activate: By default the version is activated if it passes the check.
        classifier: A tag for the classifier that made the scores.
        idempotency_key: A repeat with the same key gets the first answer. By default, a new one.

    Returns:
        The new version or, if the model has this fit already, the stored one.

    >>> client.import_version("churn-eu", client.export("churn")).version
    1
    """
    body = encode_json(dict(export) | given(activate=activate, classifier=classifier))
    return result_of(Version, once(path_of(model_id, "/import"), body, idempotency_key))


def ready() -> Flow[bool]:
    """Whether the service can reach its database too. It raises where the service is away.

    Returns:
        False while the service can serve only from memory.

    >>> client.ready()
    True
    """
    answer = yield Request("GET", "/readyz")
    return bool(answer.json()["database"])


def metrics() -> Flow[str]:
    """The Prometheus metrics, as text.

    Returns:
        The text that Prometheus scrapes.

    >>> "calibrant_requests_total" in client.metrics()
    True
    """
    answer = yield Request("GET", "/metrics")
    return answer.text
