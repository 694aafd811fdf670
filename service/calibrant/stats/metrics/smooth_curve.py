"""The smooth calibration curve, and the rows' distances from it (Austin and Steyerberg 2019)."""

from dataclasses import dataclass

import numpy as np

from calibrant.numerics.arrays import Floats, Integers, dot, quantile_edges, run_sums
from calibrant.numerics.links import expit
from calibrant.schemas.reports import CurvePoint
from calibrant.stats.logistic import SmoothRate
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.stats.metrics.validation import half_widths
from calibrant.stats.proportions import wilson

_BINS = 1_000
_POINTS = 20
_FARTHEST = 14.0  # logits: one score of 1e-300 would otherwise steer the curve's end


@dataclass(frozen=True)
class SmoothCurve:
    points: list[CurvePoint] | None = None
    ici: float | None = None
    e90: float | None = None
    emax: float | None = None


def smooth_curve(outcomes: Outcomes, logits: Floats) -> SmoothCurve:
    """Fit a spline calibration curve, with its band and the errors ICI, E90 and Emax.

    It is fitted on narrow bins, so its cost hardly grows with the rows.
    """
    if outcomes.happened.min() == outcomes.happened.max():
        return SmoothCurve()
    logits = logits.clip(-_FARTHEST, _FARTHEST)
    starts = np.unique(logits.searchsorted(_edges(logits, outcomes, _BINS)))
    masses = run_sums(outcomes.masses, starts)
    x, predicted, rates = (
        run_sums(values, starts) / masses
        for values in (outcomes.masses * logits, outcomes.expected, outcomes.positives)
    )
    curve = SmoothRate.fit(x, rates.clip(0, 1), masses * (outcomes.n / outcomes.total))
    fitted = curve.at(x)

    distances = np.abs(fitted - predicted)
    order = np.argsort(distances)
    e90 = distances[
        order[np.cumsum(masses[order]).searchsorted(0.9 * outcomes.total * (1 - 1e-10))]
    ]

    shown = np.unique(
        outcomes.predicted.searchsorted(_edges(outcomes.predicted, outcomes, _POINTS))
    )
    middle = curve.logits(logits[shown])
    contrasts = curve.design(logits[shown]).T
    half_width = half_widths(outcomes, curve.design(x), fitted, contrasts, starts)
    bands = [None] * len(shown)
    if half_width is not None:
        least, most = _limits_at_the_ends(outcomes, shown, middle[0] <= middle[-1])
        low = np.maximum(expit(middle - half_width), np.minimum(least, expit(middle)))
        high = np.minimum(expit(middle + half_width), np.maximum(most, expit(middle)))
        bands = np.column_stack([low, high]).tolist()
    points = [
        CurvePoint(predicted=claimed, observed=observed, observed_interval=band)
        for claimed, observed, band in zip(
            outcomes.predicted[shown], expit(middle), bands, strict=True
        )
    ]
    at_the_points = np.abs(expit(middle) - outcomes.predicted[shown])
    emax = max(distances.max(), at_the_points.max())
    return SmoothCurve(points, dot(distances, masses) / outcomes.total, float(e90), float(emax))


def _limits_at_the_ends(outcomes: Outcomes, shown: Integers, rises: bool) -> tuple[Floats, Floats]:
    """The least and the most that a monotone rate can be at each shown row.

    Wald's interval runs from 0 to 1 beyond the last positive. But where all the rows from a score
    to that positive are negative, the rate at that score is at most what Wilson's interval allows
    those rows together. The same goes for the negatives, at the other end.
    """
    predicted = outcomes.predicted
    weights = outcomes.masses
    counts = 1 if outcomes.counts is None else outcomes.counts
    totals, squares = (np.append(0, np.cumsum(terms)) for terms in (weights, weights**2 / counts))

    def limits(outcome: float, starts: Integers, stops: Integers) -> tuple[Floats, Floats]:
        rows = (totals[stops] - totals[starts]) ** 2 / (squares[stops] - squares[starts] + 1e-300)
        return wilson(np.full(len(shown), outcome), rows / outcomes.design_effect + 1e-9)

    at_bottom, at_top = (0.0, 1.0) if rises else (1.0, 0.0)
    bottom_ends = predicted.searchsorted(predicted[outcomes.happened != at_bottom][0])
    top_begins = predicted.searchsorted(predicted[outcomes.happened != at_top][-1], "right")
    after_shown = predicted.searchsorted(predicted[shown], "right")
    bottom = limits(at_bottom, shown, np.maximum(shown, bottom_ends))
    top = limits(at_top, np.minimum(after_shown, top_begins), after_shown)
    return np.maximum(bottom[0], top[0]), np.minimum(bottom[1], top[1])


def _edges(ordered: Floats, outcomes: Outcomes, count: int) -> Floats:
    """Return ``count`` quantile edges, plus ``count`` evenly spaced ones for the tails."""
    even = np.linspace(ordered[0], ordered[-1], count).clip(max=ordered[-1])
    return np.append(quantile_edges(ordered, outcomes.cumulative_masses, count), even)
