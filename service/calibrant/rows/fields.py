"""The fields of a row, each declared once.

The readers of bodies and files, the command's flags, the clients' encoding, OpenAPI, the upload
page and the store's plain columns are all derived from this table. It imports no NumPy, so that
`calibrant --help` stays fast.
"""

from dataclasses import dataclass
from typing import Literal

Call = Literal["fit", "calibrate", "report", "thresholds", "backtest", "observe"]
Kind = Literal[
    "score", "label", "weight", "count", "amount", "name", "segment", "feature", "time", "mark"
]
"""What a cell holds. Each kind has one check, and one form in each file format."""

_LABELED: tuple[Call, ...] = ("fit", "report", "thresholds", "backtest", "observe")


@dataclass(frozen=True)
class Field:
    name: str
    """In bodies and in Python."""
    column: str
    """In a file. The option that names its column is this with `_column`."""
    kind: Kind
    calls: tuple[Call, ...]
    meaning: str
    column_meaning: str
    by_default: bool = False
    """Whether a file's column of this name is read without an option that names it."""
    alias: str | None = None
    """The name that is read by default, where ``column`` often means something else."""
    stored: bool = False
    """Whether an observation keeps it as it is, in the database column named ``column``."""

    @property
    def option(self) -> str:
        return f"{self.column}_column"

    @property
    def has_several_columns(self) -> bool:
        return self.name in ("scores", "labels", "segments", "features")

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("score", "weight", "count", "amount", "feature")


_TABLE = (
    Field(
        "scores",
        "score",
        "score",
        (*_LABELED, "calibrate"),
        "The positive class's score, or one row of scores, for each prediction.",
        "The score's column; repeat it for one column a class.",
        by_default=True,
    ),
    Field(
        "labels",
        "label",
        "label",
        _LABELED,
        "0/1, false/true, -1/1, 0..K-1, or members of `classes`. Null only beside an ID and a "
        "score. With `multilabel`, a row of 0, 1 or null.",
        "The label's column; repeat it for one-hot or multi-label ones.",
        by_default=True,
    ),
    Field(
        "weights",
        "weight",
        "weight",
        _LABELED,
        "How many predictions a sampled row stands for. In a fit or a report, only ratios matter.",
        "The weight's column. By default `sample_weight`; one named `weight` needs a decision.",
        by_default=True,
        alias="sample_weight",
        stored=True,
    ),
    Field(
        "ids",
        "id",
        "name",
        ("calibrate", "observe"),
        "Joins a prediction to its label, and makes repeats count once.",
        "The ID's column.",
        by_default=True,
        stored=True,
    ),
    Field(
        "segments",
        "segment",
        "segment",
        (*_LABELED, "calibrate"),
        "The segment of each row, or named columns of them. A value may be null.",
        "The segment's column; repeat it for several named ones. A fit reads it only where named.",
        by_default=True,
    ),
    Field(
        "features",
        "feature",
        "feature",
        (*_LABELED, "calibrate"),
        "Named columns of numbers that may move a binary probability. A value may be null.",
        "A column of numbers that may move the probability; repeat it for several.",
    ),
    Field(
        "timestamps",
        "timestamp",
        "time",
        ("fit", "calibrate", "backtest", "observe"),
        "When each prediction was made: ISO 8601, or Unix time.",
        "The timestamp's column. A fit reads it only where named.",
        by_default=True,
    ),
    Field(
        "groups",
        "group",
        "name",
        (*_LABELED, "calibrate"),
        "Rows that are not independent share a value: one customer's.",
        "The column of groups. It is read only where it is named.",
        stored=True,
    ),
    Field(
        "censored",
        "censored",
        "mark",
        ("observe",),
        "True where the outcome will never be known.",
        "The column that marks censored rows.",
        by_default=True,
    ),
    Field(
        "counts",
        "count",
        "count",
        _LABELED,
        "How many predictions each row stands for.",
        "How many predictions each row stands for. By default `count`, beside `positives`.",
        by_default=True,
        stored=True,
    ),
    Field(
        "positives",
        "positives",
        "amount",
        _LABELED,
        "How many of the `counts` came true, in place of binary `labels`. Without `counts`, a soft "
        "label: the share, from 0 to 1, by which one prediction came true.",
        "How many of the count came true or, without a count, a soft label from 0 to 1.",
        by_default=True,
        stored=True,
    ),
    Field(
        "label_timestamps",
        "label_timestamp",
        "time",
        ("backtest", "observe"),
        "When each label became known. For a censored row, when it was last followed. "
        "The default is the time of the request.",
        "The column of the labels' times.",
        by_default=True,
    ),
    Field(
        "durations",
        "duration",
        "amount",
        ("fit", "report", "thresholds"),
        "How long each row was followed. Its label says whether the event came at that time.",
        "How long each row was followed. It goes with a horizon.",
    ),
    Field(
        "classifiers",
        "classifier",
        "name",
        ("backtest",),
        "The tag of the classifier that made each score.",
        "The column of the classifiers' tags.",
        by_default=True,
    ),
)
FIELDS = {field.name: field for field in _TABLE}

_PREDICTIONS = Field(
    "predictions",
    "prediction",
    "label",
    (*_LABELED, "calibrate"),
    "",
    "The predicted class, where the score is the confidence in it. The label is then whether it "
    "was right, unless a positive class is named.",
)
_ROW_CLASSES = Field(
    "row_classes",
    "class",
    "name",
    (*_LABELED, "calibrate"),
    "",
    "The field that lists each row's classes, in the order of its scores.",
)
FILE_FIELDS = FIELDS | {field.name: field for field in (_PREDICTIONS, _ROW_CLASSES)}
"""A file may also have columns that only serve to work out its scores and labels."""


def fields_of(call: Call) -> tuple[str, ...]:
    return tuple(name for name, field in FIELDS.items() if call in field.calls)
