"""Calibration over time: as it was served, and as a backtest replays it."""

from collections.abc import Sequence
from datetime import datetime

from calibrant.schemas.decisions import Backtest
from calibrant.schemas.models import Event
from calibrant.schemas.monitoring import Alert, Drift, Expected, Window
from calibrant.text import plotting
from calibrant.text.plotting import Figure, axis, figure_of, line_of
from calibrant.text.sentences import POLICIES

_DOTTED: Figure = {"mode": "lines+markers", "marker": {"size": 5}}
_TIME = "Time of prediction (UTC)"


def history(drift: Drift, events: list[Event], alerts: list[Alert]) -> Figure:
    """ECE against what noise alone would give, above the predicted and observed rates."""
    windows, traces = drift.windows, list[Figure]()
    times, lower = _middles(windows), _DOTTED | {"yaxis": "y2"}
    if windows:
        noise = plotting.band(
            "Noise", times, [0] * len(times), [w.ece_noise_floor.p95 for w in windows]
        )
        if len(windows) == 1:  # a band needs two points
            noise = [
                noise[1] | {"mode": "markers", "marker": {"symbol": "line-ew-open", "size": 40}}
            ]
        traces += [
            *noise,
            line_of("ECE", plotting.VIOLET, times, [w.ece for w in windows]) | _DOTTED,
            line_of("Predicted", plotting.CALIBRATED, times, [w.mean_predicted for w in windows])
            | lower,
            line_of("Observed", plotting.GREEN, times, [w.observed_rate for w in windows]) | lower,
        ]
    if sum(w.n for w in drift.expected) > sum(w.n for w in windows):
        expected = line_of(
            "Expected, all rows", None, _middles(drift.expected), [w.rate for w in drift.expected]
        )
        traces.append(expected | lower | {"line": {"color": plotting.RAW, "dash": "dot"}})
    periods: list[Window | Expected] = [*windows, *drift.expected]
    first, last = min(w.start for w in periods), max(w.end for w in periods)
    activations = [
        (e.created_at, f"v{e.version}", plotting.GUIDE) for e in events if e.kind == "activate"
    ]
    drifts = [alert for alert in alerts if alert.kind == "calibration_drift"]
    alarms = [(alert.alarm_at or alert.created_at, "alarm", plotting.ALARM) for alert in drifts]
    marks = [_mark(*mark) for mark in (*activations, *alarms) if first <= mark[0] <= last]
    return figure_of(
        traces,
        xaxis=axis(_TIME, type="date", anchor="y2", range=[_moment(first), _moment(last)]),
        yaxis=axis("ECE", domain=[0.54, 1], rangemode="tozero", visible=bool(windows)),
        yaxis2=axis("Rate", domain=[0, 0.46 if windows else 1]),
        shapes=marks,
    )


def backtest(result: Backtest) -> Figure:
    times = [_moment(period.start) for period in result.periods]
    colors = plotting.RAW, plotting.GUIDE, plotting.ALARM, plotting.CALIBRATED
    traces = [
        line_of(title, color, times, [getattr(period, name) for period in result.periods]) | _DOTTED
        for (name, title), color in zip(POLICIES.items(), colors, strict=True)
        if getattr(result.log_loss, name) is not None
    ]
    alarms = [_mark(alarm.known_at, "alarm", plotting.ALARM) for alarm in result.alarms]
    return figure_of(traces, xaxis=axis(_TIME, type="date"), yaxis=axis("Log loss"), shapes=alarms)


def _mark(at: datetime, text: str, color: str) -> Figure:
    """An activation's name stands at the foot, so that it never covers its alarm's."""
    end, side = ("end", "top") if color == plotting.ALARM else ("start", "bottom")
    label = {"text": text, "textposition": end, "textangle": 0, "xanchor": "right", "yanchor": side}
    place = {"x0": _moment(at), "x1": _moment(at), "yref": "paper", "y0": 0, "y1": 1}
    return {
        "type": "line",
        "line": {"color": color, "dash": "dash", "width": 1.5},
        "label": label,
    } | place


def _middles(windows: Sequence[Window | Expected]) -> list[str]:
    return [_moment(w.start + (w.end - w.start) / 2) for w in windows]


def _moment(at: datetime) -> str:
    return at.replace(tzinfo=None).isoformat()
