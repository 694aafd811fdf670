"""Dates as people spell them. One that could mean two days is refused, never guessed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from itertools import filterfalse

from dateutil import parser

from calibrant.errors import InvalidRowError, Option, say
from calibrant.rows.checks.metadata import unix_time

_SPLIT = re.compile(r"(?P<day>.+?)(?:(?:[T_ ]|,? at |, )\s*(?P<clock>\d{1,2}:\d\d.*))?")
_NUMERIC = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_CLOCK = re.compile(r"[\d:.,]+ ?([AP]\.?M\.?)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?", re.IGNORECASE)
_FIELD = "timestamps"


class DateReader:
    """Reads one column. Its order of day and month is settled by the first cell that shows it."""

    def __init__(self, order: str | None) -> None:
        self._order = order

    def settle(self, cells: list[str]) -> bool:
        """Take in the evidence of these cells, and say whether later ones no longer matter."""
        if self._order or _are_plain([cell.strip() for cell in cells[:1]]):
            return True
        self._readings(cells)
        return self._order is not None or not any(map(_NUMERIC.search, cells))

    def _readings(
        self, cells: list[str]
    ) -> tuple[list[re.Match[str] | None], list[dict[str, date]]]:
        parts = [_SPLIT.fullmatch(" ".join(cell[:80].split())) for cell in cells]
        readings = [_days(part["day"]) if part else {} for part in parts]
        self._order = self._order or next((next(iter(r)) for r in readings if len(r) == 1), None)
        return parts, readings

    def read(self, cells: list[str]) -> list[datetime] | list[str]:
        if _are_plain(cells):
            return cells
        parts, readings = self._readings(cells)

        moments = []
        for row, (cell, part, days) in enumerate(zip(cells, parts, readings, strict=True)):
            clock = _clock(part["clock"]) if part and part["clock"] else time()
            if not days or clock is None:
                rule = "it must be a whole date, such as 2026-01-05 or 5 Jan 2026 09:30 +01:00."
                raise InvalidRowError(_FIELD, (row,), cell, rule)
            if self._order is None and len(set(days.values())) > 1:
                rule = say(
                    "either the day or the month could come first. Set ",
                    Option("date_order"),
                    ' to "dmy" or "mdy".',
                )
                raise InvalidRowError(_FIELD, (row,), cell, rule)
            if (day := days.get(self._order or "dmy")) is None:
                raise InvalidRowError(
                    _FIELD, (row,), cell, f"the column's dates are {self._order}."
                )
            moments.append(datetime.combine(day, clock))
        return moments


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
            readings = dict.fromkeys(readings, (first, second, third))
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
                days = dict.fromkeys(("dmy", "mdy"), one.date())
    return days


@lru_cache(maxsize=100_000)
def _clock(text: str) -> time | None:
    with suppress(ValueError):
        return time.fromisoformat(text)
    with suppress(ValueError, OverflowError):
        if _CLOCK.fullmatch(text):  # no zone names: EST and IST each mean several
            clock = parser.parse(text.upper()).timetz()
            clock.utcoffset()  # refuses an offset of a day or more
            return clock
    return None
