"""Text in cells: bytes that did not decode, protective apostrophes, and IDs saved as floats."""

import re

from calibrant.errors import Hint, InvalidRowError, Option, UnreadableError, say
from calibrant.formats.tables.numbers import is_number

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_UNDECODED = re.compile("[\udc80-\udcff]")
_LIKE_A_FLOAT = re.compile(r"-?\d+([.,]0|([.,]\d+)?[eE]\+\d+)")
_WHOLE = re.compile(r"-?\d{1,15}[.,]0")  # a float holds 15 digits for sure
_ROUNDED = re.compile(r"-?\d([.,]\d+)?[eE]\+\d+")


def is_undecodable(text: str) -> bool:
    """Whether the text holds bytes that failed to decode.

    Files are decoded with `surrogateescape`, so that columns which are not read do no harm.
    """
    return not text.isascii() and _UNDECODED.search(text) is not None


NEEDS_ENCODING = say(
    "Save the file as CSV in UTF-8, or set ",
    Option("encoding"),
    Hint(", such as cp1252.", page=" under More options, such as cp1252."),
)


def undecodable(where: str) -> UnreadableError:
    return UnreadableError(say(f"{where} holds bytes that do not decode. ", NEEDS_ENCODING))


def inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell


def escaped(cell: object) -> object:
    """Put an apostrophe before a formula, or text that would be read back differently."""
    return f"'{cell}" if isinstance(cell, str) and _needs_apostrophe(cell) else cell


def unescaped(cell: str) -> str | None:
    """Remove the apostrophe that ``escaped`` added. None if the cell has none."""
    return cell[1:] if cell.startswith("'") and _needs_apostrophe(cell[1:]) else None


def _is_formula(text: str) -> bool:
    return text.startswith(FORMULA_STARTS) and not is_number(text)


def _needs_apostrophe(text: str) -> bool:
    text = text.lstrip("'")
    return _is_formula(text) or text != text.strip() or bool(_LIKE_A_FLOAT.fullmatch(text))


class IdReader:
    """Reads IDs, dropping a final ".0" if all have one, so that 1.0 joins the ID 1."""

    def __init__(self) -> None:
        self._all_floats = True

    def settle(self, cells: list[str]) -> bool:
        """Note whether all IDs so far end in ".0". Return True once one does not."""
        self._all_floats &= all(_WHOLE.fullmatch(cell.strip()) for cell in cells)
        return not self._all_floats

    def read(self, cells: list[str]) -> list[str]:
        """Strip ".0" if all IDs have it, and refuse IDs rounded to scientific notation."""
        if self._all_floats:
            return [cell[:-2] for cell in cells]
        for row, cell in enumerate(cells):
            if "+" in cell and _ROUNDED.fullmatch(cell):
                rule = "that is a number that may have lost digits. Save the IDs as text."
                raise InvalidRowError("ids", (row,), cell, rule)
        return cells
