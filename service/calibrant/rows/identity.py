"""When two spellings are one value. Segments, class names and column names all go by this."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize

# As pandas writes whole numbers beside a blank, and as a workbook holds a date.
_NEEDLESS_ENDING = re.compile(r"(-?[0-9]+)[.,]00?|([0-9]{4}-[0-9]{2}-[0-9]{2})[ T]00:00:00")
_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIME = re.compile(f"{_DATE.pattern}[ T][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}")
_ZONED_TIME = re.compile(f"{_TIME.pattern}(Z|[-+][0-9]{{2}}(:[0-9]{{2}})?)")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE]-[0-9]{1,2})?")
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001))))
"""All that ``str.strip`` removes."""


def tidy(text: str) -> str:
    """Normalize text for display, so that spellings of one value differ only in case."""
    text = normalize("NFC", text).replace("\u00a0", " ").strip()
    if _ZONED_TIME.fullmatch(text):
        with suppress(ValueError, OverflowError):
            text = str(datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None))
    if short := _NEEDLESS_ENDING.fullmatch(text):
        return short[1] or short[2]
    if _TIME.fullmatch(text):
        return text.replace("T", " ")
    return text.lower() if text.lower() in ("true", "false") else text


def as_number(text: str) -> str | None:
    """Return a numeral's standard spelling: 2.50 as 2.5, 0E-9 as 0. None for other text."""
    if not _NUMBER.fullmatch(text):
        return None
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return str(int(exact))
    return repr(float(exact)) if Decimal(repr(float(exact))) == exact else f"{exact:f}".rstrip("0")


@lru_cache(maxsize=65_536)
def identity(text: str) -> str:
    """Return the comparison key that all spellings of one value share."""
    return tidy(text).casefold()


def spellings(value: str) -> list[str]:
    """List the usual ways to write a value, for engines that cannot normalize text."""
    text = tidy(value)
    if re.fullmatch("-?[0-9]+", text):
        return [text, f"{text}.0", f"{text}.00"]
    if number := as_number(text):
        return list(dict.fromkeys([text, text.upper(), number]))
    if _TIME.fullmatch(time := f"{text} 00:00:00" if _DATE.fullmatch(text) else text):
        times = time, time.replace(" ", "T"), f"{time}+00:00", f"{time.replace(' ', 'T')}Z"
        return list(dict.fromkeys([text, *times]))
    cases = text, text.lower(), text.upper(), text.capitalize(), text.title()
    forms = (normalize(form, case) for case in cases for form in ("NFC", "NFD"))
    return [form for form in dict.fromkeys(forms) if identity(form) == identity(value)]


class Vocabulary:
    """Finds a text among known values: by its exact spelling, or else by its identity.

    Versions of formats 1 and 2 may know several spellings of one value, and keep them apart.
    """

    def __init__(self, values: list[str]) -> None:
        self.values = values
        self._exact = {value: place for place, value in enumerate(values)}
        # Reversed, so that the first of several spellings wins, and a tidy one before the others.
        ranked = sorted(values, key=lambda value: value != tidy(value))
        self._alike = {identity(value): self._exact[value] for value in reversed(ranked)}
        # A file may have spelled the number 2.5 as 2.50. The text 2.50 need not be a number.
        for text, place in list(self._alike.items()):
            self._alike.setdefault(as_number(text) or text, place)

    def place(self, text: str) -> int:
        """Return the index of the known value that the text matches, or -1."""
        place = self._exact.get(text)
        return self._alike.get(identity(text), -1) if place is None else place

    def spelled(self, text: str) -> str | None:
        """Return the known spelling of the text, or None if it matches no value."""
        place = self.place(text)
        return None if place < 0 else self.values[place]
