"""From a stream's totals to its evidence and its alarm, overall and for each segment."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.maps.reference import ALL, BOTTOM, DECILE_VIEWS, TILT, TOP
from calibrant.monitoring import views
from calibrant.monitoring.detector import CLEARED, FADED, Baseline, Detector, Finding, Sensitivity
from calibrant.monitoring.period_noise import FitNoise
from calibrant.monitoring.stream import Layout, Stream
from calibrant.monitoring.unlabeled import (
    explained_gaps,
    is_selective,
    selection_odds,
    weights_cover_unlabeled_rows,
)
from calibrant.numerics.arrays import Floats, Parameters
from calibrant.rows.container import Observed
from calibrant.rows.space import Space
from calibrant.rows.tasks import Multiclass
from calibrant.schemas.monitoring import Change, Direction, Region
from calibrant.text.alarms import headline
from calibrant.text.rates import percents

SEGMENT_DAYS = 120
"""How far back segments are watched."""
# Shares of the false-alarm budget. Classes divide theirs, and so do segments.
_SHARES = {ALL: 0.3, TILT: 0.3, BOTTOM: 0.075, TOP: 0.075}
_OF_CLASSES = 0.15
_OF_SEGMENTS = 0.1
_LEAST_FIT_PERIODS = 5
_REGIONS: dict[int, Region] = {BOTTOM: "bottom", TOP: "top"}


class Alarm(Parameters):
    rows: int
    """How many rows the stream had when it first showed."""
    view: int
    changed_at: int
    at: int
    """The time by which the rows since the change first showed it."""
    n: int
    mean_predicted: float
    observed_rate: float
    gap: float
    """The view's gap since the change, in logits. Above 0, the probabilities were too low."""
    segment: str | None = None
    provisional: bool = False

    def change(self, space: Space, classifier: str | None = None) -> Change:
        """Describe the alarm in the codes and figures of the API."""
        one_class = self.view >= DECILE_VIEWS
        direction: Direction
        if self.view == TILT or (isinstance(space.task, Multiclass) and not one_class):
            direction = "underconfident" if self.gap > 0 else "overconfident"
        else:
            direction = "underpredicts" if self.gap > 0 else "overpredicts"
        return Change(
            changed_at=clock.to_datetime(self.changed_at),
            direction=direction,
            region=_REGIONS.get(self.view, "all"),
            segment=self.segment,
            classifier=classifier,
            alarm_at=clock.to_datetime(self.at),
            class_=space.classes[self.view - DECILE_VIEWS] if one_class else None,
            n=self.n,
            mean_predicted=self.mean_predicted,
            observed_rate=self.observed_rate,
            provisional=self.provisional,
        )

    def sentence(self, change: Change) -> str:
        predicted, observed = percents(self.mean_predicted, self.observed_rate)
        size = f"it predicted {predicted} and {observed} came true"
        if self.provisional:
            size = f"it predicted {predicted}, and the labels so far point to {observed}"
        if self.view == TILT:
            fault = "mild" if self.gap > 0 else "extreme"
            size = (
                f"its probabilities were about {abs(self.gap):.2f} logits too {fault} at both ends"
            )
        return f"{headline(change)}: over {self.n:,} rows {size}."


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

    @property
    def alarmed_at(self) -> int | None:
        return self.alarm.at if self.alarm else None

    def in_doubt(self) -> Self:
        """A copy without evidence or an alarm, for labels that are not a fair sample."""
        segments = [segment.model_copy(update={"evidence": 0.0}) for segment in self.segments]
        segments.sort(key=lambda segment: (-segment.n, segment.key))
        return self.model_copy(update={"alarm": None, "evidence": 0.0, "segments": segments})


