"""The threshold explorer's form: one goal, and one number."""

from typing import Annotated, Literal

from pydantic import Field

from calibrant.schemas.base import Options
from calibrant.schemas.decisions import ThresholdOptions


class GoalForm(Options):
    goal: Literal[
        "min_precision", "min_npv", "routing", "min_recall", "set_coverage", "cost_false_negative"
    ] = "min_precision"
    value: Annotated[float, Field(gt=0)] = 0.9

    per: Literal["segment", "class"] | None = None

    def options(self) -> ThresholdOptions:
        unit = {"cost_false_positive": 1} if self.goal == "cost_false_negative" else {}
        names = ["min_precision", "min_npv"] if self.goal == "routing" else [self.goal]
        return ThresholdOptions.read({**dict.fromkeys(names, self.value), "per": self.per, **unit})
