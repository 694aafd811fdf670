"""Reliability diagrams for the pages, with bins chosen from the data."""

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from calibrant.schemas.base import Result
from calibrant.schemas.reports import CurvePoint, NoiseFloor, ReliabilityBin, Status


class DecisionCurve(Result):
    thresholds: list[float]
    net_benefits: list[float]
    rate: float


class Side(Result):
    by_count: list[ReliabilityBin]
    by_width: list[ReliabilityBin]
    noise: NoiseFloor | None = None
    """Of the ECE on ``by_width``."""
    status: SkipJsonSchema[Status | None] = None
    smooth_curve: list[CurvePoint] | None = None
    decisions: DecisionCurve | None = None


class Diagram(Result):
    title: str
    only: str | None = None
    """The class or label that it shows alone."""
    raw: Side | None = None
    calibrated: Side | None = None
    of_raw_scores: bool = False
    """Whether the raw side's bins are of scores that are no probabilities."""


class Diagrams(Result):
    views: list[Diagram]
    """The whole, and then each class or label."""
    segments: dict[str, Diagram] = Field(default_factory=dict)
