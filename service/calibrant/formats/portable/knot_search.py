"""A knot map as SQL. Each function gives a form, in which {0} stands for the score.

Engines that compile expressions stall on a tree of CASE, so they search arrays instead.
"""

from calibrant.formats.portable.dialects import Spelling, number
from calibrant.maps.knots import KnotMap
from calibrant.numerics.arrays import Floats


def interpolation(knots: KnotMap, spelling: Spelling) -> str:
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
    place, stride = "knot_place", "knot_stride"
    step = f"IF({{0}} < {array(edges)}[{place} + {stride}], {place}, {place} + {stride})"
    return f"{start}, ({place}, {stride}) -> {step}, {place} -> {line(place)})"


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