@dataclass(frozen=True)
class Assessor:
    """Runs the detector on one stream, and divides the budget among its views."""

    stream: Stream
    layout: Layout
    tolerance: float
    false_alarms: float
    design_effect: float = 1
    spans_fits: bool = False
    alarmed_at: int | None = None
    """When the open alarm first showed. It stands until the evidence has clearly fallen."""

    def assess(self) -> Assessment:
        """Test every view and segment, and raise the alarm of the strongest."""
        stream = self.stream
        if not stream.steps.rows.sum():
            return Assessment()
        classes = len(self.layout.reference.sizes) - DECILE_VIEWS
        shares = np.array([*_SHARES.values(), *[_OF_CLASSES / max(classes, 1)] * classes])
        overall = Detector(stream.steps, stream.overall, self._baseline, self._sensitivity(shares))
        findings, doubted = _findings(overall, overall=True)
        view = int(np.argmax([finding.strength for finding in findings]))
        best = findings[view]
        alarm = self._alarm(stream.overall[:, view], best, view)

        by_key, doubted_key = self._findings_by_key()
        for key, finding in enumerate(by_key):
            if finding.strength > best.strength:
                best = finding
                alarm = self._alarm(stream.by_key[:, key], finding, ALL, self.layout.keys[key])
        segments = [
            SegmentEvidence(key=key, n=round(n), evidence=min(finding.strength, 1))
            for key, n, finding in zip(
                self.layout.keys, stream.key_rows.sum(0), by_key, strict=True
            )
            if n > 0.5
        ]

        unlabeled_share = None
        if (doubted := doubted or doubted_key) and not alarm:
            level = overall.since[doubted.start, ALL]
            unlabeled = level[views.OTHER_ROWS]
            unlabeled_share = float(unlabeled / max(unlabeled + level[views.ROWS], 1))
        noise = overall.noise
        return Assessment(
            rows=round(stream.steps.rows.sum()),
            evidence=1 if alarm else best.strength,
            alarm=alarm,
            period_noise=float(noise.day_to_day[ALL]) if noise.is_known else None,
            segments=sorted(segments, key=lambda one: (-one.evidence, -one.n, one.key)),
            unlabeled_share=unlabeled_share,
        )

    def assess_level(self, excused: Floats) -> tuple[float, Alarm | None]:
        """The evidence and the provisional alarm of a stream that ends in young rows.

        ``excused`` is the gap from each step on that an error in the label delays could explain.
        Only the level is tested, because delays may depend on the score or the segment.
        """
        stream = self.stream
        sensitivity = self._sensitivity(np.array([_SHARES[ALL]]))
        totals = stream.overall[:, [ALL]]
        detector = Detector(stream.steps, totals, self._baseline.of_view(ALL), sensitivity)
        (finding,) = detector.findings(np.array([excused, excused])[..., None])
        alarm = self._alarm(totals[:, 0], finding, ALL)
        return finding.strength, alarm and alarm.model_copy(update={"provisional": True})

    def _sensitivity(self, shares: Floats) -> Sensitivity:
        return Sensitivity(self.tolerance, self.false_alarms * shares, self.design_effect)

    @cached_property
    def _baseline(self) -> Baseline:
        """Each view's gap in the fit's own rows, against which a change is measured."""
        fit = self.layout.reference
        steps = self.stream.steps
        periods: float = len(fit.period_changes) + 1
        if not len(fit.period_changes):
            # A fit without timestamps is taken to have gathered its rows as production does.
            periods = max(
                fit.rows / max(steps.rows.sum() / len(steps.firsts), 1), _LEAST_FIT_PERIODS
            )
        return Baseline(
            gaps=fit.residuals / fit.information,
            variances=(fit.information + np.abs(fit.residuals)) / fit.information**2,
            periods=periods,
            noise=_fit_noise(fit.period_changes.tobytes(), fit.period_variances.tobytes()),
            spans_fits=self.spans_fits,
        )

    def _findings_by_key(self) -> tuple[list[Finding], Finding | None]:
        """Test each segment and label, as `_findings` does the overall views."""
        keys = self.layout.keys
        if not keys:
            return [], None
        starts = self.stream.steps.starts
        first = int(starts.searchsorted(starts[-1] - SEGMENT_DAYS * clock.DAY))
        stream = self.stream[first:]
        fit = self._baseline
        bands = np.array([self.layout.reference.segment_bands.get(key, 0) for key in keys])
        baseline = replace(
            fit,
            gaps=np.full(len(keys), fit.gaps[ALL]),
            variances=fit.variances[ALL] + (bands / 3) ** 2,
        )
        sensitivity = self._sensitivity(np.full(len(keys), _OF_SEGMENTS / len(keys)))
        detector = Detector(stream.steps, stream.by_key, baseline, sensitivity)
        findings, doubted = _findings(detector, overall=False)
        whole = stream.overall[:, ALL].sum(axis=0)
        came_with_labels = not detector.since[0, :, views.OTHER_ROWS].any()
        if (
            came_with_labels
            and is_selective(whole, self.design_effect)
            and not weights_cover_unlabeled_rows(whole)
        ):
            # Any of the unlabeled rows may belong to the segment that shows a gap.
            doubted = next((finding for finding in findings if finding.strength >= 1), None)
            findings = [Finding()] * len(keys)
        findings = [replace(finding, start=finding.start + first) for finding in findings]
        return findings, doubted and replace(doubted, start=doubted.start + first)

    def _alarm(
        self, totals: Floats, finding: Finding, view: int, segment: str | None = None
    ) -> Alarm | None:
        """Turn a finding into an alarm with its dates and rates, if it is strong enough."""
        steps = self.stream.steps
        needed = 1.0
        if self.alarmed_at is not None:
            needed = FADED if steps.starts[finding.start] <= self.alarmed_at else CLEARED
        if finding.strength < needed:
            return None
        running = totals[finding.start :].cumsum(axis=0)
        since = running[-1]
        residuals = running[:, views.RESIDUAL] * np.sign(finding.gap)
        has_shown = residuals >= residuals[-1] / max(finding.strength, 1)
        shown = finding.start + int(has_shown.argmax())
        level = self.stream.overall[finding.start :, ALL].sum(axis=0) if view == TILT else since
        predicted = level[views.PREDICTED] / max(level[views.WEIGHT], 1e-9)
        observed = predicted + level[views.RESIDUAL] / max(level[views.WEIGHT], 1e-9)
        return Alarm(
            rows=round(steps.rows[: shown + 1].sum()),
            view=view,
            changed_at=int(steps.starts[finding.start]),
            at=int(steps.ends[shown]),
            n=round(since[views.ROWS]),
            mean_predicted=float(np.clip(predicted, 0, 1)),
            observed_rate=float(np.clip(observed, 0, 1)),
            gap=finding.gap,
            segment=segment,
        )


