"""What every kind of table shares: choosing columns, and reading them in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidRowError, quote
from calibrant.formats.payload import Origin, Payload
from calibrant.formats.tables.columns import Selection, fold, select
from calibrant.schemas.base import Notice
from calibrant.schemas.options import TableOptions
from calibrant.validation.labels import Positions, read_labels

Record = Sequence[Any]
_CHUNK_ROWS = 50_000
_CHUNK_CELLS = 500_000


@dataclass(frozen=True)
class Chunk:
    payload: Payload
    records: list[Record]
    """The rows whole, with the columns that were not chosen."""


class Table(ABC):
    unit = "Row"
    header: list[str]
    options: TableOptions
    delimiter = ","
    embedded: Mapping[str, Any] = MappingProxyType({})
    """Options that the file itself carries, as a request's body does."""

    @property
    def decimal_comma(self) -> bool:
        return False

    def chunks(self, fields: Sequence[str], required: Sequence[str]) -> Iterator[Chunk]:
        """The rows, a bounded number at a time."""
        return self._chunks(self._select(fields, required))

    def read_all(self, fields: Sequence[str], required: Sequence[str]) -> Payload:
        selection = self._select(fields, required)
        parts, rows = [], 0
        for chunk in self._chunks(selection):
            parts.append(chunk.payload)
            rows += len(chunk.records)
            limits.require(rows, limits.ROWS, "or more rows")
            limits.require(rows * len(selection.get("scores", ())), limits.SCORES, "or more scores")
        origins = [part.origin for part in parts if part.origin]
        if not origins:
            return Payload({field: [] for field in selection})
        numbers = np.concatenate([origin.numbers for origin in origins])
        joined = {field: _join([part.rows[field] for part in parts]) for field in selection}
        return Payload(joined, replace(origins[0], numbers=numbers))

    def _select(self, fields: Sequence[str], required: Sequence[str]) -> Selection:
        return select(self.header, self.options, fields, required)

    def _notices(self, selection: Selection) -> tuple[Notice, ...]:
        chosen = {index for indices in selection.values() for index in indices}
        unread = [name for i, name in enumerate(self.header) if i not in chosen]
        weights = [name for name in unread if fold(name) in ("weight", "weights")]
        if not weights or "labels" not in selection or self.options.weight_column is not None:
            return ()
        detail = (
            f"The column {quote(weights[0])} was not read: the monitor counts each row once. If "
            "the rows were sampled by their label, it will see drift that is not there."
        )
        return (Notice(code="weights_ignored", detail=detail),)

    @abstractmethod
    def _records(self, size: int) -> Iterator[tuple[Sequence[int], list[Record]]]:
        """Runs of rows, with the number by which a message names each."""

    def _convert(self, field: str, values: list[Any], width: int) -> object:
        """One field's values, row after row, as ``read_batch`` takes them."""
        if width == 1:
            return values
        return [values[start : start + width] for start in range(0, len(values), width)]

    def _chunks(self, selection: Selection) -> Iterator[Chunk]:
        size = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // len(self.header)))
        names = {field: [self.header[i] for i in indices] for field, indices in selection.items()}
        for numbers, records in self._records(size):
            origin = Origin(self.unit, numbers, names, self._notices(selection))
            rows: dict[str, object] = {}
            try:
                for field, indices in selection.items():
                    values = [record[index] for record in records for index in indices]
                    if field == "labels" and len(indices) > 1:
                        rows[field] = _one_hot(self._convert(field, values, 1), len(indices))
                    else:
                        rows[field] = self._convert(field, values, len(indices))
            except InvalidRowError as error:
                raise origin.locate(error) from None
            yield Chunk(Payload(rows, origin), records)


def _one_hot(values: object, width: int) -> Positions:
    try:
        marks = read_labels(values, (0, 1), allow_blank=False).reshape(-1, width)
    except InvalidRowError as error:
        raise InvalidRowError(
            "labels", divmod(error.index[0], width), error.value, error.rule
        ) from None
    if (wrong := marks.sum(axis=1) != 1).any():
        row = int(wrong.argmax())
        raise InvalidRowError("labels", (row,), marks[row], "one-hot labels need exactly one 1.")
    return Positions(marks.argmax(axis=1), width)


def _join(parts: list[Any]) -> object:
    if isinstance(parts[0], Positions):
        return Positions(np.concatenate([part.indices for part in parts]), parts[0].width)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return type(parts[0])(chain.from_iterable(parts))
