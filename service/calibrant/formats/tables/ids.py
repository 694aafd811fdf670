"""Whole-number IDs that pandas or a spreadsheet took for floats."""

import re

from calibrant.errors import InvalidRowError

_WHOLE = re.compile(r"-?\d{1,15}[.,]0")  # a float holds 15 digits for sure
_ROUNDED = re.compile(r"-?\d([.,]\d+)?[eE]\+\d+")


def read_ids(cells: list[str]) -> list[str]:
    """1.0 is 1 where all IDs end so. As text it would never join the 1 that was sent before."""
    if all(map(_WHOLE.fullmatch, cells)):
        return [cell[:-2] for cell in cells]
    for row, cell in enumerate(cells):
        if "+" in cell and _ROUNDED.fullmatch(cell):
            rule = "that is a number that may have lost digits. Save the IDs as text."
            raise InvalidRowError("ids", (row,), cell, rule)
    return cells
