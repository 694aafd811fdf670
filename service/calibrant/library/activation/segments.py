"""The rule on segment columns that earned their place."""

import numpy as np

from calibrant.errors import listed, quote
from calibrant.library.activation.change import Change
from calibrant.maps.export import Export
from calibrant.rows.identity import identity
from calibrant.rows.segments import identities_in, identity_of
from calibrant.stats.selection.segments import BANDED_VALUES

_MATERIAL_LOGITS = 0.1


def _values_that_matter(export: Export) -> dict[str, set[str]]:
    """The values of each segment column that has a material effect."""
    found: dict[str, set[str]] = {}
    for effect in export.segment_map.effects if export.segment_map else ():
        if np.abs(effect.table).max() >= _MATERIAL_LOGITS:
            for name, values in effect.values.items():
                found.setdefault(name, set()).update(values)
    return found


def _lacks_values(export: Export, column: str, values: set[str]) -> bool:
    """A column may also have no effect because a retrained classifier allows for it."""
    seen = set().union(*map(identities_in, bands := export.drift_reference.segment_bands))
    found = {identity_of(column, value) for value in values} & seen
    return len(found) < min(len(values), 2) and len(bands) < BANDED_VALUES


def segments_lost(change: Change) -> str | None:
    new, old = change.candidate, change.active
    names = new.names_for(old.segment_columns)
    dropped = [name for name in old.segment_columns if name not in names]
    added = [name for name in new.segment_columns if name not in names.values()]
    if dropped and added:
        return (
            f"It has the segment column {listed(map(quote, added))} in place of "
            f"{listed(map(quote, dropped))}, so callers who send that would be refused."
        )
    before, now = _values_that_matter(old), _values_that_matter(new)
    for name, values in before.items():
        if name in dropped:
            return f"It lacks the segment column {quote(name)}, which earned its place."
        if names[name] not in now and _lacks_values(new, names[name], values):
            return (
                f"Its rows hold at most one of the active version's values of the segment column "
                f"{quote(name)}, which earned its place. Did a join lose them?"
            )
        known = now.get(names[name], values)
        if set(map(identity, values)).isdisjoint(map(identity, known)):
            return (
                f"It knows none of the active version's values of the segment column {quote(name)}"
                f", such as {quote(min(values))}, so callers who send them would lose their effect."
            )
    return None
