"""What each call that carries rows takes."""

from calibrant.formats.bodies import (
    CSV,
    JSON,
    JSON_LINES,
    NPY,
    NPZ,
    PARQUET,
    XLSX,
    Body,
    Form,
    merge_options,
)
from calibrant.formats.json_body import parse_plainly, require_few_values
from calibrant.formats.query import read_query
from calibrant.maps.export import Export, read_export
from calibrant.rows.fields import fields_of
from calibrant.schemas.decisions import BacktestOptions, ThresholdOptions
from calibrant.schemas.options import (
    CalibrateOptions,
    FitOptions,
    ImportOptions,
    ObserveOptions,
    ReportOptions,
)

_LABELED = ("scores", "labels")
_TABLES = (JSON, NPZ, CSV, JSON_LINES, PARQUET, XLSX)

FIT = Form(FitOptions, fields_of("fit"), _LABELED, _TABLES, named_only=("segments", "timestamps"))
CALIBRATE = Form(
    CalibrateOptions,
    fields_of("calibrate"),
    ("scores",),
    (JSON, NPY, NPZ, CSV, JSON_LINES, PARQUET),
)
REPORT = Form(ReportOptions, fields_of("report"), _LABELED, _TABLES)
THRESHOLDS = Form(ThresholdOptions, fields_of("thresholds"), _LABELED, _TABLES)
BACKTEST = Form(
    BacktestOptions, fields_of("backtest"), (*_LABELED, "timestamps"), named_only=("segments",)
)
OBSERVE = Form(ObserveOptions, fields_of("observe"), (), (JSON, NPZ, CSV, JSON_LINES, PARQUET))
IMPORT = Form(ImportOptions)
"""Its body is an export, which may hold `activate` and `default` too."""


def read_import(body: Body) -> tuple[Export, ImportOptions]:
    """Parse an import request into the export and the options that come with it."""
    IMPORT.require_type(body)
    require_few_values(body.content)
    document = parse_plainly(body.content)
    options = read_query(body.query, IMPORT.options)
    if isinstance(document, dict):
        given = {name: document.pop(name) for name in ("activate", "default") if name in document}
        options = merge_options(given, options)
    export = read_export(document)
    chosen = IMPORT.options.read(options)
    return export.model_copy(update={"classifier": chosen.classifier or export.classifier}), chosen
