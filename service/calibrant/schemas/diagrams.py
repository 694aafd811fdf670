"""Reliability diagrams for the pages, with bins chosen from the data."""

from collections.abc import Sequence

from pydantic import Field

from calibrant.schemas.base import Result
from calibrant.schemas.reports import NoiseFloor, ReliabilityBin


class Side(Result):
    by_count: list[ReliabilityBin]
    by_width: list[ReliabilityBin]
    noise: NoiseFloor | None = None
    """Of the ECE on ``by_width``."""


class Diagram(Result):
    title: str
    raw: Side | None = None
    calibrated: Side | None = None
    of_raw_scores: bool = False
    """Whether the raw side's bins are of scores that are no probabilities."""


class Diagrams(Result):
    views: list[Diagram]
    """The whole, and then each class or label."""
    segments: dict[str, Diagram] = Field(default_factory=dict)


def title_of_the_whole(classes: Sequence[int | str], multilabel: bool) -> str:
    if multilabel:
        return "All labels together"
    return "The top label" if classes[2:] else f"Positive class: {classes[1]}"
