"""A request's body and query string, read as one set of options and one payload of rows."""

import io
import math
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, UnsupportedTypeError, quote
from calibrant.formats.arrays import open_npz, read_npy, read_npz, unpacked_size
from calibrant.formats.json_body import read_json, require_few_lines, require_few_values
from calibrant.formats.payload import Payload
from calibrant.formats.query import read_query
from calibrant.formats.tables.arrow import parquet_body
from calibrant.formats.tables.base import Table
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.formats.tables.typed import json_table
from calibrant.formats.tables.workbook import read_workbook
from calibrant.rows.fields import FIELDS
from calibrant.schemas.base import Options
from calibrant.schemas.options import TableOptions

JSON = "application/json"
NPY = "application/x-npy"
NPZ = "application/x-npz"
CSV = "text/csv"
JSON_LINES = "application/x-ndjson"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PARQUET = "application/vnd.apache.parquet"
Chosen = TypeVar("Chosen", bound=Options)


@dataclass(slots=True)
class Body:
    content: bytes
    media_type: str
    query: bytes
    most_unpacked: int
    charset: str | None = None

    def table(self, options: TableOptions) -> DelimitedTable:
        if self.media_type == XLSX:
            return read_workbook(io.BytesIO(self.content), options, self.most_unpacked)
        require_few_lines(self.content)
        # Many clients declare these two whatever they send, and the default reads both.
        if options.encoding is None and self.charset not in (None, "utf-8", "us-ascii"):
            options = options.model_copy(update={"encoding": self.charset})
        return DelimitedTable(io.BytesIO(self.content), options)


@dataclass(frozen=True)
class Form(Generic[Chosen]):
    """The options, row fields and media types that one API call accepts."""

    options: type[Chosen]
    fields: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    media_types: tuple[str, ...] = (JSON,)
    named_only: tuple[str, ...] = ()
    """Fields whose default column this call does not read."""

    def table_options(self, given: dict[str, Any]) -> TableOptions:
        """Read the table options, turning off the default columns of ``named_only``."""
        unread = (FIELDS[name] for name in self.named_only)
        none = {field.option: [""] if field.has_several_columns else "" for field in unread}
        return TableOptions.read(none | {name: v for name, v in given.items() if v is not None})

    def read(self, body: Body) -> tuple[Chosen, Payload]:
        """Parse a request's body and query string into options and unchecked rows."""
        self.require_type(body)
        query = read_query(body.query, self.options, TableOptions) if body.query else {}
        if body.media_type in (CSV, JSON_LINES, XLSX, PARQUET):
            layout = {name: query.pop(name) for name in TableOptions.model_fields if name in query}
            options = self.table_options(layout)
            table: Table
            if body.media_type == PARQUET:
                table = parquet_body(body.content, options, body.most_unpacked)
            elif body.media_type == JSON_LINES:
                require_few_lines(body.content)
                require_few_values(body.content)
                table = json_table(io.BytesIO(body.content), options, as_lines=True)
            else:
                table = body.table(options)
            return self._options(query), table.read_all(self.fields, self.required)

        values: dict[str, Any]
        if body.media_type == NPY:
            values = {"scores": read_npy(body.content)}
        elif body.media_type == NPZ:
            values = read_npz(body.content, body.most_unpacked)
        else:
            values = read_json(body.content) if body.content or self.fields else {}
        rows = {name: values.pop(name) for name in self.fields if name in values}
        if self.fields and "columns" in values:
            rows["columns"] = values.pop("columns")
        if body.media_type == NPZ:
            values = {name: _as_option(array) for name, array in values.items()}
        return self._options(merge_options(values, query) if query else values), Payload(rows)

    def require_type(self, body: Body) -> None:
        if body.media_type not in self.media_types and (body.content or self.fields):
            raise UnsupportedTypeError(
                f"Content-Type is {quote(body.media_type)}, but this route takes "
                f"{' or '.join(self.media_types)}."
            )

    def _options(self, values: dict[str, Any]) -> Chosen:
        return self.options.read(values, also_known=self.fields)


@dataclass(frozen=True)
class Upload(Generic[Chosen]):
    """Rows that are not parsed yet, so that a use case can choose where to spend that time."""

    form: Form[Chosen]
    body: Body

    def read(self) -> tuple[Chosen, Payload]:
        return self.form.read(self.body)

    def is_under(self, size: int) -> bool:
        """Whether the body is surely smaller than ``size`` bytes, even when unpacked."""
        content = self.body.content
        packed = self.body.media_type == NPZ
        if self.body.media_type in (XLSX, PARQUET):  # a small file can hold many cells
            return False
        return len(content) < size and not (packed and unpacked_size(open_npz(content)) >= size)


def _as_option(array: Any) -> object:
    """Convert an option's array from a .npz body to the value that JSON would give.

    An array too large for any option stays an array, and is refused later.
    """
    return (
        array.tolist()
        if np.ndim(array) < 2 and getattr(array, "size", math.inf) <= limits.CLASSES
        else array
    )


def merge_options(from_body: dict[str, Any], from_query: dict[str, Any]) -> dict[str, Any]:
    for name in from_body.keys() & from_query.keys():
        value = from_body[name]
        if isinstance(value, np.ndarray) or value not in (None, from_query[name]):
            raise InvalidInputError(f"{quote(name)} differs between the body and the query.")
    return from_body | from_query
