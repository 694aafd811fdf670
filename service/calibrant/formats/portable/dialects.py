"""Names, text and numbers as each SQL engine spells them."""

import json
import re
from typing import get_args

from sqlglot import exp

from calibrant.errors import InvalidInputError, listed, quote
from calibrant.numerics.arrays import Floats
from calibrant.rows.identity import Vocabulary, identity, spellings
from calibrant.schemas.options import Dialect

MOST_CHARACTERS = {"trino": 1_000_000, "bigquery": 1_048_576, "snowflake": 1_000_000}
"""Of one query, by the engine's defaults."""
_TRY_CAST = {
    "duckdb": "TRY_CAST",
    "spark": "TRY_CAST",
    "trino": "TRY_CAST",
    "bigquery": "SAFE_CAST",
}
# Short enough that PostgreSQL's cast cannot overflow.
_NUMERAL = "^ *[-+]?([0-9]{1,99}[.]?[0-9]{0,99}|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})? *$"


class Spelling:
    def __init__(self, dialect: str) -> None:
        if dialect not in get_args(Dialect):
            raise InvalidInputError(
                f"dialect is {quote(dialect)}, but it must be one of "
                f"{', '.join(get_args(Dialect))}."
            )
        self.dialect = dialect
        self.double, self.text = (exp.DataType.build(t).sql(dialect) for t in ("double", "text"))
        self.greatest, self.least = ("MAX", "MIN") if dialect == "sqlite" else ("GREATEST", "LEAST")

    def name(self, name: str) -> str:
        # Spark substitutes variables before it parses, and BigQuery reads escapes in names.
        unsafe = ["\0", *{"spark": ["${"], "bigquery": ["\\", "`"]}.get(self.dialect, [])]
        if not isinstance(name, str) or not name or any(part in name for part in unsafe):
            raise InvalidInputError(
                f"{quote(name)} cannot be a name in {self.dialect}: it must be text without "
                f"{listed(map(quote, unsafe))}."
            )
        if self.dialect == "snowflake":  # it stores `score` as SCORE, unless that was quoted
            quoted = re.fullmatch('"(.+)"', name)
            name = (
                quoted[1]
                if quoted
                else name.upper()
                if re.fullmatch(r"[A-Za-z_][\w$]*", name, re.A)
                else name
            )
        # SQLite would read an unknown name in double quotes as a string.
        quoting = "mysql" if self.dialect == "sqlite" else self.dialect
        return exp.to_identifier(name, quoted=True).sql(quoting)

    def string(self, value: str) -> str:
        literal = exp.Literal.string(value).sql(self.dialect)
        return literal.replace("$", r"\u0024") if self.dialect == "spark" else literal

    def as_double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.double})"

    def as_score(self, column: str) -> str:
        """A double, or null for text that is no number."""
        score = self.as_double(column)
        if function := _TRY_CAST.get(self.dialect):
            return f"{function}({column} AS {self.double})"
        is_number = {
            "sqlite": f"{score} = {column}",  # it would cast other text to 0
            "snowflake": f"TRY_TO_DOUBLE({self.as_text(column)}) IS NOT NULL",
            "postgres": f"pg_typeof({column}) IN ('float8', 'float4') OR "
            f"{self.as_text(column)} ~ '{_NUMERAL}'",
        }[self.dialect]
        return f"CASE WHEN {is_number} THEN {score} END"

    def as_checked_score(self, column: str) -> str:
        """The same, where ``within`` has passed."""
        return self.as_score(column) if self.dialect in _TRY_CAST else self.as_double(column)

    def array(self, numbers: Floats) -> str:
        """A constant, which engines parse once and never compile."""
        texts = ",".join(repr(float(own)) for own in numbers)
        if self.dialect == "postgres":
            return f"(CAST('{{{texts}}}' AS FLOAT8[]))"
        if self.dialect == "trino":
            return f"CAST(JSON '[{texts}]' AS ARRAY(DOUBLE))"
        texts = ", ".join(map(number, numbers))
        return f"ARRAY({texts})" if self.dialect == "spark" else f"[{texts}]"

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS {self.text})"

    def by_segment(
        self, column: str, known: Vocabulary, answers: list[str] | Floats, otherwise: str
    ) -> str:
        """The answer for the column's value, however it is spelled.

        Engines fold case differently beyond ASCII, and few can normalize Unicode. So the column is
        only trimmed and lowered, and compared with each spelling that this can leave.
        """
        text = self.as_text(self.name(column))
        folded = f"LOWER(TRIM(REPLACE({text}, {self.string(chr(0xA0))}, ' ')))"
        pairs = dict.fromkeys(
            (lowered, known.place(identity(value)))
            for value in known.values
            for form in spellings(value)
            for lowered in _lowered(form)
        )
        places = dict(pairs.keys())
        is_ambiguous = len(places) < len(pairs)
        if self.dialect == "sqlite":  # it has no booleans
            places = {
                n: places[b] for n, b in (("1", "true"), ("0", "false")) if b in places
            } | places
        result = self._case(folded, places, answers, otherwise)
        if not is_ambiguous and len(set(map(identity, known.values))) == len(known.values):
            return result
        return self._case(text, {value: k for k, value in enumerate(known.values)}, answers, result)

    def _case(
        self, subject: str, places: dict[str, int], answers: list[str] | Floats, otherwise: str
    ) -> str:
        """``answers`` are SQL or numbers. An engine that compiles gets numbers as a constant."""
        if not isinstance(answers, list) and self.dialect in ("postgres", "trino"):
            table = self.string(
                json.dumps({key: answers[k] for key, k in places.items()}, ensure_ascii=False)
            )
            found = f"ELEMENT_AT(CAST(JSON {table} AS MAP(VARCHAR, DOUBLE)), {subject})"
            if self.dialect == "postgres":
                found = self.as_double(f"CAST({table} AS JSONB) ->> {subject}")
            return f"COALESCE({found}, {otherwise})"
        texts = answers if isinstance(answers, list) else list(map(number, answers))
        whens = " ".join(f"WHEN {self.string(key)} THEN {texts[k]}" for key, k in places.items())
        return f"CASE {subject} {whens} ELSE {otherwise} END"

    def within(self, column: str, low: float, high: float) -> str:
        """Not true for null, NaN and text that is no number."""
        return f"{self.as_score(column)} BETWEEN {number(low)} AND {number(high)}"


def number(value: float) -> str:
    """With an exponent, or Spark, Trino and DuckDB would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def _lowered(text: str) -> tuple[str, ...]:
    """By Unicode's full rules, letter by letter, and in ASCII alone."""
    by_letter = "".join(letter.lower()[0] for letter in text)
    return text.lower(), by_letter, text.encode().lower().decode()
