"""Tracking: from the sums of whole days to a corrected version, for the service and a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
from scipy.special import expit, logit

from calibrant import limits
from calibrant.maps.correction import Correction
from calibrant.maps.export import Export
from calibrant.maps.reference import ALL
from calibrant.maps.segments import Effect
from calibrant.rows.identity import identity
from calibrant.rows.segments import FLAT
from calibrant.rows.tasks import Multiclass
from calibrant.stats.tracking.feeds import BROKEN_DUE, Feeds
from calibrant.stats.tracking.overall import OverallFilter
from calibrant.stats.tracking.parts import PartFilter
from calibrant.stats.tracking.period import Answer, Period, Served, period_of
from calibrant.stats.tracking.record import Record

_MATTERS, _MATTERS_TO_A_PART = 0.05, 0.075  # in logits
_BROKEN_ROWS = 200
_NEGLIGIBLE = 0.02  # of the rows; a larger part whose labels broke off would drag the level along


def trackable_segments(
    names: dict[str, str], columns: Sequence[str], origin: Export
) -> dict[str, tuple[str, str]]:
    """By identity, each one's column as the version calls it, and its value.

    A top label's gap does not say which class to move, so several classes get none.
    """
    if isinstance(origin.space.task, Multiclass):
        return {}
    room = max(limits.SEGMENT_COLUMNS - len(origin.segment_columns), 0)
    own = origin.names_for(list(columns))
    own |= {name: name for name in sorted(set(columns) - own.keys())[:room]}
    found = {}
    for key, name in sorted(names.items()):
        column = next((c for c in columns if name.startswith(f"{c}=") and c != FLAT), FLAT)
        if column in own and (value := name.removeprefix(f"{column}=")):
            found[key] = own[column], value
    return found


@dataclass
class Tracker:
    origin: Export
    """The version that was last activated in another way."""
    segments: list[tuple[str, str]]
    guess: int | None
    delay_days: float
    design_effect: float
    periods: int = 0
    _last_day: int | None = None
    _usual_days: float = 1
    _one_class: list[Period] = field(default_factory=list)
    """The newest periods, if all their labels are the same: the feed may have broken."""

    def __post_init__(self) -> None:
        reference = self.origin.drift_reference
        start = self.answer_of(self.origin.correction)
        task = self.origin.space.task
        shares = reference.class_shares
        rate = 1 / task.n_classes if isinstance(task, Multiclass) else shares[1] if shares else 0.5
        center = float(logit(np.clip(rate, 1e-6, 1 - 1e-6)))
        self._overall = OverallFilter(
            center, 1 / reference.information[ALL], start.slope, start.shift
        )
        self._overall.learn_from_fit(reference.period_changes, reference.period_variances)
        self._parts = PartFilter(start.parts)
        self._record = Record(start.slope, start.shift)
        self._feeds = Feeds(len(start.parts))

    def answer_of(self, correction: Correction | None) -> Answer:
        correction = correction or Correction()
        task = self.origin.space.task
        shifts = {
            (column, identity(value)): float(shift)
            for effect in correction.effects
            for column, values in effect.values.items()
            for value, shift in zip(values, effect.shifts[:, 0], strict=True)
        }
        outputs = correction.output_shifts or [0] * (0 if task.binary else task.n_classes)
        own = [shifts.get((column, identity(value)), 0) for column, value in self.segments]
        return Answer(correction.slope, correction.shift, np.array([*outputs, *own], np.float64))

    def add(self, day: int, served: Sequence[Served]) -> None:
        """Days come in order, and whole."""
        columns = len({column for column, _ in self.segments})
        period = period_of(
            day, served, self.origin.space.task, self.guess, self.design_effect, columns
        )
        if not len(period.logits) or period.is_selective:
            return
        if period.only_class is None and (broken := self._feeds.broken(period)).any():
            if period.parts_due[:, broken].sum() > _NEGLIGIBLE * period.rows.sum():
                return
            period = replace(period, part_information=period.part_information * ~broken)
        run = self._one_class
        if run and period.only_class != run[0].only_class:
            due = sum(own.others_due for own in run)
            rows = sum(own.labeled for own in run)
            for own in run if due < BROKEN_DUE or rows < _BROKEN_ROWS else ():
                self._observe(own)
            run.clear()
        if period.only_class is None:
            self._observe(period)
        else:
            run.append(period)

    def _observe(self, period: Period) -> None:
        days = 1 if self._last_day is None else period.day - self._last_day
        self.periods = self.periods + 1
        self._last_day = period.day
        self._usual_days += (min(days, 4 * self._usual_days) - self._usual_days) / min(
            self.periods, 10
        )
        steps = max(days / self._usual_days, 1)
        bins = (period.logits, period.rows, period.positives)
        ahead = max(self.delay_days + 1, self._usual_days)
        self._overall.observe(days, steps, *bins)
        # Forecasts that overlap in time err together.
        information = float(period.rows @ (expit(period.logits) * expit(-period.logits)))
        worth = self._usual_days / ahead / (1 + self._overall.swing_variance * information)
        self._record.score(period.day, worth, *bins)
        forecast = self._overall.forecast(ahead, ahead / self._usual_days)
        self._record.note(period.day + self.delay_days + 1, *forecast)
        self._parts.observe(days, period.part_shifts, period.part_information)

    def update(self, active: Correction | None) -> Correction | None:
        """A new correction, if it differs from the active one by enough to matter."""
        if not self.periods:
            return None
        slope, shift = self._record.believed()
        parts = self._parts.forecast().clip(-10, 10)
        now = self.answer_of(active)
        parts[np.abs(parts) < _MATTERS] = 0
        moves = (slope - now.slope) * self._overall.usual_logits + shift - now.shift
        parts_moved = np.abs(parts - now.parts).max(initial=0) >= _MATTERS_TO_A_PART
        if np.sqrt(np.mean(moves**2)) < _MATTERS and not parts_moved:
            return None
        outputs, segments = np.split(parts.round(4), [len(parts) - len(self.segments)])
        columns: dict[str, dict[str, float]] = {}
        for (column, value), own in zip(self.segments, segments.tolist(), strict=True):
            if own:
                columns.setdefault(column, {})[value] = own
        return Correction(
            slope=round(slope, 4),
            shift=round(shift, 4),
            output_shifts=outputs.tolist() if outputs.any() else [],
            effects=[self._effect(column, shifts) for column, shifts in columns.items()],
            added_columns=[name for name in columns if name not in self.origin.fitted_columns],
        )

    def _effect(self, column: str, shifts: dict[str, float]) -> Effect:
        table = np.outer(list(shifts.values()), np.ones(self.origin.space.task.width))
        level = np.zeros(len(shifts))
        return Effect(values={column: list(shifts)}, shifts=table, low=level, high=level)


def corrected(origin: Export, correction: Correction) -> Export:
    """It keeps the fit's evaluation and warnings, against which the next fit is checked."""
    words = f"Slope {correction.slope:.2f} and shift {correction.shift:+.2f} on the fit's logit"
    words += (
        ", with shifts for some classes or segments."
        if correction.output_shifts or correction.effects
        else "."
    )
    changes = {
        "correction": correction,
        "segment_columns": origin.fitted_columns + correction.added_columns,
        "description": words,
        "created_at": datetime.now(UTC),
    }
    fields = {name: getattr(origin, name) for name in Export.model_fields}
    return Export.model_validate(fields | changes | {"diagrams": None, "columns": None})
