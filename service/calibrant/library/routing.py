"""The cutoff at or below which rows are cleared, and the share that is left for a person."""

import math
from typing import Any

import numpy as np

from calibrant.library.decided import CutoffRows
from calibrant.numerics.arrays import Booleans
from calibrant.rows.checks.scores import as_sent
from calibrant.schemas.decisions import (
    Counts,
    Cutoff,
    OperatingPoint,
    RawDirection,
    Rule,
    ThresholdOptions,
)
from calibrant.stats.decisions import guarantees
from calibrant.stats.decisions.cutoffs import Cutoffs, shortest
from calibrant.text import decisions


def with_lower_cutoff(
    upper: Cutoff, rows: CutoffRows, goal: ThresholdOptions, *, is_traffic: bool
) -> Cutoff:
    """Add a cutoff for clearing rows to ``upper``, and the share left between the two."""
    lower = lower_cutoff(rows, goal, upper, is_traffic=is_traffic)
    escalated = max(1 - (upper.flagged or 0) - (lower.flagged or 0), 0)
    advice = f"{upper.advice} {lower.advice} {decisions.escalation(escalated)}"
    return upper.model_copy(update={"lower": lower, "escalated": escalated, "advice": advice})


def lower_cutoff(
    rows: CutoffRows, goal: ThresholdOptions, upper: Cutoff | None, *, is_traffic: bool
) -> Cutoff:
    """Find the cutoff at or below which rows are negative with a precision of `min_npv`.

    It clears no row that the ``upper`` cutoff flags.
    """
    cells = rows.cells
    if not len(cells):
        advice = "No labeled row is in this part."
        return Cutoff(reachable=False, curve=[], advice=advice, warnings=[])
    # Rank by score where that is equivalent, since these labels may have chosen a map's flat steps.
    by_score = rows.has_one_cutoff
    keys = rows.sign * cells.scores if by_score else rows.values
    table = Cutoffs.of(-keys, (cells.labels == 0).astype(np.float64), cells)
    flagged_keys = keys[_flagged(rows, upper)]
    allowed = table.values[-table.values < flagged_keys.min(initial=np.inf)]
    chosen = guarantees.for_precision(table, goal.min_npv or 0, 1 - goal.confidence, allowed)
    side: RawDirection = "at_or_above" if rows.sign < 0 else "at_or_below"
    figures: dict[str, Any] = {"curve": _curve(rows), "raw_direction": side, "warnings": []}
    if chosen.threshold is None:
        needed = None
        if chosen.rows_needed:
            needed = math.ceil(min(chosen.rows_needed * cells.n, 1e18) - 1e-6)
        advice = decisions.nothing_cleared(goal, needed)
        return Cutoff(reachable=False, labels_needed=needed, advice=advice, **figures)

    cleared = -keys >= chosen.threshold
    threshold = float(rows.values[cleared].max())
    if by_score:
        sent = -rows.sign * as_sent(cells.scores, cells.space)
        raw = float(sent[cleared].min())
        figures["raw_threshold"] = -rows.sign * raw
        rule = Rule(
            applies_to="score", direction=side, cutoff=-rows.sign * shortest(raw, sent) + 0.0
        )
    else:
        cutoff = -shortest(-threshold, -rows.values) + 0.0
        rule = Rule(applies_to="probability", direction="at_or_below", cutoff=cutoff)
    doubt: decisions.Doubt | None = None if is_traffic else "not_the_traffic"
    doubt = "rows_of_the_fit" if rows.fitted_on and not by_score else doubt
    negative = cells.labels == 0
    hits = cells.masses[cleared & negative].sum()
    return Cutoff(
        reachable=True,
        threshold=threshold if rows.has_probabilities else figures["raw_threshold"],
        rule=rule,
        flagged_class=None if cells.outputs else cells.space.classes[0],
        counts=Counts(
            n=cells.n,
            flagged=round(cells.sizes[cleared].sum().item()),
            hits=round(cells.sizes[cleared & negative].sum().item()),
            positives=round(cells.sizes[negative].sum().item()),
        ),
        flagged=cells.masses[cleared].sum() / cells.total_weight,
        precision=hits / cells.masses[cleared].sum(),
        recall=hits / cells.masses[negative].sum(),
        bound=None if doubt else chosen.bound,
        bound_is_approximate=chosen.is_approximate and not doubt,
        advice=decisions.clearing(rule, goal, doubt),
        **figures,
    )


def _flagged(rows: CutoffRows, upper: Cutoff | None) -> Booleans:
    """Mark the rows that the upper cutoff flags."""
    if upper is None or upper.threshold is None:
        return np.zeros(len(rows.cells), bool)
    return rows.values >= upper.threshold * (1 if rows.has_probabilities else rows.sign)


def _curve(rows: CutoffRows) -> list[OperatingPoint]:
    """List the share cleared, and the negatives' precision and recall, at each cutoff."""
    sign = -1 if rows.has_probabilities else -rows.sign
    negatives = (rows.cells.labels == 0).astype(np.float64)
    points = Cutoffs.of(-rows.values, negatives, rows.cells).curve(benefits=False)
    return [point.model_copy(update={"threshold": sign * point.threshold}) for point in points]
