"""The calibration detector. It keeps no state: the same totals always give the same answer.

For each view, it tests the gap over every stretch that ends now. A stretch is evidence if its gap
differs from the fit's and the earlier rows', and also lies beyond the tolerance.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from calibrant import clock
from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.stats.drift import views
from calibrant.stats.drift.period_noise import TAUS, Noise, differences, period_starts
from calibrant.stats.drift.views import INFORMATION, RESIDUAL, ratio

CLEARED = 0.5
"""The evidence under which an alert ends, so that hovering at the line is one alert."""

_LEAST_ROWS = 30
_LENGTHS = 40  # how many lengths of stretch, and signs, count as separate looks
_AHEAD = 4  # a young monitor spends its budget as if it were this many times its age
_TOLERANCE_SLACK = 0.5  # in z; the second test only has to hold for a gap at the tolerance
_RETURN = 14  # in z²
_RETURN_ERROR = 0.2  # in logits; a few calm days of a wild stream do not show that it is sound
_HIATUS = 90 * clock.DAY  # after this long without rows, an old gap has to show itself again
_SORTED = 4  # in z


@dataclass(frozen=True)
class Steps:
    """Stretches of time that follow each other, and none of which spans two days."""

    starts: Integers
    ends: Integers
    rows: Floats
    """The labeled rows of each."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, part: slice | Booleans) -> Self:
        return type(self)(self.starts[part], self.ends[part], self.rows[part])

    @cached_property
    def firsts(self) -> Integers:
        return period_starts(self.starts // clock.DAY, self.rows)

    @cached_property
    def periods(self) -> Integers:
        return self.firsts.searchsorted(np.arange(len(self)), "right") - 1


@dataclass(frozen=True)
class Baseline:
    """For each view, the gap that the fit left and its variance; and the level's period noise."""

    gaps: Floats
    variances: Floats
    periods: float
    changes: Floats
    change_variances: Floats

    def of_view(self, view: int) -> Self:
        own = slice(view, view + 1)
        return replace(self, gaps=self.gaps[own], variances=self.variances[own])


@dataclass(frozen=True)
class Rule:
    tolerance: float
    budgets: Floats
    """Each view's false alarms a year."""
    design_effect: float


@dataclass(frozen=True)
class Finding:
    """The stretch of one view that speaks most clearly for a change."""

    strength: float = 0
    """Its z² over that of an alarm."""
    start: int = 0
    gap: float = 0


@dataclass(frozen=True)
class Detector:
    steps: Steps
    totals: Floats
    """By step, view and column."""
    baseline: Baseline
    rule: Rule
    known_noise: Noise | None = field(default=None, repr=False)

    @cached_property
    def since(self) -> Floats:
        """The totals from each step on."""
        return _from_each(self.totals)

    @cached_property
    def noise(self) -> Noise:
        residuals, information = self._periods
        changes = differences(residuals, information, self._dispersion[0])
        fit = self.baseline.changes, self.baseline.change_variances
        return self.known_noise or Noise.learn(*changes, *fit)

    def findings(self, excused: Floats | None = None) -> list[Finding]:
        """One for each view. ``excused`` is the gap, down and up, that is no evidence."""
        strengths = self._strengths(excused)
        gaps = self._stretches.gaps
        found = []
        for view, start in enumerate(strengths.argmax(axis=0).tolist()):
            finding = Finding(float(strengths[start, view]), start, float(gaps[start, view]))
            if finding.strength >= CLEARED and (back := self._return(view, start)):
                own = None if excused is None else excused[:, :, view : view + 1]
                (finding,) = self._after(view, back).findings(own)
            found.append(finding)
        return found

    def since_a_fresh_start(self, view: int) -> "Detector":
        """Without the steps before a hiatus, if this view's gap did not outlast it.

        The other views are narrower, and would need far more rows to show the same.
        """
        if not self._follows_hiatus.any():
            return self
        strengths = self._strengths(None)[:, view]
        back = strengths.max() >= CLEARED and self._return(view, int(strengths.argmax()))
        start = int(strengths.argmax()) + 1
        if not back or not len(hiatus := np.flatnonzero(self._follows_hiatus[start:])):
            return self
        totals = self.totals.copy()
        totals[: start + hiatus[np.abs(start + hiatus - back).argmin()]] = 0
        return replace(self, totals=totals, known_noise=self.noise)

    @cached_property
    def _follows_hiatus(self) -> Booleans:
        return np.append(False, self.steps.starts[1:] - self.steps.ends[:-1] >= _HIATUS)

    def _after(self, view: int, step: int) -> "Detector":
        """One view, without the steps before this one."""
        totals = self.totals[:, view : view + 1].copy()
        totals[:step] = 0
        rule = replace(self.rule, budgets=self.rule.budgets[view : view + 1])
        return Detector(
            self.steps, totals, self.baseline.of_view(view), rule, self.noise.of_view(view)
        )

    @cached_property
    def _periods(self) -> Floats:
        return np.add.reduceat(self._terms, self.steps.firsts, axis=1)

    @cached_property
    def _terms(self) -> Floats:
        return np.array([self.totals[..., RESIDUAL], self.totals[..., INFORMATION]])

    @cached_property
    def _split(self) -> tuple[Floats, Floats]:
        """The residuals and information of each step's period: before the step, and from it on."""
        before = self._terms.cumsum(axis=1) - self._terms
        head = before - before[:, self.steps.firsts[self.steps.periods]]
        return head, self._periods[:, self.steps.periods] - head

    @cached_property
    def _dispersion(self) -> Floats:
        """How much weights and groups inflate the variance, from each step on."""
        weighted = ratio(self.since[..., views.WEIGHTED_SQUARES], self.since[..., views.SQUARES], 1)
        return np.maximum(weighted, 1e-9) * self.rule.design_effect

    @cached_property
    def _penalties(self) -> Floats:
        periods = self.steps.periods
        inside = np.arange(len(periods)) != self.steps.firsts[periods]
        return self.noise.penalties(periods, inside.astype(np.float64))

    @cached_property
    def _taus(self) -> Floats:
        return np.asarray(TAUS[self._penalties.argmin(axis=0)])

    def _weighted(self, terms: Floats) -> Floats:
        """However many rows a period has, its own noise caps its weight."""
        residuals = terms[0]
        information = terms[1].clip(0)
        share = 1 / (1 + self._taus[-1] ** 2 * information / self._dispersion[0])
        weight = share * information
        return np.array([share * residuals, weight, share * weight, weight**2])

    @cached_property
    def _stretches(self) -> "_Mean":
        whole = self._weighted(self._periods)
        later = whole[:, ::-1].cumsum(axis=1)[:, ::-1] - whole
        sums = later[:, self.steps.periods] + self._weighted(self._split[1])
        return _Mean.of(sums, self._dispersion)

    def _usual(self) -> "_Mean":
        """What the fit and the rows before each step say that the gap should be."""
        whole = self._weighted(self._periods)
        sums = (whole.cumsum(axis=1) - whole)[:, self.steps.periods] + self._weighted(
            self._split[0]
        )
        rows = _Mean.of(sums, self._dispersion[0])
        fit = self.baseline
        of_fit = fit.variances + self._taus**2 / fit.periods
        trust = (sums[1] > 1e-6) * of_fit / (of_fit + rows.variance(self._taus))
        return _Mean(
            trust * rows.gaps + (1 - trust) * fit.gaps,
            trust**2 * rows.sampling + (1 - trust) ** 2 * fit.variances,
            trust**2 * rows.shared + (1 - trust) ** 2 / fit.periods,
        )

    def _strengths(self, excused: Floats | None) -> Floats:
        stretch = self._stretches
        usual = self._usual()
        since = self.since
        rising = stretch.gaps > 0
        signs = np.sign(stretch.gaps)
        sizes = np.abs(stretch.gaps) - (0 if excused is None else np.where(rising, *excused[::-1]))
        skew = ratio(since[..., views.SKEW], since[..., INFORMATION])

        def z_squared(gaps: Floats, sampling: Floats, shared: Floats) -> Floats:
            """τ is profiled out, which allows for its own error, as Student's t does."""
            gaps = _without_skew(gaps.clip(0), skew * signs)
            variances = sampling + TAUS[:, None, None] ** 2 * shared
            return np.asarray((gaps**2 / variances + self._penalties).min(axis=0))

        changed = z_squared(
            sizes - signs * usual.gaps,
            stretch.sampling + usual.sampling,
            stretch.shared + usual.shared,
        )
        matters = z_squared(sizes - self.rule.tolerance, stretch.sampling, stretch.shared)
        z = self._thresholds()
        strengths = np.minimum(changed / z**2, matters / (z - _TOLERANCE_SLACK) ** 2)
        tested = (since[..., views.ROWS] >= _LEAST_ROWS) & (self.totals[..., views.ROWS] > 0)
        return np.where(tested & ~self._sorted()[:, None], strengths, 0)

    def _thresholds(self) -> Floats:
        """A short stretch is looked at more often, so each look gets less of the budget."""
        years = np.maximum(self.steps.ends[-1] - self.steps.starts, 1) / (365 * clock.DAY)
        rows = self.since[..., views.ROWS]
        looks = np.minimum(1 / years[:, None], _AHEAD * ratio(rows[0], rows, 1)).clip(1)
        return np.asarray(-ndtri((self.rule.budgets / (_LENGTHS * looks)).clip(1e-300, 0.05)))

    def _sorted(self) -> Booleans:
        """Steps inside a period whose early rows make up for its late ones, as in a sorted file."""
        head, tail = (
            part[0] / np.sqrt(self._dispersion[0] * part[1].clip(1)) for part in self._split
        )
        whole = self._periods[0, self.steps.periods]
        cancels = np.abs(whole) < np.abs(self._split[1][0]) / 4
        signs = ((np.minimum(abs(head), abs(tail)) > _SORTED) & cancels).any(axis=1)
        inside = np.logical_or.reduceat(signs, self.steps.firsts)[self.steps.periods]
        inside[self.steps.firsts] = False
        return np.asarray(inside)

    def _return(self, view: int, start: int) -> int:
        """The step from which the gap that began at ``start`` is clearly gone, or 0."""
        since = self.since[:, view]
        stretch = self._stretches
        before = since[start] - since
        was = ratio(before[:, RESIDUAL], before[:, INFORMATION])
        sign = np.sign(stretch.gaps[start, view])
        variances = stretch.variance(self._taus)[:, view]
        sound = self.rule.tolerance + max(sign * self.baseline.gaps[view], 0)
        was = sign * was
        now = sign * stretch.gaps[:, view]
        gains = ((was - now).clip(0) ** 2 - (now - sound).clip(0) ** 2) / variances
        errors = np.sqrt(variances)
        possible = (np.abs(now) < sound + 2 * errors) & (errors < _RETURN_ERROR)
        possible &= (was > sound) & ~self._sorted()
        possible &= (np.arange(len(since)) > start) & (since[:, views.ROWS] >= _LEAST_ROWS)
        possible &= before[:, views.ROWS] > 0
        needed = np.where(self._follows_hiatus, 1, _RETURN)
        # The stretch that has gained most against the gap begins where the gap ended.
        lead = np.where(possible & (gains >= needed), before[:, RESIDUAL] * sign * was, -np.inf)
        return int(lead.argmax())


@dataclass(frozen=True)
class _Mean:
    """A weighted mean of periods' gaps, whose variance is ``sampling`` + τ² ``shared``."""

    gaps: Floats
    sampling: Floats
    shared: Floats

    @classmethod
    def of(cls, sums: Floats, dispersion: Floats) -> Self:
        weight = np.maximum(sums[1], 1e-9)
        sampling = np.maximum(dispersion * sums[2] / weight**2, 1e-18)
        return cls(sums[0] / weight, sampling, sums[3].clip(0) / weight**2)

    def variance(self, taus: Floats) -> Floats:
        return self.sampling + taus**2 * self.shared


def _from_each(totals: Floats) -> Floats:
    return totals[::-1].cumsum(axis=0)[::-1]


def _without_skew(gaps: Floats, skew: Floats) -> Floats:
    """Rare events come in excess more easily than a normal curve says: Poisson's deviance."""
    excess = np.maximum(gaps * skew, 1e-4)
    return np.asarray(gaps * np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess)
