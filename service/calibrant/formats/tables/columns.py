"""Which columns of a table hold which field."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from calibrant.errors import Hint, InvalidInputError, Option, listed, quote, say
from calibrant.formats.tables.exported import exported_features, exported_segments, is_export
from calibrant.formats.tables.text import is_undecodable, undecodable
from calibrant.rows.fields import FILE_FIELDS, Field
from calibrant.schemas.options import TableOptions

Selection = dict[str, list[int]]
CENSORED_MARKS = "censored_marks"
"""In a selection: a column of censored rows, where the call has no such field."""
_MARK_IT = "Mark the column above."


def fold(name: str) -> str:
    """Normalize a heading's case, padding and separators, and drop NumPy's leading #."""
    return re.sub(r"[\s_-]+", "_", name.strip().removeprefix("#").strip().casefold())


def column_option(field: str) -> Option:
    return Option(FILE_FIELDS[field].option)


def is_position(reference: str) -> bool:
    return re.fullmatch("#?[0-9]{1,6}", reference) is not None


def chosen_columns(options: TableOptions, field: str) -> list[str] | None:
    """The columns that the options name for a field, or None if they say nothing about it."""
    chosen: list[str] | str | None = getattr(options, FILE_FIELDS[field].option)
    if chosen is None:
        return None
    return list(filter(None, [chosen] if isinstance(chosen, str) else chosen))


def select(
    header: Sequence[str], options: TableOptions, fields: Sequence[str], required: Sequence[str]
) -> Selection:
    """Map each field to its columns' positions, by the options or else by default names."""
    fields = [*fields, "predictions", "row_classes"]
    takes_durations = "durations" in fields
    _refuse_other_fields(options, [*fields, "censored"] if takes_durations else fields)
    folded = list(map(fold, header))
    selection = {
        field: [_find(name, field, header, folded) for name in chosen_columns(options, field) or ()]
        for field in fields
    }
    if chosen_columns(options, "segments") is None and "censored" in fields:
        selection["segments"] = exported_segments(header)
    if chosen_columns(options, "features") is None and "censored" in fields:
        selection["features"] = exported_features(header)
    if takes_durations and not selection["durations"]:
        chosen = chosen_columns(options, "censored")
        marks = [i for i, name in enumerate(folded) if name == "censored"] if chosen is None else []
        selection[CENSORED_MARKS] = marks[:1] + [
            _find(n, "censored", header, folded) for n in chosen or ()
        ]
    claimed = {index for indices in selection.values() for index in indices}
    for field in fields:
        if chosen_columns(options, field) is None and not selection[field]:
            places = _unasked(field, selection, options, header, folded, claimed)
            selection[field] = [i for i in places if i not in claimed or field in required]
    if (
        "labels" in required
        and selection.get("positives")
        and not chosen_columns(options, "labels")
    ):
        selection["labels"] = []
    for field in required:
        if not selection[field] and not (field == "labels" and selection.get("positives")):
            raise missing(FILE_FIELDS[field].column, field, header)
    _check(selection, header, options)
    return {field: indices for field, indices in selection.items() if indices}


def _refuse_other_fields(options: TableOptions, fields: Sequence[str]) -> None:
    for field in FILE_FIELDS:
        if field not in fields and chosen_columns(options, field):
            raise InvalidInputError(
                say(column_option(field), f" is given, but this call takes no {field}.")
            )


def _unasked(
    field: str,
    so_far: Selection,
    options: TableOptions,
    header: Sequence[str],
    folded: list[str],
    claimed: set[int],
) -> list[int]:
    """Find a field's columns by their default names, where no option names them.

    A column that the call has no use for is never read, and is never an error.
    """
    spec = FILE_FIELDS[field]
    if field in ("weights", "groups") and "censored" in so_far and is_export(header):
        return _by_default(field, header, folded)
    stores_scores = so_far.get("scores") and (so_far.get("ids") or "labels" in so_far)
    if not spec.by_default or (field == "timestamps" and not stores_scores):
        return []
    if field == "labels" and chosen_columns(options, "positives"):
        return []
    if spec.alias in folded:
        return _only([i for i, name in enumerate(folded) if name == spec.alias], field, header)
    # `labels` may list each row's classes, beside its own `label`.
    taken = so_far.get("row_classes", ())
    places = _by_default(field, header, ["" if i in taken else n for i, n in enumerate(folded)])
    if field == "positives":
        is_soft = not so_far.get("labels") or is_export(header)
        return places if so_far.get("counts") or is_soft else []
    beside_positives = so_far.get("positives") or (
        chosen_columns(options, "positives") is None and "positives" in folded
    )
    doubtful = spec.alias or (field == "counts" and not beside_positives)
    if doubtful and places and places[0] not in claimed:
        raise _needs_a_decision(spec, header[places[0]])
    return places


