"""An example for every body. Each works once the fit's has been run."""

from typing import Any

from calibrant.schemas import options
from calibrant.schemas.base import Options
from calibrant.schemas.decisions import ThresholdOptions
from calibrant.schemas.following import ScoreCounts
from calibrant.schemas.monitoring import MonitorPatch, RefitOptions
from calibrant.schemas.records import Erasure

_SCORES = [0.02, 0.05, 0.12, 0.2, 0.31, 0.45, 0.6, 0.72, 0.85, 0.91, 0.95, 0.99]
_LABELS = [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]

_EXPORT = {
    "format_version": 1,
    "method": "isotonic",
    "score_type": "probability",
    "classes": [0, 1],
    "n": 1000,
    "created_at": "2026-01-05T09:30:00Z",
    "warnings": [],
    "fitted_range": [0.0, 1.0],
    "data_sha256": "0" * 64,
    "calibrant_version": "0.1.0",
    "map": {"kind": "knots", "scores": [0.0, 0.85, 1.0], "probabilities": [0.05, 0.73, 0.9]},
    "drift_reference": {
        "ranked_by": "score",
        "edges": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
        "shares": [0.1] * 10,
        "rows": 1000,
        "tilt": [-1, -0.9, -0.6, -0.4, -0.1, 0.1, 0.4, 0.6, 0.9, 1],
        "sizes": [1000, 470, 100, 100],
        "residuals": [0, 0, 0, 0],
        "information": [190, 70, 9, 14],
    },
}

MODEL_ID = "docs-example"
INFERENCE = {"inputs": [{"name": "scores", "datatype": "FP64", "shape": [2], "data": [0.85, 0.2]}]}
JSON_BODIES: dict[type[Options], dict[str, Any]] = {
    options.FitOptions: {"scores": _SCORES, "labels": _LABELS, "method": "auto"},
    options.CalibrateOptions: {"model_id": MODEL_ID, "scores": [0.85, 0.2]},
    options.ReportOptions: {
        "model_id": MODEL_ID,
        "scores": [0.1, 0.3, 0.8, 0.9],
        "labels": [0, 1, 0, 1],
    },
    ThresholdOptions: {"scores": _SCORES, "labels": _LABELS, "min_recall": 0.5},
    options.Promotion: {"version": 1, "reason": "Back to the first fit."},
    options.ImportOptions: _EXPORT,
    # Enough rows for the refit's example, which would otherwise get a 409.
    options.ObserveOptions: {"scores": [0.2, 0.9] * 100, "labels": [0, 1, 0, 0, 1, 1, 0, 1] * 25},
    ScoreCounts: {"version": 1, "tally": [10] * 10 + [1, 5, 5, 1]},
    Erasure: {"ids": ["pay-1"]},
    MonitorPatch: {"tolerance": 0.1, "retention_days": 365},
    RefitOptions: {"activate": False},
}


def csv_body(kind: type[Options]) -> str:
    example = JSON_BODIES[kind]
    fields = [field for field in ("scores", "labels") if field in example]
    rows = zip(*([field[:-1], *example[field]] for field in fields), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in rows)
