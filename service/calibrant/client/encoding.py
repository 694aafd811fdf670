"""Lists, arrays and pandas objects as binary bodies."""

from typing import Any

import numpy as np
import pydantic_core
from numpy.typing import NDArray

from calibrant.formats.arrays import write_npz
from calibrant.rows.checks.column_names import read_column_names
from calibrant.rows.checks.columns import as_column, is_null, read_numbers
from calibrant.rows.checks.features import read_features
from calibrant.rows.checks.metadata import as_datetimes, read_names, read_timestamps
from calibrant.rows.checks.segments import read_segments
from calibrant.rows.fields import FIELDS
from calibrant.rows.segments import FLAT
from calibrant.schemas.base import plain


def given(**options: object) -> dict[str, Any]:
    """Return the options that are not None, as plain values."""
    return plain(**{name: value for name, value in options.items() if value is not None})


def encode_json(values: object) -> tuple[bytes, str]:
    """Return a JSON request body and its content type."""
    return pydantic_core.to_json(
        values, inf_nan_mode="constants", fallback=lambda value: value.tolist()
    ), "application/json"


def encode_rows(rows: dict[str, object], options: dict[str, Any]) -> tuple[bytes, str]:
    """Return a request body with the rows and options, and its content type.

    It is an .npz archive or, where an array would change a value (1 beside "a"), JSON.
    """
    columns = {field: _column(field, rows[field]) for field in FIELDS if field in rows}
    if names := read_column_names(rows):
        columns["columns"] = names
    arrays = {
        f"{field}.{name}" if name else field: _array(member)
        for field, values in (columns | options).items()
        for name, member in (values if isinstance(values, dict) else {"": values}).items()
    }
    if all(array is not None for array in arrays.values()):
        return write_npz(arrays), "application/x-npz"
    for field in columns.keys() & {"timestamps", "label_timestamps"}:
        columns[field] = np.datetime_as_string(columns[field])
    return encode_json(columns | options)


def _column(field: str, values: object) -> Any:
    """Convert one field's values, such as a list or a pandas column, to the form that is sent."""
    kind = FIELDS[field].kind
    if kind == "segment":
        named = {name: column.cells() for name, column in read_segments(values).columns.items()}
        return named[FLAT] if list(named) == [FLAT] else named
    if kind == "feature":
        return read_features(values).columns
    if kind in ("label", "mark"):
        column = as_column(field, values, nested=True)
        return (
            [None if is_null(cell) else cell for cell in column.tolist()]
            if isinstance(column, np.ndarray) and column.dtype == object
            else column
        )
    if kind == "time":
        return as_datetimes(read_timestamps(field, values))
    if kind == "name":
        return read_names(field, values)
    if kind == "score" and getattr(values, "dtype", None) == np.float32:
        return np.asarray(values)  # half the bytes, and the same values
    return read_numbers(field, values, nested=kind == "score", allow_null=True)


def _array(values: Any) -> NDArray[Any] | None:
    """Convert values to a NumPy array, or return None if their types are mixed or unsupported."""
    if isinstance(values, np.ndarray):
        return values
    kinds = set(map(type, values if isinstance(values, list) else [values]))
    if len(kinds) > 1 or not all(
        issubclass(kind, str | int | float | np.generic) for kind in kinds
    ):
        return None
    array = np.array(values)
    return None if array.dtype == object else array
