"""The review: from sums, the newest rows and the settings, to a status and what to do.

Each classifier that has traffic is judged on the probabilities that it served. Where there are
several, so are all of them together, which carries the evidence across retrains when no single
classifier lives long enough for its labels to come.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.maps.export import Export
from calibrant.maps.reference import ALL, Reference
from calibrant.monitoring import label_quality, views
from calibrant.monitoring.alarms import Alarm, Assessment, Assessor, design_effect_of
from calibrant.monitoring.label_delays import Delays
from calibrant.monitoring.stream import Layout, Stream
from calibrant.monitoring.sums import Sums
from calibrant.monitoring.timeline import MIN_ROWS, days_in
from calibrant.numerics.arrays import Integers
from calibrant.rows.checks.labels import CENSORED
from calibrant.rows.container import Observed
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import CalibrationStatus, MonitorSettings, Recent
from calibrant.schemas.options import ReportRecipe
from calibrant.stats.metrics.binning import default_bins
from calibrant.stats.metrics.measurement import Measurement

LIVE_DAYS = 7
"""A classifier is judged on its own until it has had no traffic for this long."""
_LEAST_ROWS = 5_000
MOST_ROWS = 50_000
_INFORMATION = 1_000
_FINE_STEPS = 50
_REFIT_ROWS = 500


def rows_to_review(reference: Reference) -> int:
    """How many of the newest rows a review reads. The rarer the events, the more."""
    wanted = _INFORMATION * reference.sizes[ALL] / reference.information[ALL]
    return int(np.clip(wanted, _LEAST_ROWS, MOST_ROWS))


@dataclass(frozen=True)
class Activation:
    """A classifier's latest activation, where rows from before it are still being judged."""

    at: int
    ends_any_alarm: bool
    """It has just been made, in answer to all that was known of the version before it."""
    mature_until: int = 2**62
    """A change from this time on could not have been known when it was made."""
    served_rate: float | None = None
    """The mean probability since then, once there are enough rows."""
    rate_ratio: float = 1
    """The positive rate of its fit, over that of the fit before."""

    def answers(self, alarm: Alarm) -> bool:
        """Whether this activation ends the alarm, so that the rows before it stop counting.

        Where retrains follow each other faster than the labels come, an alarm ends only once the
        probabilities have moved toward what came true.
        """
        if self.ends_any_alarm and (alarm.provisional or alarm.changed_at <= self.mature_until):
            return True
        if alarm.changed_at > self.at or alarm.view != ALL or alarm.segment:
            return False
        now = self.served_rate or alarm.mean_predicted * self.rate_ratio
        return abs(now - alarm.observed_rate) < abs(alarm.mean_predicted - alarm.observed_rate) / 2


@dataclass(frozen=True)
class Evidence:
    """What one classifier has served, or all of them together."""

    version: Export
    """The one in force."""
    layout: Layout
    days: Stream
    """The totals of the mature rows, with a step for each day."""
    rows: Observed
    """The newest mature rows, labeled or not, oldest first."""
    score_bins: Integers
    """Of those rows, by the fit that served each."""
    complete_from: int = -(2**62)
    """From this time on, no row is missing from them."""
    rows_period: Sums | None = None
    """The sums of their time, where some rows have no label."""
    young: Sums = field(default_factory=lambda: Sums.total([]))
    """By day, the rows that are not mature."""
    fit_episode: int = 0
    """Rows of this episode or a later one came after the fit of the version was activated."""
    activation: Activation | None = None
    alarmed_at: int | None = None
    """When the open alarm first showed, if there is one."""
    next_refit_rows: int = 0
    """How many rows there must be before auto_refit tries again."""


