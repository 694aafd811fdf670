"""One model's monitor, for the length of one transaction."""

from collections.abc import Sequence
from functools import cached_property

from calibrant import clock, limits
from calibrant.maps.export import Export
from calibrant.monitoring.review import Verdict
from calibrant.monitoring.score_shift import Scores
from calibrant.rows.checks.labels import read_labels
from calibrant.schemas.monitoring import CalibrationStatus, Health, MonitorSettings, ScoreState
from calibrant.server.monitor.alerts.alerting import Alerting
from calibrant.server.monitor.state import Memory, Review, State
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.classifiers import Classifiers
from calibrant.server.settings import Webhook
from calibrant.server.store import Connection, monitors
from calibrant.server.store.sums import Scope

EVER = -(2**62)


class ModelMonitor:
    def __init__(
        self, connection: Connection, cache: Cache, model_id: str, webhooks: Sequence[Webhook] = ()
    ) -> None:
        self.connection = connection
        self._cache = cache
        self.model, self.stored = monitors.get(connection, model_id)
        self.now = clock.now()
        self.settings = MonitorSettings.model_validate_json(self.stored.settings or "{}")
        self.state = State.model_validate_json(self.stored.state or '{"has_segments": false}')
        self.alerts = Alerting(connection, self.model, self.now, self.state.open_alerts, webhooks)

    @cached_property
    def memory(self) -> Memory:
        return Memory.model_validate_json(
            monitors.memory_of(self.connection, self.model.key) or "{}"
        )

    @property
    def review(self) -> Review:
        return self.memory.review

    @cached_property
    def classifiers(self) -> Classifiers:
        return Classifiers(self.connection, self.model)

    @property
    def export(self) -> Export | None:
        """The active version."""
        return self.export_of(self.model.active_version) if self.model.active_version else None

    def export_of(self, version: int) -> Export:
        return self._cache.load(self.connection, self.model, version).export

    def in_force(self, tag: str | None) -> Export:
        """The version that a classifier's callers get."""
        if (active := self.export) and active.classifier == tag:
            return active
        return self.export_of(self.classifiers.version_for(tag))

    def scope(self, tag: str | None, episode: int = 0) -> Scope:
        """Select the rows that a classifier has served since the activation ``episode``."""
        return Scope(episode, self.classifiers.versions_tagged(tag), self.memory.discarded_days)

    @property
    def guess(self) -> int | None:
        """The class that a mature row without a label is read as."""
        if (name := self.settings.missing_label) is None:
            return None
        return int(read_labels([name], self.model.space.outcomes, allow_blank=False)[0])

    @property
    def end_of_time(self) -> int:
        """Later than any row, even one from a clock that runs ahead. It is a midnight."""
        return (self.now // clock.DAY + 3) * clock.DAY

    @property
    def mature_until(self) -> int:
        """The end of the mature rows' times. Without a delay, every row is mature."""
        delay = self.settings.label_delay
        return self.now - delay + 1 if delay else self.end_of_time

    def kept_from(self, settings: MonitorSettings | None = None) -> int:
        """The time before which retention erases rows."""
        days = (settings or self.settings).retention_days
        return EVER if days is None else self.now - round(days * clock.DAY)

    @property
    def most_rows(self) -> int:
        """How many stored rows one call may read."""
        return min(limits.STORED_ROWS, limits.READ_SCORES // len(self.model.classes))

    @property
    def stale_at(self) -> int | None:
        last = self.state.last_label_at
        patience = self.settings.stale_after_seconds
        return None if last is None else last + round(patience * clock.SECOND)

    @property
    def is_stale(self) -> bool:
        return self.stale_at is not None and self.stale_at <= self.now

    def status_of(self, verdict: Verdict) -> CalibrationStatus:
        """A verdict's status, or `stale` if labels have stopped and nothing else explains it."""
        is_explained = verdict.status == "drift" or self.review.join_warning
        return "stale" if self.is_stale and not is_explained else verdict.status

    @property
    def scores(self) -> Scores | None:
        if (export := self.export) is None:
            return None
        return Scores(export.drift_reference, self.review.scores, self.memory.traffic)

    def score_state(self) -> ScoreState:
        scores = self.scores
        return scores.state() if scores else ScoreState(status="no_data", psi=None, n=0)

    def health(self) -> Health:
        scores = self.score_state()
        worst = self.review.worst
        return Health(
            calibration=self.status_of(worst),
            scores=scores.status,
            evidence=worst.assessment.evidence,
            psi=scores.psi,
            recent=worst.recent,
            labeled=self.state.labeled,
            pending=self.state.pending,
            labels_censored="labels_censored" in self.state.open_alerts,
            held_back="version_held_back" in self.state.open_alerts,
        )
