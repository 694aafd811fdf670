"""When only a sample is labeled: each label's weight, and the rate over all predictions.

The rate is the mean probability of all rows plus the labeled rows' weighted mean residual
(prediction-powered inference, Angelopoulos et al. 2023). It holds however wrong the map is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc, xlogy

from calibrant.monitoring.sums import EDGES, WP, WW, N, Outcome, Sums, Table, W
from calibrant.numerics.arrays import Booleans, Floats, Integers, run_starts
from calibrant.numerics.links import logit
from calibrant.rows.tasks import Task
from calibrant.stats.proportions import wilson

_BINS = len(EDGES) + 1
_LABELS_A_STRATUM = 5
_LEAST_GAIN = 4.0  # in log likelihood
_NEIGHBORS = 5
_MISSED_LABELS = 12  # by chance, a run lacks that many of its due once in 500 times
_UNEVEN = 1.1
_ALPHA = 1e-4


@dataclass(frozen=True)
class Sampling:
    """Which share of the rows is labeled, from sums by the bin of the served probability."""

    negative: Floats
    positive: Floats
    unlabeled: Floats

    @classmethod
    def of(cls, sums: Sums, task: Task, guess: int | None) -> Self:
        return cls(*by_outcome(sums, 0 * sums.places, 1, task, guess)[:, 0])

    @cached_property
    def _labeled(self) -> Floats:
        return self.negative + self.positive

    @cached_property
    def weights_are_the_labels(self) -> bool:
        """Whether every prediction was recorded, and weights came later with a sample's labels.

        The weights then represent rows that are stored too, which must not count twice.
        """
        labeled = self._labeled.sum(axis=0)
        others = self.unlabeled.sum(axis=0)
        others_are_plain = others[N] and np.allclose(others[[W, WW]], others[N])
        stood_for = labeled[W] - labeled[N]
        return bool(others_are_plain and 0 < stood_for < 3 * others[N])

    @cached_property
    def traffic(self) -> Floats:
        """The sums of all predictions, labeled or not."""
        return (
            self.as_single_rows(self.negative) + self.as_single_rows(self.positive) + self.unlabeled
        )

    def as_single_rows(self, labeled: Floats) -> Floats:
        """Remove the weights that only represent other stored rows from labeled rows' sums."""
        if not self.weights_are_the_labels:
            return labeled
        single = labeled * (labeled[:, N] / np.maximum(labeled[:, W], 1e-300))[:, None]
        single[:, [N, WW]] = labeled[:, [N]]
        return single

    @cached_property
    def blind(self) -> Booleans:
        """Mark the runs of bins that have no label, though chance would have brought some."""
        held = np.flatnonzero(self.traffic[:, N])
        rows = self.traffic[held, N]
        labels = self._labeled[held, N] * (self._labeled[held, W] > 0)
        firsts = run_starts(labels > 0)
        blind = np.zeros(_BINS, bool)
        for first, end in zip(firsts, [*firsts[1:], len(held)], strict=True):
            if not labels[first]:
                sides = np.arange(first)[::-1], np.arange(end, len(held))
                shares = [_nearby_share(rows[side], labels[side]) for side in sides if len(side)]
                blind[held[first:end]] = (
                    rows[first:end].sum() * min(shares, default=1) > _MISSED_LABELS
                )
        return blind

    @cached_property
    def _strata(self) -> Integers:
        """Number the runs of bins in which about the same share is labeled."""
        labels = self._labeled[:, N] * (self._labeled[:, W] > 0)
        cuts = _changes(labels, self.traffic[:, N] * ~self.blind)
        return np.searchsorted(cuts, np.arange(_BINS), "right")

    @cached_property
    def factors(self) -> Floats:
        """For each bin, the factor that makes a labeled row's weight represent the traffic."""
        seen = self.traffic[:, W] * ~self.blind
        labeled = self._labeled[:, W]
        if self.weights_are_the_labels:
            return np.full(_BINS, seen.sum() / labeled.sum())
        stood_for, weights = (np.bincount(self._strata, part) for part in (seen, labeled))
        return np.asarray(stood_for / np.maximum(weights, 1e-300))[self._strata]

    @property
    def blind_share(self) -> float:
        """The share of the traffic that is in ranges of scores with no labels at all."""
        return float(self.traffic[self.blind, W].sum() / self.traffic[:, W].sum())

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the labeled rows, with their own weights, are spread unlike the traffic."""
        return self._is_partly_labeled and (self.blind_share > 0.02 or self.needs_weights)

    @property
    def _is_partly_labeled(self) -> bool:
        return bool(self._labeled[:, W].any() and self.unlabeled[:, W].any())

    @cached_property
    def needs_weights(self) -> bool:
        """Whether the labeled share clearly differs among the scores that get any labels."""
        if not self._is_partly_labeled:
            return False
        labeled = self._labeled
        seen = self.traffic[:, W] * ~self.blind
        due = np.bincount(self._strata, seen) / seen.sum()
        shares = np.bincount(self._strata, labeled[:, W]) / labeled[:, W].sum()
        excess = float(((shares - due) ** 2 / np.maximum(due, 1e-300)).sum())
        labels = labeled[:, W].sum() ** 2 / max(labeled[:, WW].sum(), 1e-300)
        is_sure = chdtrc(max(len(due) - 1, 1), labels * excess) < _ALPHA
        return bool(is_sure and 1 + excess > _UNEVEN and not self.weights_are_the_labels)


def by_outcome(sums: Sums, windows: Integers, count: int, task: Task, guess: int | None) -> Floats:
    """The sums of negative, positive and unlabeled rows, by window, bin and column."""
    kept = sums.tables == Table.PROBABILITIES
    events = sums[kept]
    kinds = np.minimum(events.outcomes(task, guess), Outcome.PENDING)
    totals = np.zeros((3 * count * _BINS, events.values.shape[1]))
    np.add.at(totals, (kinds * count + windows[kept]) * _BINS + events.bins, events.values)
    return totals.reshape(3, count, _BINS, events.values.shape[1])


@dataclass(frozen=True)
class Samples:
    """What `Sampling` finds, for many time windows at once. Each array has a row for each."""

    negative: Floats
    positive: Floats
    traffic: Floats
    factors: Floats
    blind: Booleans
    is_uneven: Booleans
    single_weights: Floats
    """The weight of the negatives and of the positives, without the rows that they stand for."""

    @classmethod
    def of(cls, totals: Floats) -> Self:
        """Analyze each window of the totals that `by_outcome` gives."""
        negative, positive, unlabeled = totals
        samples = cls(
            negative,
            positive,
            traffic=cls.traffic_of(totals),
            factors=np.ones(negative.shape[:2]),
            blind=np.zeros(negative.shape[:2], bool),
            is_uneven=np.zeros(len(negative), bool),
            single_weights=totals[:2, ..., W].sum(axis=2),
        )
        is_partly_labeled = unlabeled[..., N].any(axis=1) & samples.single_weights.any(axis=0)
        for window in np.flatnonzero(is_partly_labeled):
            one = Sampling(*totals[:, window])
            samples.factors[window] = one.factors
            samples.blind[window] = one.blind
            samples.is_uneven[window] = one.is_uneven
            for outcome, sums in enumerate((one.negative, one.positive)):
                samples.single_weights[outcome, window] = one.as_single_rows(sums)[:, W].sum()
        return samples

    @staticmethod
    def traffic_of(totals: Floats) -> Floats:
        """The sums of all predictions, by window and bin."""
        traffic: Floats = totals.sum(axis=0)
        for window in np.flatnonzero((totals[:2, ..., W] != totals[:2, ..., N]).any(axis=(0, 2))):
            traffic[window] = Sampling(*totals[:, window]).traffic
        return traffic

    def rates(self, design_effect: float) -> tuple[Floats, Floats, Floats]:
        """Estimate each window's rate over all predictions, and its 95% interval.

        A range of scores without labels could have any rate, which widens the interval.
        """
        factors = self.factors
        labeled = self.negative + self.positive
        seen = self.traffic[..., W] * ~self.blind
        total = seen.sum(axis=1).clip(1e-300)
        # The labeled rows themselves bound the rate.
        negatives, least = self.single_weights / total
        most = np.maximum(1 - negatives, least)

        def estimate(odds: Floats) -> tuple[Floats, Floats]:
            """The mean probability and the rate, with the map's odds multiplied by ``odds``."""
            predicted = np.vecdot(seen, _means(self.traffic, odds)) / total
            residuals = self.positive[..., W] - labeled[..., W] * _means(labeled, odds)
            return predicted, (predicted + np.vecdot(factors, residuals) / total).clip(least, most)

        # With the map's level mended, uneven labeling inside a stratum has little left to bias.
        ones = np.ones(len(total))
        before, after = logit(np.clip(estimate(ones), 1e-6, 1 - 1e-6))
        odds = np.exp((after - before).clip(-3, 3))
        predicted, rate = estimate(odds)
        sandwich = (
            self.positive[..., WW] * (1 - _means(self.positive, odds)) ** 2
            + self.negative[..., WW] * _means(self.negative, odds) ** 2
        )
        # A few heavy labels may all be negative by chance. The map says how much they could vary.
        by_map = (
            labeled[..., WW] * p * (1 - p) for p in (_means(labeled, o) for o in (ones, odds))
        )
        of_labels = np.max([np.vecdot(factors**2, terms) for terms in (sandwich, *by_map)], axis=0)
        deviations = _means(self.traffic, odds) - predicted[:, None]
        spread = np.vecdot(self.traffic[..., WW] * ~self.blind, deviations**2)
        variance = design_effect * (of_labels + spread) / total.clip(1e-100) ** 2
        # Wilson's interval, on as many plain rows as would be this sure.
        plain = total**2 / np.vecdot(factors**2, labeled[..., WW]).clip(1e-200) / design_effect
        has_spread = (rate > 0) & (rate < 1) & (variance > 0)
        n = np.where(has_spread, rate * (1 - rate) / variance.clip(1e-200), plain)
        low, high = wilson(rate, n.clip(1e-9))
        every = self.traffic[..., W].sum(axis=1).clip(1e-300)
        sighted = total / every
        guessed = np.vecdot(self.traffic[..., WP], self.blind) / every
        return (sighted * rate + guessed).clip(0, 1), sighted * low, 1 - sighted * (1 - high)


