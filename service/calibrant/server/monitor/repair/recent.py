"""The production rows since the last change, and versions compared on those same rows."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from calibrant import clock
from calibrant.maps.export import Export
from calibrant.monitoring.label_quality import (
    Usable,
    stands_for_the_traffic,
    usable,
    weighted_as_traffic,
)
from calibrant.monitoring.timeline import newest, since_last_change
from calibrant.numerics.arrays import mean
from calibrant.rows.checks.scores import within
from calibrant.rows.container import Observed
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Version
from calibrant.schemas.reports import Status, Verdict
from calibrant.server.monitor import ledger, reading
from calibrant.server.monitor.drift import recorded_scores
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import models
from calibrant.stats.decisions.traffic import Recorded
from calibrant.stats.metrics.binning import default_bins
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare

_MOST_ROWS = 50_000
_MOST_SCORES = 1_000_000


@dataclass(frozen=True)
class Performance:
    log_loss: float
    ece: float
    noise: float
    status: Status | None
    against_active: Verdict | None
    saw_them: bool


@dataclass(frozen=True)
class RecentRows:
    rows: Observed
    active: Export
    fitted_on: bool
    """Whether the active version is a refit that saw some of them."""
    tolerance: float
    alarmed: bool
    doubts: list[Notice]
    """Why the review does not believe their labels."""
    is_traffic: bool
    """Whether they stand for all the predictions."""
    recorded: Recorded | None

    @cached_property
    def _as_active(self) -> Measurement:
        return self._measured(self.active)

    def _measured(self, export: Export) -> Measurement:
        return Measurement(self.rows.as_cells(export.apply(self.rows)))

    @property
    def since(self) -> datetime:
        return clock.to_datetime(self.rows.timestamps[0])

    def batch(self) -> Observed:
        return replace(self.rows, space=self.active.space)

    def evaluate(self, version: Version, export: Export) -> Performance | None:
        """Measure a version on these rows. None if it is another classifier's."""
        if export.classifier != self.active.classifier:
            return None
        measured = self._as_active if export is self.active else self._measured(export)
        bins = default_bins(measured.outcomes)
        return Performance(
            mean(measured.log_losses, measured.cells.masses),
            bins.ece(),
            bins.noise_floor().p95,
            None if self.doubts else measured.status(self.tolerance),
            None if version.active else compare(self._as_active, measured).verdict,
            _saw(version, self.rows),
        )


def usable_rows(
    monitor: ModelMonitor, version: Export, limit: int, since: int | None = None
) -> Usable:
    """Read the mature, labeled and trustworthy rows of a version's classifier."""
    classifiers = monitor.classifiers
    scope = classifiers.scope([classifiers.lineage_of(version)], monitor.memory.discarded_days)
    rows, _ = reading.newest_mature(monitor, scope, limit, since=since)
    rows = weighted_as_traffic(rows, ledger.sums_beside(monitor, rows, scope), monitor.guess)
    if monitor.model.score_range:  # rows from before the range was set
        rows = rows[within(rows.scores, monitor.model.space)]
    return usable(rows, version, monitor.guess)


def read_recent(monitor: ModelMonitor, classifier: str | None = None) -> RecentRows | None:
    """The rows since an alarm's change or, without an alarm, since the last that they show."""
    active = monitor.in_force(classifier) if classifier else monitor.export
    if active is None or active.version is None:
        return None
    verdict = monitor.review.of(active.classifier)
    alarm = verdict.assessment.alarm
    alarm = None if alarm and alarm.provisional else alarm
    tolerance = monitor.settings.tolerance
    limit = min(_MOST_ROWS, _MOST_SCORES // len(active.classes))
    rows = usable_rows(monitor, active, limit, alarm.changed_at if alarm else None).rows
    version = models.get_version(monitor.connection, monitor.model, active.version)
    if version.comparison:  # a refit has left the rows before its own behind
        rows = newest(rows, version.n + int(rows.sizes[rows.versions >= version.version].sum()))
    if not len(rows):
        return None
    rows = rows if alarm else since_last_change(rows, active, None, tolerance)
    period = ledger.sums_beside(monitor, rows, monitor.scope(active.classifier))
    return RecentRows(
        rows=rows,
        active=active,
        fitted_on=_saw(version, rows),
        tolerance=tolerance,
        alarmed=bool(alarm),
        doubts=verdict.warnings,
        is_traffic=period is None or stands_for_the_traffic(period, rows, monitor.guess),
        recorded=recorded_scores(monitor, monitor.classifiers.lineage_of(active)),
    )


def _saw(version: Version, rows: Observed) -> bool:
    """Whether a version is a refit that was made after some of these rows, and so saw them."""
    return bool(version.comparison and clock.from_datetime(version.created_at) > rows.timestamps[0])
