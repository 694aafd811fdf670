"""The query that reduces a table of predictions to counts."""

from collections.abc import Sequence

from calibrant import limits
from calibrant.errors import InvalidInputError, quote
from calibrant.formats.portable.dialects import Spelling, number
from calibrant.numerics.links import FLOOR
from calibrant.rows.space import ScoreType
from calibrant.schemas.options import ScoreOptions

_BINS_A_LOGIT = 50
_BINS_OF_RAW = 1_000  # between x and e x


def summary_sql(
    table: str,
    *,
    score_column: str = "score",
    label_column: str = "label",
    dialect: str,
    segment_columns: Sequence[str] = (),
    score_type: ScoreType = "probability",
) -> str:
    """A query for rows of ``score``, ``count``, ``positives`` and the segments.

    Rows with a null or invalid score or label are counted under a null ``score``.

    Args:
        table: The table's name, such as ``db.events``.
        score_column: The score's column.
        label_column: The label's column.
        dialect: The engine, such as ``postgres``, ``duckdb`` or ``spark``.
        segment_columns: Columns to keep apart in the counts.
        score_type: ``probability``, ``logit``, or ``raw`` for margins, grades and points.

    Returns:
        A query whose rows ``fit`` and ``report`` take as ``counts`` and ``positives``.

    >>> "GROUP BY" in summary_sql("db.events", dialect="duckdb")
    True
    """
    ScoreOptions.read({"score_type": score_type})
    spelling = Spelling(dialect)
    names = [segment_columns] if isinstance(segment_columns, str) else list(segment_columns)
    limits.require(len(names), limits.SEGMENT_COLUMNS, "segment columns")
    for index, name in enumerate(names):
        if name.lower() in ("score", "count", "positives", *map(str.lower, names[:index])):
            raise InvalidInputError(f"The result would have two columns named {quote(name)}.")
    column = spelling.name(score_column)
    label = spelling.name(label_column)
    x = spelling.as_checked_score(column)
    size = limits.MAGNITUDE
    valid = spelling.within(
        column, *{"probability": (0, 1), "logprob": (-size, 0)}.get(score_type, (-size, size))
    )
    p = f"{spelling.least}({spelling.greatest}({x}, {number(FLOOR)}), {number(1 - FLOOR)})"
    scaled = {
        "probability": f"LN({p} / (1 - {p})) * {_BINS_A_LOGIT}",
        "logit": f"{spelling.least}({spelling.greatest}({x}, -1e4), 1e4) * {_BINS_A_LOGIT}",
        "logprob": f"LN({spelling.greatest}(-{x}, {number(FLOOR)})) * {_BINS_A_LOGIT} "
        f"+ {spelling.greatest}({x}, -1e2) * -{_BINS_A_LOGIT}",
        "raw": f"SIGN({x}) * LN(1 + ABS({x}) * 1e6) * {_BINS_OF_RAW}",
    }[score_type]
    parts = "".join(f", part_{k}" for k in range(len(names)))
    read = "".join(f", {spelling.name(name)} AS part_{k}" for k, name in enumerate(names))
    named = "".join(f", part_{k} AS {spelling.name(name)}" for k, name in enumerate(names))
    score, count, positives = map(spelling.name, ("score", "count", "positives"))
    text = f"LOWER({spelling.as_text('given')})"
    # Labels may be integers, decimals, booleans or text. They are read once the rows are few.
    return f"""\
WITH calibrant_rows AS (
  SELECT CASE WHEN {valid} THEN {x} END AS x,
    CASE WHEN {valid} THEN FLOOR({scaled}) END AS bin,
    {label} AS given{read}
  FROM {".".join(map(spelling.name, table.split(".")))}
), calibrant_bins AS (
  SELECT bin, SUM(x) AS total, COUNT(*) AS n, CASE
    WHEN bin IS NULL THEN NULL
    WHEN {text} IN ('1', 'true', '1.0e0')
      OR SUBSTR({text}, 1, 2) = '1.' AND REPLACE({text}, '0', '') = '1.' THEN 1
    WHEN {text} IN ('0', 'false', '0e0', '0.0e0') OR SUBSTR({text}, 1, 3) = '0e-'
      OR REPLACE({text}, '0', '') = '.' THEN 0
  END AS outcome{parts}
  FROM calibrant_rows GROUP BY bin, given{parts}
)
SELECT SUM(CASE WHEN outcome IS NOT NULL THEN total END) / SUM(n) AS {score},
  CAST(SUM(n) AS BIGINT) AS {count},
  CAST(SUM(CASE WHEN outcome = 1 THEN n ELSE 0 END) AS BIGINT) AS {positives}{named}
FROM calibrant_bins
GROUP BY CASE WHEN outcome IS NOT NULL THEN bin END{parts}"""
