"""What a monitor remembers between transactions."""

from pydantic import BaseModel

from calibrant.drift.detector import Detector
from calibrant.drift.recent import RunningEce
from calibrant.drift.shift import Buckets
from calibrant.schemas.monitoring import AlertKind


class Episode(BaseModel):
    """All that starts afresh when a version is activated."""

    activation: int | None = None
    detector: Detector | None = None
    recent: RunningEce = RunningEce()
    evaluated_through: int | None = None
    score_counts: Buckets = []
    next_refit_rows: int = 0
    """The detector's row count at which auto_refit may try again."""


class State(BaseModel):
    episode: Episode = Episode()
    arrived: int = 0
    labeled: int = 0
    pending: int = 0
    last_label_at: int | None = None
    open_alerts: set[AlertKind] = set()
