"""A refit on production rows, and its comparison with the active version on held-out ones."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant import clock
from calibrant.errors import ConflictError, Option, say
from calibrant.library.activation.checks import check_refit
from calibrant.library.activation.rules import Production, Replacement
from calibrant.library.fitting import fit_rows
from calibrant.maps.base import Map
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.monitoring.alarms import Assessment
from calibrant.monitoring.label_quality import usable
from calibrant.monitoring.timeline import (
    MIN_ROWS,
    cuts_of,
    day_codes,
    days_in,
    newest,
    since_last_change,
)
from calibrant.numerics.arrays import Floats, run_starts
from calibrant.rows.container import Observed, Rows
from calibrant.rows.segments import Categories, identities_in, identity_of
from calibrant.rows.space import Space
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Contest, HeldBack
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import DEFAULT_TOLERANCE, FitRecipe, ReportRecipe
from calibrant.stats.calibrators.blend import blend
from calibrant.stats.calibrators.tails import extend
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.psi import counts_of
from calibrant.stats.selection.verdict import compare
from calibrant.text.rates import percents
from calibrant.text.wording import advised

DATED_DAYS = 4
"""A person's refit counts days as its evidence once the stream has this many."""
_TESTED_DAYS = 4
"""An automatic refit must win on this many, where the stream has more than one."""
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
    stream_days: int = 1
    """How many days have rows, in the whole stream."""
    period_noise: float = 0
    by_hand: bool = True
    label_delay: int = 0
    doubts: tuple[Notice, ...] = ()
    """What the review has found wrong with the labels."""

    @property
    def dated(self) -> bool:
        return self.stream_days >= (DATED_DAYS if self.by_hand else 2)

    @property
    def least_days(self) -> int:
        """A person's refit must outlast the period noise. An automatic one needs test days."""
        if self.by_hand:
            return math.ceil(2 * (self.period_noise / DEFAULT_TOLERANCE) ** 2) * self.dated
        return 2 * _TESTED_DAYS * self.dated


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
    """The options for a refit: the caller's, or else those of the active version."""
    return FitRecipe(
        # An uncorrected model is what a refit is there to correct.
        method=options.method or ("auto" if active.method == "identity" else active.method),
        score_range=score_range,
        bins=options.bins or (None if options.method else active.bins),
        description=options.description,
        classifier=active.classifier,
    )


def segment_columns(
    rows: Observed, active: Export, assessment: Assessment, chosen: bool | None = None
) -> tuple[str, ...]:
    """Choose the segment columns for a refit.

    If ``chosen`` is true or false, that is all stored columns or none. Otherwise it is the active
    version's columns and those with an alarm.
    """
    stored = rows.segments.columns if rows.segments else {}
    if features := rows.features:  # their ranges are no segments of their own
        stored = {name: column for name, column in stored.items() if features.get(name) is None}
    keys = (segment.key for segment in assessment.segments if segment.evidence >= 1)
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


