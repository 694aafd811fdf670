"""What a monitor remembers between transactions."""

from collections.abc import Mapping

from pydantic import BaseModel

from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import AlertKind, Recent
from calibrant.server.store.observations import Stage
from calibrant.stats.drift.detector import Detector
from calibrant.stats.drift.shift import Buckets


class Review(BaseModel):
    """The last look at the newest rows."""

    at: int = 0
    recent: Recent = Recent()
    warnings: list[Notice] = []
    changes: int = 0
    """How many rows have been taken or revised since."""


class Episode(BaseModel):
    """All that starts afresh when a version is activated."""

    activation: int | None = None
    detector: Detector | None = None
    evaluated_through: int | None = None
    review: Review = Review()
    score_counts: Buckets = []
    next_refit_rows: int = 0
    """The detector's row count at which auto_refit may try again."""


class Expiry(BaseModel):
    """The history's event that counts a day's erasures by retention."""

    event: int
    day: int
    erased: int = 0


class State(BaseModel):
    episode: Episode = Episode()
    arrived: int = 0
    labeled: int = 0
    pending: int = 0
    censored: int = 0
    has_counts: bool = False
    has_segments: bool = True
    """Whether it may have any. A state of format 1 does not say."""
    segment_columns: list[str] = []
    """Those that observations have brought, in the order in which they first came."""
    expiry: Expiry | None = None
    last_label_at: int | None = None
    work_due_at: int | None = 0
    """When a row next matures or expires, or labels go stale."""
    open_alerts: set[AlertKind] = set()

    def count(self, changes: Mapping[Stage, int]) -> None:
        """Follow a change in the number of rows in each stage."""
        self.labeled += changes.get(Stage.LABELED, 0) + changes.get(Stage.TAKEN, 0)
        self.pending += changes.get(Stage.UNLABELED, 0) + changes.get(Stage.GUESSED, 0)
        self.censored += changes.get(Stage.CENSORED, 0)
