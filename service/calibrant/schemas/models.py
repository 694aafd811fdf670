"""Models, their versions and their history."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from calibrant.rows.space import ScoreType
from calibrant.schemas.base import (
    Classes,
    Columns,
    Growing,
    Interval,
    Moment,
    Name,
    Notice,
    Result,
    ScoreRange,
    Skipped,
    Text,
)
from calibrant.schemas.options import BaseRate, Bins, Horizon, Share
from calibrant.schemas.reports import Comparison, Evaluation, Summary

EventKind = Literal["fit", "import", "refit", "track", "activate", "settings", "erase", "delete"]
AUTO_REFIT = "auto_refit"
"""The actor of every automatic change of version."""

HoldReason = Literal[
    "useless_scores",
    "hurts",
    "too_few_rows",
    "training_rows",
    "rate_changed",
    "scale_changed",
    "segments_lost",
    "features_lost",
    "leaking_feature",
    "worse_in_production",
    "no_win",
    "doubtful_rows",
]


class Candidate(Result):
    """One of the methods that `auto` weighed."""

    method: str
    log_loss: float | None
    """On held-out rows; null where there were too few to hold any out."""
    weight: float


class SegmentEffect(Result):
    column: str
    value: str
    n: int
    shift: float
    """In logits, at a typical score. With several classes or labels, that of the most affected."""
    interval: Interval
    """95%, given the other columns' effects."""


class Fit(Result):
    """What a fit found, and how it was made."""

    method: Name
    score_type: Growing[ScoreType]
    classes: Classes
    n: Annotated[int, Field(ge=2, le=2**53)]
    created_at: Moment
    evaluation: Evaluation | None = None
    """Null where there were too few rows to hold any out."""
    warnings: list[Notice]
    candidates: list[Candidate] | None = None
    weighted: bool = False
    base_rate: BaseRate | None = None
    target_rate: Share | None = None
    """The map was shifted to this mean. The evaluation is of the map before the shift."""
    bins: Bins | None = None
    score_range: ScoreRange | None = None
    description: Text | None = None
    fitted_range: Interval
    data_sha256: str
    calibrant_version: str
    classifier: Name | None = None
    """The tag of the classifier whose scores it calibrates."""
    groups: Annotated[int, Field(ge=1, le=2**53)] | None = None
    """How many groups the rows came in, where `groups` was given."""
    multilabel: bool = False
    skipped: Skipped = 0
    score_columns: list[str] | None = None
    """The names that the fit's score columns had, in the order of the classes."""
    segment_columns: list[Name] = Field(default_factory=list)
    segment_effects: list[SegmentEffect] = Field(default_factory=list)
    """The largest thousand, largest first."""
    feature_columns: list[Name] = Field(default_factory=list, exclude_if=lambda names: not names)
    """Left out where there are none."""
    horizon: Horizon | None = Field(None, exclude_if=lambda horizon: horizon is None)
    """Set where the scores are for an event by this time, in the unit of the fit's `durations`."""


class Contest(Comparison):
    """A refit against the active version, on the newest rows, held out."""

    active_version: int
    n: int
    active: Summary
    refit: Summary


class HeldBack(Result):
    """Why a new version was not activated."""

    reason: Growing[HoldReason]
    detail: str
    """The reason in words, with its figures."""
    active_version: int
    """The one that stayed active."""
    default: bool = True
    """False for a challenger, which was to serve only the callers that name its tag."""


class Version(Fit):
    model_id: str
    version: int
    active: bool
    columns: Columns = None
    comparison: Contest | None = None
    """Set where the version came from a refit."""
    held_back: HeldBack | None = None
    """Set where it failed the check before activation. It may have been activated since."""
    tracked_from: int | None = None
    """Where tracking published the version, the fit whose map it corrects."""


class Model(Result):
    model_id: str
    score_type: Growing[ScoreType]
    classes: Classes
    score_range: ScoreRange | None
    multilabel: bool = False
    score_columns: list[str] | None = None
    """The names that the first fit's score columns had. Later columns are matched to them."""
    active_version: int | None
    latest_version: int
    classifiers: dict[str, int] = Field(default_factory=dict)
    """For each classifier's tag, the version that was last active."""
    held_back_version: int | None = None
    """The newest version that was held back, until any version is activated."""
    paused_until: datetime | None = None
    """Set while `auto_refit` is paused, because one of its versions was rolled back."""
    created_at: datetime


class Event(Result):
    kind: Growing[EventKind]
    model_id: str
    version: int | None
    previous_version: int | None
    """The version that was active before."""
    classifier: str | None = None
    """Set where an activation was only for the callers that name this tag."""
    actor: str | None
    """The key's name or fingerprint, `auto_refit`, `retention`, or null without keys."""
    reason: str | None
    created_at: datetime


class Calibrated(Result):
    model_id: str
    version: int
    classes: Classes
    probabilities: list[float | None] | list[list[float] | None]
    """In the shape of the request's scores. Null for a row that `skip_missing` left out."""
    missing_features: list[str] = Field(default_factory=list)
    """The version's feature columns that were not sent. Left out if none."""
    missing_segments: list[str] = Field(default_factory=list)
    """The version's segment columns that were not sent. Left out for a version without any."""
    unseen_segments: dict[str, int] = Field(default_factory=dict)
    """By column, how many rows have a value that the version has not seen. Left out if none."""


class Page(Result):
    next_cursor: str | None


class ModelPage(Page):
    models: list[Model]


class VersionPage(Page):
    versions: list[Version]


class EventPage(Page):
    events: list[Event]


class Problem(Result):
    """An error, after RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
    code: str
