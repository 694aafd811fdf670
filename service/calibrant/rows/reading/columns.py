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


class Cells(list[str]):
    """Text from a table, where 1, 1.0, TRUE and yes are spellings of one label."""


def as_column(field: str, values: object, *, nested: bool = False) -> Column:
    """Unless ``nested``, a column of shape (n, 1) is the same as a flat one."""
    column: Column
    if hasattr(values, "detach"):  # a torch tensor, which may have a gradient or be bfloat16
        tensor = values.detach().cpu()
        values = tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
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
    # Only scores have rows. For the other fields, the first one is enough to say so.
    return (column[:1] if column.ndim > 1 and column.dtype != object else column).tolist()  # type: ignore[no-any-return]


def read_numbers(field: str, values: object, *, nested: bool = False) -> Floats:
    """A float64 array: flat or, where ``nested``, perhaps with rows of equal length."""
    column = as_column(field, values, nested=nested)
    if isinstance(column, list) or column.dtype.kind not in "fiu":
        column = _from_list(field, as_list(column), nested)
    if column.ndim > 1 + nested:
        index = (0,) * (1 + nested)
        raise InvalidRowError(
            field, index, column[index] if column.size else [], f"{field} must be numbers."
        )
    limits.require(column.size, limits.SCORES, f"values in {field}")
    return np.ascontiguousarray(column, np.float64)


def refuse_first(field: str, values: NDArray[Any], bad: Booleans, rule: str) -> None:
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        raise InvalidRowError(field, tuple(map(int, index)), values[index], rule)


def _from_list(field: str, values: list[Any], nested: bool) -> Floats:
    has_rows = nested and bool(values) and isinstance(values[0], _ROW)
    try:
        kinds = set(map(type, chain.from_iterable(values) if has_rows else values))
        if all(issubclass(kind, _NUMBER) and kind is not bool for kind in kinds):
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
    raise InvalidInputError(f"{field} must hold numbers.")


def _require_number(field: str, index: tuple[int, ...], value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, _NUMBER):
        raise InvalidRowError(field, index, value, f"{field} must be numbers.")
    if (isinstance(value, int) and value.bit_length() > 1000) or not math.isfinite(value):
        raise InvalidRowError(field, index, value, f"{field} must be finite.")
