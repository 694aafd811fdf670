"""The monitor's routes, as calls that both clients run."""

from datetime import date
from typing import TypedDict, Unpack

from numpy.typing import ArrayLike

from calibrant import limits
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
from calibrant.rows import split_arguments
from calibrant.rows.reading.column_names import Names
from calibrant.rows.reading.metadata import read_names
from calibrant.rows.reading.segments import SegmentsLike
from calibrant.schemas.base import plain
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import Alert, Drift, Ingested, MonitorSettings, WindowSize
from calibrant.schemas.records import Erased, Observation, ObservationPage


class MonitorChanges(TypedDict, total=False):
    tolerance: float
    label_delay_seconds: float
    missing_label: int | str | None
    stale_after_seconds: float
    auto_refit: bool
    retention_days: float | None
    confirm_erase: bool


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
    body = encode_rows(*split_arguments(locals() | NOT_IN_THE_BODY))
    return result_of(Ingested, once(path_of(model_id, "/observations"), body, idempotency_key))


def drift(
    model_id: str,
    *,
    window: WindowSize | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    segment: str | None = None,
    version: int | None = None,
) -> Flow[Drift]:
    """Whether calibration holds, whether the scores have moved, and both over time."""
    options = given(window=window, since=since, until=until, segment=segment, version=version)
    return result_of(Drift, Request("GET", path_of(model_id, "/drift"), options, slow=True))


def monitor(model_id: str) -> Flow[MonitorSettings]:
    """The monitor's settings."""
    return result_of(MonitorSettings, Request("GET", path_of(model_id, "/monitor")))


def configure_monitor(model_id: str, **changes: Unpack[MonitorChanges]) -> Flow[MonitorSettings]:
    """Change the settings that are given, and keep the others."""
    body = encode_json(plain(**changes))
    return result_of(MonitorSettings, with_body("PATCH", path_of(model_id, "/monitor"), body))


def alerts(model_id: str) -> Flow[list[Alert]]:
    """Every alert, newest first."""
    return all_pages(Alert, path_of(model_id, "/alerts"), "alerts")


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
    body = encode_json(given(**locals() | NOT_IN_THE_BODY))
    return result_of(Version, once(path_of(model_id, "/refit"), body, idempotency_key))


def observations(
    model_id: str,
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    id: str | int | None = None,
) -> Flow[list[Observation]]:
    """The stored observations, oldest first."""
    path = path_of(model_id, "/observations")
    return all_pages(Observation, path, "observations", since=since, until=until, id=id)


def observation_page(
    model_id: str,
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    id: str | int | None = None,
    cursor: str | None = None,
) -> Flow[ObservationPage]:
    """One page of them, for more than memory holds. Pass the last page's ``next_cursor``."""
    options = given(since=since, until=until, id=id, cursor=cursor, limit=limits.PAGE)
    return result_of(ObservationPage, Request("GET", path_of(model_id, "/observations"), options))


def erase(
    model_id: str, *, ids: ArrayLike | None = None, until: date | str | None = None
) -> Flow[Erased]:
    """Erase the observations with these IDs, or all from before a time."""
    body = encode_json(given(ids=None if ids is None else read_names("ids", ids), until=until))
    return result_of(Erased, once(path_of(model_id, "/observations/erase"), body, None))
