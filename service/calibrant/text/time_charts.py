"""Calibration over time: as it was served, against its first fit, and as a backtest replays it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any, Generic, TypeVar

from calibrant.schemas.decisions import Backtest
from calibrant.schemas.models import Event
from calibrant.schemas.monitoring import Alert, Drift, Expected, LabelDelay, Window
from calibrant.text import plotting
from calibrant.text.plotting import Figure, axis, figure_of, line_of
from calibrant.text.sentences import POLICIES

Period = TypeVar("Period", Window, Expected)
Span = tuple[datetime, datetime]
"""The times of the first and the last stored row. Nothing is drawn outside it."""

_DOTTED: Figure = {"mode": "lines+markers", "marker": {"size": 5}}
_TIME = "Time of prediction (UTC)"
_LABEL_WIDTH = 0.15  # of the axis, on a phone


@dataclass(frozen=True)
class _Series(Generic[Period]):
    """Windows in time order. A line breaks where one is missing."""

    windows: Sequence[Period]
    span: Span

    def _with_gaps(self) -> list[Period | None]:
        """List the windows, with None wherever one is missing, so that a line breaks there."""
        periods: list[Period | None] = list(self.windows[:1])
        for before, window in pairwise(self.windows):
            periods += [window] if window.start == before.end else [None, window]
        return periods

    def _ends(self, window: Period) -> Span:
        """Return the window's start and end, clipped to the span of the stored rows."""
        start = max(window.start, self.span[0])
        end = min(window.end, self.span[1])
        return start, max(start, end)

    def _middle(self, window: Period) -> str:
        start, end = self._ends(window)
        return _moment(start + (end - start) / 2)

    def line(self, name: str, color: str, figure: Callable[[Period], float | None]) -> Figure:
        """Draw one value of each window as a line over time."""
        shown = self._with_gaps()
        times = [window and self._middle(window) for window in shown]
        return (
            line_of(name, color, times, [window and figure(window) for window in shown]) | _DOTTED
        )

    def band(self, name: str, color: str, ends: Callable[[Period], Sequence[float]]) -> Figure:
        """Shade an interval as one bar for each window, so that gaps in time stay blank."""
        lows, highs = zip(*map(ends, self.windows), strict=True)
        spans = [(self._ends(window), window.end - window.start) for window in self.windows]
        widths = [
            max(end - start, whole / 20).total_seconds() * 1e3 for (start, end), whole in spans
        ]
        return {
            "type": "bar",
            "name": name,
            "x": list(map(self._middle, self.windows)),
            "base": lows,
            "y": [high - low for low, high in zip(lows, highs, strict=True)],
            "width": widths,
            "marker": {"color": color, "line": {"width": 0}},
            "hoverinfo": "skip",
        }


def history(drift: Drift, span: Span, events: list[Event], alerts: list[Alert]) -> Figure:
    """Chart ECE and its noise floor over time, above the predicted and observed rates."""
    windows = drift.windows
    traces = list[Figure]()
    rates = list[Figure]()
    series = _Series(windows, span)
    has_unlabeled = sum(w.n for w in drift.expected) > sum(w.n for w in windows)
    if windows:
        traces += [
            series.band("Noise", plotting.SHADE, lambda w: (0, w.ece_noise_floor.p95)),
            series.line("ECE", plotting.VIOLET, lambda w: w.ece),
        ]
        rates += [
            series.line("Predicted", plotting.CALIBRATED, lambda w: w.mean_predicted),
            series.line("Observed", plotting.GREEN, lambda w: w.observed_rate),
        ]
    if is_sampled(drift):
        shade = series.band(
            "Its 95% interval",
            "rgba(219, 39, 119, 0.2)",
            lambda w: w.estimated_rate_interval or (0, 0),
        )
        rates += [series.line("Estimated, all rows", "#db2777", lambda w: w.estimated_rate), shade]
    if has_unlabeled:
        expected = _Series(drift.expected, span).line(
            "Expected, all rows", plotting.RAW, lambda w: w.rate
        )
        rates.append(expected | {"line": {"color": plotting.RAW, "dash": "dot"}})
    periods: list[Window | Expected] = [*windows, *drift.expected]
    shown = min(w.start for w in periods), max(w.end for w in periods)
    activations = [(e.created_at, f"v{e.version}") for e in events if e.kind == "activate"]
    alarms = [
        (a.alarm_at or a.created_at, "alarm") for a in alerts if a.kind == "calibration_drift"
    ]
    return figure_of(
        traces + [trace | {"yaxis": "y2"} for trace in rates],
        xaxis=axis(_TIME, type="date", anchor="y2", range=list(map(_moment, shown))),
        yaxis=axis("ECE", domain=[0.54, 1], rangemode="tozero", visible=bool(windows)),
        yaxis2=axis("Rate", domain=[0, 0.46 if windows else 1]),
        shapes=_marks(activations, plotting.GUIDE, shown)
        + _marks(alarms, plotting.ALARM, shown)
        + _provisional(windows),
        barmode="overlay",
    )


