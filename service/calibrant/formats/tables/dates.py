"""Dates as people spell them. One that could mean two days is refused, never guessed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from itertools import filterfalse

from dateutil import parser

from calibrant import clock
from calibrant.errors import InvalidRowError, Option, quote, say
from calibrant.rows.checks.labels import BLANKS
from calibrant.rows.checks.metadata import unix_time

_SPLIT = re.compile(r"(?P<day>.+?)(?:(?:[T_ ]|,? at |, )\s*(?P<clock>\d{1,2}:\d\d.*))?")
_NUMERIC = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_CLOCK = re.compile(r"[\d:.,]+ ?([AP]\.?M\.?)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?", re.IGNORECASE)
_ORDERS = {"dmy": "the day", "mdy": "the month", "ymd": "the year"}


class DateReader:
    """Reads one column. Each cell rules out the orders of day, month and year that do not fit."""

    def __init__(self, field: str, order: str | None) -> None:
        self._field = field
        self._orders = [order] if order else list(_ORDERS)

    def settle(self, cells: list[str]) -> bool:
        """Infer the date order from these cells. Return True if no more cells are needed."""
        if len(self._orders) == 1 or _are_plain([cell.strip() for cell in cells[:1]]):
            return True
        self._readings(cells)
        return len(self._orders) == 1 or not any(map(_NUMERIC.search, cells))

    def _readings(
        self, cells: list[str]
    ) -> tuple[list[re.Match[str] | None], list[dict[str, date]]]:
        """Split cells into day and time, and list each one's possible dates by order.

        Orders that a cell contradicts are ruled out for the column.
        """
        parts = [_SPLIT.fullmatch(" ".join(cell[:80].split())) for cell in cells]
        readings = [_days(part["day"]) if part else {} for part in parts]
        tomorrow = clock.to_datetime(clock.now() + clock.DAY).date()
        for days in readings:
            if len(self._orders) == 1:
                break
            possible = [order for order in self._orders if order in days]
            # A prediction cannot be from the year 2031, so 31/01/26 has its day first.
            is_future = days.get("ymd", tomorrow) > tomorrow
            self._orders = [o for o in possible if o != "ymd" or not is_future] or self._orders
        return parts, readings

    def read(self, cells: list[str]) -> list[datetime | None] | list[str]:
        """Parse cells into datetimes. Unix and ISO 8601 times are left as text."""
        if _are_plain([cell for cell in cells if cell not in BLANKS]):
            return cells
        parts, readings = self._readings(cells)
        moments: list[datetime | None] = []
        for row, (cell, part, days) in enumerate(zip(cells, parts, readings, strict=True)):
            if cell in BLANKS and self._field != "timestamps":
                moments.append(None)
                continue
            hour = _clock(part["clock"]) if part and part["clock"] else time()
            if not days or hour is None:
                rule = "it must be a whole date, such as 2026-01-05 or 5 Jan 2026 09:30 +01:00."
                raise InvalidRowError(self._field, (row,), cell, rule)
            orders = [order for order in self._orders if order in days]
            if len({days[order] for order in orders}) != 1:
                raise InvalidRowError(self._field, (row,), cell, self._doubt(orders))
            moments.append(datetime.combine(days[orders[0]], hour))
        return moments

    def _doubt(self, orders: list[str]) -> str:
        """Explain why a date is refused: it fits none of the column's orders, or several."""
        if not orders:
            return f"the column's dates are {self._orders[0]}."
        parts = " or ".join(_ORDERS[order] for order in orders)
        choices = " or ".join(map(quote, orders))
        return say(
            f"either {parts} could come first. Set ", Option("date_order"), f" to {choices}."
        )


def _are_plain(cells: list[str]) -> bool:
    """Whether they are Unix times or ISO 8601, which validation reads as it does from JSON."""
    with suppress(ValueError):
        return all(map(datetime.fromisoformat, filterfalse(unix_time, cells)))
    return False


@lru_cache(maxsize=8_192)
def _days(text: str) -> dict[str, date]:
    """The day that ``text`` means under each order that can read it."""
    days = {}
    if numeric := _NUMERIC.fullmatch(text):
        first, second, third = (int(numeric[group]) for group in (1, 3, 4))
        year = third + (0 if len(numeric[4]) > 2 else 2000 if third < 69 else 1900)
        readings = {"dmy": (year, second, first), "mdy": (year, first, second)}
        if len(numeric[1]) == 4:
            readings = dict.fromkeys(_ORDERS, (first, second, third))
        elif len(numeric[1]) == 2 and len(numeric[4]) <= 2:
            readings["ymd"] = first + (2000 if first < 69 else 1900), second, third
        for order, reading in readings.items():
            with suppress(ValueError):
                days[order] = date(*reading)
    elif re.search("[A-Za-z]{3}", text) or re.fullmatch(r"\d{8}", text):
        with suppress(ValueError, OverflowError):
            # dateutil fills in what is missing, so a date is whole if two fillings agree.
            fillings = (datetime(2000 + n, n, n, tzinfo=UTC) for n in (1, 3))
            one, other = (
                parser.parse(text, default=filling, ignoretz=True) for filling in fillings
            )
            if one == other and one.time() == time():
                days = dict.fromkeys(_ORDERS, one.date())
    return days


@lru_cache(maxsize=100_000)
def _clock(text: str) -> time | None:
    """Parse a time of day, with an optional UTC offset. None if it is not one."""
    with suppress(ValueError):
        return time.fromisoformat(text)
    with suppress(ValueError, OverflowError):
        if _CLOCK.fullmatch(text):  # no zone names: EST and IST each mean several
            parsed = parser.parse(text.upper()).timetz()
            parsed.utcoffset()  # refuses an offset of a day or more
            return parsed
    return None
