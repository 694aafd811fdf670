"""CSV and its relatives. The `csv` module is slower than its rivals, but strict."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any

from calibrant.errors import InvalidInputError, TooLargeError, UnreadableError, quote
from calibrant.formats.tables import layout
from calibrant.formats.tables.base import Record, Table
from calibrant.formats.tables.columns import Selection
from calibrant.formats.tables.dates import DateReader
from calibrant.formats.tables.ids import read_ids
from calibrant.formats.tables.numbers import NumberReader
from calibrant.schemas.options import TableOptions
from calibrant.validation import Cells

_HEAD_LINES = 100
_BLOCK = 1 << 18
_LONGEST_LINE = 1 << 20


class DelimitedTable(Table):
    unit = "Line"

    def __init__(self, stream: IO[bytes], options: TableOptions) -> None:
        self.options = options
        try:
            self._text = io.TextIOWrapper(stream, options.encoding or _encoding(stream), newline="")
        except (LookupError, ValueError):
            raise InvalidInputError(
                f"encoding is {quote(options.encoding)}, which is unknown."
            ) from None
        self._numbers: dict[str, NumberReader] = {}
        self._dates = DateReader(options.date_order)

    def find_layout(self, fields: Sequence[str]) -> None:
        head = list(islice(filter(str.strip, self._lines()), _HEAD_LINES))
        found = layout.find_layout(head, self.options, fields)
        self.header, self.delimiter = found.header, found.delimiter
        self._start, self._named = found.start, found.named

    @property
    def decimal_comma(self) -> bool:
        return "scores" in self._numbers and self._numbers["scores"].mark == ","

    def head(self, rows: int) -> list[Record]:
        """The first rows, after ``find_layout``."""
        return next(self._records(rows), ((), []))[1]

    def _select(self, fields: Sequence[str], required: Sequence[str]) -> Selection:
        self.find_layout(fields)
        return super()._select(fields, required)

    def _lines(self) -> Iterator[str]:
        self._text.seek(0)
        try:
            line = self._text.readline(_LONGEST_LINE).removeprefix("\ufeff")
            while line:
                if len(line) == _LONGEST_LINE:
                    raise TooLargeError(
                        f"A line is over the limit of {_LONGEST_LINE:,} characters."
                    )
                yield "\n" if line.isspace() else line
                line = self._text.readline(_LONGEST_LINE)
        except UnicodeError:
            raise UnreadableError(
                f"The file is not {self._text.encoding} text throughout. "
                "Save it as uncompressed CSV in UTF-8, or set encoding."
            ) from None

    def _records(self, size: int) -> Iterator[tuple[Sequence[int], list[Record]]]:
        reader = layout.reader(self._lines(), self.delimiter)
        full = len(self.header)
        least = layout.width(self.header) if self._named else full
        filled = filter(layout.is_filled, reader)
        numbers: list[int] = []
        records: list[Record] = []
        try:
            for record in islice(filled, self._start, None):
                if len(record) != full:
                    if len(record) < least or layout.width(record) > full:
                        raise self._ragged(reader.line_num, len(record))
                    record = (record + [""] * full)[:full]
                numbers.append(reader.line_num)
                records.append(record)
                if len(records) == size:
                    yield numbers, records
                    numbers, records = [], []
        except csv.Error as error:
            raise UnreadableError(f"Line {reader.line_num} is not valid CSV: {error}.") from None
        if records:
            yield numbers, records

    def _ragged(self, line: int, cells: int) -> InvalidInputError:
        mark = quote(self.delimiter)
        return InvalidInputError(
            f"Line {line} has {cells} cell{'s' * (cells > 1)}, but the table has {len(self.header)}"
            f" columns. Remove any note or total, and quote cells that hold {mark}.",
            "ragged_row",
        )

    def _convert(self, field: str, values: list[Any], width: int) -> object:
        if field in ("scores", "weights"):
            fresh = NumberReader(field, self.options.decimal, semicolons=self.delimiter == ";")
            return self._numbers.setdefault(field, fresh).read(values, width)
        cells = list(map(str.strip, values))
        if field == "timestamps":
            return self._dates.read(cells)
        if field == "ids":
            return read_ids(cells)
        return Cells(cells) if field in ("labels", "censored") else cells


def _encoding(stream: IO[bytes]) -> str:
    """UTF-8, except for the UTF-16 and Windows-1252 files that have always been read unasked."""
    if (unicode := json.detect_encoding(stream.read(4))) != "utf-8":
        return unicode
    stream.seek(0)
    blocks = iter(lambda: stream.read(_BLOCK) + stream.readline(_BLOCK), b"")
    sample = next((block for block in blocks if not block.isascii()), b"")
    return "utf-8" if sample.decode(errors="ignore").encode() == sample else "cp1252"
