"""Finding a table in a text file: its delimiter, and the line that heads it."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from calibrant.errors import Hint, InvalidInputError, quote, say
from calibrant.formats.tables.columns import chosen_columns, fold, is_position
from calibrant.formats.tables.numbers import is_number
from calibrant.rows.fields import FIELDS
from calibrant.schemas.options import TableOptions

_DELIMITERS = ";\t|, "  # among equals the first wins: commas and spaces also occur inside cells
_VALUE_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "true", "false", "yes", "no"}
Splits = dict[str, list[list[str]]]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    start: int
    """How many filled records stand above the first row of data."""
    header: list[str]
    named: bool


def find_layout(head: list[str], options: TableOptions, fields: Sequence[str]) -> Layout:
    """Detect the delimiter, the header and the first data row from a file's first lines."""
    commas_are_decimal = options.decimal == "comma" and not any('"' in line for line in head)
    delimiters = _DELIMITERS.replace(",", "") if commas_are_decimal else _DELIMITERS
    splits = {delimiter: rows for delimiter in delimiters if (rows := _split(head, delimiter))}
    if not splits:
        raise InvalidInputError("The file has no rows that can be read as CSV.", "empty_file")
    by_names = None if options.header is False else _by_names(splits, options, fields)
    layout = by_names or _by_shape(splits, options.header)
    below = splits[layout.delimiter][layout.start :]
    # R's write.table gives its quoted row names no heading.
    one_more = below and all(len(row) == len(layout.header) + 1 == width(row) for row in below[:3])
    if (
        layout.named
        and one_more
        and all(line.startswith('"') for line in head[layout.start - 1 :][:3])
    ):
        return replace(layout, header=["", *layout.header])
    return layout


def reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def is_filled(record: list[str]) -> bool:
    """Whether a record has content. A lone "" does: it is a one-column file's blank."""
    return bool("".join(record).strip()) or record == [""]


def width(record: Sequence[str]) -> int:
    """The number of cells, less empty ones at the end."""
    return max((index + 1 for index, cell in enumerate(record) if cell.strip()), default=0)


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    """Parse sample lines with this delimiter, as far as they are valid, skipping empty ones."""
    records = []
    with suppress(csv.Error):  # the wrong delimiter, or a quoted cell that the sample cuts short
        for record in reader(lines, delimiter):
            records += [record] if is_filled(record) else []
    return records


def _by_names(splits: Splits, options: TableOptions, fields: Sequence[str]) -> Layout | None:
    """Find the header as the first record that holds the most wanted column names."""
    wanted = [
        {fold(name) for name in chosen_columns(options, field.name) or () if not is_position(name)}
        or {field.name, field.column, f"{field.column}_0"}
        for field in map(FIELDS.__getitem__, fields)
        if field.by_default or chosen_columns(options, field.name)
    ]
    best = None
    most = (0, False, 0)
    for delimiter, records in splits.items():
        for index, record in enumerate(records):
            names = set(map(fold, record))
            matches = sum(not names.isdisjoint(choices) for choices in wanted)
            merit = matches, delimiter != " ", width(record)
            if matches and merit > most and _heads(record, records[index + 1 :], delimiter):
                best = Layout(delimiter, index + 1, list(map(str.strip, record)), True)
                most = merit
    return best


def _heads(record: list[str], below: list[list[str]], delimiter: str) -> bool:
    """Whether a record is the header of the rows below it, and not a title.

    A title such as "Scores by label" holds wanted words too, but heads no numbers.
    """
    if width(record) > 1 and delimiter != " ":
        return True
    rows = [row for row in below if width(row)]
    return all(
        width(row) - width(record) in (0, row[0].isdigit()) and any(map(is_number, row))
        for row in rows[:1]
    )


def _by_shape(splits: Splits, header: bool | None) -> Layout:
    """Find a table without known column names: it begins where rows take their usual width."""

    def usual(delimiter: str) -> tuple[float, int]:
        """Return the share of the later rows that have the commonest width, and that width."""
        lower = splits[delimiter][len(splits[delimiter]) // 2 :]
        cells, count = Counter(map(len, lower)).most_common(1)[0]
        return round(count / len(lower), 1) if cells > 1 else 0, cells

    delimiter = max(splits, key=lambda candidate: usual(candidate)[0])
    records = splits[delimiter]
    cells = usual(delimiter)[1]
    in_table = (
        index
        for index, record in enumerate(records)
        if any(map(is_number, record))
        or (cells - len(record) in (0, index == 0 and cells > 2) and width(record) > cells // 2)
    )
    start = next(in_table, 0)
    first = list(map(str.strip, records[start]))
    if _is_header(first, records[start + 1 : start + 2]) if header is None else header:
        return Layout(delimiter, start + 1, first, True)
    return Layout(delimiter, start, [str(n + 1) for n in range(len(first))], False)


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    """Guess whether the first record is a header, and raise an error if it is ambiguous."""
    if not any(first) or any(cell.casefold() in _VALUE_WORDS for cell in first):
        return False
    numbers = list(filter(is_number, first))
    if not _count_up(numbers):
        return not numbers
    pairs = (pair for row in below for pair in zip(first, row, strict=False))
    if any(name and not is_number(name) and is_number(cell) for name, cell in pairs):
        return True
    raise InvalidInputError(
        say(
            f"The first line, {quote(', '.join(first))}, could be a header or a row. ",
            Hint(
                "Set header to true or false.",
                command="Give --header or --no-header.",
                page="Set Header under More options.",
            ),
        ),
        "ambiguous_header",
    )


def _count_up(numbers: list[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, ..., like pandas' columns or classes."""
    counting = list(map(str, range(len(numbers) + 1)))
    return numbers not in ([], ["1"]) and numbers in (counting[:-1], counting[1:])
