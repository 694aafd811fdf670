"""Names, text and numbers as each SQL engine spells them."""

from typing import get_args

from sqlglot import exp

from calibrant.errors import InvalidInputError, listed, quote
from calibrant.rows.identity import Vocabulary, identity, spellings
from calibrant.schemas.options import Dialect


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
        # SQLite would read an unknown name in double quotes as a string.
        quoting = "mysql" if self.dialect == "sqlite" else self.dialect
        return exp.to_identifier(name, quoted=True).sql(quoting)

    def string(self, value: str) -> str:
        literal = exp.Literal.string(value).sql(self.dialect)
        return literal.replace("$", r"\u0024") if self.dialect == "spark" else literal

    def as_double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.double})"

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS {self.text})"

    def by_segment(self, column: str, known: Vocabulary, answers: list[str], otherwise: str) -> str:
        """The answer for the column's value, however it is spelled.

        Engines fold case differently beyond ASCII, and few can normalize Unicode. So the column is
        only trimmed and lowered, and compared with each spelling that this can leave.
        """
        text = self.as_text(self.name(column))
        folded = f"LOWER(TRIM(REPLACE({text}, {self.string(chr(0xA0))}, ' ')))"
        places = {
            lowered: known.place(identity(value))
            for value in known.values
            for form in spellings(value)
            for lowered in (form.lower(), form.encode().lower().decode())  # or only its ASCII
        }
        if self.dialect == "sqlite":  # it has no booleans
            places = {
                n: places[b] for n, b in (("1", "true"), ("0", "false")) if b in places
            } | places
        result = self._case(folded, {form: answers[k] for form, k in places.items()}, otherwise)
        if len(set(map(identity, known.values))) == len(known.values):
            return result
        return self._case(text, dict(zip(known.values, answers, strict=True)), result)

    def _case(self, subject: str, answers: dict[str, str], otherwise: str) -> str:
        whens = " ".join(
            f"WHEN {self.string(key)} THEN {answer}" for key, answer in answers.items()
        )
        return f"CASE {subject} {whens} ELSE {otherwise} END"

    def within(self, column: str, low: float, high: float) -> str:
        """Not true for null and NaN. SQLite would cast text that is no number to 0."""
        score = self.as_double(column)
        numeric = f"{score} = {column} AND " if self.dialect == "sqlite" else ""
        return f"{numeric}{score} BETWEEN {number(low)} AND {number(high)}"


def number(value: float) -> str:
    """With an exponent, or Spark, Trino and DuckDB would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"