def _provisional(windows: Sequence[Window]) -> list[Figure]:
    """Return the shaded box that marks the provisional windows, if there are any."""
    if not (young := [window for window in windows if window.provisional]):
        return []
    box = {
        "type": "rect",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "layer": "below",
        "line": {"width": 0},
    }
    span = {"x0": _moment(young[0].start), "x1": _moment(young[-1].end)}
    label = {
        "text": "provisional",
        "textposition": "middle left",
        "font": {"color": plotting.GUIDE},
    }
    return [box | span | {"fillcolor": "rgba(217, 115, 13, 0.1)", "label": label}]


def delays(curve: Sequence[LabelDelay]) -> Figure:
    """Chart the share of the positive labels that are known, against the prediction's age."""
    unit, seconds = ("days", 86_400) if curve[-1].seconds > 2 * 86_400 else ("hours", 3_600)
    ages = [0.0, *(point.seconds / seconds for point in curve)]
    line = plotting.line_of("Known", plotting.GREEN, ages, [0.0, *(point.share for point in curve)])
    return figure_of(
        [line],
        xaxis=axis(f"Age of the prediction, in {unit}", rangemode="tozero"),
        yaxis=axis("Positives known", tickformat=".0%", range=[0, 1.03]),
        showlegend=False,
    )


def is_sampled(drift: Drift) -> bool:
    """Whether the labeled rows are a small or an uneven part of the windows' predictions."""
    every = {window.start: window.n for window in drift.expected}
    return any(
        w.sampled or w.n < every.get(w.start, 0) / 2 for w in drift.windows[:-1] or drift.windows
    )


def tracking(served: Sequence[Window], first_fit: Sequence[Window], span: Span) -> Figure:
    """Chart the rates and ECE as served with tracking, against those of the first fit alone."""
    ours = _Series(served, span)
    fits = _Series(first_fit, span)
    traces = [
        ours.line("Observed", plotting.GREEN, lambda w: w.observed_rate),
        ours.line("As served", plotting.CALIBRATED, lambda w: w.mean_predicted),
        fits.line("First fit", plotting.RAW, lambda w: w.mean_predicted),
    ]
    lower = {"yaxis": "y2", "showlegend": False}
    traces += [
        ours.line("As served", plotting.CALIBRATED, lambda w: w.ece) | lower,
        fits.line("First fit", plotting.RAW, lambda w: w.ece) | lower,
    ]
    return figure_of(
        traces,
        xaxis=axis(_TIME, type="date", anchor="y2"),
        yaxis=axis("Rate", domain=[0.44, 1]),
        yaxis2=axis("ECE", domain=[0, 0.36], rangemode="tozero"),
    )


def backtest(result: Backtest) -> Figure:
    """Chart each refit policy's log loss over a backtest, with its alarms marked."""
    periods: list[Any] = result.periods[:1]
    steps = [later.start - earlier.start for earlier, later in pairwise(result.periods)]
    for step, period in zip(steps, result.periods[1:], strict=True):
        periods += [None, period] if step > 1.5 * sorted(steps)[len(steps) // 2] else [period]
    times = [period and _moment(period.start) for period in periods]
    colors = plotting.RAW, plotting.GUIDE, plotting.ALARM, plotting.CALIBRATED
    traces = [
        line_of(title, color, times, [period and getattr(period, name) for period in periods])
        | _DOTTED
        for (name, title), color in zip(POLICIES.items(), colors, strict=True)
        if getattr(result.log_loss, name) is not None
    ]
    alarms = [(alarm.known_at, "alarm") for alarm in result.alarms]
    starts = [period.start for period in result.periods] + [at for at, _ in alarms]
    shapes = _marks(alarms, plotting.ALARM, (min(starts), max(starts)))
    return figure_of(traces, xaxis=axis(_TIME, type="date"), yaxis=axis("Log loss"), shapes=shapes)


def _marks(marks: list[tuple[datetime, str]], color: str, shown: Span) -> list[Figure]:
    """Draw a labeled vertical line for each alarm or activation within the times shown.

    Where lines crowd, only the newest is labeled. An activation's label goes at the bottom.
    """
    end, side = ("end", "top") if color == plotting.ALARM else ("start", "bottom")
    shapes = []
    free_until = shown[1]
    for at, text in sorted(
        (mark for mark in marks if shown[0] <= mark[0] <= shown[1]), reverse=True
    ):
        named = at <= free_until
        free_until = at - (shown[1] - shown[0]) * _LABEL_WIDTH if named else free_until
        label = {"text": text if named else "", "textposition": end, "textangle": 0}
        shapes.append(
            {
                "type": "line",
                "x0": _moment(at),
                "x1": _moment(at),
                "yref": "paper",
                "y0": 0,
                "y1": 1,
            }
            | {"line": {"color": color, "dash": "dash", "width": 1.5}}
            | {"label": label | {"xanchor": "right", "yanchor": side}}
        )
    return shapes


def _moment(at: datetime) -> str:
    return at.replace(tzinfo=None).isoformat()
