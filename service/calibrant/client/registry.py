"""Models, their versions and the probes, as calls that both clients run."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from calibrant.client.encoding import encode_json, given
from calibrant.client.transport import (
    ApiCall,
    Flow,
    all_pages,
    once,
    path_of,
    result_of,
)
from calibrant.errors import ConflictError
from calibrant.schemas.models import Event, Model, Version
from calibrant.schemas.options import Dialect

Classes = Sequence[int | str]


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

    >>> client.model("churn").classes
    [0, 1]
    """
    return result_of(Model, ApiCall("GET", path_of(model_id)))


def delete(model_id: str) -> Flow[None]:
    """Delete the model with its versions, observations and alerts. Its history stays.

    >>> client.delete("churn")
    """
    yield ApiCall("DELETE", path_of(model_id), headers={"Idempotency-Key": str(uuid.uuid4())})


def versions(model_id: str) -> Flow[list[Version]]:
    """Newest first. Of those that tracking has published, only the latest few.

    >>> [version.method for version in client.versions("churn")]
    ['isotonic']
    """
    return all_pages(Version, path_of(model_id, "/versions"), "versions")


def version(model_id: str, version: int) -> Flow[Version]:
    """One version, with its evaluation.

    >>> client.version("churn", client.model("churn").active_version).n
    400
    """
    return result_of(Version, ApiCall("GET", path_of(model_id, f"/versions/{version:d}")))


def activate(
    model_id: str,
    version: int,
    *,
    reason: str | None = None,
    default: bool | None = None,
) -> Flow[Model]:
    """Promote a version, or roll back to one.

    Args:
        version: The version to serve.
        reason: Why, for the history.
        default: With false, the version serves only the callers that name its ``classifier``.

    Returns:
        The model, with its new ``active_version``.

    >>> oldest = client.versions("churn")[-1].version
    >>> client.activate("churn", oldest, reason="A rollback.").active_version == oldest
    True
    """
    body = encode_json(given(version=version, reason=reason, default=default))
    return result_of(Model, once(path_of(model_id, "/active"), body, None, "PUT"))


def history(model_id: str) -> Flow[list[Event]]:
    """Every fit, import, refit, activation and delete, newest first.

    Returns:
        Who did what, and when.

    >>> client.history("churn")[0].kind
    'activate'
    """
    return all_pages(Event, path_of(model_id, "/history"), "events")


def export(model_id: str, version: int | None = None) -> Flow[dict[str, Any]]:
    """A version, by default the active one, as the document that ``calibrant.load`` reads.

    Args:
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
        version: The version's number. By default, the active one.
        dialect: The engine, such as ``postgres``, ``duckdb`` or ``spark``.
        score_column: The score's column, or a list with one for each class.

    >>> expression = client.export_sql("churn", dialect="postgres", score_column="p")
    """
    options = given(format="sql", dialect=dialect, score_column=score_column)
    return (yield from _exported(model_id, version, **options)).decode()


def export_onnx(model_id: str, version: int | None = None) -> Flow[bytes]:
    """A version as an ONNX model.

    Args:
        version: The version's number. By default, the active one.

    >>> model = client.export_onnx("churn")
    """
    return _exported(model_id, version, format="onnx")


def _exported(model_id: str, version: int | None, **options: Any) -> Flow[bytes]:
    """Download a version's export as bytes. By default, the version is the active one."""
    if version is None:
        version = (yield from model(model_id)).active_version
    if version is None:
        raise ConflictError(
            f'Model "{model_id}" has no active version. Name one.', "no_active_version"
        )
    answer = yield ApiCall("GET", path_of(model_id, f"/versions/{version:d}/export"), options)
    return answer.content


def import_version(
    model_id: str,
    export: Mapping[str, Any],
    *,
    activate: bool | None = None,
    default: bool | None = None,
    classifier: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Store an export as the model's next version.

    Args:
        export: A document from ``export``.
        activate: By default the version is activated if it passes the check.
        default: With false, the version serves only the callers that name its ``classifier``.
        classifier: A tag for the classifier that made the scores.
        idempotency_key: A repeat with the same key gets the first answer. By default, a new one.

    Returns:
        The new version or, if the model has this fit already, the stored one.

    >>> client.import_version("churn-eu", client.export("churn")).version
    1
    """
    body = encode_json(
        dict(export) | given(activate=activate, default=default, classifier=classifier)
    )
    return result_of(Version, once(path_of(model_id, "/import"), body, idempotency_key))


def ready() -> Flow[bool]:
    """Whether the service can reach its database too. It raises where the service is away.

    Returns:
        False while the service can serve only from memory.

    >>> client.ready()
    True
    """
    answer = yield ApiCall("GET", "/readyz")
    return bool(answer.json()["database"])


def metrics() -> Flow[str]:
    """The Prometheus metrics, as text.

    >>> "calibrant_requests_total" in client.metrics()
    True
    """
    answer = yield ApiCall("GET", "/metrics")
    return answer.text
