"""Segments: one value for each row, or several named columns of them."""

import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant import limits
from calibrant.errors import Hint, InvalidInputError, InvalidRowError, quote, say
from calibrant.rows.checks.columns import as_column, as_list, frame_columns
from calibrant.rows.checks.metadata import is_whole_decimal, read_names
from calibrant.rows.identity import as_number, tidy
from calibrant.rows.segments import FLAT, Categories, Segments

SegmentsLike = ArrayLike | Mapping[str, ArrayLike]
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
_MANY_FRACTIONS = 50


def read_segments(values: Any) -> Segments:
    if isinstance(values, Segments):
        return values
    if not isinstance(values, Mapping):
        names = frame_columns(values)
        values = {FLAT: values} if names is None else {name: values[name] for name in names}
    limits.require(len(values), limits.SEGMENT_COLUMNS, "segment columns")
    names = read_names("the names of segment columns", list(values))
    columns = {
        name: _read_column(cells, position if len(names) > 1 else None)
        for position, (name, cells) in enumerate(zip(names, values.values(), strict=True))
    }
    lengths = {len(column.codes) for column in columns.values()}
    if len(lengths) != 1:
        raise InvalidInputError(
            "segments needs one or more columns, all of one length.", "length_mismatch"
        )
    return Segments(columns, lengths.pop())


def _read_column(values: object, position: int | None) -> Categories:
    """Read one segment column as categories with text values.

    Only the distinct values are checked, which is most of the speed of a segmented call.
    """
    column = as_column("segments", values)
    rest = () if position is None else (position,)
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biufM":
        distinct, codes = np.unique(column, return_inverse=True)
        if column.dtype.kind == "M":
            distinct = distinct.astype("M8[us]")
        elif column.dtype.kind == "f":  # a float32's shortest text, as a file would hold it
            distinct = distinct.astype(str).astype(np.float64)
        categories = Categories(distinct.tolist(), codes)
    else:
        try:
            categories = Categories.of(column := as_list(column))
        except TypeError:
            row = next(row for row, cell in enumerate(column) if cell.__hash__ is None)
            rule = "a segment is a string or an integer."
            raise InvalidRowError("segments", (row, *rest), column[row], rule) from None
        if not {0, 1}.isdisjoint(categories.values) and bool in set(
            map(type, column)
        ):  # True and 1 are one key, but two values
            categories = Categories.of([_name(c) if isinstance(c, bool) else c for c in column])
    names = list(map(_name, categories.values))
    try:
        texts = iter(read_names("segments", [name for name in names if name is not None]))
    except InvalidRowError as error:
        row = int((categories.codes == names.index(error.value)).argmax())
        raise InvalidRowError("segments", (row, *rest), error.value, error.rule) from None
    names = [None if name is None else next(texts) for name in names]
    return categories if names == categories.values else categories.renamed(names)


def _name(value: Any) -> Any:
    """Normalize a segment value to how a CSV file would spell it, or to None for a blank.

    Whole floats become integers, because pandas turns integers with gaps into floats.
    """
    if isinstance(value, str):
        return value if value.strip() else None
    if value is None or str(value) in ("nan", "NaN", "<NA>", "NaT"):
        return None
    if is_whole_decimal(value):
        return int(value)
    if isinstance(value, Decimal):
        return as_number(str(value)) or str(value)
    if isinstance(value, np.floating):
        value = float(str(value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    is_interval = hasattr(value, "left") and hasattr(value, "right")  # from pandas.cut
    if is_interval or isinstance(value, bool | np.bool_ | float | date):
        return tidy(str(value))
    return value


def refuse_measurements(segments: Segments) -> None:
    """Refuse a new fit's segment column if it holds measurements, such as prices or scores.

    A few fractions, such as half stars, still count as categories.
    """
    for name, column in segments.columns.items():
        fractions = sum(bool(_FRACTION.fullmatch(value)) for value in column.values)
        if fractions >= _MANY_FRACTIONS and fractions > len(column.values) / 2:
            how = Hint(
                "Send it under features",
                command="Name it with --feature-column, which gives features",
                page="Mark it as a Feature",
            )
            finding = (
                f"{quote(name)} holds {fractions:,} different fractions, so it is no segment. "
            )
            raise InvalidInputError(say(finding, how, "."), "segment_is_numeric")


def require_categories(segments: Segments) -> None:
    """Refuse a fit's segment columns if they look like IDs or have too many values.

    ``segments`` must be compact.
    """
    for name, column in segments.columns.items():
        if len(column.values) >= 200 and len(column.values) > 0.98 * (column.codes >= 0).sum():
            raise InvalidInputError(
                f"Nearly every row has its own value of {quote(name)}, so that looks like a column "
                "of IDs. A segment is a value that many rows share, such as a country.",
                "segments_are_ids",
            )
    values = sum(len(column.values) for column in segments.columns.values())
    limits.require(values, limits.SEGMENT_VALUES, "distinct segment values")
