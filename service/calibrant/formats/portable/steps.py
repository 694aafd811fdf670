"""Naming values inside one SQL expression, in the way that each engine allows."""

from collections.abc import Sequence

Step = Sequence[tuple[str, str]]
"""Values that need only those of earlier steps: each one's name and its SQL."""

# Where an engine has functions on lists, a list of one row names values faster than a subquery.
_LAMBDAS = {
    "duckdb": "LIST_TRANSFORM([[{values}]], LAMBDA {name}: {body})[1]",
    "spark": "ELEMENT_AT(TRANSFORM(ARRAY(ARRAY({values})), {name} -> {body}), 1)",
    "trino": "TRANSFORM(ARRAY[ARRAY[{values}]], {name} -> {body})[1]",
}


def name_of(dialect: str, step: int, place: int) -> str:
    """Steps count from 1, and places from 0."""
    if dialect == "snowflake":
        return f"CAST(earlier[{step - 1}][{place}] AS DOUBLE)"
    if dialect in _LAMBDAS:
        return f"step_{step}[{place + (dialect != 'spark')}]"
    return f"value_{step}_{place + 1}"


def with_steps(dialect: str, steps: Sequence[Step], used: frozenset[str], body: str) -> str:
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
        for number, values in reversed(list(enumerate(lists, 1))):
            body = form.format(values=values, name=f"step_{number}", body=body)
        return body
    columns = [
        ", ".join(f"{text} AS {name}" for name, text in step if name in used) for step in steps
    ]
    if dialect == "bigquery":  # its WITH clause cannot see the outer row
        for selected in reversed(columns):
            body = f"(SELECT {body} FROM UNNEST([STRUCT({selected})]))"
        return body
    tables = []
    for number, selected in enumerate(columns, 1):
        source = f"*, {selected} FROM step_{number - 1}" if number > 1 else selected
        # The OFFSET stops the planner from copying each value into its uses.
        tables.append(f"step_{number} AS (SELECT {source} LIMIT 1 OFFSET 0)")
    return f"(WITH {', '.join(tables)} SELECT {body} FROM step_{len(steps)})"
