"""Thresholds and backtests."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from calibrant.schemas.base import Columns, Moment, Notice, Options, Result, Skipped
from calibrant.schemas.monitoring import Change, Delay
from calibrant.schemas.options import FitRecipe, ReportOptions, Share, Tolerance

Cost = Annotated[float, Field(ge=1e-100, le=1e100)]


RawDirection = Literal["at_or_above", "at_or_below"]


class Goal(Options):
    cost_false_positive: Cost | None = None
    """With `cost_false_negative`: find the cutoff of least expected cost."""
    cost_false_negative: Cost | None = None
    """The cost of a positive that is not flagged."""
    min_precision: Share | None = None
    """Find the lowest cutoff with this precision; with more classes, this top-label accuracy."""
    min_npv: Share | None = None
    """Find the highest cutoff at or below which this share of the rows are negative. It may go
    with `min_precision`, and the rows between the two cutoffs are then escalated."""
    min_recall: Share | None = None
    """Find the highest cutoff with this recall."""
    set_coverage: Share | None = None
    """Find the cutoff at which the classes at or above it hold the truth this often."""
    confidence: Share = 0.9
    """The probability with which a precision or a recall is promised."""

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if (self.cost_false_positive is None) != (self.cost_false_negative is None):
            raise ValueError("cost_false_positive and cost_false_negative go together")
        goals = (
            self.cost_false_positive,
            self.min_precision or self.min_npv,
            self.min_recall,
            self.set_coverage,
        )
        if sum(goal is not None for goal in goals) != 1:
            raise ValueError(
                "it needs one goal: the two costs, min_recall, set_coverage, or min_precision "
                "and min_npv, alone or together"
            )
        return self


class ThresholdOptions(Goal, ReportOptions):
    per: Literal["segment", "class"] | None = None
    """Also find a cutoff for each segment, or for each class or label. See `parts`."""


class OperatingPoint(Result):
    threshold: float
    flagged: float
    precision: float
    recall: float | None
    net_benefit: float | None = None
    """The share of rows that are hits, less that of false flags times the threshold's odds."""


class Rule(Result):
    """The cutoff as the shortest number that flags exactly the same rows."""

    applies_to: Literal["score", "probability"]
    direction: RawDirection
    cutoff: float


class Counts(Result):
    """Of the given predictions, without their weights."""

    n: int
    flagged: int
    hits: int
    """Those that are flagged and came true."""
    positives: int


class Cutoff(Result):
    reachable: bool
    threshold: float | None = None
    """A row is flagged at or above this probability."""
    raw_threshold: float | None = None
    """The same cutoff on the scores as given, where there is one."""
    raw_direction: RawDirection = "at_or_above"
    """Which side of `raw_threshold` is flagged."""
    rule: Rule | None = None
    """On the scores as given, where there is a `raw_threshold`."""
    flagged_class: int | str | None = None
    counts: Counts | None = None
    flagged: float | None = None
    precision: float | None = None
    recall: float | None = None
    bound: float | None = None
    """What is promised: the least precision, recall or mean coverage. Null without a promise."""
    bound_is_approximate: bool = False
    """True for unequal weights, groups and overdispersed counts."""
    cost: float | None = None
    """The mean over these rows."""
    mean_set_size: float | None = None
    labels_needed: int | None = None
    """About how many labeled rows, in all, would reach the goal."""
    lower: "Cutoff | None" = None
    """With both `min_precision` and `min_npv`: the cutoff at or below which rows are cleared. Its
    `flagged` is the share that is cleared, and `precision` the negative share of those."""
    escalated: float | None = None
    """The share of the rows that lie between the two cutoffs."""
    curve: list[OperatingPoint]
    advice: str
    warnings: list[Notice]


class Thresholds(Cutoff):
    parts: dict[str, Cutoff] | None = None
    """With `per`: each part's own cutoff. The confidence holds for each one."""
    skipped: Skipped = 0
    columns: Columns = None


class BacktestOptions(FitRecipe):
    fit_until: Moment
    """The rows before this time fit the first calibrator, and the others are replayed."""
    label_delay_seconds: Delay = 0
    tolerance: Tolerance = 0.1


class BacktestAlarm(Change):
    summary: str
    known_at: datetime
    """When the alarm would have come: the daily review that first saw it."""
    refit_at: datetime | None = None
    """When a refit would have been activated."""


class Losses(Result):
    """Log losses. Raw scores that are no probabilities have none."""

    raw: float | None
    first_fit: float
    refit_on_alarm: float
    auto_refit: float


class BacktestPeriod(Losses):
    start: datetime
    n: int


class Backtest(Result):
    skipped: Skipped = 0
    n_fit: int
    n: int
    alarms: list[BacktestAlarm]
    updates: list[datetime] = Field(default_factory=list)
    """When `auto_refit` would have changed the version."""
    log_loss: Losses
    periods: list[BacktestPeriod]
    advice: str
    warnings: list[Notice]
