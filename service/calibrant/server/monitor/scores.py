"""The state of a model's scores: those of the last review, and the traffic without IDs."""

from dataclasses import dataclass
from functools import cached_property

from calibrant.maps.reference import Reference
from calibrant.schemas.monitoring import ScoreState
from calibrant.server.monitor.alerts.alerting import Alerting
from calibrant.server.monitor.state import Episode
from calibrant.stats.drift import shift
from calibrant.stats.drift.detector import CLEARED
from calibrant.text.alarms import summarize_shift


@dataclass(frozen=True)
class Scores:
    reference: Reference
    episode: Episode

    @cached_property
    def _recent(self) -> shift.Buckets:
        return shift.latest(self.episode.review.scores + self.episode.traffic, shift.RECENT)

    @cached_property
    def _found(self) -> shift.Shift:
        return shift.shift_in(self.reference, shift.total(self._recent))

    @property
    def have_moved(self) -> bool:
        return self._found.severity >= 1

    @property
    def _are_shifted(self) -> bool:
        days = self.episode.review.score_days + self.episode.traffic_days
        return self.have_moved and shift.is_lasting(self.reference, self._found, self._recent, days)

    def state(self) -> ScoreState | None:
        if not self._recent:
            return None
        found = self._found
        return ScoreState(status="shifted" if self._are_shifted else "ok", psi=found.psi, n=found.n)

    def alert(self, alerts: Alerting) -> None:
        found = self._found
        if self._are_shifted:
            alerts.begin("score_shift", summarize_shift(found), psi=found.psi, n=found.n)
        elif found.severity < CLEARED:
            alerts.resolve("score_shift", "The scores are spread like the fit's again.")
