"""What each call that carries rows takes."""

from sqlalchemy import JSON

from calibrant.formats.bodies import CSV, NPY, NPZ, XLSX, Body, Form, merge_options
from calibrant.formats.json_body import parse_plainly
from calibrant.formats.query import read_query
from calibrant.formats.size_checks import require_few_values
from calibrant.maps.export import Export, read_export
from calibrant.schemas.decisions import BacktestOptions, ThresholdOptions
from calibrant.schemas.options import (
    CalibrateOptions,
    FitOptions,
    ImportOptions,
    ObserveOptions,
    ReportOptions,
)

_LABELED = ("scores", "labels")
_TRACKED = ("ids", "timestamps", "segments")
_COUNTED = ("counts", "positives")
_MEASURED = (*_LABELED, "weights", "segments", "groups", *_COUNTED)

FIT = Form(FitOptions, _MEASURED, _LABELED, (JSON, NPZ, CSV, XLSX), named_only=("segments",))
CALIBRATE = Form(CalibrateOptions, ("scores", *_TRACKED), ("scores",), (JSON, NPY, NPZ, CSV))
REPORT = Form(ReportOptions, _MEASURED, _LABELED, (JSON, NPZ, CSV, XLSX))
THRESHOLDS = Form(ThresholdOptions, _MEASURED, _LABELED, (JSON, NPZ, CSV, XLSX))
BACKTEST = Form(
    BacktestOptions,
    (*_LABELED, "timestamps", "segments", *_COUNTED),
    (*_LABELED, "timestamps"),
    named_only=("segments",),
)
OBSERVE = Form(ObserveOptions, (*_LABELED, *_TRACKED, "censored", *_COUNTED), (), (JSON, NPZ, CSV))
IMPORT = Form(ImportOptions)
"""Its body is an export, which may hold `activate` too."""


def read_import(body: Body) -> tuple[Export, bool | None]:
    """The export, and the caller's choice of `activate`."""
    IMPORT.require_type(body)
    require_few_values(body.content)
    document, options = parse_plainly(body.content), read_query(body.query, IMPORT.options)
    if isinstance(document, dict) and "activate" in document:
        options = merge_options({"activate": document.pop("activate")}, options)
    export, chosen = read_export(document), IMPORT.options.read(options)
    return export.model_copy(
        update={"classifier": chosen.classifier or export.classifier}
    ), chosen.activate
