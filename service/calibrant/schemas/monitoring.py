"""Observations, drift and alerts."""

from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import Field

from calibrant.errors import quote
from calibrant.schemas.base import (
    ClassName,
    Columns,
    Growing,
    Interval,
    Moment,
    Name,
    Notice,
    Options,
    Result,
    Text,
    VersionNumber,
)
from calibrant.schemas.models import Page
from calibrant.schemas.options import ActivationOptions, Bins, Tolerance
from calibrant.schemas.reports import NoiseFloor, Status, ratio_of_rates

Direction = Literal["overpredicts", "underpredicts", "overconfident", "underconfident"]
Region = Literal["all", "bottom", "top"]
AlertKind = Literal[
    "calibration_drift",
    "score_shift",
    "labels_stale",
    "labels_censored",
    "labels_unmatched",
    "tracking_waits",
    "version_held_back",
]
CalibrationStatus = Literal["no_data", "ok", "stale", "drift", "inconclusive"]
ScoreStatus = Literal["no_data", "ok", "shifted"]
WindowSize = Literal["hour", "day", "week", "month"]
FALSE_ALARMS = 0.05
_CENTURY_DAYS = 36_500
Delay = Annotated[float, Field(ge=0, le=_CENTURY_DAYS * 86_400)]


Days = Annotated[list[Moment], Field(max_length=400)]


class MonitorSettings(Options):
    tolerance: Tolerance = 0.1
    """The gap, in logits, that never raises an alarm."""
    false_alarms_per_year: Annotated[float, Field(ge=1e-6, le=100)] = FALSE_ALARMS
    """How often a calibration alarm may come, on average, while nothing has changed."""
    label_delay_seconds: Delay = 0
    """How old a row must be before its label, or the lack of one, is believed."""
    missing_label: ClassName | bool | None = None
    """The class that a mature row without a label is read as. It needs a delay."""
    stale_after_seconds: Annotated[float, Field(gt=0, le=_CENTURY_DAYS * 86_400)] = 7 * 86_400
    """How long labels may stay away before the status is `stale`."""
    auto_refit: bool = False
    """Whether to track the stream, and to refit after an alarm that tracking cannot end."""
    retention_days: Annotated[float, Field(gt=0, le=_CENTURY_DAYS)] | None = None
    """How long observations are kept; null keeps all. Never below the delay."""

    @property
    def label_delay(self) -> int:
        """In microseconds."""
        return round(self.label_delay_seconds * 1e6)


class MonitorPatch(MonitorSettings):
    """Only the settings that are sent change."""

    confirm_erase: bool = False
    """Lets an admin shorten `retention_days` so far that stored observations are erased."""
    resume: bool = False
    """Ends the pause of `auto_refit` that follows a rollback."""
    confirm_days: Days = Field(default_factory=list)
    """Days that wait, and whose labels are right. Tracking follows them at once."""
    discard_days: Days = Field(default_factory=list)
    """Days whose labels are wrong. Alarms, tracking and refits leave them out from now on."""


class DriftOptions(Options):
    window: WindowSize | None = None
    """By default, the finest that gives windows of a useful size."""
    since: Moment | None = None
    """The first prediction time to cover."""
    until: Moment | None = None
    """The prediction time to stop before."""
    segment: Name | None = None
    """Cover this segment alone: `BR`, or `country=BR` for a named column."""
    version: VersionNumber | None = None
    """A shadow run: the windows as this version would have answered its classifier's rows."""
    classifier: Name | None = None
    """Cover the classifier with this tag alone."""


class RefitOptions(ActivationOptions):
    classifier: Name | None = None
    """The tag of the classifier to refit. By default, the one with an alarm, or the active one."""
    since: Moment | None = None
    """The first prediction time to fit on. By default, the last change that the rows show."""
    method: Name | None = None
    """By default the active version's, or `auto` where that is `identity`."""
    segments: bool | None = None
    """Whether to fit on all the stored segment columns, or on none. By default, on the active
    version's and on that of a segment that has raised an alarm."""
    bins: Bins | None = None
    """The number of bins of the `histogram` method."""
    description: Text | None = None
    """A note to keep with the version."""
    activate: bool | None = None
    """By default a winner is activated if it passes the check. `true` skips the check, and
    `false` only compares."""


class Ingested(Result):
    stored: int = 0
    """Rows that brought a new score, or the first label of a stored one."""
    duplicates: int = 0
    """Rows that brought nothing new."""
    corrected: int = 0
    """Labels that replaced another."""
    conflicts: int = 0
    """Rows that contradict their ID's first score or segment, its mark as censored, or a label
    that arrived later."""
    unmatched: int = 0
    """Labels that are kept until their score arrives."""
    columns: Columns = None
    warnings: list[Notice] = Field(default_factory=list, exclude_if=lambda notices: not notices)
    """Left out where there are none."""


def conflicting_ids(row: int, name: str | None = None) -> Notice:
    """The service gives only the row, because its answer may be stored and an ID may be erased."""
    which = f"The ID {quote(name)}" if name else f"The ID in ids[{row}]"
    detail = (
        f"{which} came with two different scores. Only the first row with an ID is stored. An ID "
        "must name one prediction: is this a fold, a customer or a row number that restarts? For a "
        "file, choose id_column, or none with id_column=''."
    )
    return Notice(code="conflicting_ids", detail=detail, row=row)


