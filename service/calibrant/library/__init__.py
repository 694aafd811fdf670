"""Whole jobs without a server: fit, report and thresholds.

Saved pickles name ``calibrant.library.load``, so it stays here. It needs no SciPy.
"""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from calibrant.errors import UnreadableError
from calibrant.library.calibrator import Calibrator
from calibrant.maps.export import read_export


def load(source: str | PathLike[str] | Mapping[str, Any]) -> Calibrator:
    """Open an export, from its file or from its parsed JSON.

    Args:
        source: The path of an export, or its parsed JSON.

    Returns:
        A calibrator that gives the probabilities that the exported version gave.

    >>> export = calibrant.fit([0.9] * 40, [1, 1, 1, 0] * 10, method="isotonic").export()
    >>> load(export).apply([0.9])
    array([0.75])
    """
    try:
        document = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"The export is not JSON: {error}.") from None
    return Calibrator(read_export(document))
