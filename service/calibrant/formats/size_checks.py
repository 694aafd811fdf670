"""Counting bytes, to refuse a body that is over a limit before the cost of parsing it."""

import numpy as np

from calibrant import limits
from calibrant.numerics.arrays import chunks

_LINES_ABOVE_THE_ROWS = 100


def count(body: bytes, character: bytes) -> int:
    # Ten times as fast as bytes.count, which would take longer than a parse of the JSON.
    view, code = np.frombuffer(body, np.uint8), ord(character)
    return sum(int(np.count_nonzero(view[part] == code)) for part in chunks(len(view), 1 << 18))


def require_few_values(json: bytes) -> None:
    """Parsing takes 20 bytes of memory a value."""
    if len(json) > limits.JSON_VALUES:
        values = count(json, b",") + count(json, b"[") + count(json, b"{")
        limits.require(values, limits.JSON_VALUES, "values in the JSON body (.npz takes more)")


def require_few_lines(table: bytes) -> None:
    if len(table) > limits.ROWS:
        limits.require(count(table, b"\n") - _LINES_ABOVE_THE_ROWS, limits.ROWS, "or more rows")
