"""A refit on production rows, and its comparison with the active version on held-out ones."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.calibrators.extension import extend
from calibrant.drift.changepoint import last_change
from calibrant.drift.stream import Stream
from calibrant.errors import ConflictError
from calibrant.library.fitting import fit_batch
from calibrant.library.review import DOUBTS, usable
from calibrant.maps.export import Export
from calibrant.metrics.measurement import Measurement, measure
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.rates import percents
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Contest
from calibrant.schemas.options import DEFAULT_TOLERANCE, FitRecipe, ReportRecipe
from calibrant.selection.verdict import compare
from calibrant.validation import Batch, Space

MIN_ROWS = 200
_OUTCOMES: dict[str | None, str] = {"helps": "beats", "hurts": "loses to"}


@dataclass(frozen=True)
class Plan:
    recipe: FitRecipe
    guess: int | None = None
    """The class that a row without a label is read as."""
    from_last_change: bool = True
    tolerance: float = DEFAULT_TOLERANCE
    other_versions: tuple[int, ...] = ()
    """Those that may have served another classifier."""


@dataclass(frozen=True)
class Refit:
    export: Export
    comparison: Contest

    @property
    def wins(self) -> bool:
        return self.comparison.verdict == "helps"

    @property
    def doubts(self) -> list[Notice]:
        return [notice for notice in self.export.warnings if notice.code in DOUBTS]


def require_rows(labels: Integers, notices: list[Notice]) -> None:
    older, why = labels[: len(labels) // 2], "".join(f" {notice.detail}" for notice in notices[:1])
    if len(labels) < MIN_ROWS:
        lack = (
            f"There are {len(labels):,} mature, labeled rows to refit on, but a refit needs "
            f"{MIN_ROWS}."
        )
    elif older.min() == older.max():
        lack = (
            f"The {len(older):,} older of the {len(labels):,} mature rows hold one class only, but "
            "a refit needs two."
        )
    else:
        return
    raise ConflictError(lack + (why or " Wait for more, or give an earlier since."), "too_few_rows")


def refit(observed: Stream, active: Export, plan: Plan) -> Refit:
    """``observed`` holds mature rows, oldest first, with or without labels."""
    observed = _in_fair_order(observed, active)
    if plan.from_last_change:
        observed = observed[_last_change(observed, active, plan) :]
    found = usable(observed, active, plan.guess)
    rows = found.rows
    require_rows(rows.labels, found.warnings)

    export = _fit(rows, active, plan.recipe)
    # Production scores are compared with all the scores of this period, declined ones included.
    reference = export.drift_reference
    if len(rows) < len(observed):
        counts = reference.count(reference.ranks(observed.scores))
        reference = reference.model_copy(update={"shares": counts / counts.sum()})
    still_off = _still_miscalibrated(rows, export, plan.tolerance)
    notices = [*found.warnings, _rows_from_before_fit(rows, plan), still_off, *export.warnings]
    export = export.model_copy(
        update={"warnings": list(filter(None, notices)), "drift_reference": reference}
    )
    return Refit(export, _contest(rows, active, plan.recipe, still_off=still_off is not None))


def _in_fair_order(rows: Stream, active: Export) -> Stream:
    """Shuffle rows of one time if they came sorted: that order would pass for a change."""
    together = rows.times[1:] == rows.times[:-1]
    steps = np.sign(np.diff(active.drift_reference.ranks(rows.scores)))[together]
    flips = int((np.diff(rows.labels) != 0)[together].sum())
    shares = np.unique(rows.labels, return_counts=True)[1] / len(rows)
    by_score = abs(steps.sum()) > np.abs(steps).sum() / 2
    if not by_score and flips >= len(steps) * (1 - shares @ shares) / 10:
        return rows
    return rows[np.lexsort((np.random.default_rng(0).random(len(rows)), rows.times))]


def _last_change(observed: Stream, active: Export, plan: Plan) -> int:
    rows = observed.with_outcomes(plan.guess)
    events = active.space.task.event(active.apply(rows), rows.labels)
    start = last_change(*events, plan.tolerance, MIN_ROWS) if len(rows) > MIN_ROWS else 0
    return int(np.flatnonzero(observed.has_outcome(plan.guess))[start]) if start else 0


def _fit(rows: Stream, active: Export, recipe: FitRecipe) -> Export:
    space = Space.for_fit(recipe, active.space)
    export = fit_batch(Batch(space, len(rows), rows.scores, rows.labels), recipe)
    ranked_by = export.drift_reference.ranked_by
    if (
        not space.task.binary
        or export.method == "identity"
        or ranked_by != active.drift_reference.ranked_by
    ):
        return export
    sample = replace(rows.sample(space).take(np.argsort(rows.scores)), rising=ranked_by == "score")
    return export.model_copy(update={"map": extend(export.map, active.map, sample)})


def _contest(rows: Stream, active: Export, recipe: FitRecipe, *, still_off: bool) -> Contest:
    """Half is held out, because a map needs fewer rows to be fitted than to be shown better."""
    older, newer = rows[: len(rows) // 2], rows[len(rows) // 2 :]

    def sides(tested: Stream, refitted: Floats) -> tuple[Measurement, Measurement]:
        sample = tested.sample(active.space)
        return measure(active.apply(tested), sample), measure(refitted, sample)

    held_out = _fit(older, active, recipe).apply(newer)
    result = compare(*(both := sides(newer, held_out)))
    where = f"the newest {len(newer):,} rows, held out"
    promising = result.verdict == "no_clear_gain" and (result.log_loss_gain or 0) > 0
    if promising and newer.labels.min() < newer.labels.max():
        # Rare events leave half the rows too little to show a gain, so the halves change places.
        held_out = np.concatenate([_fit(newer, active, recipe).apply(older), held_out])
        result = compare(*(both := sides(rows, held_out)))
        where = f"{len(rows):,} rows, each half held out in turn"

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
        n=both[0].sample.n,
        active=was,
        refit=now,
    )


def _still_miscalibrated(rows: Stream, export: Export, tolerance: float) -> Notice | None:
    for n in (len(rows) // 4, len(rows) // 16, MIN_ROWS):
        newest = rows[-max(n, MIN_ROWS) :]
        measurement = measure(export.apply(newest), newest.sample(export.space))
        if measurement.status(tolerance, alpha=0.01) == "miscalibrated":
            outcomes = measurement.outcomes
            predicted, observed = percents(outcomes.predicted.mean(), outcomes.happened.mean())
            detail = (
                f"The refit is still miscalibrated on the newest {len(newest):,} rows: it predicts "
                f"{predicted}, and {observed} came true. Refit with a later since, or with auto."
            )
            return Notice(code="still_miscalibrated", detail=detail)
    return None


def _rows_from_before_fit(rows: Stream, plan: Plan) -> Notice | None:
    if not (count := int(np.isin(rows.versions, plan.other_versions).sum())):
        return None
    detail = (
        f"{count:,} of the {len(rows):,} rows arrived under another fit than the active one. If "
        "the classifier was retrained in between, this version is wrong for it: roll back, and "
        "tag each fit with its classifier."
    )
    return Notice(code="rows_from_before_fit", detail=detail)
