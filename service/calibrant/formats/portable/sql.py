"""A version as SQL expressions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError
from calibrant.formats.portable import formulas
from calibrant.formats.portable.algebra import Algebra, Operand, Operation, Value
from calibrant.formats.portable.dialects import Spelling, number
from calibrant.maps.export import Export
from calibrant.maps.knots import KnotMap
from calibrant.maps.segments import Effect
from calibrant.numerics.arrays import Floats
from calibrant.rows.reading.probabilities import SUM_TOLERANCE
from calibrant.rows.tasks import Multiclass

# Where an engine has functions on lists, a list of one row names values faster than a subquery.
_LAMBDAS = {
    "duckdb": "LIST_TRANSFORM([[{values}]], LAMBDA {name}: {body})[1]",
    "spark": "ELEMENT_AT(TRANSFORM(ARRAY(ARRAY({values})), {name} -> {body}), 1)",
    "trino": "TRANSFORM(ARRAY[ARRAY[{values}]], {name} -> {body})[1]",
}


@dataclass(frozen=True)
class _Term:
    text: str
    step: int = 0
    """The latest step whose named values it uses."""
    uses: frozenset[str] = frozenset()


def expressions(export: Export, columns: Sequence[str], dialect: str) -> list[str]:
    """One for each score column."""
    spelling, task = Spelling(dialect), export.space.task
    if isinstance(task, Multiclass):
        limits.require(task.n_classes, limits.SQL_CLASSES, "classes for a SQL export")
    if task.binary and len(columns) == 2:
        (positive,) = expressions(export, columns[1:], dialect)
        return [f"1 - {positive}", positive]
    if len(columns) != (width := task.width):
        wanted = "the positive class's" if task.binary else f"{width}, in the order of the classes"
        raise InvalidInputError(f"{len(columns)} score columns are named, but it takes {wanted}.")
    named = isinstance(task, Multiclass) or bool(export.segment_map or export.correction)
    names, sql = list(map(spelling.name, columns)), _Sql(spelling, named)
    scores = Value(sql, [_Term(spelling.as_double(name)) for name in names], width)
    checks = [spelling.within(name, *formulas.valid_range(export)) for name in names]
    if formulas.sums_to_one(export):
        total = sql.across("Add", scores).held[0].text
        checks.append(f"ABS({total} - 1) <= {number(SUM_TOLERANCE)}")
    if isinstance(task, Multiclass):
        checks = [" AND ".join(checks)] * width
    model = f"model {export.model_id}, version {export.version}, " if export.model_id else ""
    comment = re.sub(r"[^\w ,.-]", "", f"Calibrant {model}data {export.data_sha256}")
    return [
        f"/* {comment} */ CASE WHEN {check} THEN {spelling.as_double(sql.whole(term))} END"
        for check, term in zip(checks, formulas.probabilities(export, scores).held, strict=True)
    ]


def select_list(export: Export, columns: Sequence[str], dialect: str) -> str:
    """One expression as it is; several with names, to follow a SELECT."""
    found, name = expressions(export, columns, dialect), Spelling(dialect).name
    if len(found) == 1:
        return found[0]
    named = zip(found, export.classes, strict=True)
    return ",\n".join(f"{text} AS {name(f'probability_{c}')}" for text, c in named)


class _Sql(Algebra):
    """With classes or segments, values get names: repeating them would multiply the text."""

    def __init__(self, spelling: Spelling, names_values: bool) -> None:
        self._spelling, self._names_values = spelling, names_values
        self._steps: list[dict[str, _Term]] = []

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
        form = _searched(knots) if self._spelling.dialect == "spark" else _tree(knots)
        return self._value([_filled(form, value.held)])

    def look_up(self, effect: Effect, table: Floats) -> Value:
        spelling = self._spelling

        def cases(names: list[str], numbers: Floats) -> str:
            if not names or not numbers.any():
                return number(numbers[0])
            known = effect.vocabularies[names[0]]
            answers = [cases(names[1:], own) for own in numbers.reshape(len(known.values), -1)]
            return spelling.by_segment(names[0], known, answers, otherwise="0e0")

        return self._value(_Term(cases(list(effect.values), numbers)) for numbers in table.T)

    def keep(self, value: Value) -> Value:
        return self._value(map(self._named, value.held)) if self._names_values else value

    def whole(self, term: _Term) -> str:
        """The term with the steps that it builds on."""
        body, steps = term.text, list(enumerate(self._steps[: term.step], 1))
        if form := _LAMBDAS.get(self._spelling.dialect):
            for step, values in reversed(steps):
                used = (text if name.text in term.uses else "0e0" for text, name in values.items())
                body = form.format(values=", ".join(used), name=f"step_{step}", body=body)
            return body
        tables = []
        for step, values in steps:
            selected = ", ".join(
                f"{text} AS {name.text}" for text, name in values.items() if name.text in term.uses
            )
            source = f"*, {selected} FROM step_{step - 1}" if step > 1 else selected
            # The OFFSET stops the planner from copying each value into its uses.
            tables.append(f"step_{step} AS (SELECT {source} LIMIT 1 OFFSET 0)")
        return f"(WITH {', '.join(tables)} SELECT {body} FROM step_{term.step})" if steps else body

    def _named(self, term: _Term) -> _Term:
        if term.step == len(self._steps):
            self._steps.append({})
        values, step, dialect = self._steps[term.step], term.step + 1, self._spelling.dialect
        place = len(values) + (dialect != "spark")
        name = f"step_{step}[{place}]" if dialect in _LAMBDAS else f"value_{step}_{place}"
        return values.setdefault(term.text, _Term(name, step, term.uses | {name}))

    def _value(self, terms: Iterable[_Term]) -> Value:
        held = list(terms)
        return Value(self, held, len(held))


def _filled(form: str, terms: Sequence[_Term]) -> _Term:
    text, step = form.format(*(term.text for term in terms)), max(term.step for term in terms)
    return _Term(text, step, frozenset().union(*(term.uses for term in terms)))


def _tree(knots: KnotMap) -> str:
    """A balanced tree of CASE, with a line in each leaf."""
    origins, slopes, bases = (list(map(number, part)) for part in knots.lines)

    def among(first: int, last: int) -> str:
        if first == last:
            rise = f"({{0}} - {origins[first]}) * {slopes[first]} + "
            return (rise if float(slopes[first]) else "") + bases[first]
        middle = (first + last + 1) // 2
        below, above = among(first, middle - 1), among(middle, last)
        return f"CASE WHEN {{0}} < {origins[middle]} THEN {below} ELSE {above} END"

    return f"({among(0, len(origins) - 1)})"


def _searched(knots: KnotMap) -> str:
    """A binary search over arrays. A tree of CASE is too large for the JVM to compile."""
    edges, strides = knots.search_plan()
    origins, slopes, bases, borders = (
        f"ARRAY({', '.join(map(number, part))})" for part in (*knots.lines, edges)
    )
    steps = f"ARRAY({', '.join(map(str, strides))})"
    place, stride = "knot_place", "knot_stride"
    step = f"IF({{0}} < {borders}[{place} + {stride}], {place}, {place} + {stride})"
    line = f"({{0}} - {origins}[{place}]) * {slopes}[{place}] + {bases}[{place}]"
    return f"AGGREGATE({steps}, 0, ({place}, {stride}) -> {step}, {place} -> {line})"
