"""A large batch of observations, as parts that are each stored in a short transaction."""

import hashlib
import io
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import orjson

from calibrant import limits
from calibrant.numerics.arrays import Integers
from calibrant.rows import Batch, Space
from calibrant.rows.reshaping import columns_of, take
from calibrant.rows.segments import Categories, Segments

_PART_ROWS, _PART_SCORES = 5_000, 1_000_000


class Part(NamedTuple):
    text: str
    """JSON: the IDs, the segments, and the names of the arrays."""
    arrays: bytes
    """One .npy after another. The first holds each row's place in the request."""


@dataclass(frozen=True)
class Parts:
    n: int
    digest: str
    """Of all the rows, so that a repeat of an interrupted request is recognized."""
    head: Batch
    """The first row, which shows the fields and where they were read from."""
    packed: list[Part]
    """A million IDs as objects would hold up the worker, once on arrival and once when freed."""


def in_parts(batch: Batch) -> Batch | Parts:
    """The batch itself, where one transaction will do. Parts are in the order of their times."""
    limits.require(batch.n, limits.STORED_ROWS, "rows to store in one request")
    if batch.n <= limits.ATOMIC_ROWS:
        return batch
    times = batch.timestamps
    order = np.arange(batch.n) if times is None else np.argsort(times, kind="stable")
    count = max(-(-batch.n // _PART_ROWS), batch.scores.size // _PART_SCORES)
    packed = [_pack(take(batch, rows), rows) for rows in np.array_split(order, count)]
    digest = hashlib.sha256()
    for part in packed:
        digest.update(part.text.encode() + part.arrays)
    head = take(batch, order[:1])
    head.segments = head.segments and head.segments.compact()
    return Parts(batch.n, digest.hexdigest(), head, packed)


def _pack(part: Batch, places: Integers) -> Part:
    columns = columns_of(part)
    ids, segments = columns.pop("ids", None), columns.pop("segments", None)
    cells = segments and {name: column.cells() for name, column in segments.columns.items()}
    head = {"ids": ids, "segments": cells, "arrays": list(columns)}
    stream = io.BytesIO()
    for array in (places, *columns.values()):
        np.save(stream, array, allow_pickle=False)
    return Part(orjson.dumps(head).decode(), stream.getvalue())


def unpack(part: Part, space: Space) -> tuple[Batch, Integers]:
    """A part's rows, and where each stood in the request."""
    stream = io.BytesIO(part.arrays)
    head, places = orjson.loads(part.text), np.load(stream)
    batch = Batch(space, len(places), np.empty(0), ids=head["ids"])
    if head["segments"]:
        columns = {name: Categories.of(cells) for name, cells in head["segments"].items()}
        batch.segments = Segments(columns, batch.n)
    return replace(batch, **{name: np.load(stream) for name in head["arrays"]}), places
