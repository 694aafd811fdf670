"""Streams through the monitor's own sums and detector, in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import calibrant
from calibrant import clock
from calibrant.maps.export import Export, read_export
from calibrant.monitoring.alarms import Assessment, Assessor, design_effect_of
from calibrant.monitoring.stream import Layout
from calibrant.monitoring.timeline import steps_of
from calibrant.rows.container import Observed, Rows
from calibrant.schemas.monitoring import MonitorSettings
from harness.data import Array

DEFAULTS = MonitorSettings()
ROWS_A_DAY = 1_000


def exported(scores: Array, labels: Array, **options: Any) -> Export:
    return read_export(calibrant.fit(scores, labels, **options).export() | {"version": 1})


def evenly(n: int, rows_a_day: float = ROWS_A_DAY) -> Array:
    return (np.arange(n) * (clock.DAY / rows_a_day)).astype(np.int64)


def looks(
    export: Export, rows: Rows, step: int, after: int = 0, every: int = 1
) -> Iterator[tuple[int, Assessment]]:
    """The rows so far and what the monitor says, after ``every`` step and every day."""
    served = Observed.of(rows, export.apply(rows))
    layout = Layout(export.space, export.drift_reference, {})
    stream = layout.by_rows(served, export.drift_reference.bins(rows.scores), step)
    ends = np.append(steps_of(served, step)[1:], len(rows))
    rule = DEFAULTS.tolerance, DEFAULTS.false_alarms_per_year, design_effect_of(served[:50_000])
    alarmed_at = None
    for last in np.flatnonzero(ends > after)[::every].tolist():
        assessment = Assessor(stream[: last + 1], layout, *rule, alarmed_at=alarmed_at).assess()
        alarmed_at = assessment.alarmed_at
        yield int(ends[last]), assessment


def first_alarm(
    export: Export, rows: Rows, step: int, after: int = 0, every: int = 1
) -> tuple[float, Assessment]:
    alarms = (look for look in looks(export, rows, step, after, every) if look[1].alarm)
    return next(alarms, (np.inf, Assessment()))


def alerts(export: Export, rows: Rows, step: int) -> list[int]:
    """The row at which each begins."""
    begun, is_open = [], False
    for taken, assessment in looks(export, rows, step):
        begun += [taken] if assessment.alarm and not is_open else []
        is_open = bool(assessment.alarm)
    return begun
