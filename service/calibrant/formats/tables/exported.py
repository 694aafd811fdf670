"""The columns of `calibrant observations`. Any that is not built in is a segment column."""

from collections.abc import Sequence

from calibrant.rows.fields import FIELDS

BUILTIN: tuple[str, ...] = ("id", "timestamp", "score", "label", "version", "censored")
BUILTIN += tuple(f.column for f in FIELDS.values() if f.stored and f.column not in BUILTIN)
BUILTIN += ("label_timestamp", "classifier")
FEATURE = "features."
"""Before a feature's name."""
_JSON_START = ("id", "score", "label", "timestamp")
_PREFIX = "segment_"
_NESTED = "segments."  # in the JSON form


def heading(segment_column: str) -> str:
    """Return a segment column's heading in an export, prefixed if its name is reserved."""
    return _PREFIX + segment_column if _clashes(segment_column) else segment_column


def segment_column(heading: str) -> str:
    """Return the name of the segment column that an export's heading refers to."""
    if heading.startswith(_NESTED):
        return heading.removeprefix(_NESTED)
    name = heading.removeprefix(_PREFIX)
    return name if _clashes(name) else heading


def is_export(header: Sequence[str]) -> bool:
    """Whether the header is that of a file from `calibrant observations`."""
    begins_so = tuple(header[:2]) == BUILTIN[:2] or tuple(header[:4]) == _JSON_START
    return begins_so and {"version", "censored"} <= set(header)


def exported_segments(header: Sequence[str]) -> list[int]:
    """List the positions of the segment columns in an export of observations."""
    if not is_export(header):
        return []
    return [i for i, name in enumerate(header) if not _is_builtin(name) and name != "segments"]


def exported_features(header: Sequence[str]) -> list[int]:
    """List the positions of the feature columns in an export of observations."""
    return [i for i, name in enumerate(header) if name.startswith(FEATURE) and is_export(header)]


def feature_column(heading: str) -> str:
    return heading.removeprefix(FEATURE)


def _is_builtin(name: str) -> bool:
    return (
        name.split("_")[0].lower() in BUILTIN
        or name.lower() in BUILTIN
        or name.partition(".")[0] == "features"
    )


def _clashes(name: str) -> bool:
    """Whether a segment column's name could be mistaken for another heading of an export."""
    return (
        _is_builtin(name)
        or name.partition(".")[0] == "segments"
        or (name.startswith(_PREFIX) and _clashes(name[len(_PREFIX) :]))
    )
