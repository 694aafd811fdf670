"""A threshold for a goal, from validated rows and perhaps a calibrator."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, Option, say
from calibrant.library.decided import CutoffRows
from calibrant.library.reporting import measure_sides
from calibrant.library.routing import lower_cutoff, with_lower_cutoff
from calibrant.maps.base import Map
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, Integers, mean
from calibrant.rows.cells import Cells
from calibrant.rows.checks.scores import as_sent
from calibrant.rows.container import Rows
from calibrant.rows.segments import Categories, key_of
from calibrant.schemas.decisions import (
    Counts,
    Cutoff,
    RawDirection,
    Rule,
    ThresholdOptions,
    Thresholds,
)
from calibrant.schemas.options import ReportRecipe
from calibrant.stats.decisions import guarantees
from calibrant.stats.decisions.cutoffs import Cutoffs, shortest
from calibrant.stats.decisions.guarantees import ChosenCutoff
from calibrant.stats.decisions.traffic import Recorded
from calibrant.stats.metrics.measurement import Measurement, measure
from calibrant.stats.selection.choice import choose
from calibrant.stats.selection.folds import with_counts_split
from calibrant.stats.selection.verdict import compare
from calibrant.text import decisions, warnings
from calibrant.text.decisions import Basis, Doubt


def thresholds_of(
    rows: Rows,
    goal: ThresholdOptions,
    export: Export | None,
    recorded: Recorded | None = None,
    *,
    fitted_on: bool = False,
    is_traffic: bool = True,
) -> Thresholds:
    """Find the cutoff that meets a goal, for all rows and for any parts that it asks for.

    ``fitted_on`` says that the calibrator saw some of the rows, which no hash would show.
    """
    if goal.min_npv:
        rows.task.require("min_npv")
    elif not goal.min_precision:
        rows.task.require("set_coverage" if goal.set_coverage else "costs_or_recall")
    if goal.set_coverage and (rows.score_type, export) == ("raw", None):
        raise InvalidInputError(
            say(Option("set_coverage"), " needs probabilities: for raw scores, name a model.")
        )
    sides = measure_sides(rows, goal, export)
    cells = sides.raw.cells
    auc = sides.raw.summary(ReportRecipe()).auc
    notices = [
        warnings.same_rows() if sides.same_rows else None,
        warnings.flaw(cells, auc, rows.space.outcomes),
        *sides.notices,
    ]
    if mismatch := recorded and recorded.mismatch(cells):
        cells = replace(cells, masses=mismatch[1])
        notices.append(warnings.unlike_the_traffic(mismatch[0]))
    sign = _sign(cells, export, auc)
    whole = CutoffRows(cells, export, sides.probabilities, sign, sides.same_rows or fitted_on)

    def answer(part: CutoffRows) -> Cutoff:
        can_promise = is_traffic and not mismatch
        if goal.min_npv and not goal.min_precision:
            return lower_cutoff(part, goal, None, is_traffic=can_promise)
        upper = _cutoff(part, goal, rows, is_traffic=can_promise)
        return (
            with_lower_cutoff(upper, part, goal, is_traffic=can_promise) if goal.min_npv else upper
        )

    parts = goal.per and {key: answer(part) for key, part in _parts(whole, goal, rows).items()}
    return Thresholds(
        **dict(answer(whole)) | {"warnings": list(filter(None, notices))},
        parts=parts,
        skipped=rows.source.skipped,
        columns=rows.source.columns,
    )


def _sign(cells: Cells, export: Export | None, auc: float | None) -> int:
    """Return -1 if raw scores fall as the probability rises, and 1 otherwise."""
    if cells.score_type != "raw":
        return 1
    if export:
        return -1 if export.drift_reference.ranked_by == "falling_score" else 1
    return -1 if auc is not None and auc < 0.5 else 1


def _parts(whole: CutoffRows, goal: ThresholdOptions, batch: Rows) -> dict[str, CutoffRows]:
    """Split the rows by segment or by class, so that each part gets its own cutoff."""
    cells = whole.cells
    members: dict[str, tuple[Integers, int | None]]
    if goal.per == "segment":
        if not cells.segments:
            raise InvalidInputError(
                say(Option("per", "segment"), " needs segments, but the rows have none.")
            )
        members = {
            key_of(name, value): (rows, None)
            for name, column in cells.segments.columns.items()
            for value, rows in zip(column.values, column.members(), strict=True)
        }
    elif cells.task.binary and not (cells.outputs or goal.set_coverage):
        raise InvalidInputError(
            say(
                Option("per", "class"),
                " needs more classes, several labels, or ",
                Option("set_coverage"),
                ".",
            )
        )
    else:
        # A set must hold the true class. A flag is raised on the predicted one.
        codes = cells.labels if goal.set_coverage or cells.outputs else whole.values.argmax(axis=1)
        by_class = cells.outputs or Categories(list(map(str, batch.space.classes)), codes)
        members = {
            key: (rows, k)
            for k, (key, rows) in enumerate(zip(by_class.values, by_class.members(), strict=True))
        }
    fits_each = goal.cost_false_positive and not whole.export
    limits.require(
        len(members),
        limits.FITTED_PARTS if fits_each else limits.SEGMENTS,
        "parts to find cutoffs for",
    )
    return {key: whole.take(rows, k) for key, (rows, k) in members.items()}


def _cutoff(rows: CutoffRows, goal: ThresholdOptions, batch: Rows, *, is_traffic: bool) -> Cutoff:
    """Choose one cutoff for the goal, and report its figures, its curve and advice."""
    cells = rows.cells
    if not len(cells):
        return Cutoff(
            reachable=False, curve=[], advice="No labeled row is in this part.", warnings=[]
        )
    table = Cutoffs.of(*cells.task.event(rows.values, cells.labels), cells)
    basis: Basis = "calibrated"
    if goal.cost_false_positive:
        chosen, basis = _by_cost(rows, goal)
    else:
        chosen = _by_promise(rows, table, goal)
    curve = table.curve(benefits=rows.has_probabilities and cells.task.binary)
    if not rows.has_probabilities and rows.sign < 0:
        curve = [point.model_copy(update={"threshold": -point.threshold}) for point in curve]
    figures: dict[str, Any] = {
        "curve": curve,
        "raw_direction": "at_or_below" if rows.sign < 0 else "at_or_above",
        "warnings": [],
    }
    if (threshold := chosen.threshold) is None:
        n = cells.n if cells.origins is None else len(np.unique(cells.origins))
        needed = math.ceil(min(chosen.rows_needed * n, 1e18) - 1e-6) if chosen.rows_needed else None
        advice = decisions.unreachable(
            goal, needed, binary=cells.task.binary, grouped=batch.groups is not None
        )
        return Cutoff(reachable=False, labels_needed=needed, advice=advice, **figures)

    doubt: Doubt | None = None if is_traffic else "not_the_traffic"
    if rows.fitted_on and (goal.set_coverage or not rows.has_one_cutoff):
        doubt = "rows_of_the_fit"
    if not doubt:
        figures |= {"bound": chosen.bound, "bound_is_approximate": chosen.is_approximate}
    figures |= (
        _of_sets(rows, threshold) if goal.set_coverage else _of_flags(rows, table, threshold, goal)
    )
    if rows.only_class is not None or (batch.task.binary and not goal.set_coverage):
        figures["flagged_class"] = batch.space.classes[
            1 if rows.only_class is None else rows.only_class
        ]
    result = Cutoff(reachable=True, advice="", **figures)
    wording = decisions.Wording(
        cutoff=shortest(threshold, _all_classes(rows) if goal.set_coverage else table.values),
        binary=cells.task.binary,
        applies_to="calibrated"
        if rows.export
        else "raw"
        if cells.score_type == "raw"
        else "claimed",
        of_one_class=rows.only_class is not None,
    )
    return result.model_copy(
        update={"advice": decisions.advice(result, goal, wording, basis, doubt)}
    )


def _all_classes(rows: CutoffRows) -> Floats:
    """Return every class's probability, which a prediction set's cutoff applies to."""
    values = rows.values
    return np.column_stack([1 - values, values]) if rows.cells.task.binary else values


def _of_sets(rows: CutoffRows, threshold: float) -> dict[str, Any]:
    """Return the rule and the mean size of the prediction sets at this threshold."""
    cutoff = shortest(threshold, probabilities := _all_classes(rows))
    size = mean((probabilities >= threshold).sum(axis=1), rows.cells.masses)
    return {
        "threshold": threshold,
        "rule": Rule(applies_to="probability", direction="at_or_above", cutoff=cutoff),
        "mean_set_size": size if rows.only_class is None else None,
    }


def _of_flags(
    rows: CutoffRows, table: Cutoffs, threshold: float, goal: ThresholdOptions
) -> dict[str, Any]:
    """Return the rule, precision, recall, cost and counts of flagging at this threshold."""
    cells = rows.cells
    sign = rows.sign
    raw = rows.as_sent(rows.on_scores(threshold))
    if raw is None or not cells.task.binary:
        rule = Rule(
            applies_to="probability",
            direction="at_or_above",
            cutoff=shortest(threshold, table.values),
        )
    else:
        side: RawDirection = "at_or_below" if sign < 0 else "at_or_above"
        rule = Rule(
            applies_to="score",
            direction=side,
            cutoff=sign * shortest(sign * raw, sign * as_sent(cells.scores, cells.space)) + 0.0,
        )
    flagged, hits = (table.at(threshold, sums) for sums in (table.flagged, table.hits))
    total = table.flagged[-1]
    positives = table.hits[-1]
    sizes = table.running(cells.sizes)
    came_true = table.running(cells.sizes * table.happened)
    alarm = goal.cost_false_positive
    miss = goal.cost_false_negative or 0
    return {
        "threshold": threshold if rows.has_probabilities else raw,
        "raw_threshold": raw,
        "rule": rule,
        "flagged": flagged / total,
        "precision": hits / flagged if flagged else None,
        "recall": hits / positives if positives else None,
        "cost": alarm and (alarm * (flagged - hits) + miss * (positives - hits)) / total,
        "counts": Counts(
            n=cells.n,
            flagged=round(table.at(threshold, sizes)),
            hits=round(table.at(threshold, came_true)),
            positives=round(came_true[-1]),
        ),
    }


def _by_promise(rows: CutoffRows, table: Cutoffs, goal: ThresholdOptions) -> ChosenCutoff:
    """Choose a cutoff that guarantees the goal's coverage, recall or precision."""
    cells = rows.cells
    error = 1 - goal.confidence
    if goal.set_coverage:
        truth = cells.task.of_label(rows.values, cells.labels)
        return guarantees.for_sets(Cutoffs.of(truth, np.ones(len(truth)), cells), goal.set_coverage)
    if goal.min_recall:
        return guarantees.for_recall(table, goal.min_recall, error)
    precision = goal.min_precision or 0
    if not (rows.fitted_on and rows.has_one_cutoff):
        return guarantees.for_precision(table, precision, error, table.values)
    # The labels chose the map's flat steps, so the tests follow the scores instead.
    keys = rows.sign * cells.scores
    by_score = Cutoffs.of(keys, table.happened, cells)
    steps = by_score.ends.searchsorted(table.ends).clip(0, len(by_score.values) - 1)
    chosen = guarantees.for_precision(by_score, precision, error, by_score.values[steps])
    if chosen.threshold is None:
        return chosen
    return replace(chosen, threshold=float(rows.values[keys == chosen.threshold][0]))


