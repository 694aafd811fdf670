"""The production rows since the last change, and versions compared on those same rows."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from calibrant import clock
from calibrant.library.period import in_fair_order, since_last_change
from calibrant.library.review import usable
from calibrant.maps.export import Export
from calibrant.numerics.arrays import mean
from calibrant.rows.checks.scores import within
from calibrant.rows.container import Rows
from calibrant.rows.timeline import newest
from calibrant.schemas.models import Version
from calibrant.schemas.reports import Status, Verdict
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store import models
from calibrant.stats.metrics.binning import default_bins
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare

_MOST_ROWS = 50_000
_MOST_SCORES = 1_000_000


@dataclass(frozen=True)
class Standing:
    log_loss: float
    ece: float
    noise: float
    status: Status | None
    against_active: Verdict | None
    saw_them: bool


@dataclass(frozen=True)
class Present:
    rows: Rows
    active: Export
    fitted_on: bool
    """Whether the active version is a refit that saw some of them."""
    tolerance: float
    alarmed: bool

    @cached_property
    def _as_active(self) -> Measurement:
        return self._measured(self.active)

    def _measured(self, export: Export) -> Measurement:
        return Measurement(self.rows.as_cells(export.apply(self.rows)))

    @property
    def since(self) -> datetime:
        return clock.to_datetime(self.rows.timestamps[0])

    def batch(self) -> Rows:
        return replace(self.rows, space=self.active.space)

    def standing(self, version: Version, export: Export) -> Standing | None:
        """None for another classifier's version, about which these rows say nothing."""
        if export.classifier != self.active.classifier:
            return None
        own = self._as_active if export is self.active else self._measured(export)
        bins = default_bins(own.outcomes)
        return Standing(
            mean(own.log_losses, own.cells.masses),
            bins.ece(),
            bins.noise_floor().p95,
            own.status(self.tolerance),
            None if version.active else compare(self._as_active, own).verdict,
            _saw(version, self.rows),
        )


def read_present(monitor: ModelMonitor) -> Present | None:
    """Mature, labeled rows of the active classifier. No others say anything about its map."""
    if (active := monitor.export) is None or active.version is None:
        return None
    assessment = monitor.review.assessment
    guess = monitor.guess
    alarm = assessment.alarm
    tolerance = monitor.settings.tolerance
    limit = min(_MOST_ROWS, _MOST_SCORES // len(active.classes))
    own = monitor.own(monitor.read_newest(limit, alarm.changed_at if alarm else None))
    if monitor.model.score_range:
        own = own[within(own.scores, monitor.model.space)]
    version = models.get_version(monitor.connection, monitor.model, active.version)
    rows = usable(in_fair_order(own, active), active, guess).rows
    if version.comparison:  # a refit has left the rows before its own behind
        rows = newest(rows, version.n + assessment.rows)
    if not len(rows):
        return None
    rows = since_last_change(rows, active, None, tolerance)
    return Present(rows, active, _saw(version, rows), tolerance, bool(alarm))


def _saw(version: Version, rows: Rows) -> bool:
    return bool(version.comparison and clock.from_datetime(version.created_at) > rows.timestamps[0])
