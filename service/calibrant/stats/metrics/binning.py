"""Binned calibration errors, and what they would show by chance alone."""

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, quantile_edges
from calibrant.schemas.options import ReportRecipe, Strategy
from calibrant.schemas.reports import NoiseFloor, ReliabilityBin
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.stats.proportions import Z_95, wilson

DRAWS = 1_000


class Bins:
    """The occupied bins. Each is closed on the left, and the last one holds 1."""

    def __init__(self, outcomes: Outcomes, bins: int, strategy: Strategy) -> None:
        if strategy == "uniform":
            edges = np.linspace(0, 1, bins + 1)
        else:
            lower = quantile_edges(outcomes.predicted, outcomes.cumulative_masses, bins)
            edges = np.append(lower, outcomes.predicted[-1])
        starts = outcomes.predicted.searchsorted(edges[:-1])
        counts = np.diff(starts, append=len(outcomes.predicted))
        occupied = counts > 0
        self._outcomes = outcomes
        self._lower = edges[:-1][occupied]
        self._upper = edges[1:][occupied]
        self.starts = starts[occupied]
        self._counts = counts[occupied]
        if outcomes.counts is not None:
            self._counts = np.add.reduceat(outcomes.counts, self.starts)

    def sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts)

    def ece(self) -> float:
        """The expected calibration error: Σ over bins of |Σ w (y - p)| / Σ w (Naeini 2015)."""
        return float(np.abs(self.sum(self._outcomes.residuals)).sum() / self._outcomes.total)

    def mce(self) -> float:
        """The maximum calibration error: the largest |rate - mean probability| of a bin."""
        gaps = self.sum(self._outcomes.residuals) / self.sum(self._outcomes.masses)
        return float(np.abs(gaps).max())

    def reliability(self, *, intervals: bool) -> list[ReliabilityBin]:
        masses = self.sum(self._outcomes.masses)
        predicted = self.sum(self._outcomes.expected) / masses
        observed = self.sum(self._outcomes.positives) / masses
        dependence = self._outcomes.dependence
        squares = self._outcomes.masses**2 / (1 if dependence.counts is None else dependence.counts)
        spreads = dependence.expected(squares, self.starts)
        # Student's t applies to the part of the variance that was estimated from the groups.
        between = 1 - self.sum(squares) / spreads
        z = Z_95 + between.clip(0, 1) * (dependence.critical_value(0.05) - Z_95)
        low, high = wilson(observed, masses**2 / spreads, z)
        return [
            ReliabilityBin(
                lower=self._lower[b],
                upper=self._upper[b],
                count=round(self._counts[b].item()),
                predicted=predicted[b],
                observed=observed[b],
                observed_interval=(low[b], high[b]) if intervals else None,
            )
            for b in range(len(masses))
        ]

    def noise_floor(self) -> NoiseFloor:
        """Simulate the ECE that calibrated probabilities would show by chance in these bins."""
        outcomes = self._outcomes
        variances = outcomes.dependence.expected(outcomes.variances, self.starts).clip(1e-300)
        masses = self.sum(outcomes.masses)
        rates = self.sum(outcomes.expected) / masses
        eces = chance_eces(masses, rates, variances, DRAWS, self._shared_noise(variances))
        return NoiseFloor(mean=eces.mean(), p95=np.quantile(eces, 0.95))

    def _shared_noise(self, variances: Floats) -> float:
        """The correlation of two bins' gaps: a group that spans both moves them together."""
        outcomes = self._outcomes
        apart = variances.sum()
        if not outcomes.dependence.correlation or len(variances) == 1:
            return 0
        together = outcomes.dependence.expected(outcomes.variances)[0]
        share = (together - apart) / max(np.sqrt(variances).sum() ** 2 - apart, 1e-300)
        return min(float(share), 1) if share > 1e-9 else 0


def chance_eces(
    masses: Floats, rates: Floats, variances: Floats, draws: int, correlation: float = 0
) -> Floats:
    """ECEs of calibrated bins, whose outcomes are drawn from their own rates with a fixed seed.

    A bin is drawn as one binomial, scaled to the variance of its rows. That keeps the skew of
    sparse bins, which a normal curve would miss, at a cost that does not grow with n.
    """
    rates = rates.clip(1e-12, 1 - 1e-12)
    trials = np.rint(masses**2 * rates * (1 - rates) / variances).clip(1, 1e12)
    rng = np.random.default_rng(0)
    drawn = rng.binomial(trials.astype(np.int64), rates, (draws, len(rates)))
    gaps = (drawn - trials * rates) / np.sqrt(trials * rates * (1 - rates))
    if correlation:
        gaps = np.sqrt(1 - correlation) * gaps + np.sqrt(correlation) * rng.normal(size=(draws, 1))
    return np.asarray(np.abs(gaps) @ np.sqrt(variances) / masses.sum())


def default_bins(outcomes: Outcomes) -> Bins:
    """Bin the outcomes as a report does by default, so a noise floor matches its ECE."""
    recipe = ReportRecipe()
    return Bins(outcomes, recipe.bins, recipe.strategy)


def classwise_ece(probabilities: Floats, labels: Integers, weights: Floats, bins: int) -> float:
    """The mean over classes of the one-vs-rest ECE, on uniform bins."""
    inner_edges = np.linspace(0, 1, bins + 1)[1:-1]
    total = 0.0
    for k, column in enumerate(probabilities.T):
        residuals = weights * ((labels == k) - column)
        total += np.abs(np.bincount(inner_edges.searchsorted(column, "right"), residuals)).sum()
    return float(total / weights.sum() / probabilities.shape[1])
