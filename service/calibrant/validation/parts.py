"""A large batch of observations, as parts that are each stored in a short transaction."""

import hashlib
import pickle
from dataclasses import dataclass

import numpy as np

from calibrant import limits
from calibrant.numerics.segments import Segments
from calibrant.validation import Batch
from calibrant.validation.reshaping import columns_of, take

_PART_ROWS = 5_000


@dataclass(frozen=True)
class Part:
    digest: str
    """Of the whole batch, so that a repeat can go on where an interrupted request stopped."""
    index: int
    last: bool
    rows: int
    packed: bytes
    """A million IDs as objects would hold up the worker, once on arrival and once when freed."""

    def unpack(self) -> Batch:
        batch: Batch = pickle.loads(self.packed)
        return batch


def in_parts(batch: Batch) -> Batch | list[Part]:
    """The batch itself, where one transaction will do. Parts are in the order of their times."""
    limits.require(batch.n, limits.STORED_ROWS, "rows to store in one request")
    if batch.n <= limits.ATOMIC_ROWS:
        return batch
    times = batch.timestamps
    order = np.arange(batch.n) if times is None else np.argsort(times, kind="stable")
    digest, parts = hashlib.sha256(), []
    for rows in np.array_split(order, -(-batch.n // _PART_ROWS)):
        part = take(batch, rows)
        part.segments = part.segments and part.segments.compact()
        for column in columns_of(part).values():
            plain = list(column.rows()) if isinstance(column, Segments) else column
            digest.update(repr(plain).encode() if isinstance(plain, list) else plain.tobytes())
        parts.append((part.n, pickle.dumps(part)))
    return [
        Part(digest.hexdigest(), index, index == len(parts) - 1, *part)
        for index, part in enumerate(parts)
    ]