def _changes(labels: Floats, rows: Floats) -> list[int]:
    """Where the labeled share changes, by binary segmentation of its binomial likelihood."""

    def likelihood(k: Floats, n: Floats) -> Floats:
        return np.asarray(xlogy(k, k) + xlogy((n - k).clip(0), (n - k).clip(0)) - xlogy(n, n))

    k = np.cumsum(labels)
    n = np.cumsum(rows)
    gains = likelihood(k, n) + likelihood(k[-1] - k, n[-1] - n) - likelihood(k[-1:], n[-1:])
    gains[np.minimum(k, k[-1] - k) < _LABELS_A_STRATUM] = 0
    if gains.max() < _LEAST_GAIN:
        return []
    cut = int(gains.argmax()) + 1
    later = (cut + later_cut for later_cut in _changes(labels[cut:], rows[cut:]))
    return [*_changes(labels[:cut], rows[:cut]), cut, *later]


def _means(sums: Floats, odds: Floats) -> Floats:
    """Each bin's mean probability, after its window's odds are multiplied by ``odds``."""
    means = (sums[..., WP] / np.maximum(sums[..., W], 1e-300)).clip(0, 1)
    return np.asarray(means * odds[:, None] / (1 + means * (odds[:, None] - 1)))


def _nearby_share(rows: Floats, labels: Floats) -> float:
    """The labeled share of the first bins that hold a few labels."""
    end = np.cumsum(labels).searchsorted(_NEIGHBORS) + 1
    return float(labels[:end].sum() / rows[:end].sum())
