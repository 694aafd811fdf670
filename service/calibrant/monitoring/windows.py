"""Calibration over time, for people to look at. It comes from sums, and no alarm rests on it."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from calibrant import clock
from calibrant.monitoring.label_delays import Delays
from calibrant.monitoring.sampling import Samples, by_outcome
from calibrant.monitoring.sums import (
    BINNED_OUTPUTS,
    EDGES,
    OUTPUT_BIN,
    WP,
    WPP,
    N,
    Outcome,
    Sums,
    Table,
    W,
)
from calibrant.monitoring.views import ratio
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.tasks import Multiclass, Task
from calibrant.schemas.monitoring import Expected, Window, WindowSize
from calibrant.schemas.reports import NoiseFloor
from calibrant.stats.evidence import residual_variances
from calibrant.stats.metrics.binning import DRAWS, chance_eces
from calibrant.stats.proportions import Z_95

_BOUNDS = np.concatenate([[0], EDGES, [1]])
_WIDTHS = np.diff(_BOUNDS)
_OUTPUT_WIDTHS = np.add.reduceat(_WIDTHS, np.arange(0, len(_WIDTHS), OUTPUT_BIN))
_TENTHS = _BOUNDS.searchsorted(np.linspace(0, 1, 11)[:-1])
"""The first bin of each of a report's default bins."""
_ALL_DRAWS = 200_000  # for the noise floors of one answer
_UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M"}
_MONDAY = 3 * clock.DAY  # NumPy's weeks begin on a Thursday
_USEFUL_ROWS = 200
USEFUL_COUNT = 60


def bounds_of(times: Integers, size: WindowSize) -> tuple[Integers, Integers]:
    """The start and the end of the window that each time is in."""
    lead = _MONDAY if size == "week" else 0
    periods = (times + lead).astype("M8[us]").astype(f"M8[{_UNITS[size]}]")
    start, end = (p.astype("M8[us]").astype(np.int64) - lead for p in (periods, periods + 1))
    return start, end


