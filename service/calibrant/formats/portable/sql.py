"""A version as SQL expressions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, TooLargeError
from calibrant.formats.portable import formulas
from calibrant.formats.portable.algebra import Algebra, Operand, Operation, Value
from calibrant.formats.portable.dialects import MOST_CHARACTERS, Spelling, number
from calibrant.formats.portable.segment_lookup import by_segment
from calibrant.formats.portable.sql_steps import interpolation, name_of, with_steps
from calibrant.maps.export import Export
from calibrant.maps.knots import KnotMap
from calibrant.maps.segments import Effect
from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.probabilities import SUM_TOLERANCE
from calibrant.rows.tasks import Multiclass


@dataclass(frozen=True)
class _Term:
    text: str
    step: int = 0
    """The latest step whose named values it uses."""
    uses: frozenset[str] = frozenset()


def expressions(export: Export, columns: Sequence[str], dialect: str) -> list[str]:
    """Write a version as SQL: one expression for each score column's probability."""
    spelling = Spelling(dialect)
    task = export.space.task
    if isinstance(task, Multiclass):
        limits.require(task.n_classes, limits.SQL_CLASSES, "classes for a SQL export")
    has_both_classes = task.binary and len(columns) == 2 and export.score_type != "raw"
    if len(columns) != task.width and not has_both_classes:
        wanted = "the positive class's" if task.binary else f"{task.width}, in the classes' order"
        raise InvalidInputError(f"{len(columns)} score columns are named, but it takes {wanted}.")
    is_one_row = isinstance(task, Multiclass) or has_both_classes
    names = list(map(spelling.name, columns))
    sql = _Sql(
        spelling,
        names_values=is_one_row
        or bool(export.segment_map or export.feature_map or export.correction),
    )
    scores = sql.join([sql.score(name) for name in names])
    checks = [spelling.within(name, *formulas.valid_range(export)) for name in names]
    if is_one_row and export.score_type == "probability":
        total = " + ".join(map(spelling.as_score, names))
        checks.append(f"ABS({total} - 1) <= {number(SUM_TOLERANCE)}")
    if is_one_row:  # one bad score spoils the other classes' too
        checks = [" AND ".join(checks)] * len(names)
    if has_both_classes:
        positive = formulas.probabilities(export, formulas.of_two_columns(export, scores).kept())
        answers = sql.join([1 - positive, positive])
    else:
        answers = formulas.probabilities(export, scores)
    model = f"model {export.model_id}, version {export.version}, " if export.model_id else ""
    comment = re.sub(r"[^\w ,.-]", "", f"Calibrant {model}data {export.data_sha256}")
    by_class = [
        f"/* {comment} */ CASE WHEN {check} THEN {spelling.as_double(sql.whole(term))} END"
        for check, term in zip(checks, answers.held, strict=True)
    ]
    if (size := sum(map(len, by_class))) > (most := MOST_CHARACTERS.get(dialect, size)):
        raise TooLargeError(
            f"This version is {size:,} characters of SQL, but {dialect} takes {most:,} in a query. "
            "Fit it with a smaller method, such as temperature or beta, or export it as ONNX."
        )
    return by_class


def select_list(export: Export, columns: Sequence[str], dialect: str) -> str:
    """Write a version as SQL to follow a SELECT: one bare expression, or several named ones."""
    by_class = expressions(export, columns, dialect)
    name = Spelling(dialect).name
    if len(by_class) == 1:
        return by_class[0]
    named = zip(by_class, export.classes, strict=True)
    return ",\n".join(f"{text} AS {name(f'probability_{c}')}" for text, c in named)


