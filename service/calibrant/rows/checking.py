"""From unchecked columns to `Rows`. Bodies, files and library calls all pass through here, once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant.errors import Hint, InvalidInputError, InvalidRowError, quote, say
from calibrant.numerics.arrays import Booleans, Floats
from calibrant.rows.checks.column_names import (
    Names,
    classes_named_by,
    names_the_negative,
    negative_column_error,
    read_column_names,
)
from calibrant.rows.checks.columns import as_column, read_numbers, refuse_first
from calibrant.rows.checks.features import read_features
from calibrant.rows.checks.labels import CENSORED, NO_LABEL, LabelColumns, read_flags, text_counts
from calibrant.rows.checks.metadata import read_names, read_timestamps
from calibrant.rows.checks.scores import read_scores
from calibrant.rows.checks.segments import read_segments
from calibrant.rows.checks.weights import (
    read_amounts,
    read_counts,
    read_weights,
    require_sampling_weights,
)
from calibrant.rows.container import Rows
from calibrant.rows.fields import FIELDS, Kind
from calibrant.rows.identity import identity
from calibrant.rows.source import Source
from calibrant.rows.space import Space

Unchecked = Mapping[str, object]
"""Columns by field name: lists, arrays or anything array-like."""


# Scores and labels are checked against the model's space.
_CHECKS: dict[Kind, Callable[[str, Any], object]] = {
    "weight": read_weights,
    "count": read_counts,
    "amount": read_amounts,
    "feature": lambda _, values: read_features(values),
    "name": read_names,
    "segment": lambda _, values: read_segments(values),
    "time": read_timestamps,
    "mark": read_flags,
}


def read_rows(columns: Unchecked, space: Space, *required: str) -> Rows:
    """Check every column against ``space``, and refuse them all at the first bad row.

    Where the space has no classes yet, the rows' space takes them from the scores' width.
    """
    if len(columns) == 1 and required == ("scores",) and type(columns.get("scores")) is np.ndarray:
        # Most calls to /calibrate. Looking for the other fields would take a tenth of their time.
        scores, space, source = read_scores(_numbers(columns["scores"]), space, {})
        return Rows(space, scores, source=source)
    given = _given(columns, required)
    may_wait = ("ids" in given and "scores" in given) or "censored" in given
    return _read(given, read_column_names(columns), space, may_wait)


def read_labeled(columns: Unchecked, space: Space, skip_missing: bool, *required: str) -> Rows:
    """Check the rows of a fit or a measurement, where each needs a score and a label.

    With ``skip_missing``, incomplete rows are left out instead of refused.
    """
    given = _given(columns, ("scores", "labels", *required))
    scores, unscored = _fill_in_blank_scores(given)
    unrated = _fill_in_blank_shares(given)
    try:
        rows = _read(given, read_column_names(columns), space, may_wait=True)
    except InvalidRowError as error:
        raise _swapped(scores, given.get("labels")) or error from None
    # Null is an ordinary value among several labels, but no row's only label.
    blank = unscored | unrated | (rows.labels.ndim == 1 and rows.labels == NO_LABEL)
    if not blank.any():
        return rows
    if not skip_missing:
        raise _blank_rows(blank, unscored, columns)
    kept = rows[~blank]
    kept.source = replace(rows.source, scores=scores[~blank], skipped=int(blank.sum()))
    return kept


def read_with_blanks(columns: Unchecked, space: Space) -> tuple[Rows, Booleans]:
    """Check rows for `skip_missing`, and return those that have a score, and their mask."""
    given = _given(columns, ("scores",))
    scores, unscored = _fill_in_blank_scores(given)
    if unscored.all():
        return read_rows({"scores": scores[:0]}, space, "scores"), ~unscored
    rows = _read(given, read_column_names(columns), space, may_wait=True)[~unscored]
    rows.source = replace(rows.source, scores=scores[~unscored])
    return rows, ~unscored


def with_blanks(probabilities: Floats, is_scored: Booleans) -> Floats:
    """Expand probabilities to all rows, with NaN where `read_with_blanks` left one out."""
    every = np.full((len(is_scored), *probabilities.shape[1:]), np.nan)
    every[is_scored] = probabilities
    return every


def _fill_in_blank_scores(given: dict[str, Any]) -> tuple[Floats, Booleans]:
    """Replace blank scores in ``given`` with a complete row, so the rest can be checked.

    The result is the original scores, and a mask of the blank rows.
    """
    scores = read_numbers("scores", given["scores"], nested=True, allow_null=True)
    unscored = np.asarray(np.isnan(scores).any(axis=tuple(range(1, scores.ndim))))
    given["scores"] = scores
    if unscored.any() and not unscored.all():
        given["scores"] = scores[np.where(unscored, unscored.argmin(), np.arange(len(scores)))]
    return scores, unscored


def _fill_in_blank_shares(given: dict[str, Any]) -> Booleans | bool:
    """Replace blank soft labels in ``given`` with 0, and return a mask of those rows."""
    if "positives" not in given or "counts" in given:
        return False
    shares = read_numbers("positives", given["positives"], allow_null=True)
    given["positives"] = np.where(np.isnan(shares), 0, shares)
    return np.isnan(shares)


def _numbers(scores: object) -> Floats:
    return read_numbers("scores", scores, nested=True)


def _given(columns: Unchecked, required: Sequence[str]) -> dict[str, Any]:
    """Pick out the fields that were sent, and refuse a call that lacks a required one."""
    given = {name: columns[name] for name in FIELDS if columns.get(name) is not None}
    for name in required:
        if name not in given and not (name == "labels" and "positives" in given):
            raise InvalidInputError(f"{name} is required.", "missing_field")
    return given


def _read(given: dict[str, Any], names: Names, space: Space, may_wait: bool) -> Rows:
    """Check each given column, and assemble the rows. ``may_wait`` allows blank labels."""
    rows = Rows(space, source=Source(columns=names))
    if "scores" in given:
        space = _with_named_classes(space, names.get("scores", []), given.get("labels"))
        rows.scores, rows.space, rows.source = read_scores(_numbers(given["scores"]), space, names)
    if "labels" in given:
        labels = _by_class(given["labels"], rows)
        classes = rows.space.classes
        rows.labels = rows.task.read_labels(labels, classes, allow_blank=may_wait)
    for name, values in given.items():
        if check := _CHECKS.get(FIELDS[name].kind):
            setattr(rows, name, check(name, values))

    _require_one_length({name: len(getattr(rows, name)) for name in given})
    _check_positives(rows)
    _check_features(rows)
    _refuse_the_negative_column(rows)
    return rows


def _with_named_classes(space: Space, names: list[str], labels: object) -> Space:
    """Take the classes from the score columns' names, if the labels use those names.

    Labels that are valid class numbers leave the space as it is.
    """
    if space.classes or len(names) < 2 or labels is None or isinstance(labels, LabelColumns):
        return space
    with suppress(InvalidInputError):
        numbered = replace(space, classes=tuple(range(len(names))))
        numbered.task.read_labels(labels, numbered.classes, allow_blank=True)
        return space
    return replace(space, classes=classes_named_by(names, text_counts(labels)) or ())


def _blank_rows(blank: Booleans, unscored: Booleans, columns: Unchecked) -> InvalidRowError:
    """Build the error for rows that lack a score or a label, naming the first."""
    row = int(blank.argmax())
    count = int(blank.sum())
    rule = say(
        f"every row needs a score and a label. {count:,} of the {len(blank):,} rows "
        f"{'lacks' if count == 1 else 'lack'} one. To leave them out, ",
        Hint(
            "set skip_missing to true.",
            command="give --skip-missing.",
            page="choose that under More options.",
        ),
    )
    labels = "positives" if columns.get("labels") is None else "labels"
    field = "scores" if unscored[row] else labels
    values = columns[field]
    value = "" if isinstance(values, LabelColumns) else as_column(field, values, nested=True)[row]
    return InvalidRowError(field, (row,), value, rule)


def _swapped(scores: Floats, labels: object) -> InvalidInputError | None:
    """Return an error if scores and labels seem swapped, as in scikit-learn's metrics."""
    with suppress(InvalidInputError):
        shares = read_numbers("labels", labels, nested=True)
        fractions = ((shares > 0) & (shares < 1)).mean() > 0.5
        if fractions and scores.ndim == 1 and (scores == scores.round()).all():
            return InvalidInputError(
                "The scores are whole numbers and the labels are fractions, so they seem to be "
                "swapped. The scores come first, and then the labels.",
                "swapped_arguments",
            )
    return None


