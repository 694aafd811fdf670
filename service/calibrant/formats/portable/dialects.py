"""Names, text and numbers as each SQL engine spells them."""

import re
from typing import get_args

from sqlglot import exp

from calibrant.errors import InvalidInputError, listed, quote
from calibrant.numerics.arrays import Floats
from calibrant.schemas.options import Dialect

MOST_CHARACTERS = {"trino": 1_000_000, "bigquery": 1_048_576, "snowflake": 1_000_000}
"""Of one query, by the engine's defaults."""
_TRY_CAST = {
    "duckdb": "TRY_CAST",
    "spark": "TRY_CAST",
    "trino": "TRY_CAST",
    "bigquery": "SAFE_CAST",
}
_NUMERAL = r"^\s*[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,3})?\s*$"
_LONGEST_NUMERAL = 2_000  # so that PostgreSQL's cast to NUMERIC cannot overflow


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
        """Quote an identifier for this dialect, and refuse one that cannot be quoted safely."""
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
        return self._without_percent(exp.to_identifier(name, quoted=True).sql(quoting))

    def string(self, value: str) -> str:
        """Quote text as a string literal of this dialect."""
        literal = exp.Literal.string(value).sql(self.dialect)
        return (
            literal.replace("$", r"\u0024")
            if self.dialect == "spark"
            else self._without_percent(literal)
        )

    def _without_percent(self, quoted: str) -> str:
        """Escape the percent signs in a quoted name or string, for PostgreSQL.

        PostgreSQL's drivers take a percent sign for a parameter, even inside quotes.
        """
        if self.dialect != "postgres" or "%" not in quoted:
            return quoted
        return "U&" + quoted.replace("\\", "\\\\").replace("%", "\\0025")

    def as_double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.double})"

    def as_score(self, column: str) -> str:
        """Write SQL that casts a column to a double, or to null if it holds no number."""
        score = self.as_double(column)
        if function := _TRY_CAST.get(self.dialect):
            return f"{function}({column} AS {self.double})"
        if self.dialect == "postgres":
            return self._in_postgres(column)
        is_number = {
            "sqlite": f"{score} = {column}",  # it would cast other text to 0
            "snowflake": f"TRY_TO_DOUBLE({self.as_text(column)}) IS NOT NULL",
        }[self.dialect]
        return f"CASE WHEN {is_number} THEN {score} END"

    def as_checked_score(self, column: str) -> str:
        """Write SQL that casts a column to a double, for rows that have passed ``within``."""
        is_plain = self.dialect in ("sqlite", "snowflake")
        return self.as_double(column) if is_plain else self.as_score(column)

    def _in_postgres(self, column: str) -> str:
        """Write a cast to double that cannot fail in PostgreSQL.

        It raises an error where a cast overflows or a product underflows, so a huge value becomes
        null and a tiny one 0.
        """

        def bounded(value: str) -> str:
            return (
                f"CASE WHEN ABS({value}) < 1e-300 THEN 0 "
                f"WHEN ABS({value}) < 1e300 THEN {self.as_double(value)} END"
            )

        text = self.as_text(column)
        is_numeral = f"LENGTH({text}) < {_LONGEST_NUMERAL} AND {text} ~ {self.string(_NUMERAL)}"
        return (
            f"CASE WHEN pg_typeof({column}) IN ('float8', 'float4') "
            f"THEN {bounded(self.as_double(column))} "
            f"WHEN {is_numeral} THEN {bounded(f'CAST({text} AS NUMERIC)')} END"
        )

    def array(self, numbers: Floats) -> str:
        """Write numbers as an array constant, which engines parse once and never compile."""
        texts = ",".join(repr(float(value)) for value in numbers)
        if self.dialect == "postgres":
            return f"(CAST('{{{texts}}}' AS FLOAT8[]))"
        if self.dialect == "trino":
            return f"CAST(JSON '[{texts}]' AS ARRAY(DOUBLE))"
        texts = ", ".join(map(number, numbers))
        return f"ARRAY({texts})" if self.dialect == "spark" else f"[{texts}]"

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS {self.text})"

    def within(self, column: str, low: float, high: float) -> str:
        """Write a SQL range check, which is not true for null, NaN or non-numeric text."""
        return f"{self.as_score(column)} BETWEEN {number(low)} AND {number(high)}"


def number(value: float) -> str:
    """Write a float with an exponent, or Spark, Trino and DuckDB would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"
