"""The activation check's rules on the scores, the segments and the amount of evidence."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import entr, ndtri

from calibrant.errors import listed, quote
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Floats, Integers, mean
from calibrant.rows.container import Rows
from calibrant.rows.identity import identity
from calibrant.rows.segments import identities_in, identity_of
from calibrant.schemas.base import Interval
from calibrant.stats.evidence import class_shares
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.proportions import ALPHA, Shares
from calibrant.stats.psi import CUSTOMARY_PSI, MIN_SCORES, counts_of, psi_threshold, shift_in
from calibrant.stats.selection.segments import BANDED_VALUES
from calibrant.stats.selection.verdict import compare, doubt_in

ENOUGH_ROWS = 200
_FLAWS = {
    "scores_fall_with_label": "The scores seem to be in another order than the classes",
    "no_signal": "The scores carry no signal",
}
_MATERIAL_LOGITS = 0.1


@dataclass(frozen=True)
class Production:
    """What the monitor has seen of the active version's classifier."""

    labeled: Rows | None = None
    """The newest mature rows, unless there is a doubt about their labels."""
    score_counts: Integers = field(default_factory=lambda: np.zeros(DECILES, np.int64))
    """The latest scores, by the deciles of the active version's fit."""


@dataclass(frozen=True)
class Replacement:
    candidate: Export
    active: Export
    production: Production = field(default_factory=Production)
    has_rival: bool = True
    """Whether the candidate's classifier has a version already. Another's is no alternative."""


def fitted_shares(export: Export) -> Shares | None:
    """Return the class shares of a version's fit, or None if the export lacks them."""
    reference = export.drift_reference
    if reference.class_shares:
        return Shares(np.array(reference.class_shares), reference.rows)
    rate = export.evaluation.raw.observed_rate if export.evaluation else None
    if rate is None or not reference.task.binary:
        return None
    return binary_shares(rate, reference.rows)


def binary_shares(rate: float, n: float) -> Shares:
    return Shares(np.array([1 - rate, rate]), n)


def was_evaluated(export: Export) -> bool:
    """Whether its fit had rows to hold out. A tracked export of format 3 dropped its evaluation."""
    return bool(export.evaluation or export.correction)


def flaw(export: Export) -> str | None:
    """Describe why a version's scores are useless, if its fit warned of that."""
    return next((_FLAWS[n.code] for n in export.warnings if n.code in _FLAWS), None)


def _auc(export: Export) -> float:
    """Return the AUC of a version's scores, flipped if raw ones fall, or 0.5 if unknown."""
    auc = export.evaluation.raw.auc if export.evaluation else None
    if auc is None:
        return 0.5
    return max(auc, 1 - auc) if export.score_type == "raw" else auc


def useless_scores(change: Replacement) -> str | None:
    """Give a reason to hold back a version whose scores are reversed or have no signal.

    A weak classifier can fail to show its signal on few rows, and be no worse than before.
    """
    new = change.candidate
    old = change.active
    if flaw(old):
        return None
    if not (defect := flaw(new)):
        return _useless_label(new, old)
    by_chance = 2.58 * np.sqrt(_auc_variance(new) + _auc_variance(old))
    only_weak = new.drift_reference.task.binary or defect == _FLAWS["no_signal"]
    if only_weak and old.evaluation and _auc(old) - _auc(new) < by_chance:
        return None
    return (
        f"{defect}: their AUC is {_auc(new):.3f}, and was {_auc(old):.3f} for the active version."
    )


def _useless_label(new: Export, old: Export) -> str | None:
    """Give a reason if one label's scores have lost most of their signal, beyond chance."""
    pairs = zip(new.classes, new.drift_reference.labels, old.drift_reference.labels, strict=False)
    z = -ndtri(ALPHA / len(new.classes))
    for name, now, before in pairs:
        events = [max(label.rows * label.rate * (1 - label.rate), 1) for label in (now, before)]
        noise = np.sqrt((1 / events[0] + 1 / events[1]) / 12)
        if now.auc - 0.5 < (before.auc - 0.5) / 3 and before.auc - now.auc > z * noise:
            return (
                f"The scores of the label {quote(name)} have an AUC of {now.auc:.3f}, and had "
                f"{before.auc:.3f} for the active version. Are the columns in the same order?"
            )
    return None


def _events(export: Export) -> float:
    """How many independent rows of the fit are outside its commonest class."""
    shares = fitted_shares(export)
    share = 1 - shares.of_classes.max() if shares else 0.5
    return max(float(share * export.drift_reference.rows), 1)


