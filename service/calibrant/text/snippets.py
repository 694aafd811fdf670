"""Text for those who call a model: ready-made calls, and what a new fit will change for them."""

import json
import shlex
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from calibrant.errors import listed, quote
from calibrant.maps.export import Export
from calibrant.rows.checks.scores import as_sent
from calibrant.rows.container import Rows
from calibrant.rows.segments import FLAT


def _example(export: Export) -> dict[str, Any]:
    """Make up one valid row for a version, as the arguments of a sample call to /calibrate."""
    k = len(export.classes)
    (low, high) = export.fitted_range
    score = min(max(float(f"{(low + high) / 2:.3g}"), low), high)
    if export.space.task.binary:
        rows: dict[str, Any] = {"scores": [score]}
    else:
        even = export.space.score_type == "probability" and not export.space.task.cell_task.binary
        rows = {"scores": [[float(f"{1 / k:.4g}") if even else score] * k]}
    rows["scores"] = as_sent(np.array(rows["scores"]), export.space).tolist()
    if export.feature_columns:
        middles = {
            name: edges[len(edges) // 2 :][:1] for name, edges in export.feature_edges.items()
        }
        rows["features"] = {name: middle or [None] for name, middle in middles.items()}
    if export.classes != [0, 1]:  # the service then checks their order
        rows["classes"] = export.classes
    values = {effect.column: effect.value for effect in reversed(export.segment_effects)}
    segments = {name: [values.get(name)] for name in export.segment_columns}
    return rows | ({"segments": segments} if segments else {})


def shell(text: str) -> str:
    return shlex.quote(text)


def just_after(moment: datetime) -> str:
    """Format the time one second after ``moment``, so that an `--until` flag includes it."""
    return f"{moment + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"


def curl(export: Export, url: str, *, with_key: bool) -> str:
    """Write a sample curl command that calibrates a score with this version."""
    body = {"model_id": export.model_id, "version": export.version, **_example(export)}
    key = '  -H "Authorization: Bearer $CALIBRANT_API_KEY" \\\n' * with_key
    return (
        f"curl {shlex.quote(f'{url}/calibrate')} -H 'Content-Type: application/json' \\\n{key}"
        f"  -d {shlex.quote(json.dumps(body))}"
    )


def python(export: Export, url: str) -> str:
    """Write a sample Python program that calibrates a score with this version."""
    arguments = "".join(f", {name}={value!r}" for name, value in _example(export).items())
    return (
        f"import calibrant\n\nwith calibrant.Client({url!r}) as client:\n"
        f"    print(client.calibrate({export.model_id!r}{arguments}, version={export.version}))"
    )


def what_callers_notice(rows: Rows, active: Export) -> list[str]:
    """List what a fit on these rows would change for callers: segments, or the range of scores."""
    changes = []
    kept = active.column_names(rows)
    if lost := [name for name in active.segment_columns if name not in kept.values()]:
        changes.append(f"The segments by {listed(map(quote, lost))} are lost: they get one map.")
    in_file = rows.source.columns.get("segments", [FLAT])[0]
    if new := [
        name for name in (rows.segments.columns if rows.segments else ()) if name not in kept
    ]:
        names = listed(quote(in_file if name == FLAT else name) for name in new)
        changes.append(f"Callers must send the segments by {names} to get their effects.")
    if len(rows):
        (low, high) = active.fitted_range
        (first, last) = (rows.scores.min(), rows.scores.max())
        if min(high, last) - max(low, first) < (max(high, last) - min(low, first)) / 2:
            changes.append(
                f"This file's scores run from {first:.4g} to {last:.4g}, and those of version "
                f"{active.version} from {low:.4g} to {high:.4g}."
            )
    return changes
