"""One model's monitor, for the length of one transaction."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from calibrant import clock, limits
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Integers
from calibrant.rows.checks.labels import read_labels
from calibrant.rows.container import Rows
from calibrant.rows.timeline import merged
from calibrant.schemas.monitoring import (
    AlertKind,
    CalibrationStatus,
    Health,
    MonitorSettings,
    ScoreState,
)
from calibrant.server.monitor import upkeep
from calibrant.server.monitor.alerts.alerting import Alerting
from calibrant.server.monitor.sampling import as_traffic
from calibrant.server.monitor.scores import Scores
from calibrant.server.monitor.state import Episode, Review, State
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.classifiers import Classifiers
from calibrant.server.settings import Webhook
from calibrant.server.store import Connection, monitors, timeline
from calibrant.server.store.observations import Stage
from calibrant.server.store.sums import Scope, Share
from calibrant.stats.drift import shift
from calibrant.stats.drift.detector import CLEARED
from calibrant.stats.drift.diagnosis import describe
from calibrant.text.alarms import summarize

_MOST_UNLABELED = 100_000
PROMPT_CHANGES = 200
_REST = 50
_BURST = 5 * clock.SECOND
_LONGEST_REST = 15 * clock.SECOND
_PATIENCE = 600 * clock.SECOND


_DOUBT_ALERTS: dict[AlertKind, str] = {
    "labels_censored": "No range of scores has only guessed labels.",
    "labels_unmatched": "Labels find their scores again.",
}


class ModelMonitor:
    def __init__(
        self, connection: Connection, cache: Cache, model_id: str, webhooks: Sequence[Webhook] = ()
    ) -> None:
        self.connection = connection
        self._cache = cache
        self.model, stored = monitors.get(connection, model_id)
        self.now = clock.now()
        self._last_summary = stored.summary
        self.settings = MonitorSettings.model_validate_json(stored.settings or "{}")
        self.state = State.model_validate_json(stored.state or '{"has_segments": false}')
        self.alerts = Alerting(connection, self.model, self.now, self.state.open_alerts, webhooks)
        self._planned_for = self._plan_rests_on()
        self.export: Export | None = None
        self.lineage: int | None = None
        if self.model.active_version:
            served = cache.load(connection, self.model)
            self.export = served.export
            self.lineage = served.lineage

    @cached_property
    def classifiers(self) -> Classifiers:
        return Classifiers(self.connection, self.model)

    def export_of(self, version: int) -> Export:
        if self.export and version == self.model.active_version:
            return self.export
        return self._cache.load(self.connection, self.model, version).export

    @property
    def review(self) -> Review:
        return self.state.episode.review

    @property
    def scope(self) -> Scope:
        """What has been served since the activation, but for the rows of other tags."""
        assert self.export
        episode = self.state.episode
        versions = self.classifiers.versions_tagged(self.export.classifier)
        shares = [Share(episode.began, versions)]
        if episode.carried:
            own = np.array(versions)[self.classifiers.lineages(np.array(versions)) == self.lineage]
            shares.append(Share(episode.carried[0], own.tolist(), episode.carried[1]))
        return Scope(shares)

    def own(self, rows: Rows) -> Rows:
        """The rows of the active version's classifier. No others say anything about its map."""
        if (rows.versions == self.model.active_version).all():
            return rows
        return rows[self.classifiers.lineages(rows.versions) == self.lineage]

    @property
    def guess(self) -> int | None:
        """The class that a mature row without a label is read as."""
        if (name := self.settings.missing_label) is None:
            return None
        return int(read_labels([name], self.model.space.outcomes, allow_blank=False)[0])

    @property
    def mature_through(self) -> int:
        """Without a delay every row is mature, even one from a clock that runs ahead."""
        delay = self.settings.label_delay_seconds
        return self.now - round(delay * clock.SECOND) if delay else self.now + 2 * clock.DAY

    @property
    def mature_until(self) -> int:
        """The end of the mature rows' times. Without a delay, a midnight: that is quick to read."""
        if self.settings.label_delay_seconds:
            return self.mature_through + 1
        return (self.mature_through // clock.DAY + 1) * clock.DAY

    @property
    def kept_from(self) -> int:
        return self.kept_from_with(self.settings)

    def kept_from_with(self, settings: MonitorSettings) -> int:
        days = settings.retention_days
        return -(2**62) if days is None else self.now - round(days * clock.DAY)

    @property
    def most_rows(self) -> int:
        """How many stored rows one call may read."""
        return min(limits.STORED_ROWS, limits.READ_SCORES // len(self.model.classes))

    def has_work(self, by: int) -> bool:
        """Whether anything but a review was due at that time."""
        due_at = self.state.work_due_at
        return (
            self.state.unsummed is not None
            or self.state.episode.activation != self.model.activation
            or (due_at is not None and due_at <= by)
        )

    @property
    def is_stale(self) -> bool:
        return self._stale_at is not None and self._stale_at <= self.now

    @property
    def _may_repair(self) -> bool:
        believed = not self.is_stale and not self.review.warnings
        return self.settings.auto_refit and believed and not self.model.is_paused(self.now)

    @property
    def refit_due(self) -> bool:
        found = self.review.assessment
        is_time = found.rows >= self.state.episode.next_refit_rows
        return bool(self._may_repair and found.alarm and is_time)

    @property
    def tracking_due(self) -> bool:
        return self._may_repair and self.review.whole_day not in (
            None,
            self.state.episode.tracked_day,
        )

    def follow_activation(self) -> None:
        """Start a new episode if a version was activated, so the registry need not tell us."""
        last = self.state.episode
        if last.activation == self.model.activation:
            return
        activation = self.model.activation
        version = self.model.active_version
        episode = self.state.episode = Episode(
            activation=activation, began=activation or 0, origin=version
        )
        episode.review.changes = self.state.arrived
        # Or a model that is refitted more often than its labels mature would never be judged.
        delay = round(self.settings.label_delay_seconds * clock.SECOND)
        if delay and last.activation and "calibration_drift" not in self.state.open_alerts:
            day = ((self.model.activated_at or self.now) - delay) // clock.DAY
            episode.carried = last.carried[0] if last.carried else last.began, day
        how = f"Version {self.model.active_version} was activated."
        for kind in ("calibration_drift", "score_shift"):
            self.alerts.resolve(kind, how, self.model.activated_at)

    def read(
        self,
        stages: Sequence[Stage],
        *,
        limit: int,
        until: int | None = None,
        mature: bool = True,
        **where: Any,
    ) -> Rows:
        through = self.mature_through if mature else self.now + 2 * clock.DAY
        through = through if until is None else min(through, until - 1)
        return timeline.read(
            self.connection,
            self.model,
            stages,
            limit=limit,
            through=through,
            counted=self.state.has_counts,
            segmented=self.state.has_segments,
            weighted=self.state.has_weights,
            grouped=self.state.has_groups,
            **where,
        )

    def read_newest(self, limit: int, since: int | None = None) -> Rows:
        """The newest mature rows that have an outcome, and those beside them that have none."""
        stages = self.readable_stages
        rows = self.read(stages, limit=limit, since=since, newest=True)
        if not len(rows):
            return rows
        others = [stage for stage in Stage if stage not in (Stage.UNMATCHED, *stages)]
        limit = min(limit, _MOST_UNLABELED)
        since = int(rows.timestamps[0])
        return as_traffic(
            self, merged(rows, self.read(others, limit=limit, since=since, newest=True))
        )

    @property
    def readable_stages(self) -> list[Stage]:
        return (
            [Stage.LABELED]
            if self.settings.missing_label is None
            else [Stage.LABELED, Stage.UNLABELED]
        )

    def count_scores(self, counts: Integers) -> None:
        """Of traffic without IDs."""
        episode = self.state.episode
        episode.traffic = shift.add_counts(episode.traffic, counts, self.now)
        episode.traffic_days = shift.add_to_days(episode.traffic_days, counts, self.now)
        if not self.state.unsummed:
            self.scores.alert(self.alerts)

    @property
    def scores(self) -> Scores:
        assert self.export
        return Scores(self.export.drift_reference, self.state.episode)

    def score_state(self) -> ScoreState:
        found = self.scores.state() if self.export else None
        return found or ScoreState(status="no_data", psi=None, n=0)

    @property
    def status(self) -> CalibrationStatus:
        if self.review.assessment.alarm:
            return "drift"
        if self.is_stale:
            return "stale"
        if self.review.warnings:
            return "inconclusive"
        return "ok" if self.review.assessment.rows else "no_data"

    def health(self) -> Health:
        scores = self.score_state()
        return Health(
            calibration=self.status,
            scores=scores.status,
            evidence=self.review.assessment.evidence,
            psi=scores.psi,
            recent=self.review.recent,
            labeled=self.state.labeled,
            pending=self.state.pending,
            labels_censored="labels_censored" in self.state.open_alerts,
        )

    @property
    def needs_review(self) -> bool:
        return bool(self.review.changes) or (self.review.matures_at or math.inf) <= self.now

    @property
    def review_due_at(self) -> int | None:
        """A review reads thousands of rows, so it is prompt only once many have changed."""
        review = self.review
        due = []
        if review.changes:
            prompt = review.changes >= min(PROMPT_CHANGES, review.recent.n / 4)
            due.append(self.state.rested_at - _BURST if prompt else review.at + _PATIENCE)
        if review.matures_at:
            due.append(max(review.matures_at, review.at + _PATIENCE // 10))
        return None if self.state.unsummed else _earliest(*due)

    def note_review(self, review: Review, seconds: float) -> None:
        self.state.episode.review = review
        rested_at = max(self.state.rested_at, self.now) + round(_REST * seconds * clock.SECOND)
        self.state.rested_at = min(rested_at, self.now + _LONGEST_REST)
        if self.export is None:
            return
        self.scores.alert(self.alerts)
        details = {notice.code: notice.detail for notice in review.warnings}
        for kind, resolution in _DOUBT_ALERTS.items():
            if kind in details:
                self.alerts.begin(kind, details[kind])
            elif kind == "labels_unmatched" or review.recent.n or self.guess is None:
                self.alerts.resolve(kind, resolution)
        if alarm := review.assessment.alarm:
            change = describe(alarm, self.model.space)
            self.alerts.begin("calibration_drift", summarize(change, alarm), **dict(change))
        elif review.assessment.evidence < CLEARED:
            why = (
                "The labels cannot show it any more." if details else "The rows no longer show it."
            )
            self.alerts.resolve("calibration_drift", why)
            self.state.episode.next_refit_rows = 0

    def postpone_refit(self) -> None:
        self.state.episode.next_refit_rows = self.review.assessment.next_refit_rows

    def save(self) -> None:
        """Do one step of the scheduled work that is due, and store when the next is."""
        if self._plan_may_be_out_of_date():
            pause_ends = self.model.paused_until if self.model.is_paused(self.now) else None
            due = upkeep.expire(self), self._check_staleness(), pause_ends
            self.state.work_due_at = _earliest(*due)
        summing = self.state.unsummed is not None
        stored = monitors.StoredMonitor(
            due_at=self.now if summing else _earliest(self.state.work_due_at, self.review_due_at),
            refit_due=self.refit_due or self.tracking_due,
            summary=self._last_summary if summing else self.health().model_dump_json(),
            settings=self.settings.model_dump_json(),
            state=self.state.model_dump_json(),
        )
        monitors.save(self.connection, self.model.key, stored)

    def _plan_rests_on(self) -> tuple[object, ...]:
        state = self.state
        return state.labeled, state.last_label_at, state.episode.activation, self.settings

    def _plan_may_be_out_of_date(self) -> bool:
        """Scores without labels add no work, unless they can expire."""
        timed = self.settings.retention_days is not None
        return timed or self.has_work(self.now) or self._plan_rests_on() != self._planned_for

    @property
    def _stale_at(self) -> int | None:
        last = self.state.last_label_at
        patience = self.settings.stale_after_seconds
        return None if last is None else last + round(patience * clock.SECOND)

    def _check_staleness(self) -> int | None:
        if not self.is_stale:
            self.alerts.resolve("labels_stale", "The last label is recent enough again.")
            return self._stale_at
        last = clock.to_datetime(self.state.last_label_at or 0)
        summary = f"No label has arrived since {last:%Y-%m-%d %H:%M} UTC, so drift may go unseen."
        self.alerts.begin("labels_stale", summary)
        return None


def _earliest(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)
