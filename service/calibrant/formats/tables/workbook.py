"""Spreadsheets. A sheet is written out as CSV, and so gives exactly what its CSV would."""

import csv
import io
import re
import sys
import zipfile
import zlib
from typing import IO
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from calibrant import limits
from calibrant.errors import InvalidInputError, Option, UnreadableError, listed, quote, say
from calibrant.formats.arrays import unpacked_size
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.formats.tables.extent import extent_of, is_sheet
from calibrant.formats.tables.numbers import is_number
from calibrant.schemas.options import TableOptions

_XLSX_ERROR = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?)\bt=["']e["']""")
_ODS_ERROR = re.compile(rb'office:string-value=""(?=[^<>]*value-type="error")')


def filled_sheets(stream: IO[bytes], most_bytes: int) -> list[str]:
    return _filled(_sheets(stream, most_bytes))


def _filled(sheets: dict[str, CalamineSheet]) -> list[str]:
    """The sheets with rows. Where some hold numbers, those that only hold notes do not count."""
    filled = [name for name, sheet in sheets.items() if sheet.height > 1]
    return [name for name in filled if filled[1:] and _holds_numbers(sheets[name])] or filled


def _holds_numbers(sheet: CalamineSheet) -> bool:
    rows = [row for row in sheet.to_python(nrows=200) if any(cell != "" for cell in row)]
    with_a_number = sum(any(is_number(str(cell)) for cell in row) for row in rows)
    return with_a_number > len(rows) / 2


def _sheets(stream: IO[bytes], most_bytes: int) -> dict[str, CalamineSheet]:
    """Open a workbook's sheets by name, after checking its unpacked size and its extent."""
    try:
        if zipfile.is_zipfile(stream):
            archive = zipfile.ZipFile(stream)
            limits.require(unpacked_size(archive), most_bytes, "bytes unpacked")
            extent = extent_of(archive)
            extent.require_dense()
            stream = _with_errors_as_text(archive) if extent.has_errors else stream
        stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(stream)
        return {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except InvalidInputError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, ExpatError, ValueError) as error:
        raise UnreadableError(
            f"The file is not a readable workbook ({str(error)[:100]}). If it is an archive, "
            "unpack it."
        ) from None


def read_workbook(
    stream: IO[bytes], options: TableOptions, most_bytes: int = sys.maxsize
) -> DelimitedTable:
    """Open the chosen sheet, or the only one with data, as a CSV table."""
    filled = _filled(sheets := _sheets(stream, most_bytes))
    if options.sheet not in sheets and (options.sheet or len(filled) > 1):
        raise InvalidInputError(
            say(
                f"The sheets with data are {listed(map(quote, filled), 20)}. ",
                "Choose one with ",
                Option("sheet"),
                ".",
            ),
            "ambiguous_sheet",
        )
    text = io.StringIO()
    for name in [options.sheet] if options.sheet else filled:
        rows = sheets[name].to_python(skip_empty_area=False)  # so that line numbers are row numbers
        csv.writer(text).writerows(
            map(_as_text, row) if row.count("") < len(row) else () for row in rows
        )
    table = DelimitedTable(
        io.BytesIO(text.getvalue().encode()), options.model_copy(update={"encoding": "utf-8"})
    )
    table.unit = "Row"
    return table


def _with_errors_as_text(archive: zipfile.ZipFile) -> IO[bytes]:
    """Copy a workbook with its error cells turned into text.

    The reader would give #N/A and #DIV/0! as blanks. A CSV of the sheet holds their text.
    """
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            content = archive.read(name)
            if is_sheet(name):
                content = _ODS_ERROR.sub(b"", _XLSX_ERROR.sub(rb'\1t="str"', content))
            copy.writestr(name, content)
    return stream


def _as_text(cell: object) -> object:
    """Turn a whole float into an integer: a workbook holds even IDs and labels as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
