"""Charts of the probability that a version gives each score, on axes that suit its scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.maps.export import Export
from calibrant.maps.features import Term
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import expit, inside_unit_interval, logit
from calibrant.text import plotting
from calibrant.text.plotting import Figure, axis, figure_of, line_of

_NAMED_CLASSES = 6
_SAMPLED_CLASSES = 40
_POINTS = 300
_SMALL = (1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1)
_LOGIT_TICKS = np.array([*_SMALL, 0.5, *(1 - p for p in reversed(_SMALL))])


@dataclass(frozen=True)
class _Scale:
    """A chart's axes: the scores to plot, their x positions, and the transform of the y values."""

    scores: Floats
    places: Floats
    x: Figure
    y: Figure
    height: Callable[[Floats], Floats] = np.asarray


def feature_effect(name: str, term: Term) -> Figure:
    """Chart the factor by which a feature multiplies the odds, against the feature's value."""
    line = line_of(
        "Effect",
        plotting.CALIBRATED,
        term.knots.tolist(),
        np.exp(term.effects.clip(-20, 20)).tolist(),
    )
    line |= {"mode": "lines+markers", "hovertemplate": "%{x:.4~g}: odds × %{y:.3~g}"}
    titles = (
        axis(plotting.as_text(name)),
        axis("Odds multiplied by", type="log", dtick="D2", tickformat="~g"),
    )
    return plotting.figure_of([line], xaxis=titles[0], yaxis=titles[1], showlegend=False)


def by_version(exports: dict[int, Export]) -> Figure:
    return maps({f"Version {number}": export for number, export in exports.items()})


def maps(exports: dict[str, Export]) -> Figure:
    """Chart calibrated probability against score.

    One version gets a line for each class. Several versions get a line each, for the median class.
    """
    first = next(iter(exports.values()))
    scale = _scale(first)
    traces = []
    curves = {name: _curves(export, scale.scores) for name, export in exports.items()}

    def line(name: object, answers: Floats) -> Figure:
        drawn = line_of(
            plotting.as_text(name), None, scale.places.tolist(), scale.height(answers).tolist()
        )
        return drawn | {
            "customdata": np.column_stack([scale.scores, answers]).tolist(),
            "hovertemplate": "%{customdata[0]:.4~g} gives %{customdata[1]:.4~g}",
            "mode": "lines" if np.ptp(scale.scores) else "markers",
        }

    (first_curve, *others) = curves.values()
    if others or first.space.task.binary:
        traces = [line(name, np.median(list(c.values()), axis=0)) for name, c in curves.items()]
    elif len(first_curve) <= _NAMED_CLASSES:
        traces = [line(name, answers) for name, answers in first_curve.items()]
    else:
        low, middle, high = np.quantile(list(first_curve.values()), [0.05, 0.5, 0.95], axis=0)
        edges = (scale.height(edge).tolist() for edge in (low, high))
        traces = [
            line("Median class", middle),
            *plotting.band("9 in 10 classes", scale.places.tolist(), *edges),
        ]
    if first.space.score_type == "probability" or not first.space.task.cell_task.binary:
        dotted = {"line": {"color": plotting.GUIDE, "dash": "dot", "width": 1.5}}
        traces.append(line("Unchanged", scale.scores) | dotted)
    return figure_of(traces, xaxis=scale.x, yaxis=scale.y)


def _scale(export: Export) -> _Scale:
    """Choose axes that spread out the fit's scores: linear, logit, or unevenly spaced."""
    answer = axis("Calibrated probability", rangemode="tozero")
    if not export.space.task.cell_task.binary:
        claims = np.linspace(0.005, 0.995, 50)
        return _Scale(claims, claims, axis("A class's raw probability, others equal"), answer)
    (low, high) = export.fitted_range
    reference = export.drift_reference
    edges = np.sort(reference.ranks(reference.edges)).clip(low, high)
    if edges[-1] - edges[0] >= (high - low) / 3:
        scores = np.linspace(low, high, _POINTS)
        return _Scale(scores, scores, axis(f"Score ({export.space.score_type})"), answer)
    if export.space.score_type == "probability":
        ends = logit(np.clip([low, high], _LOGIT_TICKS[0], _LOGIT_TICKS[-1]))
        places = np.linspace(ends[0], ends[1], _POINTS)
        ticks = {
            "tickvals": logit(_LOGIT_TICKS).tolist(),
            "ticktext": [f"{p:.6g}" for p in _LOGIT_TICKS],
        }
        x, y = (axis(f"{title}, on a logit axis", **ticks) for title in ("Score", "Probability"))
        return _Scale(expit(places), places, x, y, lambda p: logit(inside_unit_interval(p)))
    # Most scores lie in a small part of the range, so tick quantiles and where the map rises.
    marks = np.unique(
        [low, *edges[::2], *_where_it_rises(export, np.array([low, *edges, high])), high]
    )
    places = np.linspace(0, len(marks) - 1, _POINTS)
    ticks = {"tickvals": list(range(len(marks))), "ticktext": [f"{mark:.3g}" for mark in marks]}
    x = axis(f"Score ({export.space.score_type}), on an uneven axis", **ticks)
    return _Scale(np.interp(places, np.arange(len(marks)), marks), places, x, answer)


def _where_it_rises(export: Export, marks: Floats) -> Floats:
    """Return the scores at which the map has made 10%, 50% and 90% of its total rise."""
    near_an_end = np.geomspace(1e-9, 1, 400)
    shares = np.concatenate([near_an_end, 1 - near_an_end])
    scores = np.unique(marks[:-1, None] + np.diff(marks)[:, None] * shares)
    answers = np.median(list(_curves(export, scores).values()), axis=0)
    way = np.maximum.accumulate(np.abs(answers - answers[0]))
    points: Floats = scores[way.searchsorted(way[-1] * np.array([0.1, 0.5, 0.9]))]
    return points


def _curves(export: Export, scores: Floats) -> dict[int | str, Floats]:
    """Return the calibrated probabilities at ``scores`` for each class, or for a sample of many."""
    task = export.space.task

    def answers(rows: Floats) -> Floats:
        # A class's curve runs over its raw probability, whatever the scores are.
        as_logits = export.space.score_type == "logit" and not task.cell_task.binary
        return export.apply_overall(np.log(rows) if as_logits else rows)

    drawn = np.unique(np.linspace(0, task.width - 1, _SAMPLED_CLASSES).round().astype(int))
    names = export.classes[-task.width :]
    return {names[k]: task.answers_alone(answers, scores, k) for k in drawn}
