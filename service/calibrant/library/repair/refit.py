"""A refit on production rows, and its comparison with the active version on held-out ones."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant import clock
from calibrant.errors import ConflictError, Option, say
from calibrant.library.activation.checks import check_refit
from calibrant.library.activation.rules import Production, Replacement
from calibrant.library.fitting import fit_rows
from calibrant.library.period import MIN_ROWS, in_fair_order, is_sorted_by_label, since_last_change
from calibrant.library.review import usable
from calibrant.maps.base import Map
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Floats, run_starts
from calibrant.rows.container import Rows
from calibrant.rows.segments import identities_in, identity_of
from calibrant.rows.space import Space
from calibrant.rows.timeline import cuts_of, day_codes, days_in, newest
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Contest, HeldBack
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import DEFAULT_TOLERANCE, FitRecipe, ReportRecipe
from calibrant.stats.calibrators.blend import blend
from calibrant.stats.calibrators.tails import extend
from calibrant.stats.drift import shift
from calibrant.stats.drift.assessment import Assessment
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.verdict import compare
from calibrant.text.rates import percents
from calibrant.text.wording import advised

DATED_DAYS = 4
"""Rows of fewer days are taken to have no meaningful dates."""
_UNASKED_DAYS = 8
_OUTCOMES: dict[str | None, str] = {"helps": "beats", "hurts": "loses to"}


@dataclass(frozen=True)
class Plan:
    recipe: FitRecipe
    guess: int | None = None
    """The class that a row without a label is read as."""
    from_last_change: bool = True
    tolerance: float = DEFAULT_TOLERANCE
    segment_columns: tuple[str, ...] = ()
    other_versions: tuple[int, ...] = ()
    """Those that may have served another classifier."""
    drops_segments: bool = False
    """Whether the caller asked for none."""
    dated: bool = False
    """Whether the stream spans several days, even if these rows do not."""
    period_noise: float = 0
    by_hand: bool = True
    label_delay: int = 0

    @property
    def least_days(self) -> int:
        """Each half must show its level to within the usual tolerance, despite the period noise."""
        needed = math.ceil(2 * (self.period_noise / DEFAULT_TOLERANCE) ** 2)
        return max(needed, 0 if self.by_hand else _UNASKED_DAYS) * self.dated


@dataclass(frozen=True)
class Refit:
    export: Export
    comparison: Contest
    held_back: HeldBack | None
    """Why it is not to be activated unasked."""

    @property
    def wins(self) -> bool:
        return self.comparison.verdict == "helps"


def recipe_after(
    active: Export, options: RefitOptions, score_range: list[float] | None
) -> FitRecipe:
    return FitRecipe(
        # An uncorrected model is what a refit is there to correct.
        method=options.method or ("auto" if active.method == "identity" else active.method),
        score_range=score_range,
        bins=options.bins or (None if options.method else active.bins),
        description=options.description,
        classifier=active.classifier,
    )


def segment_columns(
    rows: Rows, active: Export, assessment: Assessment, chosen: bool | None = None
) -> tuple[str, ...]:
    """All the stored ones or none, if chosen; else the version's and those with an alarm."""
    stored = rows.segments.columns if rows.segments else {}
    keys = (own.key for own in assessment.segments if own.evidence >= 1)
    alarmed = {identity for key in keys for identity in identities_in(key)}
    return tuple(
        name
        for name, column in stored.items()
        if chosen
        or (
            chosen is None
            and (
                active.column_names(rows).get(name) in active.segment_columns
                or alarmed & {identity_of(name, value) for value in column.values}
            )
        )
    )


