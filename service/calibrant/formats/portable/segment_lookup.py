"""Finding a segment's value in SQL, whatever its column's type and however it is spelled.

Engines fold case differently beyond ASCII, and few can normalize Unicode. So the column is only
turned into text, trimmed and lowered, and compared with each spelling that this can leave.
"""

import json
import re
from decimal import Decimal

from calibrant.formats.portable.dialects import Spelling, number
from calibrant.numerics.arrays import Floats
from calibrant.rows.identity import PADDING, Vocabulary, as_number, identity, spellings

_DATED = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TYPE_OF = {"postgres": "CAST(pg_typeof({}) AS TEXT)", "snowflake": "TYPEOF(TO_VARIANT({}))"}


def by_segment(
    spelling: Spelling, column: str, known: Vocabulary, answers: list[str] | Floats
) -> str:
    """Write SQL that picks the entry of ``answers`` for a segment column's value, or 0.

    ``answers`` holds SQL or numbers, in the order of the ``known`` values.
    """
    name = spelling.name(column)
    pairs = dict.fromkeys(
        (lowered, known.place(identity(value)))
        for value in known.values
        for form in spellings(value)
        for lowered in _lowered(form)
    )
    places = _as_typed(known, spelling.dialect) | dict(pairs.keys())
    result = _case(spelling, _folded(spelling, name, known), places, answers, "0e0")
    is_ambiguous = len(dict(pairs.keys())) < len(pairs)
    if not is_ambiguous and len(set(map(identity, known.values))) == len(known.values):
        return result
    exactly = {value: place for place, value in enumerate(known.values)}
    return _case(spelling, spelling.as_text(name), exactly, answers, result)


def _folded(spelling: Spelling, name: str, known: Vocabulary) -> str:
    """Write SQL that turns a column into trimmed, lowercase text.

    A decimal loses its scale, and a time goes to UTC.
    """
    dialect = spelling.dialect
    text = spelling.as_text(name)
    kind = f"LOWER({_TYPE_OF.get(dialect, 'TYPEOF({})').format(name)})"
    typed = []
    if any(map(as_number, known.values)) and dialect not in ("sqlite", "bigquery"):
        # A whole decimal may have more digits than a double.
        has_scale = f"REPLACE(REPLACE({text}, '.', ''), 'E', '') <> {text}"
        is_decimal = f"SUBSTR({kind}, 1, 7) IN ('decimal', 'numeric') AND {has_scale}"
        typed.append(f"WHEN {is_decimal} THEN {spelling.as_text(spelling.as_double(text))}")
    if any(map(_DATED.match, known.values)) and dialect in ("postgres", "duckdb", "trino"):
        in_utc = f"CAST({text} AS TIMESTAMP WITH TIME ZONE) AT TIME ZONE 'UTC'"
        is_zoned = f"SUBSTR({kind}, 1, 9) = 'timestamp' AND REPLACE({kind}, 'with ', '') <> {kind}"
        typed.append(f"WHEN {is_zoned} THEN {spelling.as_text(f'CAST({in_utc} AS TIMESTAMP)')}")
    if typed:
        text = f"CASE {' '.join(typed)} ELSE {text} END"
    trim = "BTRIM" if dialect == "spark" else "TRIM"
    spaced = f"REPLACE({text}, {spelling.string(chr(0xA0))}, ' ')"
    return f"LOWER({trim}({spaced}, {_padding(spelling)}))"


def _padding(spelling: Spelling) -> str:
    """Write a SQL string of all the whitespace characters to trim.

    Control characters go by their codes, because editors and shells rewrite them.
    """
    function = "CHAR" if spelling.dialect == "sqlite" else "CHR"
    controls = [f"{function}({ord(letter)})" for letter in PADDING if letter < " "]
    spaces = "".join(letter for letter in PADDING if letter >= " ")
    return " || ".join([*controls, spelling.string(spaces)])


def _as_typed(known: Vocabulary, dialect: str) -> dict[str, int]:
    """Map the engine's text for each number, date or boolean value to the value's index."""
    places = {}
    for value in known.values:
        text = identity(value)
        if (plain := as_number(text)) and (double := _as_double(plain, dialect)):
            places[double] = known.place(plain)
        elif _DATED.match(text) and dialect in ("trino", "snowflake"):
            places[f"{text} 00:00:00"[:19] + ".000"] = known.place(text)
        elif _DATED.match(text) and dialect == "bigquery":
            places[f"{text} 00:00:00"[:19] + "+00"] = known.place(text)
        elif text in ("true", "false") and dialect == "sqlite":  # it has no booleans
            places[str(int(text == "true"))] = known.place(text)
    return places


def _as_double(plain: str, dialect: str) -> str | None:
    """Return a number as the engine prints a double, in lowercase. None if as in Python."""
    exact = Decimal(plain)
    exponent = exact.adjusted() if exact else 0
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0") or "0"
    first = "-" * (exact < 0) + digits[0]
    rest = digits[1:]
    if dialect == "trino":
        return f"{first}.{rest or 0}e{exponent}" if exact else "0e0"
    if dialect == "spark":
        return None if -3 <= exponent < 7 else f"{first}.{rest or 0}e{exponent}"
    if -4 <= exponent < 15:
        return None
    mantissa = f"{first}.{rest or 0}" if rest or dialect == "sqlite" else first
    return f"{mantissa}e{exponent:+03}"


def _case(
    spelling: Spelling,
    subject: str,
    places: dict[str, int],
    answers: list[str] | Floats,
    otherwise: str,
) -> str:
    """Write SQL that looks up ``subject`` in ``places``, and gives that entry of ``answers``.

    An engine that compiles expressions gets numbers as one JSON constant, and not as a CASE.
    """
    if not isinstance(answers, list) and spelling.dialect in ("postgres", "trino"):
        by_key = {key: answers[place] for key, place in places.items()}
        table = spelling.string(json.dumps(by_key, ensure_ascii=False))
        entry = f"ELEMENT_AT(CAST(JSON {table} AS MAP(VARCHAR, DOUBLE)), {subject})"
        if spelling.dialect == "postgres":
            entry = spelling.as_double(f"CAST({table} AS JSONB) ->> {subject}")
        return f"COALESCE({entry}, {otherwise})"
    texts = answers if isinstance(answers, list) else list(map(number, answers))
    whens = (f"WHEN {spelling.string(key)} THEN {texts[place]}" for key, place in places.items())
    return f"CASE {subject} {' '.join(whens)} ELSE {otherwise} END"


def _lowered(text: str) -> tuple[str, ...]:
    """List how engines may lowercase text: by full Unicode rules, by letter, or ASCII only."""
    by_letter = "".join(letter.lower()[0] for letter in text)
    return text.lower(), by_letter, text.encode().lower().decode()
