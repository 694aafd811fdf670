"""Lines of CSV that need no parser. Splitting them all at once is five times as fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from calibrant.formats.tables.base import Record


@dataclass(frozen=True)
class PlainLines:
    numbers: Sequence[int]
    text: str
    """Each line ends in a line feed."""
    cells: list[str]
    """Row after row, each followed by a cell that marks its end."""
    width: int

    @classmethod
    def split(cls, text: str, delimiter: str, width: int, first_line: int) -> Self | None:
        """Split lines into cells without a CSV parser, where that is safe.

        None unless the `csv` module would read the same cells, and every row is whole.
        """
        text = text.replace("\r\n", "\n") if "\r" in text else text
        padded = " " in text and (text[0] == " " or "\n " in text or f"{delimiter} " in text)
        if padded or delimiter == " " or not text.endswith("\n") or any(c in text for c in '"\r\0'):
            return None
        rows = text.count("\n")
        cells = text.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)
        cells.pop()
        whole = len(cells) == rows * (width + 1) and cells[width :: width + 1].count("\n") == rows
        if not whole or not all(map(str.strip, cells[:: width + 1])):
            return None
        return cls(range(first_line, first_line + rows), text, cells, width)

    def column(self, index: int) -> list[str]:
        return self.cells[index :: self.width + 1]

    def records(self) -> list[Record]:
        return list(zip(*map(self.column, range(self.width)), strict=True))
