"""The two curves that a validator asks for: smooth calibration, and net benefit."""

from calibrant.schemas.diagrams import Diagram, Side
from calibrant.text import plotting
from calibrant.text.plotting import Figure, axis, figure_of, line_of

_GUIDE: Figure = {"line": {"color": plotting.GUIDE, "dash": "dot", "width": 1.5}}


def smooth(diagram: Diagram) -> Figure | None:
    """Chart the smoothed calibration curves with their intervals. None if there are no curves."""
    traces = list[Figure]()
    top = 0.0
    for name, color, side in _sides(diagram):
        if not (points := side.smooth_curve) or len(points) < 2:
            continue
        x = [point.predicted for point in points]
        y = [point.observed for point in points]
        if bands := [point.observed_interval for point in points if point.observed_interval]:
            low, high = map(list, zip(*bands, strict=True))
            traces += [edge | plotting.UNLISTED for edge in plotting.band(name, x, low, high)]
        traces.append(line_of(name, color, x, y))
        top = max(top, *x, *y)
    if not traces:
        return None
    span = {"range": [-0.03 * top, min(1.1 * top, 1.03)]}
    return figure_of(
        [*traces, line_of("Ideal", None, [0, 1], [0, 1]) | _GUIDE],
        xaxis=axis("Predicted probability", **span),
        yaxis=axis("Observed rate", **span),
    )


def decisions(diagram: Diagram) -> Figure | None:
    """Chart the decision curves: net benefit by threshold, against acting on all or on none."""
    curves = [(name, color, s.decisions) for name, color, s in _sides(diagram) if s.decisions]
    if not curves:
        return None
    traces = [
        line_of(name, color, curve.thresholds, curve.net_benefits) for name, color, curve in curves
    ]
    rate = curves[-1][2].rate
    x = curves[-1][2].thresholds
    traces += [
        line_of("Act on all", plotting.GUIDE, x, [rate - (1 - rate) * t / (1 - t) for t in x]),
        line_of("Act on none", None, [0, x[-1]], [0, 0]) | _GUIDE,
    ]
    return figure_of(
        traces,
        xaxis=axis("Threshold probability", range=[0, x[-1]]),
        yaxis=axis("Net benefit", range=[-0.25 * rate, 1.1 * rate]),
    )


def _sides(diagram: Diagram) -> list[tuple[str, str, Side]]:
    """List the raw and calibrated parts that a diagram has, each with its name and color."""
    both = (
        ("Raw", plotting.RAW, diagram.raw),
        ("Calibrated", plotting.CALIBRATED, diagram.calibrated),
    )
    return [(name, color, side) for name, color, side in both if side]
