"""What a model's callers will notice if a fit on other rows replaces its active version."""

from calibrant.errors import listed, quote
from calibrant.maps.export import Export
from calibrant.rows.container import Rows
from calibrant.rows.segments import FLAT


def what_callers_notice(rows: Rows, active: Export) -> list[str]:
    found, kept = [], active.column_names(rows)
    if lost := [name for name in active.segment_columns if name not in kept.values()]:
        found.append(f"The segments by {listed(map(quote, lost))} are lost: they get one map.")
    in_file = rows.source.columns.get("segments", [FLAT])[0]
    if new := [
        name for name in (rows.segments.columns if rows.segments else ()) if name not in kept
    ]:
        names = listed(quote(in_file if name == FLAT else name) for name in new)
        found.append(f"Callers must send the segments by {names} to get their effects.")
    if len(rows):
        (low, high), (first, last) = active.fitted_range, (rows.scores.min(), rows.scores.max())
        if min(high, last) - max(low, first) < (max(high, last) - min(low, first)) / 2:
            found.append(
                f"This file's scores run from {first:.4g} to {last:.4g}, and those of version "
                f"{active.version} from {low:.4g} to {high:.4g}."
            )
    return found
