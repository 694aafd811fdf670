"""A threshold for a goal, from validated rows and perhaps a calibrator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, Option, say
from calibrant.library.fitting import fit_rows
from calibrant.library.reporting import Sides, measure_sides
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, mean
from calibrant.rows.container import Rows
from calibrant.schemas.decisions import ThresholdOptions, Thresholds
from calibrant.schemas.options import FitRecipe, ReportRecipe
from calibrant.stats.decisions import guarantees
from calibrant.stats.decisions.cutoffs import Cutoffs, first_reaching
from calibrant.stats.decisions.guarantees import Found
from calibrant.stats.evidence import effective_rows
from calibrant.text import warnings

_ASSUMPTION = "as long as new rows are independent draws like these"


@dataclass(frozen=True)
class _Rows:
    batch: Rows
    sides: Sides
    export: Export | None

    @property
    def sample(self) -> Rows:
        return self.sides.raw.sample

    @cached_property
    def sign(self) -> int:
        """-1 where raw scores fall as the probability rises."""
        if self.sample.score_type != "raw":
            return 1
        if self.export:
            low, high = self._mapped(self.export, np.array(self.export.fitted_range))
            return -1 if high < low else 1
        return -1 if (self.sides.raw.summary(ReportRecipe()).auc or 1) < 0.5 else 1

    @cached_property
    def values(self) -> Floats:
        """What a threshold applies to: probabilities or, without any, the scores made to rise."""
        served = self.sides.probabilities
        return self.claimed(self.sample.scores) if served is None else served

    @property
    def has_one_cutoff(self) -> bool:
        """Whether a cutoff on the probabilities is one on the scores."""
        export = self.export
        bent = export and (export.segment_columns or export.method == "histogram")
        return self.batch.space.task.binary and not bent

    def claimed(self, scores: Floats) -> Floats:
        if self.sample.score_type == "raw":
            return self.sign * scores
        return self.sample.task.claimed(scores, self.sample.score_type)

    def cutoffs(self, values: Floats, happened: Floats) -> Cutoffs:
        worth = effective_rows(self.sample) / self.sample.total_weight
        return Cutoffs.of(values, happened, self.sample.masses * worth)

    def on_scores(self, threshold: float, export: Export | None) -> float | None:
        kind, sign = self.sample.score_type, self.sign
        if export is None and kind != "logit":
            return sign * threshold
        if not self.has_one_cutoff:
            return None

        def rising(x: Floats) -> Floats:
            return self._mapped(export, sign * x) if export else self.claimed(x)

        span = (0.0, 1.0) if kind == "probability" else (-limits.MAGNITUDE, limits.MAGNITUDE)
        found = first_reaching(rising, threshold, *span)
        falls = rising(np.array(span[:1]))[0] > rising(np.array(span[1:]))[0]
        return None if found is None or falls else sign * found

    @staticmethod
    def _mapped(export: Export, scores: Floats) -> Floats:
        return export.apply(Rows(export.space, scores))


def thresholds_of(
    batch: Rows, goal: ThresholdOptions, export: Export | None, fitted_on: bool = False
) -> Thresholds:
    """``fitted_on`` says that the calibrator saw some of the rows, which no hash would show."""
    sides = measure_sides(batch, goal.base_rate, export)
    rows = _Rows(batch, replace(sides, same_rows=sides.same_rows or fitted_on), export)
    sample = rows.sample
    if not goal.min_precision:
        batch.task.require("set_coverage" if goal.set_coverage else "costs_or_recall")
    if goal.set_coverage and (sample.score_type, export) == ("raw", None):
        raise InvalidInputError(
            say(Option("set_coverage"), " needs probabilities: for raw scores, name a model.")
        )
    table = rows.cutoffs(*sample.task.event(rows.values, sample.labels))
    decide: Callable[..., tuple[Found, str, dict[str, Any]]]
    decide = _by_cost if goal.cost_false_positive else _by_promise
    found, advice, figures = decide(rows, table, goal)
    if (threshold := found.threshold) is not None:
        flagged, hits = table.at(threshold)
        raw = None if goal.set_coverage else rows.on_scores(threshold, export)
        figures |= {
            "threshold": raw if (sample.score_type, export) == ("raw", None) else threshold,
            "raw_threshold": raw,
        }
        if not goal.set_coverage:
            figures |= {
                "flagged": flagged / table.flagged[-1],
                "precision": hits / flagged if flagged else None,
                "recall": hits / table.hits[-1] if table.hits[-1] else None,
            }
    curve = table.curve()
    if export is None and rows.sign < 0:
        curve = [point.model_copy(update={"threshold": -point.threshold}) for point in curve]
    notices = [
        warnings.same_rows() if sides.same_rows else None,
        warnings.flaw(sample, sides.raw.summary(ReportRecipe()).auc, batch.space.outcomes),
        warnings.repeated_rows(sample),
        *rows.sides.notices,
    ]
    return Thresholds(
        reachable=threshold is not None,
        curve=curve,
        advice=advice,
        skipped=batch.source.skipped,
        columns=batch.source.columns,
        warnings=list(filter(None, notices)),
        **figures,
    )


def _by_promise(
    rows: _Rows, table: Cutoffs, goal: ThresholdOptions
) -> tuple[Found, str, dict[str, Any]]:
    sample, error, figures = rows.sample, 1 - goal.confidence, {}
    if goal.set_coverage:
        truth = sample.task.of_label(rows.values, sample.labels)
        found = guarantees.for_sets(rows.cutoffs(truth, np.ones(len(truth))), goal.set_coverage)
        aim = f"the set holds the truth at least {_percent(goal.set_coverage)} of the time"
        if found.threshold is not None:
            p = (
                np.column_stack([1 - rows.values, rows.values])
                if sample.task.binary
                else rows.values
            )
            figures["mean_set_size"] = mean((p >= found.threshold).sum(axis=1), sample.masses)
    elif goal.min_recall:
        positives = sample[sample.labels == 1]
        worth = effective_rows(positives) / table.hits[-1] if len(positives) else 1
        found = guarantees.for_recall(
            replace(table, hits=table.hits * worth), goal.min_recall, error
        )
        aim = f"recall is at least {_percent(goal.min_recall)}"
    else:
        found = _for_precision(rows, table, goal.min_precision or 0, error)
        what = "precision" if sample.task.binary else "the top label's accuracy"
        aim = f"{what} is at least {_percent(goal.min_precision or 0)}"

    if found.threshold is None:
        needed = found.rows_needed and math.ceil(found.rows_needed * rows.batch.n - 1e-6)
        why = f"about {needed:,} labeled rows might" if needed else "no cutoff reaches it on them"
        return found, f"These rows cannot show that {aim}: {why}.", {"labels_needed": needed}
    action = _action(rows, found.threshold, goal)
    if doubt := _why_no_promise(rows, goal):
        advice = f"{action}: {aim} on these rows, but that is no promise, because {doubt}."
        return found, advice, figures
    sure = "on average" if goal.set_coverage else f"with {_percent(goal.confidence)} confidence"
    return found, f"{action}: {sure}, {aim}, {_ASSUMPTION}.", figures | {"bound": found.bound}


def _for_precision(rows: _Rows, table: Cutoffs, goal: float, error: float) -> Found:
    if not (rows.sides.same_rows and rows.has_one_cutoff):
        return guarantees.for_precision(table, goal, error, table.values)
    # The labels chose the map's flat steps, so the tests follow the scores instead.
    keys = rows.sign * rows.sample.scores
    by_score = rows.cutoffs(keys, rows.sample.labels.astype(np.float64))
    steps = by_score.flagged.searchsorted(table.flagged - 1e-6).clip(0, len(by_score.values) - 1)
    found = guarantees.for_precision(by_score, goal, error, by_score.values[steps])
    if found.threshold is None:
        return found
    return replace(found, threshold=float(rows.values[keys == found.threshold][0]))


def _why_no_promise(rows: _Rows, goal: ThresholdOptions) -> str | None:
    sample = rows.sample
    weights = sample.unit_weights[sample.labels == 1] if goal.min_recall else sample.unit_weights
    if rows.sides.same_rows and (goal.set_coverage or not rows.has_one_cutoff):
        return "they are the rows of the calibrator's fit"
    if weights.max() > weights.min() * (1 + 1e-9):
        return "their weights are unequal"
    grouped = sample.group_codes is not None and sample.group_codes.max() + 1 < sample.n
    return "they are not independent" if grouped or warnings.repeated_rows(sample) else None


def _by_cost(
    rows: _Rows, table: Cutoffs, goal: ThresholdOptions
) -> tuple[Found, str, dict[str, Any]]:
    alarm, miss = goal.cost_false_positive or 0, goal.cost_false_negative or 0
    threshold, basis = alarm / (alarm + miss), "if the probabilities are calibrated"
    raw = rows.sample.score_type == "raw"
    if rows.sides.calibrated and rows.sides.calibrated.status(goal.tolerance) == "miscalibrated":
        basis += ", which on these rows they are not: refit first"
    elif not rows.export and rows.batch.space.task.binary and (raw or table.hits[-1] > 0):
        own = fit_rows(replace(rows.batch, segments=None), FitRecipe(base_rate=goal.base_rate))
        if raw or (own.evaluation and own.evaluation.verdict == "helps"):
            cutoff = rows.on_scores(threshold, own)
            if cutoff is None:
                return Found(), "Flag nothing: at these costs no score is worth it.", {}
            threshold = float(rows.claimed(np.array([cutoff]))[0])
            basis = "going by a calibrator that was fitted on these rows"
    flagged, hits = table.at(threshold)
    cost = (alarm * (flagged - hits) + miss * (table.hits[-1] - hits)) / table.flagged[-1]
    advice = f"{_action(rows, threshold, goal)}: that has the least expected cost, {basis}."
    return Found(threshold), advice, {"cost": cost}


def _action(rows: _Rows, threshold: float, goal: ThresholdOptions) -> str:
    if goal.set_coverage:
        return f"Answer with every class at or above {threshold:.4g}"
    if not rows.sample.task.binary:
        return f"Abstain where the top probability is below {threshold:.4g}"
    if rows.export is None and rows.sample.score_type == "raw":
        return (
            f"Flag scores at or {'below' if rows.sign < 0 else 'above'} {rows.sign * threshold:g}"
        )
    return f"Flag {'calibrated ' * bool(rows.export)}probabilities at or above {threshold:.4g}"


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"
