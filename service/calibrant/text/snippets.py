"""Ready-made calls to one version. A segment column's name stays text in each language."""

import json
import shlex
from typing import Any

from calibrant.maps.export import Export


def _example(export: Export) -> dict[str, Any]:
    k, (low, high) = len(export.classes), export.fitted_range
    score = min(max(float(f"{(low + high) / 2:.3g}"), low), high)
    if export.space.task.binary:
        rows: dict[str, Any] = {"scores": [score]}
    else:
        even = export.score_type == "probability" and not export.space.task.cell_task.binary
        rows = {"scores": [[float(f"{1 / k:.4g}") if even else score] * k]}
    if export.classes != [0, 1]:  # the service then checks their order
        rows["classes"] = export.classes
    values = {effect.column: effect.value for effect in reversed(export.segment_effects)}
    segments = {name: [values.get(name)] for name in export.segment_columns}
    return rows | ({"segments": segments} if segments else {})


def curl(export: Export, url: str, *, with_key: bool) -> str:
    body = {"model_id": export.model_id, "version": export.version, **_example(export)}
    key = '  -H "Authorization: Bearer $CALIBRANT_API_KEY" \\\n' * with_key
    return (
        f"curl {shlex.quote(f'{url}/calibrate')} -H 'Content-Type: application/json' \\\n{key}"
        f"  -d {shlex.quote(json.dumps(body))}"
    )


def python(export: Export, url: str) -> str:
    arguments = "".join(f", {name}={value!r}" for name, value in _example(export).items())
    return (
        f"import calibrant\n\nwith calibrant.Client({url!r}) as client:\n"
        f"    print(client.calibrate({export.model_id!r}{arguments}, version={export.version}))"
    )
