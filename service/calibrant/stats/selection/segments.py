"""Fitting the effects of segments on top of an overall map's held-out probabilities."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from calibrant import limits
from calibrant.maps.segments import Effect, SegmentMap
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.container import Rows
from calibrant.rows.segments import Categories, Segments, key_of
from calibrant.schemas.models import SegmentEffect
from calibrant.stats.calibrators.pooling import BEND, SHIFT, SLOPE, Factor, pool
from calibrant.stats.evidence import worth_of_a_weight
from calibrant.stats.metrics.measurement import measure
from calibrant.stats.proportions import Z_95

_MOST_PAIRS, _PAIR_VALUES, _ROWS_A_COMBINATION = 6, 5_000, 20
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


def evidence_weights(sample: Rows, held_out: Floats) -> Floats:
    design_effect = 1 if sample.is_independent else measure(held_out, sample).outcomes.design_effect
    return sample.masses * (worth_of_a_weight(sample) / design_effect)


def fit_segments(
    sample: Rows,
    segments: Segments,
    held_out: Floats,
    folds: NDArray[np.int8],
) -> Segmented:
    """A multiclass row is taken as one cell for each class."""
    weights, happened, rows = (
        evidence_weights(sample, held_out),
        sample.labels,
        np.arange(len(sample)),
    )
    labels = sample.outputs or Categories([""], np.zeros(len(sample), np.int64))
    outputs, k = labels.codes, len(labels.values)
    if multiclass := not sample.task.binary:
        k = sample.task.n_classes
        rows, outputs = rows.repeat(k), np.tile(np.arange(k), len(sample))
        happened = (sample.labels[rows] == outputs).astype(np.int64)
        weights = weights[rows] * (k - 1) / k  # the last cell follows from the others
    columns = {name: c for name, c in segments.columns.items() if c.values}
    sets: list[tuple[str, ...]] = [(name,) for name in columns] + _pairs(columns, sample.n // k)
    if not sets:
        return Segmented(None, held_out, [], {})

    factors = []
    for names in sets:
        codes, size = _combined([columns[name] for name in names])
        codes, pair = codes[rows], len(names) > 1
        features = (SHIFT,) if pair else (SLOPE, BEND) if multiclass else (SHIFT, SLOPE, BEND)
        factors.append(Factor(codes, size, features, optional=pair))
    by_output = {}
    for index, factor in enumerate(factors[: len(columns)]):
        if k > 1 and factor.size * k <= _MOST_SHIFTS:
            by_output[index] = len(factors)
            codes = np.where(factor.codes < 0, -1, factor.codes * k + outputs)
            factors.append(Factor(codes, factor.size * k, (SHIFT,)))
    pooled = pool(
        logit(held_out.ravel()), happened.astype(np.float64), weights, folds[rows], factors
    )

    effects, listed, bands = [], [], {}
    for index, names in enumerate(sets):
        shift, low, high = pooled.effects[index].T
        shifts, errors = (
            shift[:, None].repeat(k, axis=1),
            pooled.errors[index][:, None].repeat(k, axis=1),
        )
        if index in by_output:
            shifts += pooled.effects[by_output[index]][:, 0].reshape(-1, k)
            errors = np.hypot(errors, pooled.errors[by_output[index]].reshape(-1, k))
        if shifts.any() or low.any() or high.any():
            values = {name: columns[name].values for name in names}
            effects.append(Effect(values=values, shifts=shifts.clip(-1e3, 1e3), low=low, high=high))
        if len(names) == 1:
            column, largest = (
                columns[names[0]],
                (np.arange(len(shifts)), np.abs(shifts).argmax(axis=1)),
            )
            found = zip(
                column.values,
                column.sizes(sample.counts).tolist(),
                shifts[largest],
                errors[largest],
                strict=True,
            )
            listed += [(names[0], *entry) for entry in found]
    for name, value, _, _, error in sorted(listed, key=lambda entry: -entry[2])[:BANDED_VALUES]:
        bands[key_of(name, value)] = _BAND * float(error)
    listed.sort(key=lambda entry: -abs(entry[3]))

    answers = expit(pooled.held_out).reshape(held_out.shape)
    return Segmented(
        SegmentMap(center=pooled.center, effects=effects) if effects else None,
        inside_unit_interval(
            answers / answers.sum(axis=1, keepdims=True) if multiclass else answers
        ),
        [
            SegmentEffect(
                column=name, value=value, n=n, shift=s, interval=(s - Z_95 * e, s + Z_95 * e)
            )
            for name, value, n, s, e in listed[: limits.SEGMENTS]
        ],
        bands,
    )


def _pairs(columns: dict[str, Categories], n: int) -> list[tuple[str, ...]]:
    """The pairs of columns with the fewest combinations, where the rows can fill them."""
    sizes: dict[tuple[str, ...], int] = {
        (a, b): len(columns[a].values) * len(columns[b].values) for a, b in combinations(columns, 2)
    }
    most = min(_PAIR_VALUES, n // _ROWS_A_COMBINATION)
    return [pair for pair in sorted(sizes, key=sizes.__getitem__) if sizes[pair] <= most][
        :_MOST_PAIRS
    ]


def _combined(columns: list[Categories]) -> tuple[Integers, int]:
    codes, size = columns[0].codes, len(columns[0].values)
    for column in columns[1:]:
        width = len(column.values)
        codes, size = (
            np.where((codes < 0) | (column.codes < 0), -1, codes * width + column.codes),
            size * width,
        )
    return codes, size
