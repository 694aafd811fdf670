"""A refit, and its comparison with the active version on the newest rows."""

import numpy as np

from calibrant.errors import ConflictError
from calibrant.library.fitting import fit_batch
from calibrant.maps.export import Export
from calibrant.metrics.measurement import measure
from calibrant.numerics.arrays import Floats, Integers
from calibrant.numerics.sample import Sample
from calibrant.schemas.models import Contest
from calibrant.schemas.options import FitRecipe, ReportRecipe
from calibrant.schemas.reports import Headline
from calibrant.selection.verdict import judge
from calibrant.validation import Batch, Space

MIN_ROWS = 200
_OUTCOMES: dict[str | None, str] = {"helps": "beats", "hurts": "loses to"}


def require_rows(labels: Integers) -> None:
    if len(labels) < MIN_ROWS:
        raise ConflictError(
            f"There are {len(labels):,} mature, labeled rows to refit on, but a refit needs "
            f"{MIN_ROWS}. Wait for more, or give an earlier since.",
            "too_few_rows",
        )
    older = labels[: _cut(labels)]
    if older.min() == older.max():
        raise ConflictError(
            f"The {len(older):,} older of the {len(labels):,} mature rows hold one class only, but "
            "a refit needs two. Wait for more, or give an earlier since.",
            "too_few_rows",
        )


def refit(
    scores: Floats, labels: Integers, active: Export, recipe: FitRecipe
) -> tuple[Export, Contest]:
    """Rows come oldest first. The comparison holds out the newest; the version is fitted on all."""
    cut, space = _cut(labels), Space.for_fit(recipe, active.space)
    older, whole = (
        fit_batch(Batch(space, end, scores[:end], labels[:end]), recipe)
        for end in (cut, len(labels))
    )
    held_out = len(labels) - cut
    newest = Sample(space.task, scores[cut:], labels[cut:], np.ones(held_out), space.score_type)
    before, after = (measure(export.apply(newest), newest) for export in (active, older))
    comparison = judge(before, after)
    outcome = _OUTCOMES.get(comparison.verdict, "does not clearly beat")
    was, now = (Headline(**dict(side.summary(ReportRecipe()))) for side in (before, after))
    advice = (
        f"The refit {outcome} version {active.version} on the newest {held_out:,} rows, held out: "
        f"Brier score {now.brier:.4g} against {was.brier:.4g}."
    )
    fields = dict(comparison) | {"advice": advice}
    return whole, Contest(
        **fields, active_version=active.version, n=held_out, active=was, refit=now
    )


def _cut(labels: Integers) -> int:
    # Half is held out: a map needs fewer rows to be fitted than to be shown better.
    return len(labels) // 2
