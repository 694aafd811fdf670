"""What a monitor remembers between transactions.

`State` is read and written with every observation, so it is small. `Memory` has the rest.
"""

from collections.abc import Mapping

from pydantic import BaseModel

from calibrant.monitoring.review import Verdict
from calibrant.monitoring.score_shift import Spread
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import AlertKind, LabelDelay
from calibrant.server.store.observations import Stage

_UNSERVED = 20
_MATCH_OUTWEIGHS = 9
_BROKEN = 200
_MOST_STRAYS = 10_000


class Watch(BaseModel):
    """The monitor's notes on one classifier, or on all. Events are numbers in the history."""

    judged_from: int = 0
    """The activation that last answered an alarm. Earlier rows no longer count."""
    retired_by: int | None = None
    """The activation that made another classifier the default."""
    version: int = 0
    """The newest that has been activated."""
    activation: int = 0
    """The last one, apart from tracking's."""
    activated_at: int = 0
    replaced: int | None = None
    """If that was a retrain, the activation of the version that it replaced."""
    is_new: bool = False
    """Whether no review has followed the activation yet."""
    alarmed_at: int | None = None
    """When the open alarm first showed, if there is one."""
    next_refit_rows: int = 0
    tracked_day: int | None = None
    """The newest day that tracking has looked at."""
    waiting_days: list[int] = []
    is_feed_broken: bool = False


class Review(BaseModel):
    """The last look at the rows."""

    at: int = 0
    classifiers: list[Verdict] = []
    """The default one comes first."""
    together: Verdict | None = None
    join_warning: Notice | None = None
    segments_truncated: bool = False
    unmatched: int = 0
    scores: Spread = Spread()
    label_delays: list[LabelDelay] = []
    label_day: int | None = None
    """The last whole day of labels, where young rows are read."""
    matures_at: int | None = None
    """When the next row will be old enough to count."""

    @property
    def worst(self) -> Verdict:
        """The verdict that most needs attention. In a tie, one classifier's goes first."""
        verdicts = [*self.classifiers, *filter(None, [self.together])]
        return self.with_join_warning(max(verdicts, key=lambda v: v.urgency, default=Verdict()))

    def of(self, tag: str | None) -> Verdict:
        verdict = next(
            (v for v in self.classifiers if v.classifier == tag), Verdict(classifier=tag)
        )
        return self.with_join_warning(verdict)

    def with_join_warning(self, verdict: Verdict) -> Verdict:
        if self.join_warning is None:
            return verdict
        return verdict.model_copy(update={"warnings": [*verdict.warnings, self.join_warning]})


class Memory(BaseModel):
    review: Review = Review()
    watches: dict[str, Watch] = {}
    """By tag. Untagged versions count as one classifier, with an empty tag."""
    together: Watch = Watch()
    default_tag: str | None = None
    earliest: int = 0
    """Where a model of an older format began its evidence."""
    alarmed_tag: str | None = None
    """The classifier that the open alert names."""
    scores_from: int = 0
    """The activation of the default version, with whose fit the scores are compared."""
    traffic: Spread = Spread()
    """Of the scores that were served without IDs."""
    confirmed_days: list[int] = []
    discarded_days: list[int] = []

    def watch(self, tag: str | None) -> Watch:
        return self.watches.setdefault(tag or "", Watch(judged_from=self.earliest))


class Unsummed(BaseModel):
    """How far the rows of formats 1 and 2 have been summed."""

    activation: int | None
    judged: int
    """How many more came after that activation."""
    through: int = 2**62


class Deferred(BaseModel):
    """The newest rows, if they are scores that are stored and not yet in the sums."""

    since: int
    first_turn: int


class Expiry(BaseModel):
    """The history's event that counts a day's erasures by retention."""

    event: int
    day: int
    erased: int = 0


class State(BaseModel):
    activation: int | None = None
    """The last one that the monitor has followed."""
    changes: int = 0
    """How many rows have been added, revised or erased since the last review."""
    arrived: int = 0
    labeled: int = 0
    pending: int = 0
    censored: int = 0
    has_counts: bool = False
    has_weights: bool = False
    has_groups: bool = False
    has_features: bool = False
    has_label_times: bool = False
    has_segments: bool = True
    """Whether it may have any. A state of format 1 does not say."""
    segment_columns: list[str] = []
    """Those that observations have brought, in the order in which they first came."""
    unserved: dict[str, float] = {}
    """By segment column. Rises with values that come apart from their score, and falls slowly."""
    expiry: Expiry | None = None
    last_label_at: int | None = None
    """When a label last found its score."""
    work_due_at: int | None = 0
    """When a row next expires, or labels go stale."""
    rested_at: int = 0
    """Each review puts it off by a multiple of its duration, which caps their share of the time."""
    strays: int = 0
    """Rises with labels that find no score, and falls faster with those that do."""
    unsummed: Unsummed | None = None
    deferred: Deferred | None = None
    open_alerts: set[AlertKind] = set()

    def count(self, changes: Mapping[Stage, int]) -> None:
        """Follow a change in the number of rows in each stage."""
        self.labeled += changes.get(Stage.LABELED, 0)
        self.pending += changes.get(Stage.UNLABELED, 0)
        self.censored += changes.get(Stage.CENSORED, 0)

    def note_labels(self, *, strays: int, matched: int) -> None:
        """Count labels that found their score or did not, to tell when the join is broken."""
        self.strays = min(max(self.strays + strays - _MATCH_OUTWEIGHS * matched, 0), _MOST_STRAYS)
        self.changes += strays

    def note_segments(self, unserved: Mapping[str, int], served: Mapping[str, int]) -> None:
        """Count, by column, the segment values that came with their score or apart from it."""
        for name in {*self.unserved, *unserved}:
            change = unserved.get(name, 0) - served.get(name, 0) / _MATCH_OUTWEIGHS
            self.unserved[name] = min(max(self.unserved.get(name, 0) + change, 0), _MOST_STRAYS)

    @property
    def unserved_columns(self) -> set[str]:
        """The segment columns that often come after the score, and so cannot be tracked."""
        return {name for name, rows in self.unserved.items() if rows >= _UNSERVED}

    def join_is_broken(self, unmatched: int) -> bool:
        """Whether labels pile up without their scores."""
        least = _BROKEN // 2 if "labels_unmatched" in self.open_alerts else _BROKEN
        return min(self.strays, unmatched) >= least
