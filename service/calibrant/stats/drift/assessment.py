"""From sums by step to what the monitor says: the evidence, the alarm, and each segment's share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.maps.reference import ALL, BOTTOM, DECILE_VIEWS, TILT, TOP, Reference
from calibrant.numerics.arrays import Floats, Parameters
from calibrant.rows.container import Rows
from calibrant.rows.segments import key_of
from calibrant.rows.space import Space
from calibrant.stats.drift import views
from calibrant.stats.drift.detector import Baseline, Detector, Finding, Rule, Steps
from calibrant.stats.drift.sums import Sums, Table
from calibrant.stats.drift.unlabeled import (
    are_stood_for,
    explained_gaps,
    is_selective,
    selection_odds,
)
from calibrant.stats.drift.views import ratio

SEGMENT_DAYS = 120
"""How far back segments are watched."""

# Of the budget. Classes share theirs, and so do segments.
_SHARES = {ALL: 0.3, TILT: 0.3, BOTTOM: 0.075, TOP: 0.075}
_OF_CLASSES = 0.15
_OF_SEGMENTS = 0.1
_LEAST_FIT_PERIODS = 5
_REFIT_ROWS = 500


class Alarm(Parameters):
    rows: int
    view: int
    too_low: bool
    """Whether the view's outcomes ran above its probabilities."""
    changed_at: int
    at: int
    """The time by which the rows since the change first showed it."""
    n: int
    mean_predicted: float
    observed_rate: float
    gap: float
    """The view's residual since the change, in logits."""
    segment: str | None = None


class SegmentEvidence(BaseModel):
    key: str
    n: int
    evidence: float


