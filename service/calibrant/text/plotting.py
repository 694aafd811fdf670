"""The parts of Plotly figures, as the plain data that its script draws."""

from html import escape
from typing import Any

Figure = dict[str, Any]
# Each shows on a light and on a dark page.
RAW, CALIBRATED, GUIDE, ALARM, GREEN, VIOLET = (
    "#d9730d",
    "#3b78f0",
    "#8a94a6",
    "#e0443a",
    "#12a07b",
    "#9061f0",
)
SHADE = "rgba(138, 148, 166, 0.25)"
UNLISTED: Figure = {"showlegend": False, "hoverinfo": "skip"}


def as_text(name: object) -> str:
    """Shorten and escape a name, since Plotly reads HTML tags in names and %{...} in hover text."""
    return escape(str(name)[:24], quote=False).replace("%", "&#37;")


def line_of(name: str, color: str | None, x: list[Any], y: list[Any]) -> Figure:
    line = {"width": 2} | ({"color": color} if color else {})
    return {"name": name, "legendgroup": name, "mode": "lines", "x": x, "y": y, "line": line}


def band(name: str, x: list[Any], low: list[Any], high: list[Any]) -> list[Figure]:
    """Return the two Plotly traces that shade the area between ``low`` and ``high``."""
    edge = {"mode": "lines", "x": x, "line": {"width": 0, "color": GUIDE}}
    return [
        edge | {"y": low} | UNLISTED,
        edge | {"y": high, "name": name, "fill": "tonexty", "fillcolor": SHADE},
    ]


def axis(title: str, **rest: Any) -> Figure:
    plain = {"zeroline": False, "fixedrange": True, "automargin": True}
    return {"title": {"text": title, "standoff": 8}} | plain | rest


def figure_of(traces: list[Figure], **layout: Any) -> Figure:
    """Combine traces and layout settings into a Plotly figure with the shared style."""
    at_the_top = {"yref": "container", "y": 1, "yanchor": "top"}
    common: Figure = {
        "margin": {"l": 10, "r": 10, "t": 34, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12},
        "paper_bgcolor": "rgba(0, 0, 0, 0)",
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
        "legend": {"orientation": "h", "x": 0, "traceorder": "normal"} | at_the_top,
        "colorway": [CALIBRATED, RAW, GREEN, VIOLET, "#db2777", GUIDE],
    }
    return {"data": traces, "layout": common | layout}
