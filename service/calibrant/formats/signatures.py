"""What kind of file some bytes begin. Names mislead: Spark calls its JSON Lines `.json`."""

from typing import IO

from calibrant.errors import Hint, UnsupportedTypeError, say

_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"BZh9": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"PK\x03\x04": "a workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1": "Parquet",
    b"ARROW1": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    b"ORC\n": "ORC",
    b"\x93NUMPY": "NumPy",
    b"\x89HDF": "HDF5",
    b"X\n\0\0": "R data",
    b"RDX": "R data",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


def kind_of(stream: IO[bytes]) -> str:
    """Name a file's format from its first bytes, such as "gzip", "JSON" or "text"."""
    stream.seek(0)
    head = stream.read(256)
    stream.seek(0)
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    packed = b"".join(head.removeprefix(b"\xef\xbb\xbf").split())
    return "JSON" if packed.startswith((b'{"', b'[{"', b"{}", b"[]", b"[[")) else "text"


def refuse_other_than_text(stream: IO[bytes]) -> None:
    if (kind := kind_of(stream)) == "Parquet":
        how = Hint(
            "Send it with Content-Type: application/vnd.apache.parquet.", page="Save it as CSV."
        )
        raise UnsupportedTypeError(say("The file is Parquet, not CSV. ", how))
    if kind != "text":
        raise UnsupportedTypeError(f"The file is {kind}, not CSV. Save it as plain CSV.")