class _Sql(Algebra):
    """With classes or segments, values get names: repeating them would multiply the text."""

    def __init__(self, spelling: Spelling, names_values: bool) -> None:
        self._spelling = spelling
        self._names_values = names_values
        self._steps: list[dict[str, _Term]] = []

    def score(self, column: str) -> Value:
        return self._value([_Term(self._spelling.as_checked_score(column))])

    def if_below(self, value: Value, limit: float, then: float, otherwise: Value) -> Value:
        form = f"CASE WHEN {{}} < {number(limit)} THEN {number(then)} ELSE {{}} END"
        return self._value([_filled(form, [*value.held, *otherwise.held])])

    def apply(self, operation: Operation, *operands: Operand) -> Value:
        form = {
            "Add": "({} + {})",
            "Sub": "({} - {})",
            "Mul": "({} * {})",
            "Div": "({} / {})",
            "Exp": "EXP({})",
            "Log": "LN({})",
            "Abs": "ABS({})",
            "Max": f"{self._spelling.greatest}({{}}, {{}})",
            "Min": f"{self._spelling.least}({{}}, {{}})",
        }[operation]
        sides = [
            o.held if isinstance(o, Value) else [_Term(number(n)) for n in np.ravel(o)]
            for o in operands
        ]
        return self._value(
            _filled(form, [side[k % len(side)] for side in sides])
            for k in range(max(map(len, sides)))
        )

    def across(self, operation: Literal["Add", "Max"], value: Value) -> Value:
        start, between = ("", " + ") if operation == "Add" else (self._spelling.greatest, ", ")
        return self._value([_filled(f"{start}({between.join(['{}'] * value.width)})", value.held)])

    def matvec(self, matrix: Floats, value: Value) -> Value:
        return self.join([self.across("Add", value * row) for row in matrix])

    def column(self, value: Value, index: int) -> Value:
        return self._value([value.held[index]])

    def join(self, columns: Sequence[Value]) -> Value:
        return self._value(column.held[0] for column in columns)

    def interpolate(self, knots: KnotMap, value: Value) -> Value:
        return self._value([_filled(interpolation(knots, self._spelling), value.held)])

    def look_up(self, effect: Effect, table: Floats) -> Value:
        """Write SQL that picks each prediction's row of ``table`` by its segment."""
        spelling = self._spelling

        def cases(names: list[str], numbers: Floats) -> str:
            if not numbers.any():
                return "0e0"
            known = effect.vocabularies[names[0]]
            rest = names[1:]
            rows = numbers.reshape(len(known.values), -1)
            answers = [cases(rest, row) for row in rows] if rest else numbers
            return by_segment(spelling, names[0], known, answers)

        return self._value(_Term(cases(list(effect.values), numbers)) for numbers in table.T)

    def feature(self, name: str) -> tuple[Value, Value]:
        """Return a feature column with 0 for a null, and 1 or 0 for whether it is known."""
        column = self._spelling.name(name)
        is_known = self._spelling.within(column, -limits.MAGNITUDE, limits.MAGNITUDE)
        value, mark = (
            self._value([_Term(f"CASE WHEN {is_known} THEN {then} ELSE 0e0 END")])
            for then in (self._spelling.as_checked_score(column), "1e0")
        )
        return value, mark

    def keep(self, value: Value) -> Value:
        return self._value(map(self._named, value.held)) if self._names_values else value

    def whole(self, term: _Term) -> str:
        """Return a term's complete SQL, with the intermediate values that it uses."""
        steps = [
            [(name.text, text) for text, name in step.items()] for step in self._steps[: term.step]
        ]
        return with_steps(self._spelling.dialect, steps, term.uses, term.text)

    def _named(self, term: _Term) -> _Term:
        """Register a term as an intermediate value, and return a term that refers to it."""
        if term.step == len(self._steps):
            self._steps.append({})
        values = self._steps[term.step]
        step = term.step + 1
        name = name_of(self._spelling.dialect, step, len(values))
        return values.setdefault(term.text, _Term(name, step, term.uses | {name}))

    def _value(self, terms: Iterable[_Term]) -> Value:
        held = list(terms)
        return Value(self, held, len(held))


def _filled(form: str, terms: Sequence[_Term]) -> _Term:
    """Fill a SQL template with terms, and record the intermediate values that they use."""
    text = form.format(*(term.text for term in terms))
    step = max(term.step for term in terms)
    return _Term(text, step, frozenset().union(*(term.uses for term in terms)))
