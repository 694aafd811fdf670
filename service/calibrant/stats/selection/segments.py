"""Fitting the effects of segments on top of an overall map's held-out probabilities."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibrant import limits
from calibrant.maps.segments import Effect, SegmentMap
from calibrant.numerics.arrays import Booleans, Floats, Integers, group_sums
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.cells import Cells
from calibrant.rows.segments import Categories, Segments, key_of
from calibrant.schemas.models import SegmentEffect
from calibrant.stats.calibrators.pooling import BEND, SHIFT, SLOPE, Factor, PoolingData, pool
from calibrant.stats.evidence import class_weights, evidence_per_weight
from calibrant.stats.extremes import is_extreme
from calibrant.stats.metrics.measurement import measure
from calibrant.stats.proportions import Z_95

_MOST_PAIRS = 6
_PAIR_VALUES = 5_000
_ROWS_A_COMBINATION = 20
_MOST_SHIFTS = 500_000  # values times classes; beyond it a column changes only the slopes
BANDED_VALUES = 5 * limits.WATCHED_SEGMENTS
_BAND = 2.5  # posterior standard deviations


@dataclass(frozen=True)
class Segmented:
    map: SegmentMap | None
    """None where no column has an effect."""
    held_out: Floats
    effects: list[SegmentEffect]
    bands: dict[str, float]


def as_sampled(cells: Cells, held_out: Floats) -> PoolingData:
    """Convert cells to data for pooling, with the class weights turned into logit offsets.

    With more than two classes, each cell gives one yes-or-no outcome for each class.

    Where one class was thinned and then weighted up, its few heavy rows would make every small
    segment's estimate noisy, and biased. So each class's typical weight is taken out of the rows,
    and moves their logits instead. This is the case-control correction (Prentice and Pyke 1979).
    """
    factors = class_weights(cells, held_out)
    masses = cells.masses / factors[cells.labels]
    thinned = replace(cells, masses=masses * (cells.n / masses.sum()))
    task = cells.task
    odds = (np.column_stack([1 - held_out, held_out]) if task.binary else held_out) / factors
    among_rows = inside_unit_interval(odds / odds.sum(axis=1, keepdims=True))
    among_rows = among_rows[:, 1] if task.binary else among_rows
    weights = thinned.masses * evidence_per_weight(thinned) * ~is_extreme(cells)
    if not cells.is_independent:
        weights /= measure(among_rows, thinned).outcomes.design_effect
    logits = logit(held_out.ravel())
    offsets = logit(among_rows.ravel()) - logits if np.ptp(factors) else np.zeros(len(logits))
    if task.binary:
        return PoolingData(logits, offsets, cells.labels.astype(np.float64), weights)
    k = task.n_classes
    happened = (cells.labels[:, None] == np.arange(k)).ravel().astype(np.float64)
    # The last class's cell follows from the others.
    return PoolingData(logits, offsets, happened, weights.repeat(k) * (k - 1) / k)


def fit_segments(
    cells: Cells, segments: Segments, held_out: Floats, folds: NDArray[np.int8]
) -> Segmented:
    """Fit each segment's shift and slopes on top of the overall map.

    ``held_out`` has the overall map's probabilities for the cells.
    """
    columns = {name: column for name, column in segments.columns.items() if column.values}
    if not columns:
        return Segmented(None, held_out, [], {})
    outputs = _Outputs.of(cells)
    sets = [(name,) for name in columns] + _pairs(columns, cells.n // outputs.count)
    factors, by_output = _factors([[columns[name] for name in names] for names in sets], outputs)
    pooled = pool(as_sampled(cells, held_out), folds[outputs.rows], factors)

    # One row for each value, and one column for each class or label.
    shifts = [e[:, :1].repeat(outputs.count, axis=1) for e in pooled.effects[: len(sets)]]
    errors = [e[:, None].repeat(outputs.count, axis=1) for e in pooled.errors[: len(sets)]]
    for index, other in by_output.items():
        shifts[index] += pooled.effects[other][:, 0].reshape(-1, outputs.count)
        errors[index] = np.hypot(errors[index], pooled.errors[other].reshape(-1, outputs.count))
    logits = pooled.held_out
    if any(table.any() for table in shifts):
        strongest = int(np.argmax([np.square(table).mean() for table in shifts]))
        has_value = factors[strongest].codes >= 0
        level = _keeping_the_total(logits, held_out, has_value, cells, outputs)
        shifts[strongest] += level
        logits = logits + has_value * level[outputs.codes]

    effects = []
    for names, table, estimates in zip(sets, shifts, pooled.effects, strict=False):
        _, low, high = estimates.T
        if table.any() or low.any() or high.any():
            values = {name: columns[name].values for name in names}
            effects.append(Effect(values=values, shifts=table.clip(-1e3, 1e3), low=low, high=high))
    return Segmented(
        SegmentMap(center=pooled.center, effects=effects) if effects else None,
        outputs.probabilities(logits).reshape(held_out.shape),
        *_described(columns, shifts, errors, cells.counts),
    )


@dataclass(frozen=True)
class _Outputs:
    """Pooling takes a multiclass row as one yes-or-no outcome for each class."""

    rows: Integers
    """The cell that each outcome comes from."""
    codes: Integers
    """The class or label that each outcome is about."""
    count: int
    are_exclusive: bool

    @classmethod
    def of(cls, cells: Cells) -> Self:
        rows = np.arange(len(cells))
        k = cells.task.n_classes
        if not cells.task.binary:
            return cls(rows.repeat(k), np.tile(np.arange(k), len(rows)), k, are_exclusive=True)
        labels = cells.outputs or Categories([""], np.zeros(len(rows), np.int64))
        return cls(rows, labels.codes, len(labels.values), are_exclusive=False)

    def probabilities(self, logits: Floats) -> Floats:
        """Convert flat logits to probabilities, renormalizing each multiclass row."""
        probabilities = expit(logits)
        if self.are_exclusive:
            probabilities /= probabilities.reshape(-1, self.count).sum(axis=1).repeat(self.count)
        return inside_unit_interval(probabilities)


def _factors(
    sets: list[list[Categories]], outputs: _Outputs
) -> tuple[list[Factor], dict[int, int]]:
    """List the groups of random effects to fit: one for each segment column or pair of columns.

    With several classes or labels, a column also gets a second group, with a shift for each of its
    values and each class. The dictionary maps the index of a column's first group to its second.
    """
    of_a_column = (SLOPE, BEND) if outputs.are_exclusive else (SHIFT, SLOPE, BEND)
    factors = []
    by_output = {}
    for columns in sets:
        codes, size = _combined(columns)
        is_pair = len(columns) > 1
        features = (SHIFT,) if is_pair else of_a_column
        factors.append(Factor(codes[outputs.rows], size, features, optional=is_pair))
    for index, factor in enumerate(factors.copy()):
        size = factor.size * outputs.count
        if not factor.optional and outputs.count > 1 and size <= _MOST_SHIFTS:
            by_output[index] = len(factors)
            codes = np.where(factor.codes < 0, -1, factor.codes * outputs.count + outputs.codes)
            factors.append(Factor(codes, size, (SHIFT,)))
    return factors, by_output


def _keeping_the_total(
    logits: Floats, overall: Floats, movable: Booleans, cells: Cells, outputs: _Outputs
) -> Floats:
    """For each output, the shift of the ``movable`` logits that restores the overall map's total.

    Effects that average to 0 in logits raise the mean of a small probability, by Jensen's
    inequality. Both totals are of held-out probabilities.
    """

    def totals(values: Floats) -> Floats:
        return group_sums(weights * values, outputs.codes, outputs.count)

    weights = cells.masses[outputs.rows] * evidence_per_weight(cells)
    wanted = totals(overall.ravel())
    level = np.zeros(outputs.count)
    for _ in range(4):  # Newton's method; the 1 keeps an output with few rows where it is
        served = outputs.probabilities(logits + movable * level[outputs.codes])
        slopes = totals(movable * served * (1 - served)) + 1
        level += ((wanted - totals(served)) / slopes).clip(-0.5, 0.5)
    return level


def _described(
    columns: dict[str, Categories],
    shifts: list[Floats],
    errors: list[Floats],
    counts: Integers | None,
) -> tuple[list[SegmentEffect], dict[str, float]]:
    """List the largest segment effects, and the monitor's allowance for large segments.

    An allowance covers the uncertainty of the segment's shift.
    """
    listed = []
    for (name, column), table, deviations in zip(columns.items(), shifts, errors, strict=False):
        largest = np.arange(len(table)), np.abs(table).argmax(axis=1)
        figures = column.sizes(counts).tolist(), table[largest], deviations[largest]
        listed += [_Value(name, *entry) for entry in zip(column.values, *figures, strict=True)]
    by_size = sorted(listed, key=lambda entry: -entry.n)[:BANDED_VALUES]
    by_effect = sorted(listed, key=lambda entry: -abs(entry.shift))[: limits.SEGMENTS]
    return (
        [entry.effect() for entry in by_effect],
        {key_of(entry.column, entry.value): _BAND * float(entry.error) for entry in by_size},
    )


class _Value(NamedTuple):
    column: str
    value: str
    n: int
    shift: float
    error: float

    def effect(self) -> SegmentEffect:
        interval = self.shift - Z_95 * self.error, self.shift + Z_95 * self.error
        return SegmentEffect(
            column=self.column, value=self.value, n=self.n, shift=self.shift, interval=interval
        )


def _pairs(columns: dict[str, Categories], n: int) -> list[tuple[str, ...]]:
    """Choose the pairs of columns that get an interaction: the smallest that rows can fill."""
    sizes: dict[tuple[str, ...], int] = {
        (a, b): len(columns[a].values) * len(columns[b].values) for a, b in combinations(columns, 2)
    }
    most = min(_PAIR_VALUES, n // _ROWS_A_COMBINATION)
    return [pair for pair in sorted(sizes, key=sizes.__getitem__) if sizes[pair] <= most][
        :_MOST_PAIRS
    ]


def _combined(columns: list[Categories]) -> tuple[Integers, int]:
    """Return each row's code for its combination of values, and the number of combinations."""
    codes = columns[0].codes
    size = len(columns[0].values)
    for column in columns[1:]:
        width = len(column.values)
        codes = np.where((codes < 0) | (column.codes < 0), -1, codes * width + column.codes)
        size = size * width
    return codes, size
