"""Files that commands write."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import orjson

from calibrant.cli.sources import Flags, connect
from calibrant.errors import InvalidInputError
from calibrant.formats.portable.formats import converted
from calibrant.maps.export import read_export
from calibrant.schemas.options import ExportOptions


@contextmanager
def destination(path: Path | None) -> Iterator[IO[bytes]]:
    """Open the output: standard output, or a file that appears whole or not at all."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # /dev/null, or a pipe
        with path.open("wb") as stream:
            yield stream
    else:
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def require_writable(path: Path | None, *inputs: Path | None) -> None:
    """Refuse an output path that is a folder, lacks its folder, or would overwrite an input.

    Call it before any work is done.
    """
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        why = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise InvalidInputError(f"The output {path} {why}.")
    for source in (source for source in inputs if source and source.exists()):
        if (path.exists() and path.samefile(source)) or source.resolve() in path.resolve().parents:
            raise InvalidInputError(f"The output {path} would overwrite the input. Name another.")


def export(
    model_id: str, version: int | None, given: Flags, output: Path | None, flags: Flags
) -> None:
    """Download a version, and write it as JSON, joblib, SQL or ONNX."""
    form = given["format"]
    options = ExportOptions.read(given | {"format": "json" if form == "joblib" else form})
    output = output or (Path(f"{model_id}.{form}") if form in ("joblib", "onnx") else None)
    require_writable(output)
    with connect(flags) as client:
        document = client.export(model_id, version)
    with destination(output) as stream:
        if form == "joblib":
            import joblib

            from calibrant.sklearn import CalibratorTransformer

            joblib.dump(CalibratorTransformer(document), stream)
        elif form == "json":
            stream.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
        else:
            stream.write(converted(read_export(document), options) + b"\n" * (form == "sql"))
    if form in ("joblib", "onnx"):
        print(f"Wrote {output}.")
