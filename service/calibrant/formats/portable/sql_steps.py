"""SQL for what one expression lacks: named intermediate values, and a search among knots."""

from collections.abc import Sequence

from calibrant.formats.portable.dialects import Spelling, number
from calibrant.maps.knots import KnotMap
from calibrant.numerics.arrays import Floats

Step = Sequence[tuple[str, str]]
"""Values that need only those of earlier steps: each one's name and its SQL."""

# Where an engine has functions on lists, a list of one row names values faster than a subquery.
_LAMBDAS = {
    "duckdb": "LIST_TRANSFORM([[{values}]], LAMBDA {name}: {body})[1]",
    "spark": "ELEMENT_AT(TRANSFORM(ARRAY(ARRAY({values})), {name} -> {body}), 1)",
    "trino": "TRANSFORM(ARRAY[ARRAY[{values}]], {name} -> {body})[1]",
}


def name_of(dialect: str, step: int, place: int) -> str:
    """Return the SQL that refers to an intermediate value. Steps count from 1, places from 0."""
    if dialect == "snowflake":
        return f"CAST(earlier[{step - 1}][{place}] AS DOUBLE)"
    if dialect in _LAMBDAS:
        return f"step_{step}[{place + (dialect != 'spark')}]"
    return f"value_{step}_{place + 1}"


def with_steps(dialect: str, steps: Sequence[Step], used: frozenset[str], body: str) -> str:
    """Wrap the expression ``body`` in SQL that defines the intermediate values it uses."""
    if not steps:
        return body
    lists = [", ".join(text if name in used else "0e0" for name, text in step) for step in steps]
    if dialect == "snowflake":
        # It takes no correlated subquery here, so each lambda hands its values on to the next.
        chain = f"[[[{lists[0]}]]]"
        for values in lists[1:]:
            chain = f"TRANSFORM({chain}, earlier ARRAY -> ARRAY_APPEND(earlier, [{values}]))"
        return f"TRANSFORM({chain}, earlier ARRAY -> {body})[0]"
    if form := _LAMBDAS.get(dialect):
        for position, values in reversed(list(enumerate(lists, 1))):
            body = form.format(values=values, name=f"step_{position}", body=body)
        return body
    columns = [
        ", ".join(f"{text} AS {name}" for name, text in step if name in used) for step in steps
    ]
    if dialect == "bigquery":  # its WITH clause cannot see the outer row
        for selected in reversed(columns):
            body = f"(SELECT {body} FROM UNNEST([STRUCT({selected})]))"
        return body
    tables = []
    for position, selected in enumerate(columns, 1):
        source = f"*, {selected} FROM step_{position - 1}" if position > 1 else selected
        # The OFFSET stops the planner from copying each value into its uses.
        tables.append(f"step_{position} AS (SELECT {source} LIMIT 1 OFFSET 0)")
    return f"(WITH {', '.join(tables)} SELECT {body} FROM step_{len(steps)})"


def interpolation(knots: KnotMap, spelling: Spelling) -> str:
    """Write a knot map as a SQL template, in which {0} is the score."""

    def array(numbers: Floats) -> str:
        return spelling.array(numbers).replace("{", "{{").replace("}", "}}")

    if spelling.dialect in ("duckdb", "sqlite", "snowflake"):
        return _tree(knots)
    origins, slopes, bases = map(array, knots.lines)

    def line(place: str) -> str:
        return f"(({{0}} - {origins}[{place}]) * {slopes}[{place}] + {bases}[{place}])"

    if spelling.dialect == "postgres":
        return line(f"WIDTH_BUCKET({{0}}, {array(knots.scores)}) + 1")
    if spelling.dialect == "bigquery":
        return line(f"OFFSET(RANGE_BUCKET({{0}}, {array(knots.scores)}))")
    edges, strides = knots.search_plan()
    steps = ", ".join(map(str, strides))
    start = (
        f"AGGREGATE(ARRAY({steps}), 0"
        if spelling.dialect == "spark"
        else f"REDUCE(ARRAY[{steps}], 1"
    )
    place = "knot_place"
    stride = "knot_stride"
    step = f"IF({{0}} < {array(edges)}[{place} + {stride}], {place}, {place} + {stride})"
    return f"{start}, ({place}, {stride}) -> {step}, {place} -> {line(place)})"


def _tree(knots: KnotMap) -> str:
    """Write a knot map as a balanced tree of CASE expressions, with a line in each leaf."""
    origins, slopes, bases = (list(map(number, part)) for part in knots.lines)

    def among(first: int, last: int) -> str:
        if first == last:
            rise = f"({{0}} - {origins[first]}) * {slopes[first]} + "
            return (rise if float(slopes[first]) else "") + bases[first]
        middle = (first + last + 1) // 2
        below = among(first, middle - 1)
        above = among(middle, last)
        return f"CASE WHEN {{0}} < {origins[middle]} THEN {below} ELSE {above} END"

    return f"({among(0, len(origins) - 1)})"
