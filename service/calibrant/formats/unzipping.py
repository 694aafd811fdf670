"""Unpacking a gzip body in short steps, however many members it has."""

import time
import zlib
from collections.abc import Iterator

from calibrant.errors import UnreadableError

# The end of each member copies the rest of its input, so the input comes in small pieces.
_INPUT_BYTES = 1 << 13
_OUTPUT_BYTES = 1 << 20
_STEP_SECONDS = 0.005
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS


def unzipped(packed: bytes) -> Iterator[bytes]:
    """Decompress a body in pieces that each take a few milliseconds.

    `gzip.GzipFile` can take seconds for one read.
    """
    pieces = []
    size = 0
    deadline = time.monotonic() + _STEP_SECONDS
    try:
        for piece in _pieces(packed):
            pieces.append(piece)
            size += len(piece)
            if size >= _OUTPUT_BYTES or time.monotonic() > deadline:
                yield b"".join(pieces)
                pieces = []
                size = 0
                deadline = time.monotonic() + _STEP_SECONDS
    except (zlib.error, EOFError) as error:
        raise UnreadableError(f"The body is not whole gzip or deflate data: {error}.") from None
    yield b"".join(pieces)


def _pieces(packed: bytes) -> Iterator[bytes]:
    """Decompress concatenated gzip or deflate members, a few kilobytes of input at a time."""
    member = None
    for start in range(0, len(packed), _INPUT_BYTES):
        rest = packed[start : start + _INPUT_BYTES]
        while rest := rest if member else rest.lstrip(b"\0"):  # members may be padded
            member = member or zlib.decompressobj(_GZIP_OR_DEFLATE)
            yield member.decompress(rest)
            rest = member.unused_data
            member = None if member.eof else member
    if member:
        raise EOFError("it ends inside a member")