def _by_cost(rows: CutoffRows, goal: ThresholdOptions) -> tuple[ChosenCutoff, Basis]:
    """Choose the cutoff of least expected cost, and say which probabilities it rests on."""
    alarm = goal.cost_false_positive or 0
    miss = goal.cost_false_negative or 0
    threshold = alarm / (alarm + miss)
    if rows.served is not None:
        is_off = measure(rows.served, rows.cells).status(goal.tolerance) == "miscalibrated"
        return ChosenCutoff(threshold), "miscalibrated" if is_off else "calibrated"
    if not (fitted := rows.has_one_cutoff and _map_fitted_here(rows)):
        return ChosenCutoff(threshold if rows.has_probabilities else None), "calibrated"
    if (cutoff := rows.on_scores(threshold, fitted)) is None:
        return ChosenCutoff(), "fitted_here"
    return ChosenCutoff(float(rows.claimed(np.array([cutoff]))[0])), "fitted_here"


def _map_fitted_here(rows: CutoffRows) -> Map | None:
    """Fit a calibrator on these rows, if the scores are raw or calibration helps them."""
    cells = with_counts_split(
        replace(rows.cells, space=replace(rows.cells.space, rising=rows.sign > 0))
    )
    if cells.labels.min() == cells.labels.max():
        return None
    choice = choose(cells, "auto")
    if not rows.has_probabilities:
        return choice.map
    held_out = None if choice.held_out is None else measure(choice.held_out, cells)
    return (
        choice.map
        if held_out and compare(Measurement(cells), held_out).verdict == "helps"
        else None
    )
