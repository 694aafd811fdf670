"""The options of fit, calibrate, report and the registry."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import Field, create_model, model_validator

from calibrant import limits
from calibrant.rows import fields
from calibrant.rows.space import ScoreType
from calibrant.schemas.base import Classes, ModelId, Name, Options, ScoreRange, Text, VersionNumber

Bins = Annotated[int, Field(ge=1, le=limits.BINS)]
Share = Annotated[float, Field(gt=0, lt=1)]
BaseRate = Share | Annotated[list[Share], Field(min_length=2, max_length=limits.CLASSES)]
Tolerance = Annotated[float, Field(ge=0, le=10)]
DEFAULT_TOLERANCE = 0.1
Horizon = Annotated[float, Field(gt=0)]
Strategy = Literal["uniform", "quantile"]
Detail = Literal["summary", "full"]
Dialect = Literal["duckdb", "postgres", "sqlite", "spark", "bigquery", "snowflake", "trino"]


class ScoreOptions(Options):
    score_type: ScoreType | None = None
    """What the scores are. By default the model's own, or `probability`."""
    classes: Classes | None = None
    """Class names in column order; for binary scores, `[negative, positive]`."""
    multilabel: bool | None = None
    """Whether each column is an independent label. By default the model's own, or false."""


class LabeledOptions(ScoreOptions):
    skip_missing: bool = False
    """Leave out rows with a blank score or label. The answer's `skipped` counts them."""
    horizon: Horizon | None = None
    """With `durations`, in their unit: the scores are for an event by this time."""


class FitRecipe(LabeledOptions):
    """The options that shape a calibrator. A version records them."""

    method: Name = "auto"
    """How to calibrate. `auto` blends the methods by cross-validation."""
    base_rate: BaseRate | None = None
    """Production's positive share, or class shares, where the rows were resampled."""
    target_rate: Share | None = None
    """Shift the fitted map until its mean on these rows is this: a long-run default rate, say."""
    bins: Bins | None = None
    """The number of bins of the `histogram` method; 10 by default."""
    score_range: ScoreRange | None = None
    """`[low, high]`: a score outside it is refused from then on."""
    description: Text | None = None
    """A note to keep with the version."""
    classifier: Name | None = None
    """A tag for the classifier that made the scores, such as `2026-12`."""


class ActivationOptions(Options):
    activate: bool | None = None
    """By default, only if it passes the check against the active version."""


class _DefaultOption(Options):
    default: bool = True
    """With `false`, the version serves only the callers that name its `classifier` tag."""


class FitOptions(_DefaultOption, ActivationOptions, FitRecipe):
    pass


class ImportOptions(_DefaultOption, ActivationOptions):
    classifier: Name | None = None
    """A tag for the classifier that the export calibrates. By default, the export's own."""


class ObserveOptions(ScoreOptions):
    classifier: Name | None = None
    """The tag of the classifier that made the scores. By default, the active version's."""
    version: VersionNumber | None = None
    """The version that served these rows. By default, the one in force for their classifier."""


class CalibrateOptions(ScoreOptions):
    model_id: ModelId
    """The model whose calibrator to apply."""
    skip_missing: bool = False
    """Answer null for a row without a score, and do not record it."""
    version: VersionNumber | None = None
    """Pins a version. By default, the active one."""
    classifier: Name | None = None
    """Uses the version that was last active for this tag."""


class ReportRecipe(LabeledOptions):
    base_rate: BaseRate | None = None
    """Production's positive share, or class shares, where the rows were resampled."""
    bins: Bins = 10
    """The number of bins of ECE, MCE and the reliability table."""
    strategy: Strategy = "uniform"
    """Bins of equal width or of equal mass."""
    detail: Detail = "full"
    """`full` adds the status, the noise floor, intervals and errors that need no bins."""
    tolerance: Tolerance = DEFAULT_TOLERANCE
    """The gap, in logits, that is too small to call `miscalibrated`."""


class ReportOptions(ReportRecipe):
    model_id: ModelId | None = None
    """A model whose calibrated figures to show beside the raw ones."""
    version: VersionNumber | None = None
    """Pins a version. By default, the active one."""
    classifier: Name | None = None
    """Uses the version that was last active for this tag."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.version or self.classifier) and not self.model_id:
            raise ValueError(f"{'version' if self.version else 'classifier'} needs a model_id")
        return self


class ExportOptions(Options):
    format: Literal["json", "sql", "onnx"] = "json"
    """The document that Calibrant reads, a SQL expression, or an ONNX model."""
    dialect: Dialect | None = None
    """For `sql`: the engine."""
    score_column: list[Name] | None = None
    """For `sql`: the score's column, by default `score`. Repeat it for one column a class."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.format == "sql" and not self.dialect:
            raise ValueError(f"the format sql needs a dialect: {', '.join(get_args(Dialect))}")
        if self.format != "sql" and (self.dialect or self.score_column):
            raise ValueError("dialect and score_column go with the format sql")
        return self


class Promotion(_DefaultOption):
    version: VersionNumber
    """The version to serve."""
    reason: Text | None = None
    """Why, for the history."""


class PageOptions(Options):
    limit: Annotated[int, Field(ge=1, le=limits.PAGE)] = 100
    """The most entries to return."""
    cursor: Name | None = None
    """The `next_cursor` of the page before."""


def _column_option(field: fields.Field) -> tuple[object, object]:
    name = Name if field.name in ("scores", "labels") else Text  # these cannot be switched off
    kind = list[name] if field.has_several_columns else name  # type: ignore[valid-type]
    return kind | None, Field(None, description=field.column_meaning)


_COLUMNS: dict[str, Any] = {f.option: _column_option(f) for f in fields.FILE_FIELDS.values()}
if TYPE_CHECKING:
    _ColumnOptions = Options
else:
    _ColumnOptions = create_model("ColumnOptions", __base__=Options, **_COLUMNS)


class TableOptions(_ColumnOptions):
    """How to read a table. A column is a header's name, or a position from 1.

    An empty name means none, for a file whose `weight` or `id` column means something else.
    """

    sheet: Name | None = None
    """The sheet to read, where a workbook has several."""
    header: bool | None = None
    """Whether there is a header, where columns go by position and the file leaves a doubt."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, where numbers such as 1,234 leave a doubt."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """Day, month or year first, where dates such as 01/02/26 leave a doubt."""
    positive_class: Name | None = None
    """With `prediction_column` and two classes: turn scores into this class's probability."""
    encoding: Name | None = None
    """The text encoding, such as `cp1252`, where it is not UTF-8 or UTF-16."""
