"""Rules on what shows the new version to be good: its own rows, and production's."""

from scipy.special import entr

from calibrant.library.activation.change import ENOUGH_ROWS, Change, was_evaluated
from calibrant.numerics.arrays import Floats, mean
from calibrant.stats.drift import shift
from calibrant.stats.evidence import class_shares
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.selection.findings import doubt_in
from calibrant.stats.selection.verdict import compare


def hurts(change: Change) -> str | None:
    evaluation = change.candidate.evaluation
    if not (change.has_rival and evaluation and evaluation.verdict == "hurts"):
        return None
    return (
        f"The verdict is hurts: on held-out rows its log loss is "
        f"{evaluation.calibrated.log_loss:.4g}, and that of the raw scores "
        f"{evaluation.raw.log_loss:.4g}."
    )


def too_few_rows(change: Change) -> str | None:
    new, old = change.candidate, change.active
    if was_evaluated(new) and (new.n >= ENOUGH_ROWS or 2 * new.n > old.n):
        return None
    lack = f"on only {new.n:,} rows"
    if new.n >= ENOUGH_ROWS:
        lack = f"on {new.n:,} rows, but with too few groups or events to hold any out"
    return f"It was fitted {lack}, and the active version on {old.n:,}."


def doubtful_rows(change: Change) -> str | None:
    doubt = doubt_in(change.candidate.warnings)
    return doubt.detail if doubt else None


def worse_in_production(change: Change) -> str | None:
    new, old, rows = change.candidate, change.active, change.production.labeled
    if not rows or rows.n < ENOUGH_ROWS or new.classifier != old.classifier:
        return None
    reference = new.drift_reference
    psi = 0 if new.classifier else shift.shift_in(reference, shift.counts_of(rows, reference)).psi
    if psi >= shift.psi_threshold(reference, rows.n):
        return None  # perhaps another classifier, about which these rows say nothing
    before, after = (Measurement(rows.as_cells(e.apply(rows))) for e in (old, new))
    was, now = (mean(side.log_losses, side.cells.masses) for side in (before, after))
    # An untagged retrain can have the same spread and a somewhat different map.
    margin = max(was / 10, _entropy(class_shares(before.cells)) / 20)
    if psi >= shift.CUSTOMARY_PSI:  # too few rows to tell whether it has the same spread
        margin *= 2
    if now - was < margin or compare(before, after).verdict != "hurts":
        return None
    return (
        f"On the newest {rows.n:,} labeled production rows its log loss is {now:.4g}, and the "
        f"active version's {was:.4g}."
    )


def _entropy(shares: Floats) -> float:
    return float(entr(shares).sum())
