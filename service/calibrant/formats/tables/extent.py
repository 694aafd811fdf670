"""How far a workbook's filled cells reach. Its reader takes memory for every cell in between."""

import zipfile
from dataclasses import dataclass
from functools import lru_cache
from xml.parsers import expat

from calibrant import limits
from calibrant.errors import TooLargeError, UnsupportedTypeError

_DIGITS = "0123456789"


@dataclass
class Extent:
    """The cells that all sheets span, each from its cell A1, and how many are filled."""

    cells: int = 0
    filled: int = 0
    has_errors: bool = False

    def require_dense(self) -> None:
        if self.cells - self.filled > max(limits.EMPTY_CELLS, 9 * self.filled):
            raise TooLargeError(
                f"The workbook's {self.filled:,} filled cells are spread over {self.cells:,}, but "
                f"at most {limits.EMPTY_CELLS:,} may be empty. Delete what stands far from the "
                "table (Ctrl+End finds it), or save the sheet as CSV."
            )


def is_sheet(member: str) -> bool:
    return member == "content.xml" or ("worksheets/" in member and member.endswith(".xml"))


def extent_of(archive: zipfile.ZipFile) -> Extent:
    """Count the cells that an .xlsx or .ods workbook spans and fills, without loading it."""
    if "xl/workbook.bin" in archive.namelist():
        raise UnsupportedTypeError("The file is a binary workbook. Save it as .xlsx or CSV.")
    extent = Extent()
    for name in archive.namelist():
        if is_sheet(name):
            walk = _Walk(extent)
            parser = expat.ParserCreate(namespace_separator=" ")
            parser.StartElementHandler = walk.ods if name == "content.xml" else walk.xlsx
            with archive.open(name) as member:
                parser.ParseFile(member)
            walk.end_sheet()
    return extent


@dataclass
class _Walk:
    """Follows a sheet's XML. ``row`` and ``column`` are those of the last cell, from 1."""

    extent: Extent
    row: int = 0
    column: int = 0
    height: int = 0
    width: int = 0

    def xlsx(self, tag: str, attributes: dict[str, str]) -> None:
        """Track the current cell, given an opening tag of an .xlsx sheet."""
        name = _local(tag)
        self.extent.has_errors |= attributes.get("t") == "e"
        if name == "c" and (place := attributes.get("r")):
            letters = place.rstrip(_DIGITS)
            self.row = int(place[len(letters) :])
            self.column = _column_number(letters)
        elif name == "c":
            self.column += 1
        elif name in ("v", "is"):
            self._fill()
        elif name == "row":
            self.row = int(attributes.get("r", self.row + 1))
            self.column = 0

    def ods(self, tag: str, attributes: dict[str, str]) -> None:
        """Track the current cell, given an opening tag of an .ods document."""
        name = _local(tag)
        given = {_local(key): value for key, value in attributes.items()}
        if name == "table":
            self.end_sheet()
        elif name == "table-row":
            self.row = self.row + int(given.get("number-rows-repeated", 1))
            self.column = 0
        elif name in ("table-cell", "covered-table-cell"):
            self.column += int(given.get("number-columns-repeated", 1))
            if "value-type" in given:
                self.extent.has_errors |= "error" in attributes.values()
                self._fill()

    def _fill(self) -> None:
        """Count the current cell as filled, and grow the sheet's bounds to include it."""
        self.extent.filled += 1
        self.height = max(self.height, self.row)
        self.width = max(self.width, self.column)

    def end_sheet(self) -> None:
        self.extent.cells += self.height * self.width
        self.row = self.height = self.width = 0


@lru_cache(maxsize=256)
def _local(name: str) -> str:
    """Strip the namespace from an XML name."""
    return name.rpartition(" ")[2]


@lru_cache(maxsize=256)
def _column_number(letters: str) -> int:
    """A is 1, and AA is 27."""
    return sum((ord(letter) - 64) * 26**k for k, letter in enumerate(letters.upper()[:-9:-1]))
