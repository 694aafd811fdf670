"""Rules on the rate of the outcome, which a failed join or a resampling moves."""

from itertools import product

import numpy as np

from calibrant.errors import quote
from calibrant.library.activation.rules import (
    ENOUGH_ROWS,
    Replacement,
    binary_shares,
    fitted_shares,
)
from calibrant.maps.export import Export
from calibrant.rows.container import Rows
from calibrant.rows.segments import key_of
from calibrant.stats.evidence import class_shares, effective_rows
from calibrant.stats.proportions import ALPHA, Shares
from calibrant.text.rates import percents

COLLAPSED = 1 / 20
"""Outcomes do not fall to this share of the expected ones overnight, unless their feed breaks."""
_SIMILAR_ODDS = 2.0
_RESAMPLED_ODDS = 3.0
_BROKEN_ODDS = 8.0
_SURELY_DUE = 30


def _observed_shares(rows: Rows, export: Export) -> Shares:
    cells = rows.as_cells()
    return Shares(class_shares(cells), effective_rows(cells))


def rate_changed(change: Replacement) -> str | None:
    """Give a reason to hold back a version whose outcome rate has moved without cause."""
    new = change.candidate
    old = change.active
    labeled = change.production.labeled
    now = fitted_shares(new)
    before = fitted_shares(old)
    if now is None or before is None:
        return None
    where = "in the active version's fit"
    if old.target_rate and not new.target_rate:
        before = binary_shares(old.target_rate, before.n)
        where = "as the active version's target rate"
    if (k := now.differing_class(before, _SIMILAR_ODDS)) is None:
        return _label_rate_changed(new, old, labeled)
    seen = _observed_shares(labeled, old) if labeled and labeled.n >= ENOUGH_ROWS else None
    if seen and now.differing_class(seen, _SIMILAR_ODDS) is not None:
        before = seen
        where = "in production"
    elif seen and seen.differing_class(before, 1) is not None:
        return None  # production has moved there too
    elif _states_its_rate(new, old, before):
        return None
    rates = percents(now.of_classes[k], before.of_classes[k])
    what = _class_in_words(new, k)
    return (
        f"{rates[0]} of its labels are {what}, against {rates[1]} {where}. If the rate has really "
        "moved, as it can with a new prompt or classifier, activate this version by hand. If a "
        "join lost labels, mend it and fit again. If the rows were resampled, give the base rate."
    )


def _label_rate_changed(new: Export, old: Export, labeled: Rows | None) -> str | None:
    """Give a reason to hold back a multi-label version if one label's rate has moved.

    One label's join can fail, and hardly move the rate of all labels together.
    """
    pairs = zip(new.drift_reference.labels, old.drift_reference.labels, strict=False)
    for k, pair in enumerate(pairs):
        now, before = (binary_shares(label.rate, label.rows) for label in pair)
        if now.differing_class(before, _SIMILAR_ODDS, ALPHA / len(new.classes)) is None:
            continue
        if labeled and len(known := labeled.labels[labeled.labels[:, k] >= 0, k]) >= ENOUGH_ROWS:
            seen = binary_shares(known.mean(), len(known))
            if seen.differing_class(before, 1) and not now.differing_class(seen, _SIMILAR_ODDS):
                continue  # production has moved there too
        rates = percents(pair[0].rate, pair[1].rate)
        return (
            f"{rates[0]} of its rows have the label {quote(new.classes[k])}, against {rates[1]} "
            "in the active version's fit. Did a join lose labels?"
        )
    return None


def _states_its_rate(new: Export, old: Export, before: Shares) -> bool:
    """Whether the new fit explains its rate, by a new base rate, target rate or weights.

    Weights count only if the active version had none, and they are what makes the difference.
    """
    if new.base_rate not in (None, old.base_rate) or new.target_rate not in (None, old.target_rate):
        return True
    shares = new.drift_reference.unweighted_shares
    if not new.weighted or old.weighted or shares is None:
        return False
    return Shares(np.array(shares), new.n).differing_class(before, _SIMILAR_ODDS) is None


def rate_collapsed(change: Replacement) -> str | None:
    """Give a reason to hold back a refit whose outcome rate is far from the predicted one.

    Outcomes do not move this far while the scores stay put. A broken feed of labels does.
    Nor do they often land on an even split, as resampled rows do.
    """
    old = change.active
    rows = change.production.labeled
    if rows is None or (before := fitted_shares(old)) is None:
        return None
    now = _observed_shares(rows, old)
    served = rows.as_cells(old.apply(rows))
    claimed = np.average(served.scores, axis=0, weights=served.masses)
    expected = Shares(np.append(1 - claimed, claimed) if served.task.binary else claimed, before.n)
    balanced = np.allclose(now.of_classes, 1 / len(now.of_classes), rtol=0.02)
    odds = _RESAMPLED_ODDS if balanced else _BROKEN_ODDS
    k = now.differing_class(expected, odds)
    if k is None or now.differing_class(before, odds) is None:
        return None
    rates = percents(now.of_classes[k], expected.of_classes[k])
    question = (
        "Were the rows balanced, and sent without their weights?"
        if balanced
        else "Have all the labels come, and are they right?"
    )
    return (
        f"{rates[0]} of its labels are {_class_in_words(old, k)}, where the active version "
        f"expected {rates[1]}. {question}"
    )


def part_collapsed(change: Replacement) -> str | None:
    """Give a reason to hold back a refit if a segment or label has lost one outcome.

    One segment's or label's feed can break, and leave the rate of all rows plausible.
    """
    old = change.active
    rows = change.production.labeled
    if rows is None or not rows.task.cell_task.binary:
        return None
    cells = rows.as_cells(old.apply(rows))
    columns = dict(cells.segments.columns) if cells.segments else {}
    columns |= {"label": cells.outputs} if cells.outputs else {}
    worth = cells.masses * effective_rows(cells) / cells.total_weight
    for (name, column), outcome in product(columns.items(), (1, 0)):
        chances = cells.scores if outcome else 1 - cells.scores
        expected, seen = (
            np.bincount(column.codes + 1, worth * terms, len(column.values) + 1)[1:]
            for terms in (chances, cells.labels == outcome)
        )
        broken = np.flatnonzero((expected >= _SURELY_DUE) & (seen <= COLLAPSED * expected))
        if len(broken):
            key = key_of(name, str(column.values[broken[0]]))
            k = broken[0]
            return (
                f"{quote(key)} has {seen[k]:,.0f} {'positive' if outcome else 'negative'} labels, "
                f"where the active version expected {expected[k]:,.0f}. "
                "Has its feed of labels broken?"
            )
    return None


def _class_in_words(export: Export, k: int) -> str:
    binary = export.drift_reference.task.binary
    return "positive" if binary else f"of the class {quote(export.classes[k])}"