def _halves(rows: Rows) -> tuple[Rows, Rows]:
    """The older and the newer. Counts that time does not divide evenly are halved at random."""
    cuts = cuts_of(rows)
    if days_in(rows) >= DATED_DAYS:
        days = run_starts(rows.timestamps // clock.DAY)
        return rows[: days[len(days) // 2]], rows[days[len(days) // 2] :]
    before = np.append(0, np.cumsum(rows.sizes))[cuts]
    middle = np.abs(before - rows.n // 2).argmin()
    if rows.counts is None or 0.3 < before[middle] / rows.n < 0.7:
        return rows[: cuts[middle]], rows[cuts[middle] :]
    drawn = np.random.default_rng(0).binomial(rows.counts, 0.5)
    one, other = (
        replace(rows, counts=counts)[counts > 0] for counts in (drawn, rows.counts - drawn)
    )
    return one, other


def _has_two_classes(rows: Rows) -> bool:
    return len(np.unique(rows.labels[rows.labels >= 0])) > 1


def _require_rows(rows: Rows, notices: list[Notice]) -> None:
    if rows.n < MIN_ROWS:
        lack = (
            f"There are {rows.n:,} mature, labeled rows to refit on, but a refit needs {MIN_ROWS}."
        )
    elif not _has_two_classes(older := _halves(rows)[0]):
        lack = (
            f"The {older.n:,} older of the {rows.n:,} mature rows hold one class only, but a "
            "refit needs two."
        )
    else:
        return
    why = say("Wait for more, or give an earlier ", Option("since"), ".")
    raise ConflictError(say(f"{lack} ", notices[0].detail if notices else why), "too_few_rows")


def refit(observed: Rows, active: Export, plan: Plan) -> Refit:
    """``observed`` holds mature rows, oldest first, with or without labels."""
    observed = whole = in_fair_order(observed, active)
    fit_is_dated = len(active.drift_reference.period_changes) >= DATED_DAYS - 1
    dated = plan.dated or days_in(whole) >= DATED_DAYS or (fit_is_dated and not plan.by_hand)
    plan = replace(plan, dated=dated)
    if days_in(whole) < plan.least_days and not plan.by_hand:
        raise ConflictError(f"The change is not yet {plan.least_days} days old.", "too_few_rows")
    if (
        plan.dated
        and not plan.by_hand
        and len(whole)
        and np.ptp(whole.timestamps) < plan.label_delay
    ):
        # The refit would be served that much later, when a shorter change is probably over.
        raise ConflictError("The change has not yet lasted as long as labels take.", "too_few_rows")
    if plan.from_last_change:
        observed = since_last_change(observed, active, plan.guess, plan.tolerance)
        observed = whole if days_in(observed) < plan.least_days else observed
    found = usable(observed, active, plan.guess)
    rows = found.rows
    _require_rows(rows, found.warnings)

    export = _fit(rows, active, plan, drawn=True)
    still_off = _still_miscalibrated(rows, export, plan.tolerance)
    if still_off and not plan.by_hand:
        # What it learned has already begun to pass.
        raise ConflictError(still_off.detail, still_off.code)
    # Production scores are compared with all the scores of this period, declined ones included.
    reference = export.drift_reference
    if len(rows) < len(observed):
        counts = shift.counts_of(observed, reference)
        shares, tails = np.split(counts / counts[:DECILES].sum(), [DECILES])
        reference = reference.model_copy(update={"shares": shares, "tail_shares": tails})
    notices = [
        *found.warnings,
        _rows_from_before_fit(rows, plan),
        _labels_in_order(whole.with_outcomes(plan.guess), rows, active),
        still_off,
        *export.warnings,
    ]
    export = export.model_copy(
        update={"warnings": list(filter(None, notices)), "drift_reference": reference}
    )
    contest = _contest(rows, active, plan, still_off=still_off is not None)
    change = Replacement(export, active, Production(rows))
    return Refit(export, contest, check_refit(change, contest, drops_segments=plan.drops_segments))


def _fit(rows: Rows, active: Export, plan: Plan, *, drawn: bool = False) -> Export:
    space = Space.resolve(plan.recipe, active.space)
    batch = Rows(space, rows.scores, rows.labels, rows.weights, groups=rows.groups)
    batch.counts = rows.counts
    batch.timestamps = rows.timestamps
    if rows.segments and (chosen := rows.segments.only(plan.segment_columns)).columns:
        batch.segments = chosen.renamed(active.column_names(rows))
    export = fit_rows(batch, plan.recipe, drawn=drawn)
    export = export.model_copy(update={"score_columns": active.score_columns})
    ranked_by = export.drift_reference.ranked_by
    if (
        not space.task.binary
        or export.method == "identity"
        or ranked_by != active.drift_reference.ranked_by
    ):
        return export
    cells = rows.as_cells()[np.argsort(rows.scores)]
    cells.space = replace(space, rising=ranked_by == "score")
    extended: Map = extend(export.map, active.map, cells)
    if export.method == "auto":  # the extension can be flat
        extended = blend([extended], [1], cells)
    return export.model_copy(update={"map": extended})


def _contest(rows: Rows, active: Export, plan: Plan, *, still_off: bool) -> Contest:
    """Half is held out, because a map needs fewer rows to be fitted than to be shown better."""
    older, newer = _halves(rows)

    def sides(tested: Rows, refitted: Floats) -> tuple[Measurement, Measurement]:
        days = day_codes(tested) if plan.dated else None
        before, after = (tested.as_cells(p, days) for p in (active.apply(tested), refitted))
        return Measurement(before), Measurement(after)

    held_out = _fit(older, active, plan).apply(newer)
    result = compare(*(both := sides(newer, held_out)))
    n = newer.n
    where = f"the newest {newer.n:,} rows, held out"
    where += f", over {days_in(newer):,} day{'s' * (days_in(newer) != 1)}" * plan.dated
    promising = result.verdict == "no_clear_gain" and (result.log_loss_gain or 0) > 0
    if promising and not plan.dated and _has_two_classes(newer):
        # Rare events leave half the rows too little to show a gain, so the halves change places.
        held_out = np.concatenate([_fit(newer, active, plan).apply(older), held_out])
        result = compare(*(both := sides(Rows.concatenate([older, newer]), held_out)))
        n = rows.n
        where = f"{rows.n:,} rows, each half held out in turn"

    if result.verdict == "helps" and days_in(rows) < plan.least_days:
        result = result.model_copy(update={"verdict": "no_clear_gain"})
        where += f", where this stream needs {math.ceil(plan.least_days / 2):,}"

    if result.verdict == "helps" and plan.dated and active.correction and not plan.by_hand:
        level_and_slope = _straightened(older, newer, active)
        rival = Measurement(newer.as_cells(level_and_slope, day_codes(newer)))
        if compare(rival, both[1]).verdict != "helps":  # tracking can follow this change
            result = result.model_copy(update={"verdict": "no_clear_gain"})

    was, now = (
        side.summary(ReportRecipe()).model_copy(update={"reliability": None}) for side in both
    )
    advice = (
        f"The refit {_OUTCOMES.get(result.verdict, 'does not clearly beat')} version "
        f"{active.version} on {where}: log loss {now.log_loss:.4g} against {was.log_loss:.4g}."
    ) + " It is still miscalibrated on the newest rows." * still_off
    return Contest(
        **dict(result) | {"advice": advice},
        active_version=active.version,
        n=n,
        active=was,
        refit=now,
    )


def _straightened(older: Rows, newer: Rows, active: Export) -> Floats:
    """The active version's answers to the newer rows, with a level and slope from the older."""
    fitted_on, asked = (
        replace(rows.with_probabilities(active.apply(rows)), segments=None)
        for rows in (older, newer)
    )
    method = "platt" if active.space.task.cell_task.binary else "vector"
    fitted_on.space = asked.space = replace(fitted_on.space, score_range=None)
    return fit_rows(fitted_on, FitRecipe(method=method)).apply(asked)


def _still_miscalibrated(rows: Rows, export: Export, tolerance: float) -> Notice | None:
    for n in (rows.n // 4, rows.n // 16, MIN_ROWS):
        latest = newest(rows, max(n, MIN_ROWS))
        measurement = Measurement(latest.as_cells(export.apply(latest)))
        if measurement.status(tolerance, alpha=0.01) == "miscalibrated":
            outcomes = measurement.outcomes
            predicted, observed = percents(
                *(a.sum() / outcomes.total for a in (outcomes.expected, outcomes.positives))
            )
            detail = (
                f"The refit is still miscalibrated on the newest {latest.n:,} rows: it predicts "
                f"{predicted}, and {observed} came true."
            )
            return advised("still_miscalibrated", detail)
    return None


def _labels_in_order(whole: Rows, rows: Rows, active: Export) -> Notice | None:
    """``rows`` are those of the refit, and the newest of ``whole``."""
    newer = _halves(rows)[1]
    if not _has_two_classes(newer):
        found = f"The newest {newer.n:,} rows all have the same label"
    elif any(map(is_sorted_by_label, (whole, rows))):
        found = "The labels come in long runs of one class"
    else:
        return None
    detail = (
        f"{found}, so the newest rows are no fair sample. Was one class posted before the other? "
        "Send each row with its timestamp, or refit from a start that covers whole posts."
    )
    return Notice(code="labels_in_order", detail=detail)


def _rows_from_before_fit(rows: Rows, plan: Plan) -> Notice | None:
    if not plan.other_versions or not (
        count := int(np.isin(rows.versions, plan.other_versions).sum())
    ):
        return None
    detail = (
        f"{count:,} of the {len(rows):,} rows arrived under another fit than the active one. If "
        "the classifier was retrained in between, this version is wrong for it. To tell "
        "classifiers apart, tag each fit."
    )
    return Notice(code="rows_from_before_fit", detail=detail)
