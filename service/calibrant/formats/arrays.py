"""NumPy's .npy and .npz. Sizes are checked before anything is allocated; nothing is unpickled."""

import io
import math
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from calibrant import limits
from calibrant.errors import InvalidInputError, UnreadableError, quote

_LONGEST_HEADER = 4_096
_OBJECTS = ("columns", "segments", "features")


def read_npy(data: bytes, name: str = "The body") -> NDArray[Any]:
    width = 2 if data[6:7] == b"\x01" else 4
    start = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    try:
        shape, fortran, dtype = _header(data[: min(start, _LONGEST_HEADER)])
    except Exception:  # the header is Python source, and fails to parse in as many ways
        raise UnreadableError(f"{name} is not a .npy array.") from None
    if dtype.kind not in "biufUSM" or not dtype.itemsize:
        raise InvalidInputError(
            f"{name} holds values of type {quote(str(dtype))}, but only numbers, text and "
            "datetimes are read. Objects need pickle: convert them with astype(str)."
        )
    promised = math.prod(shape) * dtype.itemsize
    if promised != len(data) - start or not all(0 <= size < 2**31 for size in shape):
        raise UnreadableError(
            f"{name} has a header for shape {quote(shape)}, but {len(data) - start:,} "
            "bytes of data."
        )
    try:
        array = np.frombuffer(data, dtype, offset=start).reshape(
            shape, order="F" if fortran else "C"
        )
        return _as_text(array) if dtype.kind in "US" and array.size else array
    except ValueError:
        raise UnreadableError(
            f"{name} has too many dimensions, or text that is not Unicode."
        ) from None


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    """Decode an array of bytes as UTF-8, or check that an array of text is valid Unicode."""
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8")
    if array.ravel("K").view(array.dtype.byteorder + "u4").max() > 0x10FFFF:
        raise ValueError
    return array


@lru_cache(maxsize=256)  # parsing one costs as much as calibrating 5,000 scores
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a .npy header into the shape, whether it is in Fortran order, and the dtype."""
    stream = io.BytesIO(header)
    readers = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
    return readers[npy.read_magic(stream)](stream)


def write_npy(array: NDArray[np.float64]) -> bytes:
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {array.shape}, }}".ljust(117)
    values = np.ascontiguousarray(array, "<f8").data
    return b"".join([b"\x93NUMPY\x01\x00\x76\x00", header.encode(), b"\n", values])


def open_npz(body: bytes) -> zipfile.ZipFile:
    # Looked at in the bytes: listing a million empty members would itself take seconds.
    end = body.rfind(b"PK\x05\x06", -(1 << 17))
    if end >= 0:
        directory = int.from_bytes(body[end + 12 : end + 16], "little")
        limits.require(directory, limits.OPTIONS_BYTES, "bytes in the archive's directory")
    try:
        return zipfile.ZipFile(io.BytesIO(body))
    except Exception as error:  # zipfile has no one exception for a damaged archive
        raise UnreadableError(f"The body is not a .npz archive: {str(error)[:100]}.") from None


def unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def read_npz(body: bytes, most_bytes: int) -> dict[str, Any]:
    """Read an archive's arrays by name. `segments.country` goes into the object `segments`."""
    archive = open_npz(body)
    limits.require(unpacked_size(archive), most_bytes, "bytes unpacked")
    fields: dict[str, Any] = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        field, _, inner = name.partition(".")
        holder, key = (
            (fields.setdefault(field, {}), inner) if field in _OBJECTS and inner else (fields, name)
        )
        if not isinstance(holder, dict) or key in holder:
            raise InvalidInputError(f"{quote(name)} appears twice in the archive.")
        holder[key] = read_npy(_unpack(archive, member), quote(name))
    return fields


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Only these two can stop at the declared size, which is the size that was checked.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableError("The archive must be stored or deflated, as numpy.savez writes it.")
    try:
        with archive.open(member) as stream:
            return stream.read(member.file_size)
    except Exception as error:
        raise UnreadableError(f"{quote(member.filename)} is damaged: {str(error)[:100]}.") from None


def write_npz(arrays: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, allow_pickle=False, **arrays)
    return stream.getvalue()