class Assessment(BaseModel):
    rows: int = 0
    evidence: float = 0
    alarm: Alarm | None = None
    period_noise: float | None = None
    segments: list[SegmentEvidence] = []
    unlabeled_share: float | None = None
    """Where there is a gap that the rows without a label could explain, their share."""

    def in_doubt(self) -> Self:
        """Where the rows are no fair sample, their gap is no evidence."""
        segments = [own.model_copy(update={"evidence": 0.0}) for own in self.segments]
        segments.sort(key=lambda own: (-own.n, own.key))
        return self.model_copy(update={"alarm": None, "evidence": 0.0, "segments": segments})

    @property
    def next_refit_rows(self) -> int:
        """After a refit that did not win: try again once the rows since the change grow by half."""
        return self.rows + max(self.alarm.n // 2 if self.alarm else 0, _REFIT_ROWS)


@dataclass(frozen=True)
class Stream:
    """The totals of every view, step by step."""

    steps: Steps
    reference: Reference
    overall: Floats
    keys: list[str]
    """Of the segments, and then of a multi-label model's labels."""
    by_key: Floats
    key_rows: Floats

    @classmethod
    def of(
        cls,
        steps: Steps,
        sums: Sums,
        keys: list[str],
        segment_sums: Sums,
        reference: Reference,
        space: Space,
        guess: int | None,
    ) -> Self:
        """The places of ``sums`` are steps, and those of ``segment_sums`` step × keys + key."""
        task = space.task
        size = len(steps)
        levels = segment_sums.only(Table.SCORES)
        slots = size * len(keys)
        by_key = views.totals_by(levels, levels.places, slots, task, guess)
        by_key = by_key.reshape(size, len(keys), views.COLUMNS)
        key_rows = views.labeled_rows(segment_sums, slots, task, guess).reshape(size, len(keys))
        if space.multilabel:
            labels = views.output_views(sums, size, task, guess)
            keys = keys + [key_of("label", str(name)) for name in space.classes]
            by_key = np.concatenate([by_key, labels], axis=1)
            key_rows = np.concatenate([key_rows, labels[..., views.ROWS]], axis=1)
        by_key = views.with_floor(by_key, reference.sizes[ALL])
        steps = replace(steps, rows=views.labeled_rows(sums, size, task, guess))
        overall = views.overall_views(sums, size, reference, task, guess)
        return cls(steps, reference, overall, keys, by_key, key_rows)

    def __getitem__(self, part: slice) -> Self:
        return replace(
            self,
            steps=self.steps[part],
            overall=self.overall[part],
            by_key=self.by_key[part],
            key_rows=self.key_rows[part],
        )

    def assess(self, tolerance: float, false_alarms: float, design_effect: float) -> Assessment:
        if not self.steps.rows.sum():
            return Assessment()
        classes = len(self.reference.sizes) - DECILE_VIEWS
        shares = np.array([*_SHARES.values(), *[_OF_CLASSES / max(classes, 1)] * classes])
        rule = Rule(tolerance, false_alarms * shares, design_effect)
        overall = Detector(self.steps, self.overall, self._baseline, rule)
        overall = overall.since_a_fresh_start(ALL)
        findings, doubted = _findings(overall, overall=True)
        strongest = int(np.argmax([finding.strength for finding in findings]))
        best = findings[strongest]
        alarm = self._alarm(self.overall[:, strongest], best, strongest)

        segments, doubted_segment = self._segment_findings(rule, false_alarms)
        doubted = doubted or doubted_segment
        for key, finding in enumerate(segments):
            if finding.strength > best.strength:
                best = finding
                alarm = self._alarm(self.by_key[:, key], finding, ALL)
                alarm = alarm and alarm.model_copy(update={"segment": self.keys[key]})
        watched = [
            SegmentEvidence(key=key, n=int(n), evidence=min(finding.strength, 1))
            for key, n, finding in zip(self.keys, self.key_rows.sum(axis=0), segments, strict=True)
            if n > 0
        ]
        level = overall.since[doubted.start if doubted else 0, ALL]
        others = level[views.OTHER_ROWS] / max(level[views.OTHER_ROWS] + level[views.ROWS], 1)
        return Assessment(
            rows=int(self.steps.rows.sum()),
            evidence=min(best.strength, 1),
            alarm=alarm,
            period_noise=overall.noise.estimate(ALL),
            segments=sorted(watched, key=lambda own: (-own.evidence, -own.n, own.key)),
            unlabeled_share=float(others) if doubted and not alarm else None,
        )

    @cached_property
    def _baseline(self) -> Baseline:
        fit = self.reference
        variances = (fit.information + np.abs(fit.residuals)) / fit.information**2
        # A fit without timestamps is taken to have gathered its rows as fast as production does.
        undated = fit.rows / max(self.steps.rows.sum() / len(self.steps.firsts), 1)
        periods = (
            len(fit.period_changes) + 1
            if len(fit.period_changes)
            else max(undated, _LEAST_FIT_PERIODS)
        )
        gaps = fit.residuals / fit.information
        return Baseline(gaps, variances, periods, fit.period_changes, fit.period_variances)

    def _segment_findings(
        self, rule: Rule, false_alarms: float
    ) -> tuple[list[Finding], Finding | None]:
        if not self.keys:
            return [], None
        first = int(
            self.steps.starts.searchsorted(self.steps.starts[-1] - SEGMENT_DAYS * clock.DAY)
        )
        count = len(self.keys)
        fit = self._baseline
        bands = np.array([self.reference.segment_bands.get(key, 0) for key in self.keys])
        variances = fit.variances[ALL] + (bands / 3) ** 2
        baseline = replace(fit, gaps=np.full(count, fit.gaps[ALL]), variances=variances)
        rule = replace(rule, budgets=np.full(count, false_alarms * _OF_SEGMENTS / count))
        detector = Detector(self.steps[first:], self.by_key[first:], baseline, rule)
        findings, doubted = _findings(detector, overall=False)
        whole = self.overall[first:, ALL].sum(axis=0)
        came_with_labels = not detector.since[0, :, views.OTHER_ROWS].any()
        if (
            came_with_labels
            and is_selective(whole, rule.design_effect)
            and not are_stood_for(whole)
        ):
            # Any of the unlabeled rows may belong to the segment that shows a gap.
            doubted = next((own for own in findings if own.strength >= 1), None)
            findings = [Finding()] * count
        findings = [replace(own, start=own.start + first) for own in findings]
        return findings, doubted and replace(doubted, start=doubted.start + first)

    def _alarm(self, totals: Floats, finding: Finding, view: int) -> Alarm | None:
        if finding.strength < 1:
            return None
        running = totals[finding.start :].cumsum(axis=0)
        since = running[-1]
        leans = running[:, views.RESIDUAL] * np.sign(finding.gap)
        shown = finding.start + int((leans >= leans[-1] / finding.strength).argmax())
        whole = self.overall[finding.start :, ALL].sum(axis=0) if view == TILT else since
        rates = ratio(whole[[views.PREDICTED, views.RESIDUAL]].cumsum(), whole[[views.WEIGHT]])
        return Alarm(
            rows=int(self.steps.rows[: shown + 1].sum()),
            view=view,
            too_low=finding.gap > 0,
            changed_at=int(self.steps.starts[finding.start]),
            at=int(self.steps.ends[shown]),
            n=int(since[views.ROWS]),
            mean_predicted=float(rates[0].clip(0, 1)),
            observed_rate=float(rates[1].clip(0, 1)),
            gap=finding.gap,
        )


def _findings(detector: Detector, *, overall: bool) -> tuple[list[Finding], Finding | None]:
    """Each view's; and one that would be an alarm, had the rows without a label been ignored."""
    plain = detector.findings()
    since = detector.since
    if not since[0, :, views.OTHER_ROWS].any():
        return plain, None
    odds = selection_odds(since, detector.rule.design_effect)
    if overall:  # a tenth of the scores is too narrow to show a slope
        odds[:, :, :DECILE_VIEWS] = odds[:, :, [ALL]]
    if overall and since.shape[1] > DECILE_VIEWS:  # any class's selection moves all the others
        widest = np.maximum(1 / odds[0], odds[1]).max(axis=1, keepdims=True)
        odds[0] = 1 / widest
        odds[1] = widest
    excused = explained_gaps(since, odds) * ~are_stood_for(since[:, [ALL]] if overall else since)
    if overall:
        excused[:, :, TILT] = excused[:, :, :DECILE_VIEWS][:, :, [ALL, BOTTOM, TOP]].max(
            axis=(0, 2)
        )
    strongest = max(plain, key=lambda finding: finding.strength)
    return detector.findings(excused), strongest if strongest.strength >= 1 else None


def design_effect_of(rows: Rows) -> float:
    """How much the rows' groups, or a row's several labels, inflate the variance of a sum."""
    cells = rows.as_cells(rows.served)
    if cells.group_codes is None or not len(cells):
        return 1.0
    predicted, happened = cells.task.event(cells.scores, cells.labels)
    residuals = happened - predicted
    residuals -= np.average(residuals, weights=cells.masses)
    alone = (cells.masses * cells.unit_weights * residuals**2).sum()
    together = (np.bincount(cells.group_codes, cells.masses * residuals) ** 2).sum()
    return round(max(float(together / max(alone, 1e-12)), 1), 6)