def _auc_variance(export: Export) -> float:
    """Return the variance of the fit's AUC, as a Mann-Whitney statistic near 0.5."""
    events = _events(export)
    return (1 / events + 1 / max(export.drift_reference.rows - events, 1)) / 12


def training_rows(change: Replacement) -> str | None:
    """Give a reason to hold back a version that seems fitted on the training rows.

    A retrain does not get rid of three quarters of the misranked pairs.
    """
    new = change.candidate
    old = change.active
    if old.evaluation is None:
        return None
    now = 1 - _auc(new)
    before = 1 - _auc(old)
    # The square root of the share of misranked pairs has a variance of about 1 / (8 events).
    noise = np.sqrt((1 / _events(new) + 1 / _events(old)) / 8)
    if now >= before / 4 or np.sqrt(before) - np.sqrt(now) < 3 * noise:
        return None
    return (
        f"Its scores have an AUC of {_auc(new):.3f}, and the active version's {_auc(old):.3f}. So "
        "its rows may have trained the classifier, which would make it overconfident."
    )


def _middle(export: Export) -> Interval:
    """Return the range of the middle 80% of the fit's scores."""
    reference = export.drift_reference
    edges = reference.edges[[0, -1]]
    edges = -edges[::-1] if reference.ranked_by == "falling_score" else edges
    low, high = edges.clip(*(export.fitted_range if reference.task.binary else (0, 1)))
    return low, high


def _range(export: Export) -> Interval:
    """Return the range of the fit's scores, without outliers such as a 999 for "missing"."""
    (least, most) = export.fitted_range
    (low, high) = _middle(export)
    if (
        export.space.score_type == "probability"
        or not export.space.task.cell_task.binary
        or low == high
    ):
        return least, most
    return max(least, low - 3 * (high - low)), min(most, high + 3 * (high - low))


def _overlap(one: Interval, other: Interval) -> float:
    """Return the overlap of two intervals, as a share of the wider one."""
    wider = max(one[1] - one[0], other[1] - other[0])
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return shared / wider if wider else float(shared == 0)


def scale_changed(change: Replacement) -> str | None:
    """Give a reason to hold back a version whose scores barely overlap the active one's."""
    new = change.candidate
    old = change.active
    counts = change.production.score_counts
    # Probabilities have one scale, though a classifier of rare events uses little of it.
    least = 0.02 if new.space.score_type == "probability" else 0.2
    overlaps = _overlap(_range(new), _range(old)), _overlap(_middle(new), _middle(old))
    if max(overlaps) >= least or _traffic_moved_to(new, old, counts):
        return None
    if new.classifier not in (None, old.classifier) and not counts.any():
        return None  # a declared new classifier, and no caller is known to send the old scale
    return (
        "Its scores run mostly from {:.4g} to {:.4g}, and the active version's from {:.4g} to "
        "{:.4g}. Callers who still send those would all get about the same answer."
    ).format(*_range(new), *_range(old))


def _traffic_moved_to(new: Export, old: Export, counts: Integers) -> bool:
    """Whether most recent scores lie in the new fit's range, unlike the old fit's scores."""
    reference = old.drift_reference
    if counts.sum() < MIN_SCORES or not reference.task.binary:
        return False
    first, last = np.sort(reference.deciles(np.array(_range(new))))
    inside = slice(first, last + 1)
    return bool(counts[inside].sum() > 0.75 * counts.sum() and reference.shares[inside].sum() < 0.5)


def _values_that_matter(export: Export) -> dict[str, set[str]]:
    """The values of each segment column that has a material effect."""
    by_column: dict[str, set[str]] = {}
    for effect in export.segment_map.effects if export.segment_map else ():
        if np.abs(effect.table).max() >= _MATERIAL_LOGITS:
            for name, values in effect.values.items():
                by_column.setdefault(name, set()).update(values)
    return by_column


def _lacks_values(export: Export, column: str, values: set[str]) -> bool:
    """Whether the fit's rows held almost none of these values of a segment column.

    This tells lost values from a column that has no effect because a retrained classifier allows
    for it.
    """
    seen = set().union(*map(identities_in, bands := export.drift_reference.segment_bands))
    shared = {identity_of(column, value) for value in values} & seen
    return len(shared) < min(len(values), 2) and len(bands) < BANDED_VALUES


