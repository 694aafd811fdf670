"""The routes outside the monitor, as calls that both clients run."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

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
from calibrant.rows import split_arguments
from calibrant.rows.reading.column_names import Names
from calibrant.rows.reading.columns import read_numbers
from calibrant.rows.reading.segments import SegmentsLike
from calibrant.schemas.base import ScoreType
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
    bins: int | None = None,
    score_range: Sequence[float] | None = None,
    description: str | None = None,
    activate: bool | None = None,
    segments: SegmentsLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool | None = None,
    classifier: str | None = None,
    columns: Names | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Fit a new version. The first fit creates the model."""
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
    classifier: str | None = None,
    columns: Names | None = None,
) -> Flow[Floats]:
    """Calibrated probabilities, in the shape of ``scores``. With ``ids``, the rows are stored."""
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
    columns: Names | None = None,
) -> Flow[Report]:
    """Measure labeled scores as they are and, with a model, after its calibrator."""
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
    score_type: ScoreType | None = None,
    classes: Sequence[int | str] | None = None,
    weights: ArrayLike | None = None,
    base_rate: float | Sequence[float] | None = None,
    segments: SegmentsLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    multilabel: bool | None = None,
    columns: Names | None = None,
) -> Flow[Thresholds]:
    """The cutoff for one goal, on labeled scores as they are or after a model's calibrator."""
    body = encode_rows(*split_arguments(locals()))
    return result_of(Thresholds, with_body("POST", "/thresholds", body, slow=True))


def models() -> Flow[list[Model]]:
    """Every model, in the order of their IDs."""
    return all_pages(Model, "/models", "models")


def model(model_id: str) -> Flow[Model]:
    """What the model's scores are, and which version is active."""
    return result_of(Model, Request("GET", path_of(model_id)))


def delete(model_id: str) -> Flow[None]:
    """Delete the model with its versions, observations and alerts. Its history stays."""
    yield Request("DELETE", path_of(model_id), headers={"Idempotency-Key": str(uuid.uuid4())})


def versions(model_id: str) -> Flow[list[Version]]:
    """Every version, newest first."""
    return all_pages(Version, path_of(model_id, "/versions"), "versions")


def version(model_id: str, version: int) -> Flow[Version]:
    """One version, with its evaluation."""
    return result_of(Version, Request("GET", path_of(model_id, f"/versions/{version:d}")))


def activate(model_id: str, version: int, *, reason: str | None = None) -> Flow[Model]:
    """Promote a version, or roll back to one."""
    body = encode_json(given(version=version, reason=reason))
    return result_of(Model, once(path_of(model_id, "/active"), body, None, "PUT"))


def history(model_id: str) -> Flow[list[Event]]:
    """Every fit, import, refit, activation and delete, newest first."""
    return all_pages(Event, path_of(model_id, "/history"), "events")


def export(model_id: str, version: int | None = None) -> Flow[dict[str, Any]]:
    """A version, by default the active one, as the document that ``calibrant.load`` reads."""
    return dict(orjson.loads((yield from _exported(model_id, version))))


def export_sql(
    model_id: str,
    version: int | None = None,
    *,
    dialect: Dialect,
    score_column: str | Sequence[str] | None = None,
) -> Flow[str]:
    """A version as a SQL expression or, with a column for each class, as a list for a SELECT."""
    options = given(format="sql", dialect=dialect, score_column=score_column)
    return (yield from _exported(model_id, version, **options)).decode()


def export_onnx(model_id: str, version: int | None = None) -> Flow[bytes]:
    """A version as an ONNX model."""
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
    """Store an export as the model's next version."""
    body = encode_json(dict(export) | given(activate=activate, classifier=classifier))
    return result_of(Version, once(path_of(model_id, "/import"), body, idempotency_key))


def ready() -> Flow[bool]:
    """Whether the service can reach its database too. It raises where the service is away."""
    answer = yield Request("GET", "/readyz")
    return bool(answer.json()["database"])


def metrics() -> Flow[str]:
    """The Prometheus metrics, as text."""
    answer = yield Request("GET", "/metrics")
    return answer.text