@lru_cache(maxsize=64)
def _fit_noise(changes: bytes, variances: bytes) -> FitNoise:
    return FitNoise.of(np.frombuffer(changes), np.frombuffer(variances))


def _findings(detector: Detector, *, overall: bool) -> tuple[list[Finding], Finding | None]:
    """Test each view, excusing the gaps that unlabeled rows could explain.

    Also returns the finding that would have raised an alarm without that excuse, if any.
    """
    leader = ALL if overall else None
    plain = detector.findings(leader=leader)
    since = detector.since
    if not since[0, :, views.OTHER_ROWS].any():
        return plain, None
    odds = selection_odds(since, detector.sensitivity.design_effect)
    if overall:  # a tenth of the scores is too narrow to show a slope
        odds[:, :, :DECILE_VIEWS] = odds[:, :, [ALL]]
    if overall and since.shape[1] > DECILE_VIEWS:  # any class's selection moves all the others
        widest = np.maximum(1 / odds[0], odds[1]).max(axis=1, keepdims=True)
        odds[0] = 1 / widest
        odds[1] = widest
    are_covered = weights_cover_unlabeled_rows(since[:, [ALL]] if overall else since)
    excused = explained_gaps(since, odds) * ~are_covered
    if overall:
        excused[:, :, TILT] = excused[:, :, [ALL, BOTTOM, TOP]].max(axis=(0, 2))
    strongest = max(plain, key=lambda finding: finding.strength)
    return detector.findings(excused, leader), strongest if strongest.strength >= 1 else None


def design_effect_of(rows: Observed) -> float:
    """How much the rows' groups, or a row's several labels, inflate the variance of a sum."""
    if not len(rows) or (rows.groups is None and not rows.space.multilabel):
        return 1.0
    cells = rows.as_cells(rows.served)
    if cells.group_codes is None or not len(cells):
        return 1.0
    predicted, happened = cells.task.event(cells.scores, cells.labels)
    residuals = happened - predicted
    residuals -= np.average(residuals, weights=cells.masses)
    alone = (cells.masses * cells.unit_weights * residuals**2).sum()
    together = (np.bincount(cells.group_codes, cells.masses * residuals) ** 2).sum()
    return round(max(float(together / max(alone, 1e-12)), 1), 6)
