"""The monitor's routes, as calls that both clients run."""

from collections.abc import Sequence
from datetime import date
from typing import TypedDict, Unpack

from numpy.typing import ArrayLike

from calibrant import limits
from calibrant.client.encoding import encode_json, encode_rows, given
from calibrant.client.transport import (
    NOT_IN_THE_BODY,
    ApiCall,
    Flow,
    all_pages,
    once,
    path_of,
    result_of,
    with_body,
)
from calibrant.rows.checks.column_names import Names
from calibrant.rows.checks.features import FeaturesLike
from calibrant.rows.checks.metadata import read_names
from calibrant.rows.checks.segments import SegmentsLike
from calibrant.schemas.base import plain, split_arguments
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import Alert, Drift, Ingested, MonitorSettings, WindowSize
from calibrant.schemas.records import Erased, Observation, ObservationPage


class MonitorChanges(TypedDict, total=False):
    tolerance: float
    false_alarms_per_year: float
    label_delay_seconds: float
    missing_label: int | str | None
    stale_after_seconds: float
    auto_refit: bool
    retention_days: float | None
    confirm_erase: bool
    resume: bool
    confirm_days: Sequence[date | str]
    discard_days: Sequence[date | str]


def observe(
    model_id: str,
    scores: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    ids: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    label_timestamps: ArrayLike | None = None,
    segments: SegmentsLike | None = None,
    features: FeaturesLike | None = None,
    censored: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    positives: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    classifier: str | None = None,
    version: int | None = None,
    columns: Names | None = None,
    idempotency_key: str | None = None,
) -> Flow[Ingested]:
    """Store scores with labels; or IDs with either or both, in any order of arrival.

    Args:
        scores: The positive class's score for each prediction, or a row with one score for each
            class.
        labels: What came true: 0/1, false/true, -1/1, 0 to K-1, or members of ``classes``.
        ids: A name for each prediction, by which its label finds it.
        timestamps: When each prediction was made: ISO 8601, dates, or Unix times.
        label_timestamps: When each label became known. For a censored row, when it was last
            followed. The default is now.
        segments: A segment for each row, or named columns of them.
        features: Named columns of numbers that may move a binary probability.
        censored: True where the outcome will never be known.
        counts: How many predictions each row stands for.
        positives: How many of them came true or, without ``counts``, a soft label from 0 to 1.
        weights: How much each row counts. Only their ratios matter.
        groups: Rows that are not independent, such as one customer's, share a value.
        classifier: A tag for the classifier that made the scores.
        version: The version's number. By default, the active one.
        columns: The names of the columns behind each field. A data frame supplies them.
        idempotency_key: A repeat with the same key gets the first answer. By default, a new one.

    Returns:
        How many rows were stored, repeated, corrected, in conflict or unmatched.

    >>> client.observe("churn", scores=[0.9], ids=["b"]).stored
    1
    >>> client.observe("churn", labels=[1], ids=["b"]).stored
    1
    """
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
    classifier: str | None = None,
) -> Flow[Drift]:
    """Whether calibration holds, whether the scores have moved, and both over time.

    Args:
        window: ``hour``, ``day``, ``week`` or ``month``. By default, one that gives useful sizes.
        since: The first prediction time to cover.
        until: The prediction time to stop before.
        segment: Cover this segment alone: ``BR``, or ``country=BR`` for a named column.
        version: Show the windows as this version would have answered.
        classifier: Cover the classifier with this tag alone.

    Returns:
        The statuses, the counts of stored rows, and the figures of each window.

    >>> client.drift("churn", window="day").calibration.status
    'ok'
    """
    options = given(**locals() | {"model_id": None})
    return result_of(Drift, ApiCall("GET", path_of(model_id, "/drift"), options, slow=True))


def monitor(model_id: str) -> Flow[MonitorSettings]:
    """The monitor's settings.

    >>> client.monitor("churn").tolerance
    0.1
    """
    return result_of(MonitorSettings, ApiCall("GET", path_of(model_id, "/monitor")))


def configure_monitor(model_id: str, **changes: Unpack[MonitorChanges]) -> Flow[MonitorSettings]:
    """Change the settings that are given, and keep the others.

    Args:
        changes: Fields of ``MonitorSettings``; ``confirm_erase`` for a shorter retention; and
            ``resume`` to end the pause of ``auto_refit`` after a rollback.

    Returns:
        All the settings, after the change.

    >>> client.configure_monitor("churn", label_delay_seconds=3_600).label_delay_seconds
    3600.0
    """
    body = encode_json(plain(**changes))
    return result_of(MonitorSettings, with_body("PATCH", path_of(model_id, "/monitor"), body))


def alerts(model_id: str) -> Flow[list[Alert]]:
    """Every alert, newest first.

    >>> client.alerts("churn")
    []
    """
    return all_pages(Alert, path_of(model_id, "/alerts"), "alerts")


def refit(
    model_id: str,
    *,
    since: date | str | None = None,
    classifier: str | None = None,
    segments: bool | None = None,
    method: str | None = None,
    bins: int | None = None,
    description: str | None = None,
    activate: bool | None = None,
    idempotency_key: str | None = None,
) -> Flow[Version]:
    """Fit on stored observations. The version is activated only if it wins on the newest rows.

    Args:
        since: The first prediction time to fit on. By default, the last change.
        classifier: The tag to refit. By default, the one with an alarm, or the active one.
        segments: Fit on all the stored segment columns, or on none.
        method: By default, the active version's.
        bins: The number of bins of the ``histogram`` method.
        description: A note to keep with the version.
        activate: True skips the check, and False only compares.
        idempotency_key: A repeat with the same key gets the first answer. By default, a new one.

    Returns:
        The version, with its ``comparison``. If it is not ``active``, ``held_back`` says why.

    >>> client.refit("churn").held_back.reason
    'no_win'
    """
    body = encode_json(given(**locals() | NOT_IN_THE_BODY))
    return result_of(Version, once(path_of(model_id, "/refit"), body, idempotency_key))


def observations(
    model_id: str,
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    id: str | int | None = None,
) -> Flow[list[Observation]]:
    """The stored observations, oldest first.

    Args:
        since: The first prediction time to cover.
        until: The prediction time to stop before.
        id: Only the observation with this ID.

    >>> [row.score for row in client.observations("churn", id=0)]
    [0.9]
    """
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
    """One page of them, for more than memory holds. Pass the last page's ``next_cursor``.

    Args:
        since: The first prediction time to cover.
        until: The prediction time to stop before.
        id: Only the observation with this ID.
        cursor: The ``next_cursor`` of the page before.

    Returns:
        Up to 1,000 observations, and the cursor of the next page.

    >>> len(client.observation_page("churn").observations)
    400
    """
    options = given(since=since, until=until, id=id, cursor=cursor, limit=limits.PAGE)
    return result_of(ObservationPage, ApiCall("GET", path_of(model_id, "/observations"), options))


def erase(
    model_id: str,
    *,
    ids: ArrayLike | None = None,
    until: date | str | None = None,
    unmatched: bool | None = None,
) -> Flow[Erased]:
    """Erase the observations with these IDs, or all from before a time.

    Args:
        ids: The IDs to erase.
        until: Erase all that were predicted before this time.
        unmatched: Erase the labels that have found no score.

    Returns:
        How many rows went.

    >>> client.erase("churn", ids=[0, 1]).erased
    2
    """
    body = encode_json(
        given(ids=None if ids is None else read_names("ids", ids), until=until, unmatched=unmatched)
    )
    return result_of(Erased, once(path_of(model_id, "/observations/erase"), body, None))