def segments_lost(change: Replacement) -> str | None:
    """Give a reason to hold back a version that renames or loses segments now in use."""
    new = change.candidate
    old = change.active
    names = new.names_for(old.segment_columns)
    dropped = [name for name in old.segment_columns if name not in names]
    added = [name for name in new.segment_columns if name not in names.values()]
    if dropped and added:
        return (
            f"It has the segment column {listed(map(quote, added))} in place of "
            f"{listed(map(quote, dropped))}, so callers who send that would be refused."
        )
    before = _values_that_matter(old)
    now = _values_that_matter(new)
    for name, values in before.items():
        if name in dropped:
            return f"It lacks the segment column {quote(name)}, which helps the active version."
        if names[name] not in now and _lacks_values(new, names[name], values):
            return (
                f"Its rows hold at most one of the active version's values of the segment column "
                f"{quote(name)}, which helps the active version. Did a join lose them?"
            )
        known = now.get(names[name], values)
        if set(map(identity, values)).isdisjoint(map(identity, known)):
            return (
                f"It knows none of the active version's values of the segment column {quote(name)}"
                f", such as {quote(min(values))}, so callers who send them would lose their effect."
            )
    return None


def features_lost(change: Replacement) -> str | None:
    """Give a reason to hold back a version that lacks a feature now in use."""
    known = set(map(identity, change.candidate.feature_columns))
    used = change.active.feature_map.terms if change.active.feature_map else ()
    if not (lost := [name for name in used if identity(name) not in known]):
        return None
    return f"It lacks features that help the active version: {listed(map(quote, lost))}."


def leaking_feature(change: Replacement) -> str | None:
    """Give a reason to hold back a version with a feature that seems to leak the label.

    It passes if the active version has the same warning, which someone has then accepted.
    """
    new, old = (
        next(
            (notice.detail for notice in export.warnings if notice.code == "leaking_feature"), None
        )
        for export in (change.candidate, change.active)
    )
    return None if old else new


def hurts(change: Replacement) -> str | None:
    """Give a reason to hold back a version whose held-out loss is worse than the scores'."""
    evaluation = change.candidate.evaluation
    if not (change.has_rival and evaluation and evaluation.verdict == "hurts"):
        return None
    return (
        f"The verdict is hurts: on held-out rows its log loss is "
        f"{evaluation.calibrated.log_loss:.4g}, and that of the raw scores "
        f"{evaluation.raw.log_loss:.4g}."
    )


def too_few_rows(change: Replacement) -> str | None:
    """Give a reason to hold back a version fitted on too little evidence."""
    new = change.candidate
    old = change.active
    if was_evaluated(new) and (new.n >= ENOUGH_ROWS or 2 * new.n > old.n):
        return None
    lack = f"on only {new.n:,} rows"
    if new.n >= ENOUGH_ROWS:
        lack = f"on {new.n:,} rows, but with too few groups or events to hold any out"
    return f"The new version was fitted {lack}, while the active one had {old.n:,} rows."


def doubtful_rows(change: Replacement) -> str | None:
    """Give a reason to hold back a refit whose rows may be a biased sample of production."""
    doubt = doubt_in(change.candidate.warnings)
    return doubt.detail if doubt else None


def worse_in_production(change: Replacement) -> str | None:
    """Give a reason to hold back a version that does clearly worse on recent labeled rows."""
    new = change.candidate
    old = change.active
    rows = change.production.labeled
    if not rows or rows.n < ENOUGH_ROWS or new.classifier != old.classifier:
        return None
    reference = new.drift_reference
    psi = 0 if new.classifier else shift_in(reference, counts_of(rows, reference)).psi
    if psi >= psi_threshold(reference, rows.n):
        return None  # perhaps another classifier, about which these rows say nothing
    before, after = (Measurement(rows.as_cells(e.apply(rows))) for e in (old, new))
    was, now = (mean(side.log_losses, side.cells.masses) for side in (before, after))
    # An untagged retrain can have the same spread and a somewhat different map.
    margin = max(was / 10, _entropy(class_shares(before.cells)) / 20)
    if psi >= CUSTOMARY_PSI:  # too few rows to tell whether it has the same spread
        margin *= 2
    if now - was < margin or compare(before, after).verdict != "hurts":
        return None
    return (
        f"On the newest {rows.n:,} labeled production rows its log loss is {now:.4g}, and the "
        f"active version's {was:.4g}."
    )


def _entropy(shares: Floats) -> float:
    return float(entr(shares).sum())
