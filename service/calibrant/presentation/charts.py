"""Plotly figures, as the plain data that its script draws."""

from html import escape
from typing import Any

import numpy as np

from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats
from calibrant.presentation.sentences import POLICIES
from calibrant.schemas.decisions import Backtest
from calibrant.schemas.monitoring import Drift
from calibrant.schemas.reports import ReliabilityBin, Summary
from calibrant.validation import Batch

Figure = dict[str, Any]
_RAW, _CALIBRATED, _GUIDE, _ALARM = "#d9730d", "#2563eb", "#8a94a6", "#c62828"
_SHADE = "rgba(138, 148, 166, 0.22)"
_UNLISTED: Figure = {"showlegend": False, "hoverinfo": "skip"}
_NAMED_CLASSES, _SAMPLED_CLASSES = 6, 40


def reliability(raw: Summary, calibrated: Summary | None) -> Figure | None:
    """Observed against predicted with 95% intervals, above the number of rows in each bin."""
    sides = [
        (name, color, side.reliability)
        for name, color, side in (("Raw", _RAW, raw), ("Calibrated", _CALIBRATED, calibrated))
        if side and side.reliability
    ]
    if not sides:
        return None
    # Rare events would otherwise huddle in one corner.
    top = min(1.0, 1.1 * max(max(b.upper, b.observed) for _, _, bins in sides for b in bins))
    traces = [_diagonal()]
    for place, (name, color, bins) in enumerate(sides):
        traces += [_points(name, color, bins), _histogram(name, color, bins, place, len(sides))]
    span = [-0.02 * top, 1.02 * top]
    return _figure(
        traces,
        xaxis=_axis("Predicted probability", range=span, anchor="y2"),
        yaxis=_axis("Observed rate", range=span, domain=[0.25, 1]),
        yaxis2=_axis("Rows", domain=[0, 0.18], nticks=3, tickformat="~s"),
        barmode="overlay",
    )


def _points(name: str, color: str, bins: list[ReliabilityBin]) -> Figure:
    intervals = [b.observed_interval or (b.observed, b.observed) for b in bins]
    return _line(name, color, [b.predicted for b in bins], [b.observed for b in bins]) | {
        "mode": "lines+markers",
        "customdata": [b.count for b in bins],
        "hovertemplate": "predicted %{x:.3~g}<br>observed %{y:.3~g}<br>%{customdata:,} rows",
        "error_y": {
            "array": [high - b.observed for b, (_, high) in zip(bins, intervals, strict=True)],
            "arrayminus": [b.observed - low for b, (low, _) in zip(bins, intervals, strict=True)],
            "thickness": 1,
            "width": 0,
        },
    }


def _histogram(name: str, color: str, bins: list[ReliabilityBin], place: int, of: int) -> Figure:
    """Bars that share each bin's width with the other side's."""
    widths = [max(0.9 * (b.upper - b.lower) / of, 0.004) for b in bins]
    return {
        "type": "bar",
        "name": name,
        "legendgroup": name,
        "showlegend": False,
        "x": [(b.lower + b.upper) / 2 for b in bins],
        "width": widths,
        "offset": [(place - of / 2) * width for width in widths],
        "y": [b.count for b in bins],
        "yaxis": "y2",
        "marker": {"color": color, "opacity": 0.7},
        "hovertemplate": "%{y:,} rows",
    }


def fitted_map(export: Export) -> Figure:
    answer = _axis("Calibrated probability", rangemode="tozero")
    if export.multilabel:
        scores = np.linspace(*export.fitted_range, 200)
        answers = _answers(export, scores[:, None].repeat(len(export.classes), axis=1))
        curves = _summarized(scores.tolist(), dict(zip(export.classes, answers.T, strict=True)))
        return _figure(curves, xaxis=_axis(f"A label's score ({export.score_type})"), yaxis=answer)
    if not export.space.task.binary:
        claim = _axis("A class's raw probability, others equal")
        return _figure([_diagonal(), *_class_curves(export)], xaxis=claim, yaxis=answer)
    scores = np.linspace(*export.fitted_range, 400)
    curve = _line("Map", _CALIBRATED, scores.tolist(), _answers(export, scores).tolist())
    curve["showlegend"] = False
    if export.fitted_range[0] == export.fitted_range[1]:
        curve["mode"] = "markers"
    guides = [_diagonal(*export.fitted_range)] if export.score_type == "probability" else []
    return _figure([*guides, curve], xaxis=_axis(f"Score ({export.score_type})"), yaxis=answer)


def _answers(export: Export, scores: Floats) -> Floats:
    return export.apply(Batch(export.space, len(scores), scores))


def _class_curves(export: Export) -> list[Figure]:
    k, claims = len(export.classes), np.linspace(0.005, 0.995, 50)
    curves = {}
    for column in np.unique(np.linspace(0, k - 1, _SAMPLED_CLASSES).round().astype(int)):
        rows = np.repeat((1 - claims[:, None]) / (k - 1), k, axis=1)
        rows[:, column] = claims
        scores = np.log(rows) if export.score_type == "logit" else rows
        curves[export.classes[column]] = _answers(export, scores)[:, column]
    return _summarized(claims.tolist(), curves)


