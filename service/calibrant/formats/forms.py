"""What each call that carries rows takes."""

from calibrant.formats.bodies import CSV, JSON, NPY, NPZ, Form
from calibrant.schemas.options import (
    ActivationOptions,
    CalibrateOptions,
    FitOptions,
    ReportOptions,
    ScoreOptions,
)

_LABELED = ("scores", "labels")
_TRACKED = ("ids", "timestamps", "segments")

FIT = Form(FitOptions, (*_LABELED, "weights"), _LABELED, (JSON, NPZ, CSV))
CALIBRATE = Form(CalibrateOptions, ("scores", *_TRACKED), ("scores",), (JSON, NPY, NPZ, CSV))
REPORT = Form(ReportOptions, (*_LABELED, "weights", "segments"), _LABELED, (JSON, NPZ, CSV))
OBSERVE = Form(ScoreOptions, (*_LABELED, *_TRACKED), (), (JSON, NPZ, CSV))
IMPORT = Form(ActivationOptions)
"""Its body is an export, which may hold `activate` too."""
