"""CSV and its relatives. The `csv` module is slower than its rivals, but strict."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

from calibrant.errors import (
    InvalidInputError,
    InvalidRowError,
    TooLargeError,
    UnreadableError,
    quote,
    say,
)
from calibrant.formats.signatures import refuse_other_than_text
from calibrant.formats.tables import layout
from calibrant.formats.tables.base import Block, Record, RecordBlock, Table
from calibrant.formats.tables.columns import Selection
from calibrant.formats.tables.dates import DateReader
from calibrant.formats.tables.numbers import NumberReader
from calibrant.formats.tables.plain import PlainLines
from calibrant.formats.tables.text import (
    NEEDS_ENCODING,
    IdReader,
    is_undecodable,
    undecodable,
    unescaped,
)
from calibrant.rows.checks.columns import Column, TableText
from calibrant.rows.fields import FIELDS
from calibrant.schemas.options import TableOptions

_HEAD_LINES = 100
_LONGEST_LINE = 1 << 20
_PLAIN_CHARACTERS = _LONGEST_LINE // 2 - 1


class DelimitedTable(Table):
    unit = "Line"

    def __init__(self, stream: IO[bytes], options: TableOptions) -> None:
        self.options = options
        refuse_other_than_text(stream)
        try:
            # UTF-8, unless the first bytes show another form of Unicode.
            encoding = options.encoding or json.detect_encoding(stream.read(4))
            self._text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        except (LookupError, ValueError):
            raise InvalidInputError(
                f"encoding is {quote(options.encoding)}, which is unknown."
            ) from None

    def find_layout(self, fields: Sequence[str]) -> None:
        """Detect the delimiter and the header, and set up a reader for each field."""
        head = list(islice(filter(str.strip, self._lines()), _HEAD_LINES))
        table = layout.find_layout(head, self.options, fields)
        self.header = table.header
        self.delimiter = table.delimiter
        self._start = table.start
        self._named = table.named
        semicolons = self.delimiter == ";"
        decimal = self.options.decimal
        self._scores = NumberReader("scores", decimal, semicolons=semicolons)
        self._readers: dict[str, NumberReader | DateReader | IdReader] = {
            name: self._scores
            if name == "scores"
            else NumberReader(name, decimal, semicolons=semicolons)
            for name, field in FIELDS.items()
            if field.is_numeric
        }
        self._readers |= self._dates | {"ids": IdReader()}

    @property
    def decimal_comma(self) -> bool:
        return self._scores.mark == ","

    def head(self, rows: int) -> list[Record]:
        """The first rows, after ``find_layout``."""
        return next(self._split(rows), RecordBlock((), [])).records()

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
            raise undecodable(f"The file, read as {self._text.encoding},") from None

    def _blocks(self, size: int, selection: Selection) -> Iterator[Block]:
        """Yield blocks of rows, after scanning ahead to settle each column's format.

        A format, such as the decimal mark, holds for the whole file, however late its evidence
        comes.
        """
        blocks = self._split(size)
        if (first := next(blocks, None)) is None:
            return
        doubted = [field for field in selection if field in self._readers]

        def settle(block: Block) -> None:
            doubted[:] = [
                field
                for field in doubted
                if not self._readers[field].settle(
                    _cells([block.column(i) for i in selection[field]])
                )
            ]

        settle(first)
        if not doubted or len(first.numbers) < size:
            yield from chain([first], blocks)
            return
        for block in blocks:
            settle(block)
            if not doubted:
                break
        yield from self._split(size)

    def _split(self, size: int) -> Iterator[Block]:
        """Parse the data rows from the start of the file, and yield them in blocks."""
        reader = layout.reader(self._lines(), self.delimiter)
        full = len(self.header)
        least = layout.width(self.header) if self._named else full
        filled = filter(layout.is_filled, reader)
        numbers: list[int] = []
        records: list[Record] = []
        skipped = 0
        first = True
        try:
            for record in islice(filled, self._start, None):
                if len(record) != full:
                    if len(record) < least or layout.width(record) > full:
                        raise self._ragged(skipped + reader.line_num, len(record))
                    record = (record + [""] * full)[:full]
                numbers.append(skipped + reader.line_num)
                records.append(record)
                if len(records) == size:
                    yield RecordBlock(numbers, records)
                    for block in self._plain_blocks(numbers[-1] + 1) if first else ():
                        skipped += len(block.numbers)
                        yield block
                    numbers = []
                    records = []
                    first = False
        except csv.Error as error:
            raise UnreadableError(
                f"Line {skipped + reader.line_num} is not valid CSV: {error}."
            ) from None
        if records:
            yield RecordBlock(numbers, records)

    def _plain_blocks(self, line: int) -> Iterator[PlainLines]:
        """Yield blocks of lines that need no CSV parser, and stop where one is needed."""
        while True:
            place = self._text.tell()
            block = None
            with suppress(UnicodeError):
                text = self._text.read(_PLAIN_CHARACTERS) + self._text.readline(_PLAIN_CHARACTERS)
                block = PlainLines.split(text, self.delimiter, len(self.header), line)
            if block is None:
                self._text.seek(place)
                return
            line += len(block.numbers)
            yield block

    def _ragged(self, line: int, cells: int) -> InvalidInputError:
        """Build the error for a line with the wrong number of cells."""
        mark = quote(self.delimiter)
        return InvalidInputError(
            f"Line {line} has {cells} cell{'s' * (cells > 1)}, but the table has {len(self.header)}"
            f" columns. Remove any note or total, and quote cells that hold {mark}.",
            "ragged_row",
        )

    def _convert(self, field: str, columns: list[Column]) -> object:
        """Parse one field's text cells as numbers, dates, IDs or labels."""
        cells = _cells(columns)
        reader = self._readers.get(field)
        if is_undecodable(text := "".join(cells)):
            index = next(i for i, cell in enumerate(cells) if is_undecodable(cell))
            rule = say("some of its bytes do not decode. ", NEEDS_ENCODING)
            raise InvalidRowError(field, divmod(index, len(columns)), cells[index], rule)
        if isinstance(reader, NumberReader):
            return reader.read(cells, len(columns))
        stripped = list(map(str.strip, cells))
        values: list[Any] = reader.read(stripped) if reader else stripped
        if "'" in text:
            values = [unescaped(cell) or value for cell, value in zip(cells, values, strict=True)]
        spelled = field in FIELDS and FIELDS[field].kind in ("label", "mark")
        return TableText(values) if spelled else values


def _cells(columns: list[Any]) -> list[str]:
    """Flatten columns into one list of cells, row after row."""
    return (
        columns[0] if len(columns) == 1 else list(chain.from_iterable(zip(*columns, strict=True)))
    )