def _needs_a_decision(field: Field, name: str) -> InvalidInputError:
    """Build the error that asks whether a column holds weights or counts.

    A patient's weight is no sample weight, and a count of words is no count of predictions.
    """
    meaning = "weigh the rows" if field.kind == "weight" else "count each row that many times"
    flag = f"--{field.column}-column"
    choice = Hint(
        f"Give {field.option}={name[:60]} to {meaning}, or an empty {field.option}= to ignore it.",
        command=f"Give {flag} {shlex.quote(name[:60])} to {meaning}, or {flag} '' to ignore it.",
    )
    detail = f"The column {quote(name)} may hold {field.name}, or mean something else. "
    return InvalidInputError(say(detail, choice), "ambiguous_column")


def censored_rows(name: str) -> InvalidInputError:
    """Build the error for censored rows in a call that has no durations."""
    how = Hint(
        "Give duration_column and horizon to allow for them, or an empty censored_column= to "
        "ignore the marks.",
        command="Give --duration-column and --horizon to allow for them, or --censored-column '' "
        "to ignore the marks.",
        page="Mark a Duration column and give a horizon, under More options.",
    )
    finding = (
        f"The column {quote(name)} marks some rows as censored, so their labels are not final. "
    )
    return InvalidInputError(say(finding, how), "censored_rows")


def _check(selection: Selection, header: Sequence[str], options: TableOptions) -> None:
    """Refuse a selection of columns that is incomplete or contradicts itself."""
    if options.positive_class and not selection["predictions"]:
        raise InvalidInputError(
            say(Option("positive_class"), " goes with ", column_option("predictions"), ".")
        )
    if selection["row_classes"] and len(selection["scores"]) != 1:
        raise InvalidInputError(
            say(column_option("row_classes"), " needs one column that holds each row's scores.")
        )
    uses = Counter(selection.get("scores", []) + selection.get("labels", []))
    if twice := [index for index, count in uses.items() if count > 1]:
        raise InvalidInputError(
            f"The column {quote(header[twice[0]])} is chosen twice, but each score and label "
            "needs its own."
        )
    needs_labels = "labels" in selection and not options.positive_class
    if selection["predictions"] and needs_labels and len(selection["labels"]) != 1:
        raise missing("label", "labels", header)
    if not any(selection.values()):
        first = next(iter(selection))
        raise missing(FILE_FIELDS[first].column, first, header)


def missing(name: str, field: str, header: Sequence[str]) -> InvalidInputError:
    """Build the error for a missing column, which lists the columns that the file has."""
    available = f"The columns are {listed(map(quote, header), 40)}."
    if list(header) == [str(n + 1) for n in range(len(header))]:
        available = f"The file has no header, and {len(header)} columns."
    if any(map(is_undecodable, header)):
        return undecodable("The header")
    how = say("Choose one with ", column_option(field), ", by its name or its position from 1.")
    return InvalidInputError(
        say(f"There is no column {quote(name)}. {available} ", Hint(how, page=_MARK_IT)),
        "missing_column",
    )


def _find(reference: str, field: str, header: Sequence[str], folded: list[str]) -> int:
    """Return the index of the column that an option names, by heading or by position."""
    if is_position(reference) and (reference.startswith("#") or reference not in header):
        position = int(reference.removeprefix("#"))
        if not 1 <= position <= len(header):
            raise InvalidInputError(
                say(
                    column_option(field),
                    f" is {reference}, but positions run from 1 to {len(header)}.",
                ),
                "missing_column",
            )
        return position - 1
    names, wanted = (header, reference) if reference in header else (folded, fold(reference))
    places = [index for index, name in enumerate(names) if name == wanted]
    if not places:
        raise missing(reference, field, header)
    return _only(places, field, header)[0]


def _by_default(field: str, header: Sequence[str], folded: list[str]) -> list[int]:
    """Find the column with a field's default name, or a series: score_0, score_1, ..."""
    column = FILE_FIELDS[field].column
    places = [index for index, name in enumerate(folded) if name in (field, column)]
    numbered = sorted(
        (int(match[1]), index)
        for index, name in enumerate(folded)
        if field in ("scores", "labels")
        and (match := re.fullmatch(f"{column}_([0-9]{{1,6}})", name))
    )
    if not numbered or (field == "labels" and (places or len(numbered) < 2 or numbered[0][0])):
        return _only(places, field, header)
    if places or [number for number, _ in numbered] != list(range(len(numbered))):
        names = listed(quote(header[index]) for index in places + [i for _, i in numbered])
        raise InvalidInputError(
            say(
                f"The columns {names} are neither one {column} nor {column}_0, {column}_1, ... "
                "without a gap. ",
                Hint(say("Choose with ", column_option(field), "."), page=_MARK_IT),
            ),
            "ambiguous_column",
        )
    return [index for _, index in numbered]


def _only(places: list[int], field: str, header: Sequence[str]) -> list[int]:
    """Return the matching positions, and refuse a name that matches more than one column."""
    if len(places) > 1:
        how = say("Choose one by its position, with ", column_option(field), ".")
        raise InvalidInputError(
            say(
                f"Columns {places[0] + 1} and {places[1] + 1} are both named "
                f"{quote(header[places[0]])}. ",
                Hint(how, page=_MARK_IT),
            ),
            "ambiguous_column",
        )
    return places