def read_observations(columns: Unchecked, space: Space) -> Rows:
    """Check a batch of observations, and give censored rows the label CENSORED."""
    given = {name for name, values in columns.items() if values is not None}
    has_outcomes = bool(given & {"labels", "positives", "censored"})
    if len(given & {"ids", "scores"}) + has_outcomes < 2:
        raise InvalidInputError(
            "Observations need scores with labels, or ids with either or both.", "missing_field"
        )
    unknown = None
    if "positives" in given:
        positives = read_numbers("positives", columns["positives"], allow_null=True)
        unknown = np.isnan(positives)
        columns = {**columns, "positives": np.where(unknown, 0, positives)}
    rows = read_rows(columns, space)
    if unknown is not None:
        rows.labels[unknown] = NO_LABEL
        is_lost = unknown & (rows.censored is None or rows.censored != 1)
        if is_lost.any() and not {"ids", "scores"} <= given:
            rule = "a row needs an outcome, unless it has an ID and a score, or is censored."
            raise InvalidRowError("positives", (int(is_lost.argmax()),), np.nan, rule)
    require_sampling_weights(rows.weights)
    if rows.counts is not None:
        rows.task.require("counts")
    if rows.censored is not None:
        rows.labels = rows.labels_or_blanks.copy()
        rows.labels[rows.censored == 1] = CENSORED
        if rows.ids is None and (blank := rows.row_labels == NO_LABEL).any():
            rule = "a row without an ID needs a label, unless it is censored."
            raise InvalidRowError("censored", (int(blank.argmax()),), False, rule)
    return rows


