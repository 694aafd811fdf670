"""A version in the format that a caller chose. Each format's library loads on first use."""

from calibrant.maps.export import Export
from calibrant.schemas.options import ExportOptions

MEDIA_TYPES = {"json": "application/json", "sql": "text/plain", "onnx": "application/octet-stream"}


def converted(export: Export, options: ExportOptions) -> bytes:
    """Render a version as ONNX or SQL, as the options ask."""
    if options.format == "onnx":
        from calibrant.formats.portable.onnx import model_bytes

        return model_bytes(export)
    from calibrant.formats.portable.sql import select_list

    numbered = [f"score_{k}" for k in range(len(export.classes))]
    columns = options.score_column or (["score"] if export.space.task.binary else numbered)
    return select_list(export, columns, options.dialect or "").encode()