def _summarized(x: list[float], curves: dict[int | str, Floats]) -> list[Figure]:
    if len(curves) <= _NAMED_CLASSES:
        # Plotly reads a few HTML tags in names, and %{...} in hover templates.
        names = (escape(str(name)[:24], quote=False).replace("%", "&#37;") for name in curves)
        return [
            _line(name, None, x, y.tolist()) for name, y in zip(names, curves.values(), strict=True)
        ]
    low, middle, high = np.quantile(list(curves.values()), [0.05, 0.5, 0.95], axis=0).tolist()
    return [*_band("9 in 10 classes", x, low, high), _line("Median class", _CALIBRATED, x, middle)]


def drift_over_time(drift: Drift) -> Figure | None:
    """ECE against what noise alone would give, above the predicted and observed rates."""
    if not (windows := drift.windows):
        return None
    times = [(w.start + (w.end - w.start) / 2).replace(tzinfo=None).isoformat() for w in windows]
    dotted = {"mode": "lines+markers", "marker": {"size": 5}}
    noise = _band("Noise", times, [0] * len(times), [w.ece_noise_floor.p95 for w in windows])
    if len(windows) == 1:  # a band needs two points
        noise = [noise[1] | {"mode": "markers", "marker": {"symbol": "line-ew-open", "size": 40}}]
    lower = dotted | {"yaxis": "y2"}
    traces = [
        *noise,
        _line("ECE", "#7c3aed", times, [w.ece for w in windows]) | dotted,
        _line("Predicted", _CALIBRATED, times, [w.mean_predicted for w in windows]) | lower,
        _line("Observed", "#0f8a6a", times, [w.observed_rate for w in windows]) | lower,
    ]
    marks = []
    if changed_at := drift.calibration.changed_at:
        x = changed_at.replace(tzinfo=None).isoformat()
        label = {"text": "change", "textposition": "end", "textangle": 0, "font": {"color": _ALARM}}
        mark = {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
        line = {"color": _ALARM, "dash": "dash", "width": 1.5}
        marks = [mark | {"line": line, "label": label | {"xanchor": "right", "yanchor": "top"}}]
    return _figure(
        traces,
        xaxis=_axis("Time of prediction (UTC)", type="date", anchor="y2"),
        yaxis=_axis("ECE", domain=[0.46, 1], rangemode="tozero"),
        yaxis2=_axis("Rate", domain=[0, 0.38]),
        shapes=marks,
    )


def backtest(result: Backtest) -> Figure:
    times = [period.start.replace(tzinfo=None).isoformat() for period in result.periods]
    traces = [
        _line(title, color, times, [getattr(period, name) for period in result.periods])
        | {"mode": "lines+markers", "marker": {"size": 5}}
        for (name, title), color in zip(POLICIES.items(), (_RAW, _GUIDE, _CALIBRATED), strict=True)
        if getattr(result.log_loss, name) is not None
    ]
    mark = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
    line = {"color": _ALARM, "dash": "dash", "width": 1.5}
    alarms = (alarm.known_at.replace(tzinfo=None).isoformat() for alarm in result.alarms)
    return _figure(
        traces,
        xaxis=_axis("Time of prediction (UTC)", type="date"),
        yaxis=_axis("Log loss"),
        shapes=[mark | {"x0": x, "x1": x, "line": line} for x in alarms],
    )


def _line(name: str, color: str | None, x: list[Any], y: list[Any]) -> Figure:
    line = {"width": 2} | ({"color": color} if color else {})
    return {"name": name, "legendgroup": name, "mode": "lines", "x": x, "y": y, "line": line}


def _diagonal(low: float = 0, high: float = 1) -> Figure:
    line = {"color": _GUIDE, "dash": "dot", "width": 1.5}
    return {"mode": "lines", "x": [low, high], "y": [low, high], "line": line} | _UNLISTED


def _band(name: str, x: list[Any], low: list[Any], high: list[Any]) -> list[Figure]:
    edge = {"mode": "lines", "x": x, "line": {"width": 0, "color": _GUIDE}}
    return [
        edge | {"y": low} | _UNLISTED,
        edge | {"y": high, "name": name, "fill": "tonexty", "fillcolor": _SHADE},
    ]


def _axis(title: str, **rest: Any) -> Figure:
    plain = {"gridcolor": "#e8ebf0", "zeroline": False, "fixedrange": True, "automargin": True}
    return {"title": {"text": title, "standoff": 8}} | plain | rest


def _figure(traces: list[Figure], **layout: Any) -> Figure:
    at_the_top = {"yref": "container", "y": 1, "yanchor": "top"}
    common: Figure = {
        "margin": {"l": 10, "r": 10, "t": 34, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#3b4454"},
        "legend": {"orientation": "h", "x": 0, "traceorder": "normal"} | at_the_top,
        "colorway": [_CALIBRATED, _RAW, "#0f8a6a", "#7c3aed", "#db2777", "#64748b"],
    }
    return {"data": traces, "layout": common | layout}
