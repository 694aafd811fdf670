"""What segments add to a version's overall map."""

import math
from functools import cached_property, reduce
from operator import add
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from calibrant.numerics.arrays import Floats, Integers, Matrix, Parameters, Vector
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.identity import Vocabulary
from calibrant.rows.segments import Segments
from calibrant.rows.tasks import Multiclass, Task
from calibrant.schemas.base import Name

LEAST_SLOPE = 0.05
"""So that the map rises within every combination of segments."""


class Effect(Parameters):
    """One row for each value of a column or, row-major, for each combination of two."""

    values: Annotated[dict[Name, list[Name]], Field(min_length=1, max_length=2)]
    shifts: Matrix
    """One column, or one for each class or label."""
    low: Vector
    """What the value adds to the slope below the center."""
    high: Vector

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = math.prod(map(len, self.values.values()))
        parts = self.shifts, self.low, self.high
        if (
            not size
            or self.shifts.ndim != 2
            or any(len(p) != size or np.abs(p).max() > 1e3 for p in parts)
        ):
            raise ValueError("it needs one bounded shift and two slopes for each value")
        return self

    @cached_property
    def table(self) -> Floats:
        """The low slope, the high one and the shifts, as rows. The last column is no effect."""
        return np.pad(
            np.column_stack([self.low, self.high, self.shifts]), ((0, 1), (0, 0))
        ).T.copy()

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {name: Vocabulary(values) for name, values in self.values.items()}

    def rows(self, segments: Segments) -> Integers:
        """Return each row's index in ``table``: -1, no effect, if unseen, null or missing."""
        combined = None
        for name, known in self.vocabularies.items():
            if (column := segments.columns.get(name)) is None:
                return np.full(len(segments), -1)
            codes = np.array([*map(known.place, column.values), -1])[column.codes]
            combined = (
                codes
                if combined is None
                else np.where(
                    (combined < 0) | (codes < 0), -1, combined * len(known.values) + codes
                )
            )
        return np.asarray(combined)


class SegmentMap(Parameters):
    """logit p = center + Σ shift + slope (z - center), where z is the overall map's logit.

    The slope is 1 plus the effects' ``low`` or ``high``, by the side of the center that z is on.
    With more than two classes it applies to each class, and the row is renormalized.
    """

    center: Annotated[float, Field(ge=-50, le=50)]
    effects: Annotated[list[Effect], Field(min_length=1, max_length=64)]

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {name: known for e in self.effects for name, known in e.vocabularies.items()}

    def unseen(self, segments: Segments) -> dict[str, int]:
        """Count, for each column with an effect, the rows whose value the fit never saw."""
        by_column = {}
        for name, known in self.vocabularies.items():
            column = segments.columns.get(name)
            if column and (new := [i for i, v in enumerate(column.values) if known.place(v) < 0]):
                by_column[name] = int(column.sizes()[new].sum())
        return {name: rows for name, rows in by_column.items() if rows}

    def accepts(self, task: Task, columns: list[str]) -> bool:
        return all(
            e.shifts.shape[1] == task.width and set(e.values) <= set(columns) for e in self.effects
        )

    def apply(self, overall: Floats, segments: Segments, task: Task) -> Floats:
        totals = reduce(add, (e.table.take(e.rows(segments), axis=1) for e in self.effects))
        outputs = overall.reshape(len(overall), len(totals) - 2).T
        adjusted = adjust(outputs, self.center, totals[2:], totals[0], totals[1])
        if isinstance(task, Multiclass):
            # By rows, so that the order of the sum does not depend on the batch.
            adjusted = inside_unit_interval(adjusted / adjusted.T.copy().sum(axis=1))
        # A row without any effect gets the overall map's probability to the last bit.
        return np.where(totals.any(axis=0), adjusted, outputs).T.copy().reshape(overall.shape)


def adjust(
    overall: Floats, center: float, shift: Floats | float, low: Floats | float, high: Floats | float
) -> Floats:
    """Shift probabilities in logits, and change their slope on each side of ``center``.

    ``low`` and ``high`` are added to a slope of 1, below and above the center.
    """
    distance = logit(overall) - center
    slope = np.maximum(1 + np.where(distance < 0, low, high), LEAST_SLOPE)
    return inside_unit_interval(expit(center + shift + slope * distance))
