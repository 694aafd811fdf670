"""What may come with a row beside its score and label: an ID, a segment, a timestamp."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeGuard
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from calibrant import clock, limits
from calibrant.errors import InvalidRowError
from calibrant.numerics.arrays import Integers
from calibrant.rows.checks.columns import as_column, as_list
from calibrant.rows.checks.labels import BLANKS

_UNIX_TEXT = re.compile(r"[0-9]{9,19}([.,][0-9]{1,9})?")
NO_TIME = -(2**62)
"""In place of a label's time that is not known."""
_EARLIEST = clock.read("1000-01-01")


def read_names(field: str, values: object) -> list[str]:
    """Check a column of names, such as IDs or segments, and return it as text: 7 is "7"."""
    column = as_list(as_column(field, values))
    kinds = set(map(type, column))
    if kinds <= {str, int}:
        names = column if kinds == {str} else list(map(str, column))
        if _storable("".join(names)) and all(map(_fits, set(map(len, names)))):
            return names

    if Decimal in kinds:  # warehouses keep integers as DECIMAL(38, 0)
        column = [int(value) if is_whole_decimal(value) else value for value in column]
    for row, value in enumerate(column):
        if isinstance(value, bool) or not isinstance(value, str | int | np.integer | UUID):
            but = ", not floats" if isinstance(value, float) else ""
            raise InvalidRowError(
                field, (row,), value, f"{field} must be strings or integers{but}."
            )
        if not (_fits(len(str(value))) and _storable(str(value))):
            rule = f"{field} hold 1 to {limits.NAME_LENGTH} characters of Unicode, without NUL."
            raise InvalidRowError(field, (row,), value, rule)
    return list(map(str, column))


def is_whole_decimal(value: object) -> TypeGuard[Decimal]:
    if not (isinstance(value, Decimal) and value.is_finite()):
        return False
    return value.adjusted() < limits.NAME_LENGTH and value == value.to_integral_value()


def _fits(length: int) -> bool:
    return 0 < length <= limits.NAME_LENGTH


def _storable(text: str) -> bool:
    """Whether a database can store the text: it is valid Unicode, without NUL."""
    try:
        return b"\0" not in text.encode()
    except UnicodeEncodeError:
        return False


def read_timestamps(field: str, values: object) -> Integers:
    """Check a column of times, and return them as microseconds since the Unix epoch.

    A label's time may be blank, and a prediction's may not.
    """
    column = as_column(field, values)
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind == "M":
        blank = np.isnat(column)
        if np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "D", "h", "m", "s", "ms"):
            years = np.array(["0001", "9999"], "M8[Y]").astype(column.dtype)
            column = column.clip(*years)  # a farther date would overflow as microseconds
        moments = np.where(blank, NO_TIME, column.astype("datetime64[us]").astype(np.int64))
    else:
        cells = enumerate(as_list(column))
        moments = np.array([_read(field, row, value) for row, value in cells], np.int64)
        blank = moments == NO_TIME
    for bad, rule in (
        (blank & (field == "timestamps"), "each row needs its timestamp."),
        (moments > clock.now() + clock.DAY, "a time cannot be more than a day ahead."),
        ((moments < _EARLIEST) & ~blank, "timestamps begin with the year 1000."),
    ):
        if bad.any():
            row = int(bad.argmax())
            raise InvalidRowError(field, (row,), str(column[row]), rule)
    return moments


def as_datetimes(times: Integers) -> NDArray[np.datetime64]:
    return np.where(times == NO_TIME, np.datetime64("NaT", "us"), times.astype("M8[us]"))


def unix_time(value: object) -> int | None:
    """Convert a Unix time in s, ms, µs or ns to microseconds. None for any other value.

    The magnitude shows the unit, for any time since 1980.
    """
    if isinstance(value, str) and _UNIX_TEXT.fullmatch(value):
        value = Decimal(value.replace(",", "."))
    if isinstance(value, int | float | Decimal | np.integer | np.floating):
        for per_second in (1, 10**3, 10**6, 10**9):
            if 3 * 10**8 * per_second <= value < 10**10 * per_second:
                return int(Decimal(str(value)) * clock.SECOND // per_second)
    return None


def _moment(value: object) -> int:
    """Parse a Unix time or an ISO 8601 time into microseconds."""
    return unix_time(value) or clock.read(value)


_moment_of_text = lru_cache(maxsize=1024)(_moment)  # many rows share a date


def _read(field: str, row: int, value: Any) -> int:
    """Parse one cell of a time column into microseconds, or NO_TIME for an allowed blank."""
    if field != "timestamps" and (value is None or str(value) in (*BLANKS, "NaT")):
        return NO_TIME
    with suppress(ValueError):
        return _moment_of_text(value) if isinstance(value, str) else _moment(value)
    rule = (
        "timestamps are Unix times, or ISO 8601 dates or date-times, such as 2026-01-05T09:30:00Z."
    )
    raise InvalidRowError(field, (row,), value, rule)
