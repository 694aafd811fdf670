"""Features: named columns of numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant import limits
from calibrant.errors import InvalidInputError, InvalidRowError
from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.columns import frame_columns, read_numbers, refuse_first
from calibrant.rows.checks.metadata import read_names
from calibrant.rows.features import Features
from calibrant.rows.identity import identity

FeaturesLike = ArrayLike | Mapping[str, ArrayLike]


def read_features(values: Any) -> Features:
    if isinstance(values, Features):
        return values
    if not isinstance(values, Mapping):
        if (names := frame_columns(values)) is None:
            raise InvalidInputError('features must be named columns, as in {"price": [9.5, 12]}.')
        values = {name: values[name] for name in names}
    limits.require(len(values), limits.FEATURE_COLUMNS, "feature columns")
    names = read_names("the names of feature columns", list(values))
    if len(set(map(identity, names))) < len(names):
        raise InvalidInputError("Each feature column needs a name of its own.")
    columns = {
        name: _read_column(cells, position)
        for position, (name, cells) in enumerate(zip(names, values.values(), strict=True))
    }
    lengths = set(map(len, columns.values()))
    if len(lengths) != 1:
        raise InvalidInputError(
            "features needs one or more columns, all of one length.", "length_mismatch"
        )
    return Features(columns, lengths.pop())


def _read_column(cells: object, position: int) -> Floats:
    """Read one feature as floats. An error names the row and the column's ``position``."""
    if getattr(cells, "dtype", None) == np.bool_:
        cells = np.asarray(cells, np.float64)
    try:
        column = read_numbers("features", cells, allow_null=True)
        rule = f"features lie within ±{limits.MAGNITUDE:g}."
        refuse_first("features", column, np.abs(column) > limits.MAGNITUDE, rule)
    except InvalidRowError as error:
        place = error.index[0], position
        raise InvalidRowError("features", place, error.value, error.rule) from None
    return column
