"""When only a sample is labeled: each label's weight, and the rate over all predictions.

The rate is the mean probability of all rows plus the labeled rows' weighted mean residual
(prediction-powered inference, Angelopoulos et al. 2023). It holds however wrong the map is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc, xlogy

from calibrant.numerics.arrays import Booleans, Floats, Integers, run_starts
from calibrant.numerics.links import logit
from calibrant.rows.tasks import Task
from calibrant.schemas.base import Interval
from calibrant.stats.drift.sums import EDGES, WP, WW, N, Outcome, Sums, Table, W
from calibrant.stats.proportions import wilson

_BINS = len(EDGES) + 1
_LABELS_A_STRATUM, _LEAST_GAIN = 5, 4.0  # the latter in log likelihood
_NEIGHBORS, _MISSED_LABELS = 5, 12  # by chance, a run lacks that many of its due once in 500 times
_UNEVEN = 1.1
_ALPHA = 1e-4


@dataclass(frozen=True)
class Sampling:
    """Sums by the bin of the served probability."""

    negative: Floats
    positive: Floats
    unlabeled: Floats

    @classmethod
    def of(cls, sums: Sums, task: Task, guess: int | None) -> Self:
        events = sums.only(Table.PROBABILITIES)
        totals = np.zeros((3, _BINS, events.values.shape[1]))
        kinds = np.minimum(events.outcomes(task, guess), Outcome.PENDING)
        np.add.at(totals, (kinds, events.bins), events.values)
        return cls(*totals)

    @cached_property
    def _labeled(self) -> Floats:
        return self.negative + self.positive

    @cached_property
    def weights_are_the_labels(self) -> bool:
        """Whether each prediction was recorded, and the weights came later, with the labels.

        They then stand for rows that are stored too, which must not count twice.
        """
        labeled = self._labeled.sum(axis=0)
        others = self.unlabeled.sum(axis=0)
        others_are_plain = others[N] and np.allclose(others[[W, WW]], others[N])
        stood_for = labeled[W] - labeled[N]
        return bool(others_are_plain and 0 < stood_for < 3 * others[N])

    @cached_property
    def traffic(self) -> Floats:
        """The sums of all predictions, labeled or not."""
        return self._own(self.negative) + self._own(self.positive) + self.unlabeled

    def _own(self, labeled: Floats) -> Floats:
        """Labeled rows' sums, less what they stand for among the other stored rows."""
        if not self.weights_are_the_labels:
            return labeled
        own = labeled * (labeled[:, N] / np.maximum(labeled[:, W], 1e-300))[:, None]
        own[:, [N, WW]] = labeled[:, [N]]
        return own

    @cached_property
    def _blind(self) -> Booleans:
        """Runs of bins without a label, where chance would have brought some."""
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
        """Runs of bins in which about the same share is labeled."""
        labels = self._labeled[:, N] * (self._labeled[:, W] > 0)
        cuts = _changes(labels, self.traffic[:, N] * ~self._blind)
        return np.searchsorted(cuts, np.arange(_BINS), "right")

    @cached_property
    def factors(self) -> Floats:
        """For each bin, by how much to multiply a labeled row's weight to stand for the traffic."""
        seen = self.traffic[:, W] * ~self._blind
        labeled = self._labeled[:, W]
        if self.weights_are_the_labels:
            return np.full(_BINS, seen.sum() / labeled.sum())
        stood_for, own = (np.bincount(self._strata, part) for part in (seen, labeled))
        return np.asarray(stood_for / np.maximum(own, 1e-300))[self._strata]

    @property
    def blind_share(self) -> float:
        """Of the traffic, that in ranges of scores with no labels at all."""
        return float(self.traffic[self._blind, W].sum() / self.traffic[:, W].sum())

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the labeled rows, with their own weights, are spread unlike the traffic."""
        return self._is_partly_labeled and (self.blind_share > 0.02 or self.needs_weights)

    @property
    def _is_partly_labeled(self) -> bool:
        return bool(self._labeled[:, W].any() and self.unlabeled[:, W].any())

    @cached_property
    def needs_weights(self) -> bool:
        """The same, among the scores that get any labels. No weight can stand in for the others."""
        if not self._is_partly_labeled:
            return False
        labeled = self._labeled
        seen = self.traffic[:, W] * ~self._blind
        due = np.bincount(self._strata, seen) / seen.sum()
        found = np.bincount(self._strata, labeled[:, W]) / labeled[:, W].sum()
        excess = float(((found - due) ** 2 / np.maximum(due, 1e-300)).sum())
        labels = labeled[:, W].sum() ** 2 / max(labeled[:, WW].sum(), 1e-300)
        is_sure = chdtrc(max(len(due) - 1, 1), labels * excess) < _ALPHA
        return bool(is_sure and 1 + excess > _UNEVEN and not self.weights_are_the_labels)

    def rate(self, design_effect: float = 1) -> tuple[float, Interval]:
        """Over all predictions, with its 95% interval. A blind range could have any rate."""
        factors = self.factors
        labeled = self._labeled
        blind = self.blind_share
        traffic = self.traffic[~self._blind]
        total = traffic[:, W].sum()
        # The labeled rows themselves bound it.
        least, most = (
            self._own(sums)[:, W].sum() / total for sums in (self.positive, self.negative)
        )

        def estimate(odds: float) -> tuple[float, float]:
            """The mean probability and the rate, with the map's odds multiplied by ``odds``."""
            predicted = traffic[:, W] @ _means(traffic, odds) / total
            residuals = self.positive[:, W] - labeled[:, W] * _means(labeled, odds)
            rate = predicted + factors @ residuals / total
            return predicted, float(np.clip(rate, least, max(1 - most, least)))

        # With the map's level mended, uneven labeling inside a stratum has little left to bias.
        odds = float(np.exp(np.diff(logit(np.clip(estimate(1), 1e-6, 1 - 1e-6))).clip(-3, 3))[0])
        predicted, rate = estimate(odds)
        sandwich = (
            self.positive[:, WW] * (1 - _means(self.positive, odds)) ** 2
            + self.negative[:, WW] * _means(self.negative, odds) ** 2
        )
        # A few heavy labels may all be negative by chance. The map says how much they could vary.
        models = (labeled[:, WW] * p * (1 - p) for p in (_means(labeled, 1), _means(labeled, odds)))
        of_labels = max(factors**2 @ terms for terms in (sandwich, *models))
        spread = traffic[:, WW] @ (_means(traffic, odds) - predicted) ** 2
        variance = design_effect * (of_labels + spread) / total**2
        # Wilson's interval, on as many plain rows as would be this sure.
        plain = total**2 / max(factors**2 @ labeled[:, WW], 1e-300) / design_effect
        n = rate * (1 - rate) / variance if 0 < rate < 1 and variance > 0 else plain
        low, high = (float(end[0]) for end in wilson(np.array([rate]), np.array([max(n, 1e-9)])))

        guessed = self.traffic[self._blind, WP].sum() / self.traffic[:, W].sum()
        ends = (1 - blind) * low, min((1 - blind) * high + blind, 1)
        return min((1 - blind) * rate + float(guessed), 1), ends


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
    later = (cut + own for own in _changes(labels[cut:], rows[cut:]))
    return [*_changes(labels[:cut], rows[:cut]), cut, *later]


def _means(sums: Floats, odds: float) -> Floats:
    means = (sums[:, WP] / np.maximum(sums[:, W], 1e-300)).clip(0, 1)
    return np.asarray(means * odds / (1 + means * (odds - 1)))


def _nearby_share(rows: Floats, labels: Floats) -> float:
    """The labeled share of the first bins that hold a few labels."""
    end = np.cumsum(labels).searchsorted(_NEIGHBORS) + 1
    return float(labels[:end].sum() / rows[:end].sum())
