"""Reading a model's stored rows. Every reader of rows goes through here."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from calibrant.monitoring.timeline import merged
from calibrant.rows.container import Observed
from calibrant.server.monitor.model_monitor import EVER, ModelMonitor
from calibrant.server.store import timeline
from calibrant.server.store.observations import SCORED, Stage
from calibrant.server.store.sums import Scope

_MOST_UNLABELED = 100_000


class Newest(NamedTuple):
    rows: Observed
    """Oldest first."""
    complete_from: int
    """From this time on, none is missing."""


def read(monitor: ModelMonitor, stages: Sequence[Stage], limit: int, **where: Any) -> Observed:
    """The newest rows that `timeline.read` finds with these arguments."""
    state = monitor.state
    optional = timeline.OptionalColumns(
        counts=state.has_counts,
        segments=state.has_segments,
        weights=state.has_weights,
        groups=state.has_groups,
        label_times=state.has_label_times,
        features=state.has_features,
    )
    rows = timeline.read(monitor.connection, monitor.model, stages, optional, limit=limit, **where)
    return with_ranges(monitor, rows)


def with_ranges(monitor: ModelMonitor, rows: Observed) -> Observed:
    """Add each feature's range as a segment, with the edges of the version that served the row."""
    if rows.features is None:
        return rows
    by_version = np.argsort(rows.versions, kind="stable")
    parts = [
        rows[rows.versions == version].with_ranges(monitor.export_of(version).feature_edges)
        for version in np.unique(rows.versions).tolist()
    ]
    return Observed.concatenate(parts)[by_version.argsort()]


def newest(
    monitor: ModelMonitor,
    stages: Sequence[Stage],
    limit: int,
    *,
    most: int,
    since: int,
    until: int,
    scope: Scope | None,
) -> Newest:
    """Read about ``limit`` of the newest rows.

    Rows of one time have no order. So those of the oldest time are all read or, if they are more
    than ``most``, sampled evenly.
    """
    read_some = partial(read, monitor, stages, scope=scope)
    rows = read_some(limit, since=since, until=until)
    if len(rows) < limit:
        return Newest(rows, since)
    first = int(rows.timestamps[0])
    size = timeline.count_between(monitor.connection, monitor.model.key, first, first + 1, stages)
    one_in = -(-size // most)
    tied = read_some(2 * most, since=first, until=first + 1, one_in=one_in)
    return Newest(merged(tied, rows[rows.timestamps > first]), first + (one_in > 1))


def newest_mature(
    monitor: ModelMonitor,
    scope: Scope | None,
    limit: int,
    *,
    most: int = 0,
    since: int | None = None,
) -> Newest:
    """The newest mature rows that have an outcome, and those beside them that have none."""
    stages = [Stage.LABELED, *[Stage.UNLABELED] * (monitor.guess is not None)]
    read_some = partial(newest, monitor, until=monitor.mature_until, scope=scope)
    most = max(most, limit)
    rows, complete_from = read_some(
        stages, limit, most=most, since=EVER if since is None else since
    )
    if not len(rows):
        return Newest(rows, -EVER)
    first = int(rows.timestamps[0])
    unlabeled = [stage for stage in SCORED if stage not in stages]
    others = read_some(unlabeled, min(2 * limit, _MOST_UNLABELED), most=most, since=first)
    return Newest(merged(rows, others.rows), max(complete_from, others.complete_from))
