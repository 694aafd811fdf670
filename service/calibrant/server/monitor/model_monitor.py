"""One model's monitor, for the length of one transaction."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from calibrant import clock, limits
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.reading.labels import read_labels
from calibrant.rows.timeline import merged
from calibrant.schemas.monitoring import Health, MonitorSettings, ScoreState
from calibrant.server.monitor.alerting import Alerting
from calibrant.server.monitor.state import Episode, Expiry, Review, State
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.classifiers import Classifiers
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import record
from calibrant.server.settings import Webhook
from calibrant.server.store import Connection, history, monitors, observations
from calibrant.server.store.observations import Stage
from calibrant.stats.drift import shift
from calibrant.stats.drift.detector import Detector
from calibrant.stats.drift.diagnosis import describe
from calibrant.text.alarms import summarize

_STEP_ROWS = 10_000  # a transaction's share of a backlog, so that other writers get their turn
_MOST_UNLABELED = 100_000
_STEP_SCORES = 2_000_000


class ModelMonitor:
    def __init__(
        self, connection: Connection, cache: Cache, model_id: str, webhooks: Sequence[Webhook] = ()
    ) -> None:
        self.connection, self._cache = connection, cache
        self.model, stored = monitors.get(connection, model_id)
        self.now = clock.now()
        self.settings = MonitorSettings.model_validate_json(stored.settings or "{}")
        self.state = State.model_validate_json(stored.state or '{"has_segments": false}')
        self.alerts = Alerting(connection, self.model, self.now, self.state.open_alerts, webhooks)
        self._planned_for = self._plan_rests_on()
        self.export: Export | None = None
        self.lineage: int | None = None
        if self.model.active_version:
            served = cache.load(connection, self.model)
            self.export, self.lineage = served.export, served.lineage

    @cached_property
    def classifiers(self) -> Classifiers:
        return Classifiers(self.connection, self.model)

    def export_of(self, version: int) -> Export:
        return self._cache.load(self.connection, self.model, version).export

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
        return self.state.episode.activation != self.model.activation or (
            due_at is not None and due_at <= by
        )

    @property
    def is_stale(self) -> bool:
        return self._stale_at is not None and self._stale_at <= self.now

    @property
    def refit_due(self) -> bool:
        episode = self.state.episode
        if not (self.settings.auto_refit and episode.detector and episode.detector.alarm):
            return False
        believed = not self.is_stale and "labels_censored" not in self.state.open_alerts
        return believed and episode.detector.rows >= episode.next_refit_rows

    def follow_activation(self) -> None:
        """Start a new episode if a version was activated, so the registry need not tell us."""
        if self.state.episode.activation != self.model.activation:
            self.state.episode = Episode(activation=self.model.activation)
            how = f"Version {self.model.active_version} was activated."
            for kind in ("calibration_drift", "score_shift"):
                self.alerts.resolve(kind, how, self.model.activated_at)

    def read(
        self,
        stages: list[Stage],
        *,
        limit: int,
        until: int | None = None,
        mature: bool = True,
        **where: Any,
    ) -> Rows:
        through = self.mature_through if mature else self.now + 2 * clock.DAY
        through = through if until is None else min(through, until - 1)
        return observations.read(
            self.connection,
            self.model,
            stages,
            limit=limit,
            through=through,
            counted=self.state.has_counts,
            segmented=self.state.has_segments,
            **where,
        )

    def read_newest(self, limit: int, since: int | None = None) -> Rows:
        """The newest mature rows that have an outcome, and those beside them that have none."""
        stages = self.readable_stages
        rows = self.read(stages, limit=limit, since=since, newest=True)
        if not len(rows):
            return rows
        others = [stage for stage in Stage if stage not in (Stage.UNMATCHED, *stages)]
        limit, since = min(limit, _MOST_UNLABELED), int(rows.timestamps[0])
        return merged(rows, self.read(others, limit=limit, since=since, newest=True))

    @property
    def readable_stages(self) -> list[Stage]:
        guessed = [] if self.settings.missing_label is None else [Stage.UNLABELED, Stage.GUESSED]
        return [Stage.LABELED, Stage.TAKEN, *guessed]

    @property
    def has_backlog(self) -> bool:
        oldest = self._oldest_waiting()
        return oldest is not None and oldest <= self.mature_through

    def take(self, rows: Rows) -> None:
        """Feed mature, labeled rows to the detector."""
        if self.export is None or not len(rows := self.own(rows)):
            return
        episode, reference = self.state.episode, self.export.drift_reference
        episode.review.changes += rows.n
        detector = episode.detector or Detector.start(reference)
        episode.detector = detector.advance(self.export, rows, self.settings.tolerance)
        last = int(rows.timestamps[-1])
        episode.evaluated_through = max(episode.evaluated_through or last, last)
        if alarm := episode.detector.alarm:
            change = describe(alarm, self.model.space)
            self.alerts.begin("calibration_drift", summarize(change, alarm), **dict(change))

    def count_scores(self, counts: Integers) -> None:
        """Add to the recent scores' counts by decile."""
        if self.export is None or not counts.any():
            return
        episode, reference = self.state.episode, self.export.drift_reference
        episode.score_counts = shift.add_counts(episode.score_counts, counts)
        psi, n = shift.stability_index(reference, episode.score_counts), self._recent_scores
        threshold = shift.shift_threshold(reference, n)
        if n >= shift.MIN_SCORES and psi > threshold:
            summary = (
                f"The latest {n:,} scores are spread differently from the fit's (PSI {psi:.2f}, "
                f"above {threshold:.2f}). Calibration may still hold: labels will tell."
            )
            self.alerts.begin("score_shift", summary, psi=psi, n=n)
        elif psi < threshold / 2:  # well under, so that hovering at the line is one episode
            self.alerts.resolve("score_shift", "The scores are spread like the fit's again.")

    def score_state(self) -> ScoreState:
        if self.export is None or not self._recent_scores:
            return ScoreState(status="no_data", psi=None, n=0)
        return ScoreState(
            status="shifted" if "score_shift" in self.state.open_alerts else "ok",
            psi=shift.stability_index(self.export.drift_reference, self.state.episode.score_counts),
            n=self._recent_scores,
        )

    def health(self) -> Health:
        detector, scores = self.state.episode.detector, self.score_state()
        quiet = "stale" if self.is_stale else "ok" if detector else "no_data"
        return Health(
            calibration="drift" if detector and detector.alarm else quiet,
            scores=scores.status,
            evidence=detector.evidence if detector else 0.0,
            psi=scores.psi,
            recent=self.state.episode.review.recent,
            labeled=self.state.labeled,
            pending=self.state.pending,
            labels_censored="labels_censored" in self.state.open_alerts,
        )

    @property
    def review_due_at(self) -> int | None:
        """A review reads thousands of rows, so it is prompt only once many have changed."""
        review = self.state.episode.review
        if self.state.episode.detector is None or (review.at and not review.changes):
            return None
        return review.at + clock.SECOND * (2 if 4 * review.changes >= review.recent.n else 600)

    def note_review(self, review: Review) -> None:
        self.state.episode.review = review
        censored = [notice for notice in review.warnings if notice.code == "labels_censored"]
        if censored:
            self.alerts.begin("labels_censored", censored[0].detail)
        elif review.recent.n or self.guess is None:
            self.alerts.resolve("labels_censored", "No range of scores has only guessed labels.")

    def postpone_refit(self) -> None:
        if detector := self.state.episode.detector:
            self.state.episode.next_refit_rows = detector.next_refit_rows

    def remove_before(self, time: int, limit: int) -> int:
        """Up to ``limit`` rows of each stage. Returns how many went."""
        total = 0
        for stage in Stage:
            rows, predictions = observations.remove_oldest(
                self.connection, self.model.key, stage, limit=limit, before=time
            )
            self.state.count({stage: -predictions})
            total += rows
        return total

    def save(self) -> None:
        """Do one step of the scheduled work that is due, and store when the next is."""
        if self._plan_may_be_out_of_date():
            due = [self._take_waiting()]
            if due[0] is None or due[0] > self.now:  # nothing expires before the detector sees it
                due.append(self._expire())
            self.state.work_due_at = _earliest(*due, self._check_staleness())
        stored = monitors.StoredMonitor(
            due_at=_earliest(self.state.work_due_at, self.review_due_at),
            refit_due=self.refit_due,
            summary=self.health().model_dump_json(),
            settings=self.settings.model_dump_json(),
            state=self.state.model_dump_json(),
        )
        monitors.save(self.connection, self.model.key, stored)

    def _plan_rests_on(self) -> tuple[object, ...]:
        state = self.state
        return state.labeled, state.last_label_at, state.episode.activation, self.settings

    def _plan_may_be_out_of_date(self) -> bool:
        """Scores without labels add no work, unless they can be guessed or can expire."""
        timed = self.settings.missing_label is not None or self.settings.retention_days is not None
        return timed or self.has_work(self.now) or self._plan_rests_on() != self._planned_for

    @property
    def _recent_scores(self) -> int:
        return sum(map(sum, self.state.episode.score_counts))

    @property
    def _stale_at(self) -> int | None:
        last, patience = self.state.last_label_at, self.settings.stale_after_seconds
        return None if last is None else last + round(patience * clock.SECOND)

    @property
    def _waiting_stages(self) -> list[Stage]:
        stages = self.readable_stages if self.export else []
        return [stage for stage in stages if stage in (Stage.LABELED, Stage.UNLABELED)]

    def _oldest_waiting(self) -> int | None:
        return observations.earliest(self.connection, self.model.key, self._waiting_stages)

    def _take_waiting(self) -> int | None:
        oldest = self._oldest_waiting()
        if oldest is not None and oldest <= self.mature_through:
            limit = min(_STEP_ROWS, _STEP_SCORES // len(self.model.classes))
            rows = self.read(self._waiting_stages, limit=limit)
            observations.mark_taken(self.connection, self.model.key, self._waiting_stages, rows)
            self.take(rows.with_outcomes(self.guess))
            oldest = self._oldest_waiting()
        return None if oldest is None else oldest + self.now - self.mature_through

    def _expire(self) -> int | None:
        if self.settings.retention_days is None:
            return None
        if erased := self.remove_before(self.kept_from, _STEP_ROWS):
            self._record_expiry(erased, self.settings.retention_days)
        oldest = observations.earliest(self.connection, self.model.key, Stage)
        return None if oldest is None else oldest + 1 + self.now - self.kept_from

    def _record_expiry(self, erased: int, days: float) -> None:
        """Rows expire all day long, so one event a day counts them."""
        expiry, today = self.state.expiry, self.now // clock.DAY
        if expiry is None or expiry.day != today:
            event = record(self.connection, self.model, "erase", None, Caller("retention"), None)
            expiry = self.state.expiry = Expiry(event=event, day=today)
        expiry.erased += erased
        reason = f"{erased_in_words(expiry.erased)} older than the retention of {days:g} days."
        history.revise_reason(self.connection, expiry.event, reason)

    def _check_staleness(self) -> int | None:
        if not self.is_stale:
            self.alerts.resolve("labels_stale", "The last label is recent enough again.")
            return self._stale_at
        last = clock.to_datetime(self.state.last_label_at or 0)
        summary = f"No label has arrived since {last:%Y-%m-%d %H:%M} UTC, so drift may go unseen."
        self.alerts.begin("labels_stale", summary)
        return None


def erased_in_words(count: int) -> str:
    return f"Erased {count:,} observation{'' if count == 1 else 's'}"


def _earliest(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)
