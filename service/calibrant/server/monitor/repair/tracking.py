"""Tracking in the service: once a day, from the sums since the episode began."""

from itertools import groupby
from operator import itemgetter

from calibrant import limits
from calibrant.library.repair.tracking import Tracker, corrected, trackable_segments
from calibrant.maps.export import Export
from calibrant.schemas.models import AUTO_REFIT
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import append
from calibrant.server.store import models
from calibrant.server.store import sums as stored
from calibrant.server.store.sums import Scope, Share, Span
from calibrant.stats.drift import views
from calibrant.stats.drift.sums import Sums, Table
from calibrant.stats.tracking.period import Served

_SEGMENT_DAYS = 50_000  # over all segments


def next_version(monitor: ModelMonitor) -> Export | None:
    """The filters are run afresh each time, so corrected and erased labels leave no trace."""
    connection = monitor.connection
    key = monitor.model.key
    episode = monitor.state.episode
    if monitor.export is None or monitor.review.whole_day is None:
        return None
    number = episode.origin or monitor.model.active_version or 0
    origin = monitor.export_of(number)
    corrections = models.corrections(connection, monitor.model, episode.began)
    corrections_served = {number: origin.correction} | corrections
    scope = Scope([Share(episode.began, list(corrections_served))])

    ever = range(stored.FIRST_PERIOD, monitor.review.whole_day + 1)
    names = stored.largest_segments(connection, key, ever, scope, limits.WATCHED_SEGMENTS)
    segments = trackable_segments(names, monitor.state.segment_columns, origin)
    late = monitor.state.unserved_columns
    unserved = late | set(origin.names_for(list(late)).values())
    segments = {identity: own for identity, own in segments.items() if own[0] not in unserved}
    most = min(stored.MOST_DAYS, _SEGMENT_DAYS // max(len(segments), 1))
    days = range(
        min(stored.sizes(connection, key, Span.DAY, ever, most, scope), default=0), ever.stop
    )

    delay_days = monitor.settings.label_delay_seconds / 86_400
    task = origin.space.task
    tracker = Tracker(
        origin, list(segments.values()), monitor.guess, delay_days, monitor.review.design_effect
    )
    by_segment = stored.read_by_version(
        connection, key, Span.SEGMENT_DAY, days, scope, list(segments)
    )

    def served(day: int, version: int, sums: Sums) -> Served:
        levels = by_segment.get((day, version), Sums.total([])).only(Table.SCORES)
        totals = views.totals_by(levels, levels.places, len(segments), task, monitor.guess)
        return Served(tracker.answer_of(corrections_served[version]), sums, totals)

    overall = stored.read_by_version(connection, key, Span.DAY, days, scope, [""])
    for day, keys in groupby(overall, itemgetter(0)):
        tracker.add(day, [served(*own, overall[own]) for own in keys])
    correction = tracker.update(monitor.export.correction)
    return corrected(origin, correction) if correction else None


def publish(monitor: ModelMonitor, export: Export) -> None:
    """The episode goes on, so the detector judges the tracked stream, and no alert ends."""
    connection = monitor.connection
    episode = monitor.state.episode
    episode.origin = episode.origin or monitor.model.active_version
    origin = models.get_version(connection, monitor.model, episode.origin or 0)
    append(
        connection,
        monitor.model,
        export,
        "track",
        Caller(actor=AUTO_REFIT),
        activate=True,
        lineage=monitor.lineage,
        tracked_from=origin.tracked_from or origin.version,
    )
    episode.activation = models.get(connection, monitor.model.model_id).activation
    episode.is_tracked = True
