"""Every route, as a call that both clients run."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, TypedDict, TypeVar, Unpack

import numpy as np
import orjson
from numpy.typing import ArrayLike
from pydantic import BaseModel

from calibrant import limits
from calibrant.client.encoding import encode_json, encode_rows, given
from calibrant.client.retries import Flow, Request
from calibrant.errors import ConflictError
from calibrant.formats.arrays import read_npy, write_npy
from calibrant.numerics.arrays import Floats
from calibrant.schemas.base import FROM_SERVICE, ScoreType, plain
from calibrant.schemas.models import Event, Model, Version
from calibrant.schemas.monitoring import Alert, Drift, Ingested, MonitorSettings, WindowSize
from calibrant.schemas.options import CalibrateOptions, Detail, Dialect, Strategy
from calibrant.schemas.reports import Report
from calibrant.validation import split_arguments
from calibrant.validation.column_names import Names
from calibrant.validation.columns import read_numbers
from calibrant.validation.segments import SegmentsLike

Item = TypeVar("Item", bound=BaseModel)
Classes = Sequence[int | str]
_NOT_IN_THE_BODY = {"model_id": None, "idempotency_key": None}


class MonitorChanges(TypedDict, total=False):
    tolerance: float
    label_delay_seconds: float
    missing_label: int | str | None
    stale_after_seconds: float
    auto_refit: bool
    retention_days: float | None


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
    body = encode_rows(*split_arguments(locals() | _NOT_IN_THE_BODY))
    return _read(Version, _once(_path(model_id, "/fit"), body, idempotency_key))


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
    answer = yield _with_body("POST", "/calibrate", encode_rows(rows, options))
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
    return _read(Report, _with_body("POST", "/report", body, slow=True))


def models() -> Flow[list[Model]]:
    """Every model, in the order of their IDs."""
    return _list(Model, "/models", "models")


def model(model_id: str) -> Flow[Model]:
    """What the model's scores are, and which version is active."""
    return _read(Model, Request("GET", _path(model_id)))


def delete(model_id: str) -> Flow[None]:
    """Delete the model with its versions, observations and alerts. Its history stays."""
    yield Request("DELETE", _path(model_id), headers={"Idempotency-Key": str(uuid.uuid4())})


def versions(model_id: str) -> Flow[list[Version]]:
    """Every version, newest first."""
    return _list(Version, _path(model_id, "/versions"), "versions")


def version(model_id: str, version: int) -> Flow[Version]:
    """One version, with its evaluation."""
    return _read(Version, Request("GET", _path(model_id, f"/versions/{version:d}")))


def activate(model_id: str, version: int, *, reason: str | None = None) -> Flow[Model]:
    """Promote a version, or roll back to one."""
    body = encode_json(given(version=version, reason=reason))
    return _read(Model, _once(_path(model_id, "/active"), body, None, "PUT"))


def history(model_id: str) -> Flow[list[Event]]:
    """Every fit, import, refit, activation and delete, newest first."""
    return _list(Event, _path(model_id, "/history"), "events")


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
    answer = yield Request("GET", _path(model_id, f"/versions/{version:d}/export"), options)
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
    return _read(Version, _once(_path(model_id, "/import"), body, idempotency_key))


def observe(
    model_id: str,
    scores: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    ids: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    segments: SegmentsLike | None = None,
    censored: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    classifier: str | None = None,
    columns: Names | None = None,
    idempotency_key: str | None = None,
) -> Flow[Ingested]:
    """Store scores with labels; or IDs with either or both, in any order of arrival."""
    body = encode_rows(*split_arguments(locals() | _NOT_IN_THE_BODY))
    return _read(Ingested, _once(_path(model_id, "/observations"), body, idempotency_key))


def drift(
    model_id: str,
    *,
    window: WindowSize | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    segment: str | None = None,
) -> Flow[Drift]:
    """Whether calibration holds, whether the scores have moved, and both over time."""
    options = given(window=window, since=since, until=until, segment=segment)
    return _read(Drift, Request("GET", _path(model_id, "/drift"), options, slow=True))


def monitor(model_id: str) -> Flow[MonitorSettings]:
    """The monitor's settings."""
    return _read(MonitorSettings, Request("GET", _path(model_id, "/monitor")))


def configure_monitor(model_id: str, **changes: Unpack[MonitorChanges]) -> Flow[MonitorSettings]:
    """Change the settings that are given, and keep the others."""
    body = encode_json(plain(**changes))
    return _read(MonitorSettings, _with_body("PATCH", _path(model_id, "/monitor"), body))


def alerts(model_id: str) -> Flow[list[Alert]]:
    """Every alert, newest first."""
    return _list(Alert, _path(model_id, "/alerts"), "alerts")


def refit(
    model_id: str,
    *,
    since: date | str | None = None,
    segments: bool | None = None,
    method: str | None = None,
    bins: int | None = None,
    description: str | None = None,
    activate: bool | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Fit on stored observations. The version is activated only if it wins on the newest rows."""
    body = encode_json(given(**locals() | _NOT_IN_THE_BODY))
    return _read(Version, _once(_path(model_id, "/refit"), body, idempotency_key))


def ready() -> Flow[bool]:
    """Whether the service can reach its database too. It raises where the service is away."""
    answer = yield Request("GET", "/readyz")
    return bool(answer.json()["database"])


def metrics() -> Flow[str]:
    """The Prometheus metrics, as text."""
    answer = yield Request("GET", "/metrics")
    return answer.text


def _path(model_id: str, rest: str = "") -> str:
    CalibrateOptions.read({"model_id": model_id})  # an ID such as "a/../b" must not become a path
    return f"/models/{model_id}{rest}"


def _with_body(method: str, path: str, body: tuple[bytes, str], *, slow: bool = False) -> Request:
    return Request(method, path, content=body[0], headers={"Content-Type": body[1]}, slow=slow)


def _once(path: str, body: tuple[bytes, str], key: str | None, method: str = "POST") -> Request:
    request = _with_body(method, path, body, slow=True)
    request.headers["Idempotency-Key"] = key or str(uuid.uuid4())
    return request


def _read(kind: type[Item], request: Request) -> Flow[Item]:
    answer = yield request
    return kind.model_validate_json(answer.content, extra="ignore", context=FROM_SERVICE)


def _list(kind: type[Item], path: str, name: str) -> Flow[list[Item]]:
    items, cursor = [], None
    while True:
        page = orjson.loads(
            (yield Request("GET", path, given(limit=limits.PAGE, cursor=cursor))).content
        )
        items += [kind.model_validate(item, context=FROM_SERVICE) for item in page[name]]
        if (cursor := page["next_cursor"]) is None:
            return items
