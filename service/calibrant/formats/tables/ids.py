"""Whole-number IDs that pandas or a spreadsheet took for floats."""

import re

from calibrant.errors import InvalidRowError

_WHOLE = re.compile(r"-?\d{1,15}[.,]0")  # a float holds 15 digits for sure
_ROUNDED = re.compile(r"-?\d([.,]\d+)?[eE]\+\d+")


class IdReader:
    """1.0 is 1 where all IDs end so. As text it would never join the 1 that was sent before."""

    def __init__(self) -> None:
        self._all_floats = True

    def settle(self, cells: list[str]) -> bool:
        """Take in the evidence of these cells, and say whether later ones no longer matter."""
        self._all_floats &= all(_WHOLE.fullmatch(cell.strip()) for cell in cells)
        return not self._all_floats

    def read(self, cells: list[str]) -> list[str]:
        if self._all_floats:
            return [cell[:-2] for cell in cells]
        for row, cell in enumerate(cells):
            if "+" in cell and _ROUNDED.fullmatch(cell):
                rule = "that is a number that may have lost digits. Save the IDs as text."
                raise InvalidRowError("ids", (row,), cell, rule)
        return cells