class Verdict(BaseModel):
    """A `Judgment`, as it is stored."""

    classifier: str | None = None
    version: int | None = None
    assessment: Assessment = Assessment()
    warnings: list[Notice] = []
    recent: Recent = Recent()
    design_effect: float = 1
    evaluated_through: int | None = None
    refit_due: bool = False
    whole_day: int | None = None
    """The newest day with labels whose rows are all mature."""

    @property
    def status(self) -> CalibrationStatus:
        if self.assessment.alarm:
            return "drift"
        if self.warnings:
            return "inconclusive"
        return "ok" if self.assessment.rows else "no_data"

    @property
    def urgency(self) -> tuple[bool, ...]:
        """A sort key under which the classifier that most needs attention is the greatest."""
        is_ok = self.status == "ok"
        is_off = is_ok and self.recent.status == "miscalibrated"
        has_enough = is_ok and not self.recent.too_few
        return self.status == "drift", self.status == "inconclusive", is_off, has_enough, is_ok


@dataclass(frozen=True)
class Judgment:
    """The judgment of one classifier, or of all together. Each part is computed on demand."""

    evidence: Evidence
    settings: MonitorSettings
    false_alarms: float
    """Its share of the budget."""
    delays: Delays | None
    now: int

    @cached_property
    def design_effect(self) -> float:
        rows = self.evidence.rows
        if rows.groups is None and not rows.space.multilabel:
            return 1.0
        return design_effect_of(rows.with_outcomes(self.evidence.layout.guess))

    @cached_property
    def _detected(self) -> Assessment:
        """What the detector says, before any doubt about the labels."""
        evidence = self.evidence
        young = self._young_days
        assessor = Assessor(
            self._mature_steps(),
            evidence.layout,
            self.settings.tolerance,
            self.false_alarms * (0.75 if young else 1),
            self.design_effect,
            spans_fits=bool((evidence.rows.episodes[:1] < evidence.fit_episode).any()),
            alarmed_at=evidence.alarmed_at,
        )
        mature = assessor.assess()
        if mature.alarm or not young or not self.delays:
            return mature
        stream = evidence.days.followed_by(young)
        # Twice the standard error of the share that is known, over the rows from each step on.
        errors = 2 * self.delays.error(self.delays.known_on(young.steps.days))
        doubt = np.append(np.zeros(len(evidence.days)), errors)
        level = stream.overall[::-1, ALL]
        excused = views.ratio(
            (doubt[::-1] * level[:, views.PREDICTED]).cumsum(), level[:, views.INFORMATION].cumsum()
        )
        strength, alarm = replace(assessor, stream=stream).assess_level(excused[::-1])
        evidence_now = 1 if alarm else max(mature.evidence, strength)
        rows = mature.rows + round(young.steps.rows.sum())
        return mature.model_copy(update={"evidence": evidence_now, "alarm": alarm, "rows": rows})

    def _mature_steps(self) -> Stream:
        """Split the mature rows by day, and the newest more finely, so a break shows at once."""
        evidence = self.evidence
        rows = evidence.rows
        if (
            self.delays
            and rows.label_timestamps is not None
            and (rows.row_labels == CENSORED).any()
        ):
            return evidence.days  # censored rows are counted by the day
        step_rows = rows_to_review(evidence.layout.reference) // _FINE_STEPS
        days = evidence.days
        busy = days.steps.days[days.steps.rows > 2 * step_rows]
        if not len(busy):
            return days
        kept = (rows.timestamps >= evidence.complete_from) & np.isin(
            rows.timestamps // clock.DAY, busy
        )
        return days.refined(
            evidence.layout.by_rows(rows[kept], evidence.score_bins[kept], step_rows)
        )

    @cached_property
    def _young_days(self) -> Stream | None:
        """Daily totals of the rows that are not mature, each weighted for its age."""
        delays = self.delays
        if not (delays and delays.reads_young_rows and len(self.evidence.young)):
            return None
        young = self.evidence.layout.by_day(delays.of_young(self.evidence.young), Sums.total([]))
        return young[young.overall[:, ALL, views.WEIGHT] > 0] or None

    @cached_property
    def usable(self) -> label_quality.Usable:
        evidence = self.evidence
        guess = evidence.layout.guess
        rows = label_quality.weighted_as_traffic(evidence.rows, evidence.rows_period, guess)
        return label_quality.usable(rows, evidence.version, guess)

    @cached_property
    def warnings(self) -> list[Notice]:
        """Why the labels cannot show whether calibration holds."""
        guess = self.evidence.layout.guess
        warnings = list(self.usable.warnings)
        labeled = self.evidence.rows.with_outcomes(guess)
        if doubt := label_quality.doubt_about_a_gap(
            self._detected, labeled, self.evidence.version, warnings
        ):
            warnings.append(doubt)
        alarm = self._detected.alarm
        too_short = label_quality.delay_too_short(
            self.delays, self.settings.label_delay, guess, warnings
        )
        # Positives that are still to come cannot explain why there are too many.
        if too_short and (warnings or not (alarm and alarm.view == ALL and alarm.gap > 0)):
            warnings.insert(0, too_short)
        return warnings

    @property
    def alarm(self) -> Alarm | None:
        alarm = self._detected.alarm
        return None if alarm is None or self.warnings else alarm

    @property
    def assessment(self) -> Assessment:
        return self._detected.in_doubt() if self.warnings else self._detected

    @property
    def is_answered(self) -> bool:
        """Whether the last activation ended the alarm, so that the evidence starts from there."""
        activation = self.evidence.activation
        alarm = self._detected.alarm
        return bool(activation and alarm and activation.answers(alarm))

    @property
    def refit_due(self) -> bool:
        is_time = self._detected.rows >= self.evidence.next_refit_rows
        return bool(is_time and self.alarm and not self.alarm.provisional)

    def verdict(self) -> Verdict:
        """Reduce the judgment to what is stored and shown."""
        evidence = self.evidence
        steps = evidence.days.steps
        whole = steps.days[(steps.rows > 0) & (steps.ends < self.now - self.settings.label_delay)]
        labeled = evidence.rows.timestamps[evidence.rows.has_outcome(evidence.layout.guess)]
        return Verdict(
            classifier=evidence.version.classifier,
            version=evidence.version.version,
            assessment=self.assessment,
            warnings=self.warnings,
            recent=self._recent(),
            design_effect=self.design_effect,
            evaluated_through=int(labeled[-1]) if len(labeled) else None,
            refit_due=self.refit_due,
            whole_day=int(whole[-1]) if len(whole) else None,
        )

    def _recent(self) -> Recent:
        """A report on the rows since the change, or else on those of the current fit."""
        rows = self.usable.rows
        alarm = self.alarm
        kept = rows.episodes >= self.evidence.fit_episode
        if alarm:
            kept = rows.timestamps >= alarm.changed_at
        rows = rows[kept] if rows.sizes[kept].sum() >= MIN_ROWS else rows
        if not len(rows):
            return Recent()
        measurement = Measurement(rows.as_cells(rows.served))
        summary = measurement.summary(ReportRecipe())
        # Without this allowance, a few odd days would pass for miscalibration.
        swing = 2 * (self._detected.period_noise or 0) / days_in(rows) ** 0.5
        status = measurement.status(self.settings.tolerance + swing)
        return Recent(
            status="miscalibrated" if alarm else "inconclusive" if self.warnings else status,
            n=rows.n,
            mean_predicted=summary.mean_predicted,
            observed_rate=summary.observed_rate,
            ece=summary.ece,
            ece_noise_floor=default_bins(measurement.outcomes).noise_floor(),
        )


def review(
    streams: list[Evidence], delays: Delays | None, settings: MonitorSettings, now: int
) -> list[Judgment]:
    """A judgment of each stream. They share the budget of false alarms."""
    share = settings.false_alarms_per_year / max(len(streams), 1)
    return [Judgment(evidence, settings, share, delays, now) for evidence in streams]


def rows_for_the_next_refit(rows: int, alarm: Alarm | None) -> int:
    """After a refit that did not win: try again once the rows since the change grow by half."""
    return rows + max(alarm.n // 2 if alarm else 0, _REFIT_ROWS)