class Change(Result):
    """What a calibration alarm found. The figures cover the region's rows since the change."""

    changed_at: datetime | None = None
    alarm_at: datetime | None = None
    """The prediction time by which the rows first showed the change."""
    segment: str | None = None
    """The segment that raised the alarm, such as `country=BR`, or a label, as `label=NAME`."""
    classifier: str | None = None
    """The tag behind the alarm. Null if there is none, or the alarm rests on several."""
    provisional: bool = False
    """Whether the alarm rests on rows that are not mature."""
    direction: Growing[Direction] | None = None
    region: Growing[Region] | None = None
    class_: int | str | None = Field(None, alias="class")
    n: int | None = None
    mean_predicted: float | None = None
    observed_rate: float | None = None


class Recent(Result):
    """A report on the newest mature rows: those since the change, where there is an alarm."""

    status: Growing[Status] | None = None
    n: int = 0
    mean_predicted: float | None = None
    observed_rate: float | None = None
    ece: float | None = None
    ece_noise_floor: NoiseFloor | None = None

    @property
    def too_few(self) -> bool:
        """Whether a gross error could go unseen."""
        return self.status in (None, "inconclusive")


class CalibrationState(Change):
    status: Growing[CalibrationStatus]
    evidence: float
    """From 0 to 1; the alarm is at 1."""
    rows: int
    """The mature, labeled rows that the status rests on."""
    rows_at_alarm: int | None
    period_noise: float | None = None
    """How far calibration usually moves from one period to the next, in logits."""
    recent: Recent = Recent()
    """`ok` means unchanged since the fit. Whether the probabilities are right is said here."""


class ScoreState(Result):
    status: Growing[ScoreStatus]
    psi: float | None
    n: int


class SegmentState(Result):
    segment: str
    n: int
    status: Growing[CalibrationStatus]
    evidence: float


class Window(Result):
    start: datetime
    end: datetime
    n: int
    mean_predicted: float
    observed_rate: float
    predicted_over_observed: float | None = ratio_of_rates()
    ece: float
    ece_noise_floor: NoiseFloor
    brier: float
    auc: float | None
    estimated_rate: float | None = None
    """Over all the window's predictions, labeled or not. The figures above are of labeled ones."""
    estimated_rate_interval: Interval | None = None
    """95%. It widens by the share of the scores in ranges that have no labels."""
    sampled: bool = False
    """Whether the labeled rows are spread unlike the rest, so that only the estimate is of all."""
    provisional: bool = False
    """Whether it has rows that are not mature. Its figures are then those that it should end at."""


class Expected(Result):
    """What the probabilities imply. It holds only while calibration does."""

    start: datetime
    end: datetime
    n: int
    rate: float
    brier: float
    auc: float | None


class ClassifierState(Result):
    classifier: str | None
    version: int
    n: int
    """The labeled rows that its status rests on."""
    status: Growing[CalibrationStatus]
    evidence: float


class LabelDelay(Result):
    seconds: int
    share: float
    """Of the positives, those that are known at this age."""


class TrackingState(Result):
    status: Growing[Literal["off", "on", "paused", "blocked", "waiting"]] = "off"
    detail: str = ""
    """Why it stands still, where it does."""
    until: datetime | None = None
    """When it goes on by itself. Null where that takes a person, or better labels."""
    waiting_days: list[date] = Field(default_factory=list)
    """Unusual days that it has not followed. Send them as `confirm_days` or `discard_days`."""


class Drift(Result):
    summary: str = ""
    """What is so, and the next step."""
    model_id: str
    version: int | None
    labeled: int
    pending: int
    censored: int = 0
    """Rows whose outcome will never be known."""
    unmatched: int = 0
    """Labels that wait for a score."""
    last_label_received_at: datetime | None
    evaluated_through: datetime | None
    paused_until: datetime | None = None
    """Set while `auto_refit` is paused, because one of its versions was rolled back."""
    calibration: CalibrationState
    scores: ScoreState
    classifiers: list[ClassifierState] = Field(default_factory=list)
    """Each one with recent traffic. The model's status is the worst of them."""
    tracking: TrackingState = TrackingState()
    label_delays: list[LabelDelay] = Field(default_factory=list)
    """How the labels arrive. Empty until enough positives have come with their times."""
    segments: list[SegmentState] = Field(default_factory=list)
    """Those that are watched, most evidence first."""
    segments_truncated: bool = False
    """Whether there are more segments than are watched."""
    segment_status: Growing[CalibrationStatus] | None = None
    """That of the option `segment`."""
    estimated_rate: float | None = None
    """Over all the predictions that the windows cover, labeled or not."""
    estimated_rate_interval: Interval | None = None
    windows: list[Window]
    expected: list[Expected] = Field(default_factory=list)
    """For all stored rows, labeled or not. These figures hold only while calibration does."""
    windows_truncated: bool
    """Whether older rows in the asked range were left out of the windows."""
    warnings: list[Notice] = Field(default_factory=list)
    """Why the status is `inconclusive`, and what to send or set; and whether labels are sampled."""


class Alert(Change):
    id: str
    kind: Growing[AlertKind]
    model_id: str
    version: int | None
    created_at: datetime
    resolved_at: datetime | None
    resolution: str | None = None
    """What resolved it."""
    summary: str
    psi: float | None = None


class AlertPage(Page):
    alerts: list[Alert]


class Health(Result):
    """A model at a glance, for lists and gauges."""

    calibration: Growing[CalibrationStatus] = "no_data"
    scores: Growing[ScoreStatus] = "no_data"
    evidence: float = 0.0
    psi: float | None = None
    recent: Recent = Recent()
    labeled: int = 0
    pending: int = 0
    labels_censored: bool = False
    is_serving: bool = True
    """Whether any version is active."""
    held_back: bool = False
    """Whether a version was held back, and none has been activated since."""
