"""One model's monitor, for the length of one transaction."""

import uuid
from typing import Any

from calibrant import clock
from calibrant.drift import shift
from calibrant.drift.detector import Detector
from calibrant.drift.diagnosis import describe, summarize
from calibrant.maps.export import Export
from calibrant.monitor.state import Episode, State
from calibrant.monitor.webhooks import payload_of
from calibrant.numerics.arrays import Integers
from calibrant.registry.cache import Cache
from calibrant.schemas.monitoring import Alert, AlertKind, Health, MonitorSettings, ScoreState
from calibrant.store import Connection, alerts, models, monitors, observations
from calibrant.store.observations import Stage, Stream
from calibrant.validation import NO_LABEL
from calibrant.validation.labels import read_labels

_STEP_ROWS = 20_000  # a transaction's share of a backlog, so that other writers get their turn
_STEP_SCORES = 2_000_000
_REFIT_ROWS = 500


class ModelMonitor:
    def __init__(
        self, connection: Connection, cache: Cache, model_id: str, *, notify: bool
    ) -> None:
        self.connection, self._notify = connection, notify
        self.model = models.get(connection, model_id)
        stored = monitors.get(connection, self.model.key)
        if stored is None:  # deleted between the two reads
            raise models.no_such_model(model_id)
        self.now = clock.now()
        self.due_at = stored.due_at
        self.settings = MonitorSettings.model_validate_json(stored.settings or "{}")
        self.state = State.model_validate_json(stored.state or "{}")
        self.export: Export | None = None
        if self.model.active_version:
            self.export = cache.load(connection, self.model).export

    @property
    def mature_through(self) -> int:
        """Without a delay every row is mature, even one from a clock that runs ahead."""
        delay = self.settings.label_delay_seconds
        return self.now - round(delay * clock.SECOND) if delay else self.now + 2 * clock.DAY

    @property
    def kept_from(self) -> int:
        days = self.settings.retention_days
        return -(2**62) if days is None else self.now - round(days * clock.DAY)

    @property
    def is_stale(self) -> bool:
        return self._stale_at is not None and self._stale_at <= self.now

    @property
    def refit_due(self) -> bool:
        episode = self.state.episode
        if not (self.settings.auto_refit and episode.detector and episode.detector.alarm):
            return False
        return not self.is_stale and episode.detector.rows >= episode.next_refit_rows

    def follow_activation(self) -> None:
        """Start a new episode if a version was activated, so the registry need not tell us."""
        if self.state.episode.activation != self.model.activation:
            self.state.episode = Episode(activation=self.model.activation)
            for kind in ("calibration_drift", "score_shift"):
                self._resolve(kind, self.model.activated_at)

    def read_mature(
        self, stages: list[Stage], *, limit: int, until: int | None = None, **where: Any
    ) -> Stream:
        """Mature rows, with `missing_label` standing in where there is no label."""
        through = self.mature_through if until is None else min(self.mature_through, until - 1)
        rows = observations.read(
            self.connection, self.model.key, stages, limit=limit, through=through, **where
        )
        if self.settings.missing_label is not None:
            (guess,) = read_labels(
                [self.settings.missing_label], self.model.space.classes, allow_blank=False
            )
            rows.labels[rows.labels == NO_LABEL] = guess
        return rows

    @property
    def readable_stages(self) -> list[Stage]:
        guessed = [] if self.settings.missing_label is None else [Stage.UNLABELED, Stage.GUESSED]
        return [Stage.LABELED, Stage.TAKEN, *guessed]

    @property
    def has_backlog(self) -> bool:
        oldest = self._oldest_waiting()
        return oldest is not None and oldest <= self.mature_through

    def take(self, rows: Stream) -> None:
        """Feed mature, labeled rows to the detector."""
        if self.export is None or not len(rows):
            return
        episode, reference = self.state.episode, self.export.drift_reference
        probabilities = self.export.apply(rows)
        episode.detector = (episode.detector or Detector.start(reference)).advance(
            reference, rows.scores, probabilities, rows.labels, rows.times, self.settings.tolerance
        )
        episode.recent = episode.recent.advance(*reference.task.event(probabilities, rows.labels))
        newest = int(rows.times[-1])
        episode.evaluated_through = max(episode.evaluated_through or newest, newest)
        if alarm := episode.detector.alarm:
            change = describe(alarm, self.model.space.classes)
            self._raise("calibration_drift", summarize(change, alarm), **dict(change))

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
            self._raise("score_shift", summary, psi=psi, n=n)
        elif psi < threshold / 2:  # well under, so that hovering at the line is one episode
            self._resolve("score_shift")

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
            recent_ece=self.state.episode.recent.ece,
            labeled=self.state.labeled,
            pending=self.state.pending,
        )

    def postpone_refit(self) -> None:
        """Let auto_refit try again once the rows since the alarm have grown by half."""
        if (detector := self.state.episode.detector) and detector.alarm:
            since = detector.rows - detector.alarm.rows + detector.alarm.n
            self.state.episode.next_refit_rows = detector.rows + max(since // 2, _REFIT_ROWS)

    def save(self) -> None:
        """Do one step of the scheduled work that is due, and store when the next is."""
        due = [self._take_waiting()]
        if due[0] is None or due[0] > self.now:  # nothing expires before the detector has seen it
            due.append(self._expire())
        due.append(self._check_staleness())
        stored = monitors.StoredMonitor(
            due_at=min((time for time in due if time is not None), default=None),
            refit_due=self.refit_due,
            health=self.health().model_dump_json(),
            settings=self.settings.model_dump_json(),
            state=self.state.model_dump_json(),
        )
        monitors.save(self.connection, self.model.key, stored)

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
            rows = self.read_mature(self._waiting_stages, limit=limit)
            observations.mark_taken(self.connection, self.model.key, self._waiting_stages, rows)
            self.take(rows)
            oldest = self._oldest_waiting()
        return None if oldest is None else oldest + self.now - self.mature_through

    def _expire(self) -> int | None:
        if self.settings.retention_days is None:
            return None
        key = self.model.key
        for stage in Stage:
            removed = observations.remove_oldest(
                self.connection, key, stage, limit=_STEP_ROWS, before=self.kept_from
            )
            if stage in (Stage.LABELED, Stage.TAKEN):
                self.state.labeled -= removed
            elif stage is not Stage.UNMATCHED:
                self.state.pending -= removed
        oldest = observations.earliest(self.connection, key, Stage)
        return None if oldest is None else oldest + 1 + self.now - self.kept_from

    def _check_staleness(self) -> int | None:
        if not self.is_stale:
            self._resolve("labels_stale")
            return self._stale_at
        last = clock.to_datetime(self.state.last_label_at or 0)
        summary = f"No label has arrived since {last:%Y-%m-%d %H:%M} UTC, so drift may go unseen."
        self._raise("labels_stale", summary)
        return None

    def _raise(self, kind: AlertKind, summary: str, **details: Any) -> None:
        if kind in self.state.open_alerts:
            return
        self.state.open_alerts.add(kind)
        alert = Alert(
            id=str(uuid.uuid4()),
            kind=kind,
            model_id=self.model.model_id,
            version=self.model.active_version,
            created_at=clock.to_datetime(self.now),
            resolved_at=None,
            summary=summary,
            **details,
        )
        alerts.add(self.connection, self.model.key, alert)
        if self._notify:
            alerts.enqueue(self.connection, self.model.key, alert.id, payload_of(alert))

    def _resolve(self, kind: AlertKind, at: int | None = None) -> None:
        if kind in self.state.open_alerts:
            self.state.open_alerts.remove(kind)
            alerts.resolve(self.connection, self.model.key, kind, at or self.now)
