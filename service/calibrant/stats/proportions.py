"""Binomial tails and intervals, and comparing the classes' shares in two samples."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from calibrant.numerics.arrays import Floats

Z_95 = 1.959963984540054
ALPHA = 0.001


@dataclass(frozen=True)
class Shares:
    of_classes: Floats
    n: float
    """How many independent rows they were counted on."""

    def differing_class(
        self, other: "Shares", odds_ratio: float, alpha: float = ALPHA
    ) -> int | None:
        """Find a class whose odds differ between the samples by more than ``odds_ratio``.

        None unless the difference is also beyond chance.

        Given a class's total, its count in one sample is binomial, which is exact for rare classes.
        Of two classes, it is the positive one.
        """
        ours = self.of_classes * self.n
        theirs = other.of_classes * other.n
        share = self.n / (self.n + other.n)
        tails = np.minimum(at_least(ours, theirs, share), at_least(theirs, ours, 1 - share))
        gaps = np.abs(_log_odds(self.of_classes) - _log_odds(other.of_classes))
        # Bonferroni correction across classes.
        differs = (2 * tails < alpha / (len(ours) - 1)) & (gaps > np.log(odds_ratio))
        if not differs.any():
            return None
        return 1 if len(ours) == 2 else int(np.where(differs, tails, 1).argmin())


def at_least(hits: Floats, misses: Floats, p: Floats | float) -> Floats:
    """P(X >= hits), where X counts the successes in hits + misses trials."""
    return np.where(hits > 0, betainc(np.maximum(hits, 1e-9), misses + 1, p), 1)


def wilson(rates: Floats, n: Floats, z: Floats | float = Z_95) -> tuple[Floats, Floats]:
    """The score interval: all p with |rate - p| ≤ z √(p (1 - p) / n) (Wilson 1927)."""
    pull = z**2 / n
    center = (rates + pull / 2) / (1 + pull)
    half_width = np.sqrt(pull * (rates * (1 - rates)).clip(0) + pull**2 / 4) / (1 + pull)
    return (center - half_width).clip(0, rates), (center + half_width).clip(rates, 1)


def _log_odds(shares: Floats) -> Floats:
    shares = shares.clip(1e-12, 1 - 1e-12)
    return np.log(shares / (1 - shares))
