"""What tracking adds to a fitted version: a slope and shifts on the logit of its probability."""

from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from calibrant.maps.segments import LEAST_SLOPE, Effect
from calibrant.numerics.arrays import Floats, Parameters
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.rows.identity import identity
from calibrant.rows.segments import Segments
from calibrant.rows.tasks import Multiclass, Task
from calibrant.schemas.base import Name
from calibrant.schemas.models import SegmentEffect

Shift = Annotated[float, Field(ge=-1e3, le=1e3)]


class Correction(Parameters):
    """logit p = slope z + shift + the class's or label's shift + the segments' shifts.

    With more than two classes it applies to each class, and the row is renormalized.
    """

    slope: Annotated[float, Field(ge=LEAST_SLOPE, le=1e3)] = 1
    shift: Shift = 0
    output_shifts: list[Shift] = Field(default_factory=list)
    """Empty where all are 0."""
    effects: Annotated[list[Effect], Field(max_length=64)] = Field(default_factory=list)
    """Each is for one column, and only its shifts count."""
    added_columns: list[Name] = Field(default_factory=list)
    """The segment columns that the fit itself does not use."""

    def accepts(self, task: Task, columns: list[str]) -> bool:
        return len(self.output_shifts) in (0, task.width) and all(
            len(e.values) == 1 and e.shifts.shape[1] == task.width and set(e.values) <= set(columns)
            for e in self.effects
        )

    @cached_property
    def offsets(self) -> Floats:
        """The logit shift of each class or label, including the shift that all share."""
        return np.asarray(self.shift + np.array(self.output_shifts or [0.0]))

    def corrected_effects(self, fitted: list[SegmentEffect]) -> list[SegmentEffect]:
        """Apply this correction to the fit's segment effects, and list the largest first."""
        added = {
            (column, identity(value)): (value, float(shift))
            for effect in self.effects
            for column, values in effect.values.items()
            for value, shift in zip(values, effect.shifts[:, 0], strict=True)
        }
        effects = []
        for effect in fitted:
            _, shift = added.pop((effect.column, identity(effect.value)), ("", 0.0))
            now, low, high = (self.slope * x + shift for x in (effect.shift, *effect.interval))
            effects.append(effect.model_copy(update={"shift": now, "interval": (low, high)}))
        effects += [
            SegmentEffect(column=column, value=value, n=0, shift=shift, interval=(shift, shift))
            for (column, _), (value, shift) in added.items()
        ]
        return sorted(effects, key=lambda effect: -abs(effect.shift))

    def apply(self, fitted: Floats, segments: Segments | None, task: Task) -> Floats:
        logits = self.slope * logit(fitted.reshape(len(fitted), task.width)) + self.offsets
        for effect in self.effects if segments else ():
            assert segments
            logits += effect.table[2:].T[effect.rows(segments)]
        corrected = inside_unit_interval(expit(logits))
        if isinstance(task, Multiclass):
            corrected = inside_unit_interval(corrected / corrected.sum(axis=1, keepdims=True))
        return corrected.reshape(fitted.shape)
