"""A large batch of observations, as parts that are each stored in a short transaction."""

import hashlib
import io
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import orjson

from calibrant import limits
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows
from calibrant.rows.features import Features
from calibrant.rows.segments import Categories, Segments
from calibrant.rows.space import Space

_PART_ROWS = 5_000
_PART_SCORES = 1_000_000


class Part(NamedTuple):
    text: str
    """JSON: the columns of text, the segments, and the names of the arrays."""
    arrays: bytes
    """One .npy after another. The first holds each row's place in the request."""


@dataclass(frozen=True)
class Parts:
    length: int
    digest: str
    """A hash of all the rows, so that a repeat of an interrupted request is recognized."""
    head: Rows
    """The first row, which shows the fields and where they were read from."""
    packed: list[Part]
    """A million IDs as objects would hold up the worker, once on arrival and once when freed."""

    def __len__(self) -> int:
        return self.length


def in_parts(batch: Rows) -> Rows | Parts:
    """Split a batch that is too large for one transaction into parts, in time order.

    A smaller batch is returned as it is.
    """
    limits.require(len(batch), limits.STORED_ROWS, "rows to store in one request")
    if len(batch) <= limits.ATOMIC_ROWS:
        return batch
    times = batch.timestamps
    order = np.argsort(times, kind="stable") if times is not None else np.arange(len(batch))
    count = max(-(-len(batch) // _PART_ROWS), batch.scores.size // _PART_SCORES)
    packed = [_pack(batch[rows], rows) for rows in np.array_split(order, count)]
    digest = hashlib.sha256()
    for part in packed:
        digest.update(part.text.encode() + part.arrays)
    head = batch[order[:1]]
    head.segments = head.segments and head.segments.compact()
    head.source = replace(head.source, scores=None)
    return Parts(len(batch), digest.hexdigest(), head, packed)


def _pack(part: Rows, places: Integers) -> Part:
    """Serialize rows, with their positions in the request, as JSON text and .npy arrays."""
    columns = part.columns()
    texts = {name: columns.pop(name) for name in list(columns) if isinstance(columns[name], list)}
    segments = columns.pop("segments", None)
    cells = segments and {name: column.cells() for name, column in segments.columns.items()}
    features = columns.pop("features").columns if part.features else {}
    head = {"texts": texts, "segments": cells, "arrays": list(columns)}
    head |= {"features": list(features)} if features else {}
    stream = io.BytesIO()
    for array in (places, *columns.values(), *features.values()):
        np.save(stream, array, allow_pickle=False)
    return Part(orjson.dumps(head).decode(), stream.getvalue())


def unpack(part: Part, space: Space) -> tuple[Rows, Integers]:
    """Deserialize a part into its rows and their positions in the request."""
    stream = io.BytesIO(part.arrays)
    head = orjson.loads(part.text)
    places = np.load(stream)
    columns = head["texts"] | {name: np.load(stream) for name in head["arrays"]}
    if "features" in head:
        numbers = {name: np.load(stream) for name in head["features"]}
        columns["features"] = Features(numbers, len(places))
    if head["segments"]:
        named = {name: Categories.of(cells) for name, cells in head["segments"].items()}
        columns["segments"] = Segments(named, len(places))
    return Rows(space, **columns), places


def ids_in(text: str) -> list[str]:
    """List the row IDs in a packed part's JSON text."""
    return list(orjson.loads(text)["texts"].get("ids", ()))