def _halves(rows: Observed) -> tuple[Observed, Observed]:
    """Split rows into an older and a newer half, or at random if their times do not allow it."""
    if days_in(rows) >= DATED_DAYS:
        days = run_starts(rows.timestamps // clock.DAY)
        return rows[: days[len(days) // 2]], rows[days[len(days) // 2] :]
    cuts = cuts_of(rows)
    before = np.append(0, np.cumsum(rows.sizes))[cuts]
    middle = np.abs(before - rows.n // 2).argmin()
    if 0.3 < before[middle] / rows.n < 0.7:
        return rows[: cuts[middle]], rows[cuts[middle] :]
    rng = np.random.default_rng(0)
    if rows.counts is not None and rows.counts.dtype.kind == "i":
        drawn = rng.binomial(rows.counts, 0.5)
        one, other = (replace(rows, counts=n)[n > 0] for n in (drawn, rows.counts - drawn))
        return one, other
    units = np.arange(len(rows)) if rows.groups is None else Categories.of(rows.groups).codes
    is_first = rng.permutation(int(units.max()) + 1)[units] % 2 == 0
    return rows[is_first], rows[~is_first]


def _in_no_order(rows: Observed, active: Export) -> Observed:
    """Shuffle the rows of each timestamp, so that the order of posting does not matter."""
    ranks = active.drift_reference.ranks(rows.scores)
    ranks = ranks if ranks.ndim == 1 else ranks[:, 0]
    canonical = np.lexsort((rows.row_labels, ranks, rows.timestamps))
    shuffled = np.lexsort((np.random.default_rng(0).random(len(rows)), rows.timestamps))
    return rows[canonical[shuffled]]


def _is_sorted_by_label(rows: Observed) -> bool:
    """Whether the label changes from row to row a tenth as often as in a random order."""
    if rows.counts is not None or rows.labels.ndim > 1 or not len(rows):
        return False
    shares = np.bincount(rows.labels) / len(rows)
    flips = np.count_nonzero(np.diff(rows.labels))
    return bool(flips - 1 < len(rows) * (1 - shares @ shares) / 10)


def _has_two_classes(rows: Observed) -> bool:
    return len(np.unique(rows.labels[rows.labels >= 0])) > 1


def _require_rows(rows: Observed, notices: list[Notice]) -> None:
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
    why = say("Wait for more or, if older rows are stored, give an earlier ", Option("since"), ".")
    raise ConflictError(say(f"{lack} ", notices[0].detail if notices else why), "too_few_rows")


def refit(observed: Observed, active: Export, plan: Plan) -> Refit:
    """Fit a new version on production rows, and compare it with the active one.

    ``observed`` holds mature rows, oldest first, with or without labels.
    """
    observed = whole = _in_no_order(observed, active)
    plan = replace(plan, stream_days=max(plan.stream_days, days_in(whole)))
    if plan.from_last_change:
        observed = since_last_change(observed, active, plan.guess, plan.tolerance)
        is_enough = days_in(observed) >= plan.least_days + plan.label_delay // clock.DAY * (
            not plan.by_hand
        )
        observed = observed if is_enough else whole
    checked = usable(observed, active, plan.guess)
    rows = checked.rows
    doubts = list({notice.code: notice for notice in (*checked.warnings, *plan.doubts)}.values())
    _require_rows(rows, doubts)
    contest = _contest(rows, active, plan)
    if not plan.by_hand and contest.verdict != "helps":
        raise ConflictError(contest.advice or "", "no_win")
    export = _fit(rows, active, plan, drawn=True)
    if still_off := _still_miscalibrated(rows, export, plan.tolerance):
        advice = f"{contest.advice} It is still miscalibrated on the newest rows."
        contest = contest.model_copy(update={"advice": advice})

    # Production scores are compared with all the scores of this period, declined ones included.
    reference = export.drift_reference
    if len(rows) < len(observed):
        counts = counts_of(observed, reference)
        shares, tails = np.split(counts / counts[:DECILES].sum(), [DECILES])
        reference = reference.model_copy(update={"shares": shares, "tail_shares": tails})
    notices = [
        *doubts,
        _rows_from_before_fit(rows, plan),
        _labels_in_order(whole.with_outcomes(plan.guess), rows, active),
        still_off,
        *export.warnings,
    ]
    export = export.model_copy(
        update={"warnings": list(filter(None, notices)), "drift_reference": reference}
    )
    change = Replacement(export, active, Production(rows))
    return Refit(export, contest, check_refit(change, contest, drops_segments=plan.drops_segments))


def _fit(rows: Observed, active: Export, plan: Plan, *, drawn: bool = False) -> Export:
    """Fit on production rows, keeping the active map's shape where they have no labels."""
    space = Space.resolve(plan.recipe, active.space)
    labeled = Rows(space, rows.scores, rows.labels, rows.weights, groups=rows.groups)
    labeled.counts = rows.counts
    labeled.timestamps = rows.timestamps
    labeled.features = rows.features and rows.features.only(active.feature_columns)
    if rows.segments and (chosen := rows.segments.only(plan.segment_columns)).columns:
        labeled.segments = chosen.renamed(active.column_names(rows))
    export = fit_rows(labeled, plan.recipe, drawn=drawn, is_refit=True)
    export = export.model_copy(
        update={"score_columns": active.score_columns, "horizon": active.horizon}
    )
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


def _contest(rows: Observed, active: Export, plan: Plan) -> Contest:
    """Test whether a refit beats the active version on rows that it has not seen.

    Half is held out, because a map needs fewer rows to be fitted than to be shown better.
    """
    older, newer = _halves(rows)
    if plan.dated and not plan.by_hand:
        # A refit is served a label delay after its last row, so it is tried that far ahead too.
        days = np.unique(rows.timestamps // clock.DAY)
        delay = plan.label_delay // clock.DAY
        middle = days[max(len(days) - delay, 0) // 2]
        older = rows[rows.timestamps // clock.DAY < middle]
        newer = rows[rows.timestamps // clock.DAY >= middle + delay]
        if min(days_in(older), days_in(newer)) < _TESTED_DAYS or not _has_two_classes(older):
            raise ConflictError(
                "The change is too recent for a refit to be tested.", "too_few_rows"
            )

    def sides(tested: Observed, refitted: Floats) -> tuple[Measurement, Measurement]:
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
        result = compare(*(both := sides(Observed.concatenate([older, newer]), held_out)))
        n = rows.n
        where = f"{rows.n:,} rows, each half held out in turn"

    if result.verdict == "helps" and days_in(rows) < plan.least_days:
        result = result.model_copy(update={"verdict": "no_clear_gain"})
        where += f", where this stream needs {math.ceil(plan.least_days / 2):,}"

    was, now = (
        side.summary(ReportRecipe()).model_copy(update={"reliability": None}) for side in both
    )
    advice = (
        f"The refit {_OUTCOMES.get(result.verdict, 'does not clearly beat')} version "
        f"{active.version} on {where}: log loss {now.log_loss:.4g} against {was.log_loss:.4g}."
    )
    return Contest(
        **dict(result) | {"advice": advice},
        active_version=active.version,
        n=n,
        active=was,
        refit=now,
    )


def _still_miscalibrated(rows: Observed, export: Export, tolerance: float) -> Notice | None:
    """Warn if the refit is miscalibrated on the very newest rows."""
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


def _labels_in_order(whole: Observed, rows: Observed, active: Export) -> Notice | None:
    """Warn if the rows seem sorted by label. ``rows``, the refit's, are the newest of ``whole``."""
    newer = _halves(rows)[1]
    if not _has_two_classes(newer):
        finding = f"The newest {newer.n:,} rows all have the same label"
    elif any(map(_is_sorted_by_label, (whole, rows))):
        finding = "The labels come in long runs of one class"
    else:
        return None
    detail = (
        f"{finding}, so the newest rows are no fair sample. Was one class posted before the other? "
        "Send each row with its timestamp, or refit from a start that covers whole posts."
    )
    return Notice(code="labels_in_order", detail=detail)


def _rows_from_before_fit(rows: Observed, plan: Plan) -> Notice | None:
    """Warn if some rows were served by another fit, and so perhaps by another classifier."""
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
