"""What a monitor remembers between transactions."""

from collections.abc import Mapping

from pydantic import BaseModel

from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import AlertKind, Recent
from calibrant.server.store.observations import Stage
from calibrant.stats.drift.assessment import Assessment
from calibrant.stats.drift.shift import Buckets

_UNSERVED = 20
_MATCH_OUTWEIGHS = 9
_BROKEN = 200
_MOST_STRAYS = 10_000


class Review(BaseModel):
    """The last look at the rows. It is a cache: a new look needs nothing from it."""

    at: int = 0
    assessment: Assessment = Assessment()
    segments_truncated: bool = False
    recent: Recent = Recent()
    warnings: list[Notice] = []
    evaluated_through: int | None = None
    whole_day: int | None = None
    """The newest day with labels whose rows are all mature."""
    design_effect: float = 1
    unmatched: int = 0
    scores: Buckets = []
    """Of the newest stored rows."""
    score_days: Buckets = []
    matures_at: int | None = None
    """When the next row will be old enough to count."""
    changes: int = 0
    """How many rows have been added, revised or erased since."""


class Episode(BaseModel):
    """All that starts afresh when a version is activated."""

    activation: int | None = None
    """The model's last. Tracking's own updates move it on without starting afresh."""
    began: int = 0
    """The activation that did start afresh."""
    origin: int | None = None
    """Its version."""
    is_tracked: bool = False
    tracked_day: int | None = None
    """The newest day that tracking has looked at."""
    carried: tuple[int, int] | None = None
    """The first earlier episode, and the first day, whose rows were too young to be judged then."""
    review: Review = Review()
    traffic: Buckets = []
    """Of the scores that were served without IDs."""
    traffic_days: Buckets = []
    next_refit_rows: int = 0
    """The number of judged rows at which auto_refit may try again."""


class Unsummed(BaseModel):
    """How far the rows of formats 1 and 2 have been summed."""

    activation: int | None
    judged: int
    """How many more belong to that activation's episode."""
    through: int = 2**62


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
    has_weights: bool = False
    has_groups: bool = False
    has_segments: bool = True
    """Whether it may have any. A state of format 1 does not say."""
    segment_columns: list[str] = []
    """Those that observations have brought, in the order in which they first came."""
    unserved: dict[str, float] = {}
    """By segment column. Rises with values that come apart from their score, and falls slowly."""
    expiry: Expiry | None = None
    last_label_at: int | None = None
    work_due_at: int | None = 0
    """When a row next expires, or labels go stale."""
    rested_at: int = 0
    """Each review puts it off by a multiple of its duration, which caps their share of the time."""
    strays: int = 0
    """Rises with labels that find no score, and falls faster with those that do."""
    unsummed: Unsummed | None = None
    open_alerts: set[AlertKind] = set()

    def count(self, changes: Mapping[Stage, int]) -> None:
        """Follow a change in the number of rows in each stage."""
        self.labeled += changes.get(Stage.LABELED, 0)
        self.pending += changes.get(Stage.UNLABELED, 0)
        self.censored += changes.get(Stage.CENSORED, 0)

    def note_labels(self, *, strays: int, matched: int) -> None:
        self.strays = min(max(self.strays + strays - _MATCH_OUTWEIGHS * matched, 0), _MOST_STRAYS)
        self.episode.review.changes += strays

    def note_segments(self, unserved: Mapping[str, int], served: Mapping[str, int]) -> None:
        for name in {*self.unserved, *unserved}:
            change = unserved.get(name, 0) - served.get(name, 0) / _MATCH_OUTWEIGHS
            self.unserved[name] = min(max(self.unserved.get(name, 0) + change, 0), _MOST_STRAYS)

    @property
    def unserved_columns(self) -> set[str]:
        """A correction for these would often not be applied, so its effect cannot be read."""
        return {name for name, rows in self.unserved.items() if rows >= _UNSERVED}

    def join_is_broken(self, unmatched: int) -> bool:
        """Labels pile up beside scores that wait for them. Early labels alone are no fault."""
        least = _BROKEN // 2 if "labels_unmatched" in self.open_alerts else _BROKEN
        return min(self.strays, unmatched, self.pending) >= least
