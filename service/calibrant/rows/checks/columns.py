"""Columns as callers pass them, turned into lists or arrays without any coercion."""

import math
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant import limits
from calibrant.errors import InvalidInputError, InvalidRowError, quote
from calibrant.numerics.arrays import Booleans, Floats

Column = list[Any] | NDArray[Any]
_NUMBER = int | float | np.integer | np.floating | Decimal
_ROW = (list, tuple, np.ndarray)


class TableText(list[str]):
    """Text from a table, where 1, 1.0, TRUE and yes are spellings of one label."""


def frame_columns(values: object) -> list[Any] | None:
    """The names of a data frame's columns, from pandas, polars or Arrow."""
    names = getattr(values, "column_names", getattr(values, "columns", None))
    return None if names is None else list(names)


def _from_tensor(values: Any) -> Any:
    """Convert a torch tensor to an array, even if it has a gradient or is bfloat16."""
    tensor = values.detach().cpu()
    return np.asarray(
        tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
    )


def _from_dictionary(values: Any) -> Any:
    """Decode an Arrow dictionary array. NumPy would read a null as one of its values."""
    return values.cast(values.type.value_type)


def as_column(field: str, values: object, *, nested: bool = False) -> Column:
    """Convert a caller's column to a list or an array, and check its length.

    Unless ``nested``, a column of shape (n, 1) is flattened.
    """
    column: Column
    if hasattr(values, "detach"):
        values = _from_tensor(values)
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [_from_tensor(row).tolist() if hasattr(row, "detach") else row for row in values]
    elif hasattr(getattr(values, "type", None), "index_type"):
        values = _from_dictionary(values)
    if isinstance(values, list) or (type(values) is np.ndarray and values.ndim):
        column = values
    elif isinstance(values, tuple | range | np.ma.MaskedArray):
        column = list(values)
    elif hasattr(values, "__array__") and np.asarray(values).ndim:
        column = np.asarray(values)
    else:
        raise InvalidInputError(f"{field} is {quote(values)}, but it must be a list, one a row.")
    limits.require(len(column), limits.ROWS, f"rows of {field}")
    if nested or not len(column) or not isinstance(column[0], _ROW):
        return column
    if isinstance(column, np.ndarray) and column.shape[1:] == (1,):
        return column[:, 0]
    one_wide = all(isinstance(row, _ROW) and len(row) == 1 for row in column)
    return [row[0] for row in column] if one_wide else column


def as_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    # Only scores may be a matrix. For other fields, its first row is enough for the error.
    return (column[:1] if column.ndim > 1 and column.dtype != object else column).tolist()  # type: ignore[no-any-return]


def read_numbers(
    field: str, values: object, *, nested: bool = False, allow_null: bool = False
) -> Floats:
    """Read a column as float64, with NaN for null. If ``nested``, it may be a matrix."""
    column = as_column(field, values, nested=nested)
    if isinstance(column, list) or column.dtype.kind not in "fiu":
        given = as_list(column)
        column = _from_list(field, given, nested)
        if not allow_null and np.isnan(column).any():
            row = int(np.argwhere(np.isnan(column))[0, 0])
            if is_null(given[row]):
                raise InvalidRowError(field, (row,), None, f"{field} must be numbers.")
    if column.ndim > 1 + nested:
        index = (0,) * (1 + nested)
        raise InvalidRowError(
            field, index, column[index] if column.size else [], f"{field} must be numbers."
        )
    limits.require(column.size, limits.SCORES, f"values in {field}")
    return np.ascontiguousarray(column, np.float64)


def refuse_first(field: str, values: NDArray[Any], bad: Booleans, rule: str) -> None:
    """Raise an InvalidRowError for the first value that ``bad`` marks, if there is one."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        raise InvalidRowError(field, tuple(map(int, index)), values[index], rule)


def _from_list(field: str, values: list[Any], nested: bool) -> Floats:
    """Convert a list of numbers, or of rows of them, to floats, or name the first bad value."""
    first = next((value for value in values if not is_null(value)), None)
    if has_rows := nested and isinstance(first, _ROW):
        blank = [math.nan] * len(_unwrapped(first))
        values = [blank if is_null(row) else _unwrapped(row) for row in values]
    try:
        kinds = set(map(type, chain.from_iterable(values) if has_rows else values))
        if all(issubclass(kind, _NUMBER | None) and kind is not bool for kind in kinds):
            return np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        pass  # the slow walk below finds the row to blame

    for row, value in enumerate(values):
        if not has_rows:
            _require_number(field, (row,), value)
        elif not isinstance(value, _ROW) or len(value) != len(values[0]):
            rule = f"each row must hold {len(values[0])} numbers, as the first one does."
            raise InvalidRowError(field, (row,), value, rule)
        else:
            for position, number in enumerate(value):
                _require_number(field, (row, position), number)
    cells = np.array(values, object)  # only pandas' NA is left to stand in the way
    return np.where(np.vectorize(is_null)(cells), np.nan, cells).astype(np.float64)


def is_null(value: object) -> bool:
    return value is None or type(value).__name__ == "NAType"


def _unwrapped(row: Any) -> Any:
    """Remove a row's extra nesting: `predict_proba` of one row gives [[0.1, 0.9]]."""
    return row[0] if isinstance(row, _ROW) and len(row) == 1 and isinstance(row[0], _ROW) else row


def _require_number(field: str, index: tuple[int, ...], value: object) -> None:
    if is_null(value):
        return
    if isinstance(value, bool) or not isinstance(value, _NUMBER):
        raise InvalidRowError(field, index, value, f"{field} must be numbers.")
    if (isinstance(value, int) and value.bit_length() > 1000) or math.isinf(value):
        raise InvalidRowError(field, index, value, f"{field} must be finite.")
