"""The calibration detector: a generalized likelihood ratio test for a lasting change of the gap.

The gap of a set of rows is Σ (y - p) / Σ p (1 - p): about the shift, in logits, that would make
their probabilities right. For each view, the detector looks at every stretch of time that ends
now, and asks two questions of its gap. Does it differ from the gap of the fit and of the earlier
rows? And does it lie beyond the tolerance? An alarm needs a clear yes to both.

The detector keeps no state, so the same totals always give the same answer. For the method, see
Lai (1995), "Sequential changepoint detection in quality control and dynamical systems".
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from calibrant import clock
from calibrant.monitoring import views
from calibrant.monitoring.period_noise import TAUS, FitNoise, Noise
from calibrant.monitoring.stream import Steps
from calibrant.monitoring.views import INFORMATION, RESIDUAL, ratio
from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.stats.periods import differences

CLEARED = 0.5
"""Evidence that chance alone seldom reaches. It keeps an open alarm open."""
FADED = 0.25
"""Evidence for the very change that raised an alarm keeps it open down to here."""
_LEAST_ROWS = 30
_LENGTHS = 40  # how many lengths of stretch, and signs, count as separate looks
_AHEAD = 4  # a young monitor spends its budget as if it were this many times its age
_TOLERANCE_SLACK = 0.5  # in z; the second test only has to hold for a gap at the tolerance
_RETURN = 14  # in z²: the evidence that a gap has ended
_RETURN_ERROR = 0.2  # in logits; a few calm days of a wild stream do not show that it is sound
_HIATUS = 90 * clock.DAY  # after this long without rows, an old gap has to show itself again
_SORTED = 4  # in z


@dataclass(frozen=True)
class Baseline:
    """For each view, the gap that the fit left."""

    gaps: Floats
    variances: Floats
    periods: float
    """How many periods the fit's rows came from."""
    noise: FitNoise
    spans_fits: bool = False
    """Whether the earlier rows had another fit, and so say nothing of this one's own error."""

    def of_view(self, view: int) -> Self:
        return replace(self, gaps=self.gaps[[view]], variances=self.variances[[view]])


@dataclass(frozen=True)
class Sensitivity:
    tolerance: float
    budgets: Floats
    """Each view's false alarms a year."""
    design_effect: float = 1


@dataclass(frozen=True)
class Finding:
    """The stretch of one view that speaks most clearly for a change."""

    strength: float = 0
    """Its z² over that of an alarm."""
    start: int = 0
    gap: float = 0


class _Mean(NamedTuple):
    """A weighted mean of periods' gaps, whose variance is ``sampling`` + τ² ``shared``."""

    gaps: Floats
    sampling: Floats
    shared: Floats

    def variance(self, taus: Floats) -> Floats:
        return self.sampling + taus**2 * self.shared

    def at(self, starts: Integers) -> "_Mean":
        columns = np.arange(starts.shape[1])
        return _Mean(*(part[starts, columns] for part in self))