def useful_size(hours: Integers, days: Integers, n: int) -> WindowSize:
    """The finest size whose windows are few enough to read, and full enough to mean something."""
    sizes: tuple[WindowSize, ...] = ("hour", "day", "week")
    for size in sizes:
        count = len(np.unique(bounds_of(hours if size == "hour" else days, size)[0]))
        if count <= min(max(n // _USEFUL_ROWS, 8), USEFUL_COUNT):
            return size
    return "month"


@dataclass(frozen=True)
class Series:
    """Rows over time. The places of the sums are hours for hourly windows, and otherwise days."""

    size: WindowSize
    mature: Sums
    young: Sums
    task: Task
    guess: int | None = None
    design_effect: float = 1
    delays: Delays | None = None
    as_one: bool = False
    """Whether all the rows make one window, whose start and end then mean nothing."""

    def measured(self) -> list[Window]:
        """Measure each window on its labeled rows, and estimate the rate of all its rows."""
        sums = self.mature
        delays = self.delays
        young = Sums.total([])
        if delays:
            sums = delays.of_censored(sums, keep_rest=True)
        if delays and delays.reads_young_rows:
            young = delays.of_young(self.young, clock.DAY // self._length, keep_rest=True)
            sums = Sums.total([sums, young])
        starts, windows = np.unique(self._starts(sums), return_inverse=True)
        totals = by_outcome(sums, windows, len(starts), self.task, self.guess)
        samples = Samples.of(totals)
        labeled = totals[0] + totals[1]
        weight = labeled[..., W].sum(axis=1)
        divisor = weight.clip(1e-300)
        residuals = totals[1, ..., W] - labeled[..., WP]
        outcomes = sums.outcomes(self.task, self.guess)

        def total(table: Table, values: Floats) -> Floats:
            kept = (sums.tables == table) & (outcomes <= Outcome.YES)
            return np.bincount(windows[kept], values[kept], len(starts)).astype(np.float64)

        _, w, _, wp, wpp = sums.values.T
        many = isinstance(self.task, Multiclass)
        squares = total(
            Table.OUTPUTS if many else Table.PROBABILITIES, outcomes * (w - 2 * wp) + wpp
        )
        auc = self._mean_auc(sums, windows, len(starts)) if many else _auc(totals[:2], _WIDTHS)
        rate, low, high = samples.rates(self.design_effect)
        # A row that was censored at an unknown time may have been followed to the end.
        low = low * (1 - self._untimed_share(starts, samples))
        is_provisional = np.isin(starts, self._starts(young))
        if delays:
            known = weight / samples.traffic[..., W].sum(axis=1).clip(1e-300)
            doubt = Z_95 * rate * delays.error(known) * is_provisional
            low = (rate - np.hypot(rate - low, doubt)).clip(0)
            high = (rate + np.hypot(high - rate, doubt)).clip(0, 1)
        columns = {
            "n": np.rint(total(Table.ROWS, sums.values[:, N])).astype(np.int64),
            "mean_predicted": labeled[..., WP].sum(axis=1) / divisor,
            "observed_rate": totals[1, ..., W].sum(axis=1) / divisor,
            "ece": np.abs(np.add.reduceat(residuals, _TENTHS, axis=1)).sum(axis=1) / divisor,
            "brier": (squares / divisor).clip(0),
            "auc": np.where(np.isnan(auc), np.array(None), auc),
            "estimated_rate": rate,
            "estimated_rate_interval": np.column_stack([low, high]),
            "sampled": samples.is_uneven & ~is_provisional,
            "provisional": is_provisional,
        }
        shown = weight > 0
        rows = zip(*(column[shown].tolist() for column in columns.values()), strict=True)
        floors = _noise_floors(totals[:2, shown])
        return [
            Window(
                start=start, end=end, ece_noise_floor=floor, **dict(zip(columns, row, strict=True))
            )
            for (start, end), floor, row in zip(
                self._spans(starts[shown]), floors, rows, strict=True
            )
        ]

    def expected(self) -> list[Expected]:
        """The figures that each window would have if its probabilities were right."""
        sums = Sums.total([self.mature, self.young])
        starts, windows = np.unique(self._starts(sums), return_inverse=True)

        def total(table: Table, column: int) -> Floats:
            values = sums.values[:, column] * (sums.tables == table)
            return np.bincount(windows, values, len(starts)).astype(np.float64)

        traffic = Samples.traffic_of(by_outcome(sums, windows, len(starts), self.task, None))
        w, wp, wpp = (traffic[..., column] for column in (W, WP, WPP))
        weight = w.sum(axis=1)
        brier = ratio((wp - wpp).sum(axis=1), weight)
        aucs = _binned_auc(np.array([w - wp, wp]), np.array([wp - wpp, wpp]), _WIDTHS)
        if isinstance(self.task, Multiclass):
            brier = 1 - ratio(total(Table.OUTPUTS, WPP), total(Table.OUTPUTS, WP))
            aucs = np.full(len(starts), np.nan)
        figures = np.array([total(Table.ROWS, N), ratio(wp.sum(axis=1), weight), brier, aucs])
        return [
            Expected(
                start=start,
                end=end,
                n=round(n),
                rate=rate,
                brier=brier,
                auc=auc if auc >= 0 else None,
            )
            for (start, end), (n, rate, brier, auc) in zip(
                self._spans(starts[weight > 0]), figures.T[weight > 0].tolist(), strict=True
            )
        ]

    @property
    def _length(self) -> int:
        return clock.HOUR if self.size == "hour" else clock.DAY

    def _starts(self, sums: Sums) -> Integers:
        return bounds_of(sums.places * self._length * (not self.as_one), self.size)[0]

    def _spans(self, starts: Integers) -> list[tuple[datetime, datetime]]:
        bounds = (map(clock.to_datetime, times.tolist()) for times in bounds_of(starts, self.size))
        return list(zip(*bounds, strict=True))

    def _untimed_share(self, starts: Integers, samples: Samples) -> Floats:
        """The share of each window's traffic that was censored at an unknown time."""
        sums = self.delays.of_censored(self.mature) if self.delays else self.mature
        sums = sums.only(Table.PROBABILITIES)
        sums = sums[sums.outcomes(self.task, None) == Outcome.CENSORED]
        windows = starts.searchsorted(self._starts(sums))
        weights = sums.values[:, W] * ~samples.blind[windows, sums.bins]
        censored = np.bincount(windows, weights, len(starts)).astype(np.float64)
        return ratio(censored, np.vecdot(samples.traffic[..., W], ~samples.blind)).clip(0, 1)

    def _mean_auc(self, sums: Sums, windows: Integers, count: int) -> Floats:
        """Each window's one-vs-rest AUC, averaged over the classes."""
        if self.task.n_classes > BINNED_OUTPUTS:
            return np.full(count, np.nan)
        outcomes = sums.outcomes(self.task, self.guess)
        is_known = (sums.tables == Table.OUTPUTS) & (outcomes <= Outcome.YES)
        aucs = np.empty((self.task.n_classes, count))
        for k in range(len(aucs)):
            kept = is_known & (sums.outputs == k)
            totals = np.zeros((2, count, len(_OUTPUT_WIDTHS), sums.values.shape[1]))
            np.add.at(totals, (outcomes[kept], windows[kept], sums[kept].bins), sums.values[kept])
            aucs[k] = _auc(totals, _OUTPUT_WIDTHS)
        return ratio(np.nansum(aucs, axis=0), (aucs >= 0).sum(axis=0), np.nan)


def _noise_floors(totals: Floats) -> list[NoiseFloor]:
    """Simulate the ECE that each window would show by chance, from sums by outcome and bin."""
    if not totals.shape[1]:
        return []
    n, w, ww, wp, _ = np.moveaxis(totals, -1, 0)
    p = (wp / w.clip(1e-300)).clip(0, 1)
    variances = ww * p * (1 - p)
    for window in np.flatnonzero((np.abs(ww - n) > 1e-6 * n).any(axis=(0, 2))):
        # Each cell as the equally weighted predictions that would be as noisy as its own.
        outcomes, bins = np.nonzero(w[:, window] > 0)
        held = outcomes, window, bins
        counts = np.rint(w[held] ** 2 / ww[held].clip(1e-12)).clip(1, n[held].clip(1))
        variances[held] = residual_variances(
            p[held], outcomes.astype(np.float64), w[held], counts.astype(np.int64)
        )
    masses, expected, variances = (
        np.add.reduceat(terms.sum(axis=0), _TENTHS, axis=1) for terms in (w, wp, variances)
    )
    draws = min(max(_ALL_DRAWS // len(masses), DRAWS // 10), DRAWS)
    eces = np.array(
        [
            chance_eces(mass[held], due[held] / mass[held], variance[held].clip(1e-300), draws)
            for mass, due, variance, held in zip(
                masses, expected, variances, masses > 0, strict=True
            )
        ]
    )
    figures = zip(eces.mean(axis=1).tolist(), np.quantile(eces, 0.95, axis=1).tolist(), strict=True)
    return [NoiseFloor(mean=mean, p95=p95) for mean, p95 in figures]


def _auc(totals: Floats, widths: Floats) -> Floats:
    return _binned_auc(totals[..., W], totals[..., WP], widths)


def _binned_auc(weights: Floats, predicted: Floats, widths: Floats) -> Floats:
    """Each window's AUC, from weights by outcome, window and bin.

    Within a bin, the distance between the two outcomes' means orders the pairs.
    """
    negatives, positives = weights
    means = predicted / np.maximum(weights, 1e-300)
    within = (0.5 + (means[1] - means[0]) / widths).clip(0, 1)
    wins = np.vecdot(positives, negatives.cumsum(axis=1) - negatives * (1 - within))
    return ratio(wins, negatives.sum(axis=1) * positives.sum(axis=1), np.nan)
