"""Numbers as spreadsheets spell them: decimal commas, grouped thousands, percent signs."""

import re
from contextlib import suppress
from decimal import Decimal

import numpy as np

from calibrant.errors import Hint, InvalidRowError, say
from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.labels import BLANKS

_TIDY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"})
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3} ?%?")  # 1,234: about one, or over a thousand
_VECTOR = re.compile(r"(?:\[\s*\[?|\{|c\()([^_]*?)(?:]?\s*]|[})])")
_SPELLINGS = {
    mark: re.compile(
        rf"(?P<whole>[+-]?(?:[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d+|(?=[{mark}]\d)))"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d{{1,4}})? ?(?P<percent>%)?"
    )
    for mark, groups in ((".", ", '"), (",", ". '"))
}


class NumberReader:
    """Reads one field. Its decimal mark is settled by the first cell that shows it."""

    def __init__(self, field: str, decimal: str | None, *, semicolons: bool) -> None:
        self._field = field
        self.mark = {"point": ".", "comma": ",", None: None}[decimal]
        # Semicolons are what spreadsheets write where the point groups thousands.
        self._doubtful_marks = ",." if semicolons else ","

    def settle(self, cells: list[str]) -> bool:
        """Infer the decimal mark from these cells. Return True if no more cells are needed."""
        self.mark = self.mark or _mark_shown(cells)
        return self.mark is not None or _are_vectors(cells)

    def read(self, cells: list[str], width: int) -> Floats:
        """Parse cells into floats. They come row after row, ``width`` to a row."""
        if width == 1 and self._field == "scores" and _are_vectors(cells):
            return _vectors(cells)
        numbers = self._read(cells, width)
        return numbers if width == 1 else numbers.reshape(-1, width)

    def _read(self, cells: list[str], width: int) -> Floats:
        """Parse cells into a flat array, with a fast path where `float` can read them all."""
        self.settle(cells)
        text = "\n".join(cells)
        plain = "." not in text if self.mark == "," else "," not in text
        if plain and "_" not in text and (self.mark or "." not in self._doubtful_marks):
            with suppress(ValueError):
                pointed = [cell.replace(",", ".") for cell in cells] if self.mark == "," else cells
                return np.fromiter(map(float, pointed), np.float64, len(cells))
        return np.array([self._read_one(cell, divmod(i, width)) for i, cell in enumerate(cells)])

    def _read_one(self, cell: str, index: tuple[int, int]) -> float:
        """Parse one number, which may have grouped thousands or a percent sign."""
        text = cell.translate(_TIDY).strip()
        if text in BLANKS:
            return np.nan
        if text.casefold() in ("-inf", "-infinity"):  # the logarithm of 0
            return -np.inf
        if not self.mark and _EITHER.fullmatch(text) and set(text) & set(self._doubtful_marks):
            rule: str = say(
                "its mark could be a decimal one or group thousands. ",
                Hint(
                    'Set decimal to "point" or "comma".',
                    command="Give --decimal point or --decimal comma.",
                    page="Set the decimal mark under More options.",
                ),
            )
            raise InvalidRowError(self._field, index, cell, rule)
        match = _SPELLINGS[self.mark or "."].fullmatch(text)
        if not match:
            other = _SPELLINGS["." if self.mark == "," else ","].fullmatch(text)
            rule = (
                f'the column\'s decimal mark is "{self.mark}".' if other else "it must be a number."
            )
            raise InvalidRowError(self._field, index, cell, rule)
        whole = re.sub(r"[.,' ]", "", match["whole"])
        number = Decimal(f"{whole}.{match['fraction'] or 0}{match['exponent'] or ''}")
        return float(number.scaleb(-2) if match["percent"] else number)


def _are_vectors(cells: list[str]) -> bool:
    """Whether the first non-blank cell holds a bracketed list, such as [0.1, 0.9]."""
    first = next((cell.strip() for cell in cells if cell.strip() not in BLANKS), "")
    return _VECTOR.fullmatch(first) is not None


def _vectors(cells: list[str]) -> Floats:
    """Parse cells that each hold a bracketed row of scores into a matrix.

    Programs write these, so they never follow a locale.
    """
    rows: dict[int, list[float]] = {}
    for index, cell in enumerate(cells):
        if cell.strip() in BLANKS:
            continue
        vector = _VECTOR.fullmatch(cell.strip())
        numbers = []
        with suppress(ValueError):
            numbers = list(map(float, vector[1].replace(",", " ").split())) if vector else []
        if not numbers or len(numbers) != len(next(iter(rows.values()), numbers)):
            rule = "each cell must hold one whole list of numbers, as long as the first."
            raise InvalidRowError("scores", (index,), cell, rule)
        rows[index] = numbers
    matrix = np.full((len(cells), len(next(iter(rows.values())))), np.nan)
    matrix[list(rows)] = list(rows.values())
    return matrix


def _mark_shown(cells: list[str]) -> str | None:
    """Return the decimal mark of the first cell that can be read only one way, or None."""
    for cell in cells:
        if "." in cell or "," in cell:
            text = cell.translate(_TIDY).strip()
            marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
    return None


def is_number(cell: str) -> bool:
    text = cell.translate(_TIDY).strip()
    return any(spelling.fullmatch(text) for spelling in _SPELLINGS.values())
