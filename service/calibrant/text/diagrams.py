"""Reliability diagrams, as the data that the page's script draws and lets the reader switch."""

from collections.abc import Iterable, Sequence
from typing import Any

from calibrant.rows.space import Space
from calibrant.schemas.diagrams import Diagram, Diagrams, Side
from calibrant.schemas.models import Version
from calibrant.schemas.reports import ReliabilityBin, Summary
from calibrant.text.sentences import title_of_the_whole


def as_data(diagrams: Iterable[Diagram]) -> list[dict[str, Any]]:
    """Convert reliability diagrams to the JSON data that the page's script draws."""
    return [
        {
            "title": diagram.title,
            "ofRawScores": diagram.of_raw_scores,
            "sides": {
                name: {"count": _rows(side.by_count), "width": _rows(side.by_width)}
                for name, side in (("Raw", diagram.raw), ("Calibrated", diagram.calibrated))
                if side
            },
        }
        for diagram in diagrams
    ]


def place_of(views: Sequence[Diagram], only: str | None) -> int:
    """Return the index of the diagram for the class or label ``only``, or 0 for the overall one."""
    return next((place for place, view in enumerate(views) if only and view.only == only), 0)


def from_figures(version: Version) -> Diagrams:
    """Build a reliability diagram from the bins in a version's evaluation.

    An import, or a version from an earlier release, has these bins but no stored diagrams.
    """

    def side(figures: Summary | None) -> Side | None:
        return (
            Side(by_count=[], by_width=figures.reliability)
            if figures and figures.reliability
            else None
        )

    title = title_of_the_whole(Space.of(version))
    held_out = version.evaluation
    raw, calibrated = (held_out.raw, held_out.calibrated) if held_out else (None, None)
    return Diagrams(views=[Diagram(title=title, raw=side(raw), calibrated=side(calibrated))])


def _rows(bins: list[ReliabilityBin]) -> list[list[float]]:
    """Flatten each bin to [predicted, observed, low, high, count], rounded to 9 digits."""
    return [
        [
            float(f"{value:.9g}")
            for value in (
                b.predicted,
                b.observed,
                *(b.observed_interval or [b.observed] * 2),
                b.count,
            )
        ]
        for b in bins
    ]
