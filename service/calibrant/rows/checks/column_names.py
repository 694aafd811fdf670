"""What the names of score columns say about the classes that they hold."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product, takewhile

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, quote
from calibrant.rows.checks.columns import frame_columns
from calibrant.rows.identity import identity, tidy

ClassNames = tuple[int | str, ...]

Names = dict[str, list[str]]
"""For each field, the columns that it was read from."""
_BINARY_WORDS = {
    "-1": 0,
    "no": 0,
    "false": 0,
    "neg": 0,
    "negative": 0,
    "yes": 1,
    "true": 1,
    "pos": 1,
    "positive": 1,
}


def read_column_names(rows: Mapping[str, object]) -> Names:
    """Return each field's column names, from `columns` or else from data frame headers."""
    if (given := rows.get("columns")) is None:
        frames = {field: frame_columns(rows.get(field)) for field in ("scores", "labels")}
        return {
            field: [_printable(str(n)) for n in names] for field, names in frames.items() if names
        }
    rule = 'columns must name the columns of each field, as in {"scores": ["p"]}.'
    if not isinstance(given, dict):
        raise InvalidInputError(rule)
    by_field = {}
    for field, names in given.items():
        values = np.asarray(names).tolist() if isinstance(names, tuple | np.ndarray) else names
        if not isinstance(values, list) or set(map(type, values)) - {str}:
            raise InvalidInputError(rule)
        limits.require(len(values), limits.CLASSES, "column names")
        by_field[_printable(field)] = list(map(_printable, values))
    return by_field


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name[: limits.NAME_LENGTH]))


def class_order(
    names: Sequence[str], classes: ClassNames, *fitted: Sequence[str] | None
) -> list[int] | None:
    """Infer each column's class from its name. None unless that gives a different order.

    A column may be named after a class, perhaps inside a prefix and a suffix that all the names
    share, as in `.pred_yes` and `.pred_no`; or after a column of one of the ``fitted`` files.
    """
    names = list(map(_fold, names))
    k = len(classes)
    numbered = any(
        names == [f"{p}{n + first}" for n in range(k)]
        for p in ("", "score_", "label_")
        for first in (0, 1)
    )
    if len(names) != k or numbered:  # those are positions, whatever the classes are called
        return None
    before, after = (_shared_length([name[::way] for name in names]) for way in (1, -1))
    known = _spellings(classes)
    candidates = [
        [known.get(name[start : len(name) - end], -1) for name in names]
        for start in range(before + 1)
        for end in range(after + 1)
        if names[0][start : len(names[0]) - end] in known
    ]
    for columns in filter(None, fitted):
        places = {_fold(name): index for index, name in enumerate(columns)}
        candidates.append([places.get(name, -1) for name in names])
    for order in candidates:
        if sorted(order) == list(range(k)):
            return None if order == sorted(order) else order
    return None


def classes_named_by(names: Sequence[str], labels: Counter[str]) -> ClassNames | None:
    """The classes, in the columns' order, if nearly all ``labels`` are these columns' names.

    The names may share a prefix and a suffix. A class may have a column and no rows.
    """
    spelled = {_fold(label): tidy(label) for label, _ in reversed(labels.most_common())}
    folded = [name.casefold() for name in names]
    before, after = (_shared_length([name[::way] for name in folded]) for way in (1, -1))
    for start, end in product(range(before + 1), range(after + 1)):
        stems = [name[start : len(name) - end] for name in names]
        known = set(map(_fold, stems))
        named = sum(size for label, size in labels.items() if _fold(label) in known)
        if len(known) == len(names) and all(stems) and named > 0.75 * labels.total():
            classes = [spelled.get(_fold(stem), tidy(stem)) for stem in stems]
            numbered = all(re.fullmatch("0|-?[1-9][0-9]{0,14}", name) for name in classes)
            return tuple(map(int, classes)) if numbered else tuple(classes)
    return None


def label_order(names: Sequence[str], classes: ClassNames, scored: Sequence[str]) -> list[int]:
    """Match each label column to a class: by name, by its score column, or by position.

    ``scored`` names the score columns in the order of the classes: `y_cat` goes with `p_cat`.
    """
    if order := class_order(names, classes):
        return order
    places = {stem: k for k, stem in enumerate(_stems(scored))}
    order = [places.get(stem, -1) for stem in _stems(names)]
    return order if sorted(order) == list(range(len(classes))) else list(range(len(names)))


def _stems(names: Sequence[str]) -> list[str]:
    """Strip the prefix and the suffix that all the names share."""
    before = _shared_length(folded := list(map(_fold, names)))
    names = [name[before:] for name in folded]
    after = _shared_length([name[::-1] for name in names])
    return [name[: len(name) - after] for name in names]


def names_the_negative(name: str, classes: ClassNames, fitted: Sequence[str]) -> bool | None:
    """Whether a lone column is named for the negative class. None if a final 0 is the only sign."""
    name = _fold(name)
    known = _spellings(classes)
    if len(fitted) == 2 and name == _fold(fitted[0]) != _fold(fitted[1]):
        return True
    endings = [
        word for word in known if re.fullmatch(rf"(.*[^a-z0-9]|p|prob)?{re.escape(word)}", name)
    ]
    if not endings or known[ending := max(endings, key=len)] == 1:
        return False
    twins = {name.removesuffix(ending) + word for word, index in known.items() if index == 1}
    if [name] == list(map(_fold, fitted)):
        return False
    return True if not ending.lstrip("-").isdigit() or twins & set(map(_fold, fitted)) else None


def negative_column_error(name: str, classes: ClassNames) -> InvalidInputError:
    return InvalidInputError(
        f"The column {quote(name)} seems to hold the scores of the negative class. The order of "
        f"the classes is {quote(list(classes))}, and a lone column must be the second one's. "
        "Choose that column, or both.",
        "column_order",
    )


def _shared_length(names: list[str]) -> int:
    """Return the length of the names' common prefix."""
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))))


def _spellings(classes: ClassNames) -> dict[str, int]:
    """Map each accepted spelling of a class, such as "yes" for 1, to the class's index."""
    words = (
        {w: classes.index(c) for w, c in _BINARY_WORDS.items()} if set(classes) == {0, 1} else {}
    )
    return words | {_fold(str(name)): index for index, name in enumerate(classes)}


def _fold(name: str) -> str:
    """Normalize a class or column name for comparison.

    Tools change the letter case of a class's name, and its spaces into dots or underscores.
    """
    return re.sub(r"[\s._]+", "_", identity(name))