def _by_class(labels: object, rows: Rows) -> object:
    """Put named label columns in the order of the classes.

    Their names in ``rows.source`` are reordered too, because the rows may be sent again.
    """
    classes = rows.space.classes
    source = rows.source
    labels = rows.task.label_columns(labels, classes, source.columns.get("labels", []))
    if not isinstance(labels, LabelColumns):
        return labels
    labels = labels.by_class(classes, source.score_columns or rows.space.score_columns or ())
    source.columns["labels"] = labels.names
    return labels


def _require_one_length(lengths: dict[str, int]) -> None:
    first, n = next(iter(lengths.items()), ("", 0))
    for name, length in lengths.items():
        if length != n:
            raise InvalidInputError(
                f"{name} has length {length:,} and {first} has length {n:,}, but each row needs "
                f"one of each. The first row without both is row {min(length, n)}.",
                "length_mismatch",
            )


def _check_positives(rows: Rows) -> None:
    """Check ``positives`` against the counts, and set the rows' labels from it."""
    if (positives := rows.positives) is None:
        return
    rows.task.require("positives")
    if len(rows.labels):
        raise InvalidInputError("positives comes in place of labels. Send one or the other.")
    rows.labels = (positives > 0).astype(np.int64)
    if rows.counts is None:
        rule = "without counts, positives is a soft label: a share from 0 to 1."
        refuse_first("positives", positives, positives > 1, rule)
        rows.positives = positives if (positives % 1).any() else None
        return
    refuse_first(
        "positives", positives, positives > rows.counts, "it cannot exceed the row's count."
    )
    # An export of observations gives a soft label a count of 1 where other rows have counts.
    is_fraction = positives % 1 > 0
    rule = "positives must be whole numbers, unless the count is 1."
    refuse_first("positives", positives, is_fraction & (rows.counts > 1), rule)
    rows.positives = positives if is_fraction.any() else positives.astype(np.int64)


def _check_features(rows: Rows) -> None:
    if rows.features is None:
        return
    rows.task.require("features")
    segments = set(map(identity, rows.segments.columns)) if rows.segments else ()
    if both := [name for name in rows.features.columns if identity(name) in segments]:
        raise InvalidInputError(f"{quote(both[0])} is both a segment and a feature. Choose one.")


def _refuse_the_negative_column(rows: Rows) -> None:
    """Refuse a lone score column that is named for the negative class.

    Where there are labels, they must bear out what the name suggests.
    """
    names = rows.source.columns.get("scores", ())
    space = rows.space
    if len(names) != 1 or not space.task.binary or space.score_type == "raw":
        return
    named = names_the_negative(names[0], space.classes, space.score_columns or ())
    if named is not False and len(rows.labels) and rows.positives is None:
        negatives, positives = (rows.scores[rows.labels == label] for label in (0, 1))
        if len(negatives) and len(positives):
            named = bool(positives.mean() < negatives.mean())
    if named:
        raise negative_column_error(names[0], space.classes)
