"""Streams through the monitor's own sums and detector, in memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import calibrant
from calibrant import clock
from calibrant.library.backtesting.replay import stream_of
from calibrant.maps.export import Export, read_export
from calibrant.rows.container import Rows
from calibrant.schemas.monitoring import MonitorSettings
from calibrant.stats.drift.assessment import Assessment
from calibrant.stats.drift.detector import CLEARED
from harness.data import Array

DEFAULTS = MonitorSettings()
ROWS_A_DAY = 1_000


def exported(scores: Array, labels: Array, **options: Any) -> Export:
    return read_export(calibrant.fit(scores, labels, **options).export() | {"version": 1})


def evenly(n: int, rows_a_day: float = ROWS_A_DAY) -> Array:
    return (np.arange(n) * (clock.DAY / rows_a_day)).astype(np.int64)


def looks(
    export: Export, rows: Rows, step: int, after: int = 0
) -> Iterator[tuple[int, Assessment]]:
    """The rows so far and what the monitor says, after every step and at the end of every day."""
    served = replace(rows, served=export.apply(rows))
    stream, ends = stream_of(served, export.drift_reference, step)
    for last in np.flatnonzero(ends > after).tolist():
        rule = DEFAULTS.tolerance, DEFAULTS.false_alarms_per_year
        yield int(ends[last]), stream[: last + 1].assess(*rule, 1)


def first_alarm(export: Export, rows: Rows, step: int, after: int = 0) -> tuple[float, Assessment]:
    found = (look for look in looks(export, rows, step, after) if look[1].alarm)
    return next(found, (np.inf, Assessment()))


def alerts(export: Export, rows: Rows, step: int) -> list[int]:
    """The row at which each begins."""
    begun, is_open = [], False
    for taken, found in looks(export, rows, step):
        begun += [taken] if found.alarm and not is_open else []
        is_open = bool(found.alarm) or (is_open and found.evidence >= CLEARED)
    return begun
