"""A look at production rows: whether they are calibrated, and whether they can be believed."""

from dataclasses import dataclass

import numpy as np

from calibrant.maps.export import Export
from calibrant.maps.reference import Reference
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import logit
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.container import Rows
from calibrant.schemas.base import Notice
from calibrant.schemas.monitoring import Recent
from calibrant.schemas.options import ReportRecipe
from calibrant.stats.drift.assessment import Assessment
from calibrant.stats.drift.missing_labels import (
    Silence,
    favors_negatives,
    favors_positives,
    silent_range,
)
from calibrant.stats.evidence import class_shares
from calibrant.stats.metrics.binning import default_bins
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.metrics.repeats import plain_repeats
from calibrant.text.wording import advised


@dataclass(frozen=True)
class Usable:
    """The rows that a status or a refit may rest on, and what was wrong with the others."""

    rows: Rows
    warnings: list[Notice]


def review(
    rows: Rows, active: Export, guess: int | None, tolerance: float
) -> tuple[Recent, list[Notice]]:
    """``rows`` are mature and stored, with or without labels."""
    found = usable(rows, active, guess)
    if not len(found.rows):
        return Recent(), found.warnings
    measurement = Measurement(found.rows.as_cells(found.rows.served))
    summary = measurement.summary(ReportRecipe())
    recent = Recent(
        status=measurement.status(tolerance),
        n=found.rows.n,
        mean_predicted=summary.mean_predicted,
        observed_rate=summary.observed_rate,
        ece=summary.ece,
        ece_noise_floor=default_bins(measurement.outcomes).noise_floor(),
    )
    return recent, found.warnings


def doubts(found: Assessment, labeled: Rows, active: Export, known: list[Notice]) -> list[Notice]:
    """Why a gap that the detector sees may be no drift, beside the ``known`` reasons."""
    if found.alarm and _look_unweighted(labeled, active.drift_reference):
        finding = (
            "The labels' rates are near those of the fit's rows before their weights, so these "
            "rows were probably sampled in the same way."
        )
        return [advised("weights_missing", finding)]
    if found.unlabeled_share and not known:
        finding = (
            f"The labeled rows show a gap, but {found.unlabeled_share:.0%} of the rows have no "
            "label or are censored, and those could explain it."
        )
        return [advised("labels_selective", finding)]
    return []


def _look_unweighted(rows: Rows, fit: Reference) -> bool:
    """By the class whose share the fit's weights moved most."""
    if fit.unweighted_shares is None or fit.class_shares is None or not rows.n:
        return False
    shares = np.array([fit.class_shares, fit.unweighted_shares, class_shares(rows.as_cells())])
    moved = int(np.abs(shares[1] - shares[0]).argmax())
    weighted, unweighted, now = logit(shares[:, moved].clip(1e-12, 1 - 1e-12))
    return bool(abs(unweighted - weighted) > max(2 * abs(unweighted - now), 0.2))


def usable(rows: Rows, active: Export, guess: int | None) -> Usable:
    warnings = [_selective_labels(rows, active) if guess is None else None]
    rows = rows[rows.has_outcome(guess)]
    if len(rows) and not active.multilabel:
        rows, repeats = _without_repeats(rows, active, guess)
        rows, silence = _without_silence(rows, active, guess)
        warnings += [repeats, silence]
    return Usable(rows.with_outcomes(guess), list(filter(None, warnings)))


def _without_repeats(rows: Rows, active: Export, guess: int | None) -> tuple[Rows, Notice | None]:
    if rows.counts is not None or rows.groups is not None:
        return rows, None
    order = np.argsort(active.drift_reference.ranks(rows.scores), kind="stable")
    firsts = plain_repeats(rows.scores[order], rows.with_outcomes(guess).labels[order])
    if firsts is None:
        return rows, None
    detail = (
        f"{len(rows):,} rows hold only {len(firsts):,} distinct scores, and a score's rows share "
        "their label, so they are not independent."
    )
    return rows[np.sort(order[firsts])], advised("repeated_rows", detail)


def _without_silence(rows: Rows, active: Export, guess: int | None) -> tuple[Rows, Notice | None]:
    """Leave out a range of scores whose guessed labels cannot be right, as of declined payments."""
    binary = active.space.task.binary
    assumed = guess or 0
    if guess is None and not binary:
        return rows, None
    due: Floats = 1 - active.space.task.of_label(active.apply(rows), np.full(len(rows), assumed))
    ranks = active.drift_reference.ranks(rows.scores) * (1 - 2 * assumed) if binary else due
    due = due * (1 if rows.groups is None else len(set(rows.groups)) / len(rows))
    silence = silent_range(rows, ranks, due, (rows.labels != assumed) & (rows.labels != NO_LABEL))
    if silence is None:
        return rows, None
    inside = (silence.low <= ranks) & (ranks <= silence.high)
    scores = rows.scores[inside]
    where = f"scores from {scores.min():.4g} to {scores.max():.4g}" if binary else "some scores"
    if (rows.labels[inside] == NO_LABEL).mean() > 0.5:
        return rows[~inside], _censored(where, silence) if silence.sure else None
    if silence.reported or inside.all():
        return rows, None
    detail = (
        f"No positive label has come for {where}, though {silence.due:,.0f} were due. If these "
        "cases were declined and then labeled negative, mark them as censored instead."
    )
    # Left out only while in doubt: from then on the warning stops an automatic activation.
    notice = Notice(code="no_positives_in_range", detail=detail)
    return (rows, notice) if silence.sure else (rows[~inside], None)


def _censored(where: str, silence: Silence) -> Notice:
    detail = (
        f"The labels for {where} are only guessed: {silence.due:,.0f} were due to be reported, and "
        f"{silence.reported:,} came. If these cases are declined, mark them as censored. Until "
        "then calibration cannot be judged, and nothing is activated automatically."
    )
    return Notice(code="labels_censored", detail=detail)


def _selective_labels(rows: Rows, active: Export) -> Notice | None:
    waiting = rows.row_labels == NO_LABEL
    if not active.space.task.binary or not waiting.any():
        return None
    rows = rows[
        rows.timestamps >= rows.timestamps[waiting.argmax()]
    ]  # older unlabeled rows were not read
    due = active.apply(rows) * rows.sizes
    waiting = rows.labels == NO_LABEL
    labeled = rows.labels >= 0
    positives = int(rows.sizes[rows.labels == 1].sum())
    if favors_negatives(due[labeled].sum(), due[waiting].sum(), positives, rows[waiting].n):
        detail = (
            f"{waiting.mean():.0%} of the mature rows have no label, about as many as the "
            "positives that are missing from the others."
        )
        return advised("labels_selective", detail)
    if not favors_positives(due[labeled].sum(), due[waiting].sum(), positives):
        return None
    detail = (
        f"{waiting.mean():.0%} of the mature rows have no label, and the others hold about all the "
        "positives that were due."
    )
    return advised("labels_selective", detail)
