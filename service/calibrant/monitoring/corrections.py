"""Between the shifts that tracking works with, and the versions that it publishes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from calibrant import clock, limits
from calibrant.maps.correction import Correction
from calibrant.maps.export import Export
from calibrant.maps.segments import Effect
from calibrant.monitoring.tracked_day import Shifts
from calibrant.rows.identity import identity
from calibrant.rows.segments import FLAT
from calibrant.rows.tasks import Multiclass


@dataclass(frozen=True)
class Corrector:
    origin: Export
    """The fit that is corrected. If it was imported with a correction, shifts come on top of it."""
    segments: dict[str, tuple[str, str]]
    """By identity, each tracked segment's column as the version calls it, and its value."""

    @classmethod
    def of(cls, origin: Export, names: dict[str, str], columns: Sequence[str]) -> Self:
        """Choose the segments to track, from these identities and names in the stored ``columns``.

        A multiclass model gets none, since a top label's gap does not say which class to move.
        """
        if isinstance(origin.space.task, Multiclass):
            return cls(origin, {})
        room = max(limits.SEGMENT_COLUMNS - len(origin.segment_columns), 0)
        renamed = origin.names_for(list(columns))
        renamed |= {name: name for name in sorted(set(columns) - renamed.keys())[:room]}
        segments = {}
        for key, name in sorted(names.items()):
            named = (c for c in (*columns, *origin.feature_columns) if name.startswith(f"{c}="))
            column = next((c for c in named if c != FLAT), FLAT)
            if column in renamed and (value := name.removeprefix(f"{column}=")):
                segments[key] = renamed[column], value
        return cls(origin, segments)

    @property
    def parts(self) -> int:
        return len(self._base.parts)

    @property
    def columns(self) -> int:
        return len({column for column, _ in self.segments.values()})

    @cached_property
    def _base(self) -> Shifts:
        return self._plain(self.origin.correction)

    def _plain(self, correction: Correction | None) -> Shifts:
        """Flatten a stored correction into a slope, a shift and one shift for each part."""
        correction = correction or Correction()
        task = self.origin.space.task
        shifts = {
            (column, identity(value)): float(shift)
            for effect in correction.effects
            for column, values in effect.values.items()
            for value, shift in zip(values, effect.shifts[:, 0], strict=True)
        }
        outputs = correction.output_shifts or [0] * (0 if task.binary else task.n_classes)
        segments = [
            shifts.get((column, identity(value)), 0) for column, value in self.segments.values()
        ]
        return Shifts(
            correction.slope, correction.shift, np.array([*outputs, *segments], np.float64)
        )

    def shifts_of(self, correction: Correction | None) -> Shifts:
        """The shifts that a version adds to the fit. The fit itself has no ``correction``."""
        if correction is None:
            return Shifts(1, 0, np.zeros(self.parts))
        plain = self._plain(correction)
        slope = plain.slope / self._base.slope
        return Shifts(slope, plain.shift - slope * self._base.shift, plain.parts - self._base.parts)

    def version(self, shifts: Shifts, now: int) -> Export:
        """Build the version that serves these shifts.

        It keeps the fit's evaluation and warnings, against which the next fit is checked.
        """
        origin = self.origin
        base = self._base
        parts = (base.parts + shifts.parts).clip(-10, 10).round(4)
        outputs, segments = np.split(parts, [len(parts) - len(self.segments)])
        columns: dict[str, dict[str, float]] = {}
        for (column, value), shift in zip(self.segments.values(), segments.tolist(), strict=True):
            if shift:
                columns.setdefault(column, {})[value] = shift
        correction = Correction(
            slope=round(float(np.clip(shifts.slope * base.slope, 0.05, 20)), 4),
            shift=round(shifts.shift + shifts.slope * base.shift, 4),
            output_shifts=outputs.tolist() if outputs.any() else [],
            effects=[self._effect(column, shifts) for column, shifts in columns.items()],
            added_columns=[name for name in columns if name not in origin.fitted_columns],
        )
        words = f"Slope {correction.slope:.2f} and shift {correction.shift:+.2f} on the fit's logit"
        words += ", with shifts for some classes or segments" * bool(parts.any())
        changes = {
            "correction": correction,
            "segment_columns": origin.fitted_columns + correction.added_columns,
            "description": f"{words}.",
            "created_at": clock.to_datetime(now),
            "diagrams": None,
            "columns": None,
        }
        fields = {name: getattr(origin, name) for name in Export.model_fields}
        return Export.model_validate(fields | changes)

    def _effect(self, column: str, shifts: dict[str, float]) -> Effect:
        table = np.outer(list(shifts.values()), np.ones(self.origin.space.task.width))
        level = np.zeros(len(shifts))
        return Effect(values={column: list(shifts)}, shifts=table, low=level, high=level)
