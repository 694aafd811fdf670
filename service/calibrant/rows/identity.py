"""When two spellings are one value. Segments, class names and column names all go by this."""

import re
from functools import lru_cache
from unicodedata import normalize

# As pandas writes whole numbers beside a blank, and as a workbook holds a date.
_NEEDLESS_ENDING = re.compile(r"(-?[0-9]+)[.,]00?|([0-9]{4}-[0-9]{2}-[0-9]{2})[ T]00:00:00")
_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIME = re.compile(f"{_DATE.pattern}[ T][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}")
PADDING = " \u00a0"


def tidy(text: str) -> str:
    """The spelling to show. Only the letter case is left to differ."""
    text = normalize("NFC", text).replace("\u00a0", " ").strip()
    if short := _NEEDLESS_ENDING.fullmatch(text):
        return short[1] or short[2]
    if _TIME.fullmatch(text):
        return text.replace("T", " ")
    return text.lower() if text.lower() in ("true", "false") else text


@lru_cache(maxsize=65_536)
def identity(text: str) -> str:
    return tidy(text).casefold()


def spellings(value: str) -> list[str]:
    """The usual ways to write a value, for engines that cannot work out an identity."""
    text = tidy(value)
    if re.fullmatch("-?[0-9]+", text):
        digits = text.lstrip("-")
        mantissa = f"{text.removesuffix(digits)}{digits[0]}.{digits[1:].rstrip('0') or 0}"
        as_in_trino = "0E0" if text == "0" else f"{mantissa}E{len(digits) - 1}"
        return [text, f"{text}.0", f"{text}.00", as_in_trino]
    if _DATE.fullmatch(text):
        return [text, f"{text} 00:00:00", f"{text}T00:00:00"]
    if _TIME.fullmatch(text):
        return [text, text.replace(" ", "T")]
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

    def place(self, text: str) -> int:
        """-1 if it is none of them."""
        place = self._exact.get(text)
        return self._alike.get(identity(text), -1) if place is None else place

    def spelled(self, text: str) -> str | None:
        place = self.place(text)
        return None if place < 0 else self.values[place]