@dataclass(frozen=True)
class Detector:
    """Finds, for each view, the stretch with the most evidence of a change.

    Here a day of calibrated rows is followed by three on which 60% came true, for a predicted 50%:

    >>> day = np.arange(4) * clock.DAY
    >>> steps = Steps(day, day + clock.DAY - 1, np.full(4, 1000.0))
    >>> totals = np.zeros((4, 1, views.COLUMNS))
    >>> totals[..., [views.ROWS, INFORMATION]] = 1000, 250
    >>> totals[1:, 0, RESIDUAL] = 100
    >>> fit = Baseline(np.zeros(1), np.full(1, 0.001), 5, FitNoise.of(np.empty(0), np.empty(0)))
    >>> (finding,) = Detector(steps, totals, fit, Sensitivity(0.1, np.full(1, 0.05))).findings()
    >>> finding.start, round(finding.gap, 2), finding.strength > 1
    (1, 0.4, True)
    """

    steps: Steps
    totals: Floats
    """By step, view and column."""
    baseline: Baseline
    sensitivity: Sensitivity
    known_noise: Noise | None = field(default=None, repr=False)

    @cached_property
    def since(self) -> Floats:
        """The totals from each step on."""
        return self.totals[::-1].cumsum(axis=0)[::-1]

    @cached_property
    def noise(self) -> Noise:
        if self.known_noise:
            return self.known_noise
        residuals, information = self._by_period
        changes, variances = differences(residuals, information, self._dispersion[0])
        return Noise.learn(changes, variances, self.baseline.noise)

    def findings(self, excused: Floats | None = None, leader: int | None = None) -> list[Finding]:
        """Test each view (all rows, a tail, a class or a segment) for drift that is still going on.

        Each finding is the stretch of time, ending now, with the most evidence. Drift that has
        clearly stopped is not reported. ``excused`` is the calibration error, downward and upward,
        that missing labels could explain. ``leader`` is the view of all rows. Once its drift has
        stopped, every view drops the earlier rows: the others hold fewer rows, and would take far
        longer to show that.
        """
        findings = self._strongest(excused)
        if leader is not None:
            # A narrower view can still show a change that has faded from the leader's own evidence.
            change = findings[leader]
            if change.strength < FADED:
                change = max(findings, key=lambda finding: finding.strength)
            if end := self._end_of(leader, change):
                totals = self.totals.copy()
                totals[:end] = 0
                afresh = replace(self, totals=totals, known_noise=self.noise)
                return afresh.findings(excused, leader)
        for view, finding in enumerate(findings):
            if view != leader and (end := self._end_of(view, finding)):
                of_view = None if excused is None else excused[..., [view]]
                (findings[view],) = self._after(view, end).findings(of_view)
        return findings

    def _strongest(self, excused: Floats | None) -> list[Finding]:
        """Test every stretch that ends now, and keep each view's most significant one."""
        stretch = self._stretches
        earlier = self._earlier
        usual = self._usual(earlier)
        signs = np.sign(stretch.gaps)
        sizes = np.abs(stretch.gaps)
        if excused is not None:
            sizes = sizes - np.where(signs > 0, excused[1], excused[0])
        skew = signs * ratio(self.since[..., views.SKEW], self.since[..., INFORMATION])
        z = self._critical_values()
        is_tested = (self.since[..., views.ROWS] >= _LEAST_ROWS) & (
            self.totals[..., views.ROWS] > 0
        )
        is_tested &= ~self._sorted[:, None]
        changed = _Mean(
            _without_skew(sizes - signs * usual.gaps, skew) * is_tested,
            stretch.sampling + usual.sampling,
            stretch.shared + usual.shared,
        )
        beyond = _without_skew(sizes - self.sensitivity.tolerance, skew)
        matters = _Mean(beyond, stretch.sampling, stretch.shared)
        tests = (changed, z**2), (matters, (z - _TOLERANCE_SLACK) ** 2)

        # The likeliest start if τ is small, and if it is large. Only these are tested in full.
        guesses = np.array([self._tau / 2, self._tau + 0.1])[:, None]
        rough = np.minimum(*(test.gaps**2 / (test.variance(guesses) * z2) for test, z2 in tests))
        starts = rough.argmax(axis=1)
        columns = np.arange(starts.shape[1])

        # τ is profiled out, which allows for its own error, as Student's t does.
        taus = TAUS[:, None, None]
        penalties = self._penalties(starts, earlier.at(starts))
        strengths = np.minimum(
            *(
                (test.gaps[starts, columns] ** 2 / test.at(starts).variance(taus) + penalties).min(
                    0
                )
                / z2[starts, columns]
                for test, z2 in tests
            )
        )
        starts = starts[strengths.argmax(axis=0), columns]
        gaps = stretch.gaps[starts, columns]
        return list(map(Finding, strengths.max(axis=0).tolist(), starts.tolist(), gaps.tolist()))

    def _penalties(self, starts: Integers, earlier: _Mean) -> Floats:
        """By τ, start and view: twice the log likelihood by which each τ trails the best one."""
        periods = self.steps.periods[starts]
        costs = self.noise.costs(periods, starts != self.steps.firsts[periods])
        # On a model's first days, how well the earlier rows agree with the fit says most about τ.
        fit = self.baseline
        taus = TAUS[:, None, None]
        spread = earlier.variance(taus) + fit.variances + taus**2 / fit.periods
        agreement = np.log(spread) + (earlier.gaps - fit.gaps) ** 2 / spread
        costs = costs + np.where((starts > 0) & (periods < 2), agreement, 0)
        costs += self._head_costs(starts)
        return np.asarray(costs - costs.min(axis=0))

    def _head_costs(self, starts: Integers) -> Floats:
        """-2 log likelihood of each τ, from the rows of a period that came before its change.

        They can still be compared with the period before.
        """
        columns = np.arange(starts.shape[1])
        periods = self.steps.periods[starts]
        sides = self._heads[:, starts, columns], self._by_period[:, periods - 1, columns]
        residuals, information = np.moveaxis(np.array(sides), 1, 0)
        is_known = (periods > 0) & (information > self._dispersion[0]).all(axis=0)
        information = np.where(is_known, information, 1)
        spread = (self._dispersion[0] / information).sum(axis=0) + 2 * TAUS[:, None, None] ** 2
        change = np.subtract(*(residuals / information))
        return np.asarray(is_known * (np.log(spread) + change**2 / spread))

    def _critical_values(self) -> Floats:
        """The z at which each stretch raises an alarm.

        A short stretch is looked at more often, so each look gets less of the budget.
        """
        years = np.maximum(self.steps.ends[-1] - self.steps.starts, 1) / (365 * clock.DAY)
        rows = self.since[..., views.ROWS]
        looks = np.minimum(1 / years[:, None], _AHEAD * ratio(rows[0], rows, 1)).clip(1)
        chances = self.sensitivity.budgets / (_LENGTHS * looks)
        return np.asarray(-ndtri(chances.clip(1e-300, 0.05)))

    @cached_property
    def _tau(self) -> Floats:
        return self.noise.day_to_day

    @cached_property
    def _dispersion(self) -> Floats:
        """How much weights and groups inflate the variance, from each step on."""
        weighted = ratio(self.since[..., views.WEIGHTED_SQUARES], self.since[..., views.SQUARES], 1)
        return np.maximum(weighted, 1e-9) * self.sensitivity.design_effect

    @cached_property
    def _by_step(self) -> Floats:
        """The residuals and the information."""
        return np.array([self.totals[..., RESIDUAL], self.totals[..., INFORMATION]])

    @cached_property
    def _by_period(self) -> Floats:
        return np.add.reduceat(self._by_step, self.steps.firsts, axis=1)

    @cached_property
    def _heads(self) -> Floats:
        """Of each step's period, the part before the step."""
        before = self._by_step.cumsum(axis=1) - self._by_step
        return np.asarray(before - before[:, self.steps.firsts[self.steps.periods]])

    @cached_property
    def _tails(self) -> Floats:
        """Of each step's period, the part from the step on."""
        return np.asarray(self._by_period[:, self.steps.periods] - self._heads)

    def _weighted(self, terms: Floats) -> Floats:
        """The sums for a precision-weighted mean of periods. τ caps a large period's weight."""
        residuals, information = terms[0], terms[1].clip(0)
        share = 1 / (1 + self._tau**2 * information / self._dispersion[0])
        weight = share * information
        return np.array([share * residuals, weight, share * weight, weight**2])

    @cached_property
    def _periods_before(self) -> Floats:
        """The weighted sums of the periods before each, and last those of all."""
        weighted = self._weighted(self._by_period)
        return np.concatenate([0 * weighted[:, :1], weighted.cumsum(axis=1)], axis=1)

    @cached_property
    def _stretches(self) -> _Mean:
        """The gap from each step on."""
        later = self._periods_before[:, -1:] - self._periods_before[:, self.steps.periods + 1]
        return _mean(later + self._weighted(self._tails), self._dispersion)

    @cached_property
    def _earlier(self) -> _Mean:
        """The gap before each step."""
        sums = self._periods_before[:, self.steps.periods] + self._weighted(self._heads)
        return _mean(sums, self._dispersion[0])

    def _usual(self, earlier: _Mean) -> _Mean:
        """Estimate the gap without a change, from the fit and the earlier rows by precision."""
        fit = self.baseline
        of_fit = fit.variances + self._tau**2 / fit.periods
        sampling = earlier.sampling + fit.spans_fits * 2 * fit.variances
        trust = of_fit / (of_fit + sampling + self._tau**2 * earlier.shared)
        return _Mean(
            gaps=trust * earlier.gaps + (1 - trust) * fit.gaps,
            sampling=trust**2 * sampling + (1 - trust) ** 2 * fit.variances,
            shared=trust**2 * earlier.shared + (1 - trust) ** 2 / fit.periods,
        )

    @cached_property
    def _sorted(self) -> Booleans:
        """Steps inside a period whose early rows make up for its late ones.

        That happens where a sorted file is posted in several requests. The period counts whole.
        """
        head, tail = (
            np.abs(residuals) / np.sqrt(self._dispersion[0] * information.clip(1))
            for residuals, information in (self._heads, self._tails)
        )
        cancels = np.abs(self._by_period[0, self.steps.periods]) < np.abs(self._tails[0]) / 4
        matters = np.abs(self._heads[0]) > self.sensitivity.tolerance * self._heads[1]
        shows = ((np.minimum(head, tail) > _SORTED) & cancels & matters).any(axis=1)
        inside = np.logical_or.reduceat(shows, self.steps.firsts)[self.steps.periods]
        inside[self.steps.firsts] = False
        return np.asarray(inside)

    @cached_property
    def _follows_hiatus(self) -> Booleans:
        return np.append(False, self.steps.starts[1:] - self.steps.ends[:-1] >= _HIATUS)

    def _end_of(self, view: int, finding: Finding) -> int:
        """The step from which the finding's gap is clearly gone, or 0."""
        if finding.strength < FADED:
            return 0
        start = finding.start
        since = self.since[:, view]
        during = since[start] - since
        sign = np.sign(self._stretches.gaps[start, view])
        was = sign * ratio(during[:, RESIDUAL], during[:, INFORMATION])
        now = sign * self._stretches.gaps[:, view]
        variances = self._stretches.variance(self._tau)[:, view]
        errors = np.sqrt(variances)
        sound = self.sensitivity.tolerance + max(sign * self.baseline.gaps[view], 0)
        # The log likelihood ratio, doubled, of "the gap is gone" over "it is as it was".
        gains = ((was - now).clip(0) ** 2 - (now - sound).clip(0) ** 2) / variances
        has_ended = gains >= np.where(self._follows_hiatus, 1, _RETURN)
        has_ended &= (np.abs(now) < sound + 2 * errors) & (errors < _RETURN_ERROR) & (was > sound)
        has_ended &= (since[:, views.ROWS] >= _LEAST_ROWS) & (during[:, views.ROWS] > 0.5)
        # The stretch with the most evidence for the gap ends where the gap did.
        evidence = during[:, RESIDUAL] * sign * was
        return int(np.where(has_ended & ~self._sorted, evidence, -np.inf).argmax())

    def _after(self, view: int, step: int) -> "Detector":
        """A detector for one view, with the rows before this step left out."""
        totals = self.totals[:, [view]]
        totals[:step] = 0
        sensitivity = replace(self.sensitivity, budgets=self.sensitivity.budgets[[view]])
        baseline = self.baseline.of_view(view)
        return Detector(self.steps, totals, baseline, sensitivity, self.noise.of_view(view))


def _mean(sums: Floats, dispersion: Floats) -> _Mean:
    """Turn the sums of `Detector._weighted` into a mean gap and the parts of its variance."""
    residuals, weights, sampling, squared_weights = sums
    has_rows = weights > 1e-6
    weights = np.where(has_rows, weights, 1)
    sampling = np.where(has_rows, (dispersion * sampling / weights**2).clip(1e-18), 1e9)
    return _Mean(residuals / weights, sampling, squared_weights.clip(0) / weights**2)


def _without_skew(gaps: Floats, skew: Floats) -> Floats:
    """Shrink gaps by Poisson's deviance, since rare events exceed a normal curve's tail."""
    gaps = gaps.clip(0)
    excess = np.maximum(gaps * skew, 1e-4)
    return np.asarray(gaps * np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess)
