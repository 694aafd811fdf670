"""Which columns of a table hold which field."""

import re
from collections import Counter
from collections.abc import Sequence

from calibrant.errors import InvalidInputError, listed, quote
from calibrant.rows import FIELDS
from calibrant.schemas.options import TableOptions

Selection = dict[str, list[int]]
BY_DEFAULT = ("scores", "labels", "weights", "ids", "segments", "timestamps")
"""The fields whose column is found by its name. Any other is read only where it is named."""


def fold(name: str) -> str:
    """A header without its case, padding and choice of separator. numpy puts a # before it."""
    return re.sub(r"[\s_-]+", "_", name.strip().removeprefix("#").strip().casefold())


def column_option(field: str) -> str:
    """The option that names a field's column: `score_column` for `scores`."""
    return f"{field if field == 'positives' else field.removesuffix('s')}_column"


def is_position(reference: str) -> bool:
    return re.fullmatch("#?[0-9]{1,6}", reference) is not None


def references(options: TableOptions, field: str) -> list[str]:
    """The columns that the options name for a field."""
    chosen: list[str] | str | None = getattr(options, column_option(field))
    return list(filter(None, [chosen] if isinstance(chosen, str) else chosen or ()))


def select(
    header: Sequence[str], options: TableOptions, fields: Sequence[str], required: Sequence[str]
) -> Selection:
    folded = [fold(name) for name in header]
    fields = [*fields, "predictions"] if "labels" in fields else fields
    for field in {*FIELDS, "predictions"} - set(fields):
        if references(options, field):
            raise InvalidInputError(
                f"{column_option(field)} is given, but this call takes no {field}."
            )
    selection = {
        field: [_find(reference, field, header, folded) for reference in references(options, field)]
        for field in fields
    }
    claimed = [index for indices in selection.values() for index in indices]
    for field in fields:
        # Only stored scores have a use for timestamps. A column without a use is never an error.
        stored = selection.get("scores") and (selection.get("ids") or "labels" in fields)
        if field == "timestamps" and not stored:
            continue
        if field in BY_DEFAULT and getattr(options, column_option(field)) is None:
            found = _by_default(field, header, folded)
            selection[field] = [i for i in found if i not in claimed or field in required]
        counted = field == "labels" and selection.get("positives")
        if counted and options.label_column is None:
            selection[field] = []
        if not selection[field] and field in required and not counted:
            raise missing(field[:-1], field, header)
    uses = Counter(selection.get("scores", []) + selection.get("labels", []))
    if twice := [index for index, count in uses.items() if count > 1]:
        raise InvalidInputError(
            f"The column {quote(header[twice[0]])} is chosen twice, but each score and label "
            "needs its own."
        )
    if selection.get("predictions") and len(selection["labels"]) != 1:
        raise missing("label", "labels", header)
    if not any(selection.values()):
        raise missing(fields[0][:-1], fields[0], header)
    return {field: indices for field, indices in selection.items() if indices}


def missing(name: str, field: str, header: Sequence[str]) -> InvalidInputError:
    found = f"The columns are {listed(map(quote, header), 40)}."
    if list(header) == [str(n + 1) for n in range(len(header))]:
        found = f"The file has no header, and {len(header)} columns."
    return InvalidInputError(
        f"There is no column {quote(name)}. {found} "
        f"Choose one with {column_option(field)}, by its name or its position from 1.",
        "missing_column",
    )


def _find(reference: str, field: str, header: Sequence[str], folded: list[str]) -> int:
    if is_position(reference) and (reference.startswith("#") or reference not in header):
        position = int(reference.removeprefix("#"))
        if not 1 <= position <= len(header):
            raise InvalidInputError(
                f"{column_option(field)} is {reference}, but positions run from 1 to "
                f"{len(header)}.",
                "missing_column",
            )
        return position - 1
    names, wanted = (header, reference) if reference in header else (folded, fold(reference))
    found = [index for index, name in enumerate(names) if name == wanted]
    if not found:
        raise missing(reference, field, header)
    return _only(found, field, header)[0]


def _by_default(field: str, header: Sequence[str], folded: list[str]) -> list[int]:
    found = [index for index, name in enumerate(folded) if name in (field, field[:-1])]
    numbered = sorted(
        (int(match[1]), index)
        for index, name in enumerate(folded)
        if field in ("scores", "labels")
        and (match := re.fullmatch(f"{field[:-1]}_([0-9]{{1,6}})", name))
    )
    if not numbered or (field == "labels" and (found or len(numbered) < 2 or numbered[0][0])):
        return _only(found, field, header)
    if found or [number for number, _ in numbered] != list(range(len(numbered))):
        names = listed(quote(header[index]) for index in found + [i for _, i in numbered])
        raise InvalidInputError(
            f"The columns {names} are neither one {field[:-1]} nor {field[:-1]}_0, "
            f"{field[:-1]}_1, ... without a gap. Choose with {column_option(field)}.",
            "ambiguous_column",
        )
    return [index for _, index in numbered]


def _only(found: list[int], field: str, header: Sequence[str]) -> list[int]:
    if len(found) > 1:
        raise InvalidInputError(
            f"Columns {found[0] + 1} and {found[1] + 1} are both named {quote(header[found[0]])}. "
            f"Choose one by its position, with {column_option(field)}.",
            "ambiguous_column",
        )
    return found
