"""The check before any automatic activation: may a new version replace the active one?

Each rule looks for one ordinary slip, and gives its reason or None. A retrained classifier has
other scores and another map, so neither is evidence of a slip. What a retrain keeps is the rate of
the outcome, the rough quality and scale of the scores, and the segments that callers send.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.special import entr, ndtri

from calibrant.errors import listed, quote
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Floats, Integers, mean
from calibrant.rows.container import Rows
from calibrant.rows.identity import identity
from calibrant.rows.segments import identities_in, identity_of, key_of
from calibrant.schemas.base import Interval
from calibrant.schemas.models import Contest, HeldBack, HoldReason
from calibrant.stats.drift import shift
from calibrant.stats.evidence import class_shares, effective_rows
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.proportions import Shares
from calibrant.stats.selection.findings import doubt_in
from calibrant.stats.selection.segments import BANDED_VALUES
from calibrant.stats.selection.verdict import compare
from calibrant.stats.tracking.period import COLLAPSED
from calibrant.text.rates import percents

_FLAWS = {
    "scores_fall_with_label": "The scores seem to be in another order than the classes",
    "no_signal": "The scores carry no signal",
}
_ENOUGH_ROWS = 200
_SIMILAR_ODDS, _RESAMPLED_ODDS, _BROKEN_ODDS = 2.0, 3.0, 8.0
_MATERIAL_LOGITS = 0.1
_ALPHA = 0.001
_SURELY_DUE = 30


@dataclass(frozen=True)
class Production:
    """What the monitor has seen of the active version's classifier."""

    labeled: Rows | None = None
    """The newest mature rows, unless there is a doubt about their labels."""
    score_counts: Integers = field(default_factory=lambda: np.zeros(DECILES, np.int64))
    """The latest scores, by the deciles of the active version's fit."""


@dataclass(frozen=True)
class Change:
    candidate: Export
    active: Export
    production: Production = field(default_factory=Production)
    has_rival: bool = True
    """Whether the candidate's classifier has a version already. Another's is no alternative."""


Rule = Callable[[Change], str | None]


def check_fit(change: Change) -> HeldBack | None:
    """For a fit or an import."""
    rules: dict[HoldReason, Rule] = {"useless_scores": _useless_scores, "hurts": _hurts}
    if change.active.evaluation and not _flaw(change.active):  # or it is no yardstick
        rules |= {
            "too_few_rows": _too_few_rows,
            "scale_changed": _scale_changed,
            "training_rows": _training_rows,
            "rate_changed": _rate_changed,
            "segments_lost": _segments_lost,
            "worse_in_production": _worse_in_production,
        }
    return _first_failure(change, rules)


def check_refit(change: Change, contest: Contest, *, drops_segments: bool) -> HeldBack | None:
    """A refit is there to follow a change, so it is its rows that must be beyond doubt."""
    rules: dict[HoldReason, Rule] = {
        "no_win": lambda _: None if contest.verdict == "helps" else contest.advice,
        "doubtful_rows": _doubtful_rows,
        "useless_scores": _useless_scores,
        "rate_changed": lambda change: _rate_collapsed(change) or _part_collapsed(change),
    }
    if not drops_segments:
        rules["segments_lost"] = _segments_lost
    return _first_failure(change, rules)


def _first_failure(change: Change, rules: dict[HoldReason, Rule]) -> HeldBack | None:
    for reason, rule in rules.items():
        if detail := rule(change):
            return HeldBack(reason=reason, detail=detail, active_version=change.active.version or 0)
    return None


def _flaw(export: Export) -> str | None:
    return next((_FLAWS[n.code] for n in export.warnings if n.code in _FLAWS), None)


def _auc(export: Export) -> float:
    """Of the scores as the fit read them: raw ones may fall."""
    auc = export.evaluation.raw.auc if export.evaluation else None
    if auc is None:
        return 0.5
    return max(auc, 1 - auc) if export.score_type == "raw" else auc


def _useless_scores(change: Change) -> str | None:
    """A weak classifier can fail to show its signal on few rows, and be no worse than before."""
    new, old = change.candidate, change.active
    if _flaw(old):
        return None
    if not (flaw := _flaw(new)):
        return _useless_label(new, old)
    by_chance = 2.58 * np.sqrt(_auc_variance(new) + _auc_variance(old))
    only_weak = new.drift_reference.task.binary or flaw == _FLAWS["no_signal"]
    if only_weak and old.evaluation and _auc(old) - _auc(new) < by_chance:
        return None
    return f"{flaw}: their AUC is {_auc(new):.3f}, and was {_auc(old):.3f} for the active version."


def _useless_label(new: Export, old: Export) -> str | None:
    """One label whose scores have lost most of their signal, beyond chance."""
    pairs = zip(new.classes, new.drift_reference.labels, old.drift_reference.labels, strict=False)
    z = -ndtri(_ALPHA / len(new.classes))
    for name, now, before in pairs:
        events = [max(own.rows * own.rate * (1 - own.rate), 1) for own in (now, before)]
        noise = np.sqrt((1 / events[0] + 1 / events[1]) / 12)
        if now.auc - 0.5 < (before.auc - 0.5) / 3 and before.auc - now.auc > z * noise:
            return (
                f"The scores of the label {quote(name)} have an AUC of {now.auc:.3f}, and had "
                f"{before.auc:.3f} for the active version. Are the columns in the same order?"
            )
    return None


def _hurts(change: Change) -> str | None:
    evaluation = change.candidate.evaluation
    if not (change.has_rival and evaluation and evaluation.verdict == "hurts"):
        return None
    return (
        f"The verdict is hurts: on held-out rows its log loss is "
        f"{evaluation.calibrated.log_loss:.4g}, and that of the raw scores "
        f"{evaluation.raw.log_loss:.4g}."
    )


def _too_few_rows(change: Change) -> str | None:
    new, old = change.candidate, change.active
    if new.evaluation and (new.n >= _ENOUGH_ROWS or 2 * new.n > old.n):
        return None
    lack = f"on only {new.n:,} rows"
    if new.n >= _ENOUGH_ROWS:
        lack = f"on {new.n:,} rows, but with too few groups or events to hold any out"
    return f"It was fitted {lack}, and the active version on {old.n:,}."


def _fitted_shares(export: Export) -> Shares | None:
    reference = export.drift_reference
    if reference.class_shares:
        return Shares(np.array(reference.class_shares), reference.rows)
    rate = export.evaluation.raw.observed_rate if export.evaluation else None
    if rate is None or not reference.task.binary:
        return None
    return _binary(rate, reference.rows)


def _binary(rate: float, n: float) -> Shares:
    return Shares(np.array([1 - rate, rate]), n)


def _observed_shares(rows: Rows, export: Export) -> Shares:
    sample = rows.as_cells()
    return Shares(class_shares(sample), effective_rows(sample))


def _events(export: Export) -> float:
    """How many independent rows of the fit are outside its commonest class."""
    shares = _fitted_shares(export)
    share = 1 - shares.of_classes.max() if shares else 0.5
    return max(float(share * export.drift_reference.rows), 1)


def _auc_variance(export: Export) -> float:
    """Of the Mann-Whitney statistic, for an AUC near 0.5."""
    events = _events(export)
    return (1 / events + 1 / max(export.drift_reference.rows - events, 1)) / 12


def _training_rows(change: Change) -> str | None:
    """A retrain does not get rid of three quarters of the misranked pairs."""
    new, old = change.candidate, change.active
    now, before = 1 - _auc(new), 1 - _auc(old)
    # The square root of the share of misranked pairs has a variance of about 1 / (8 events).
    noise = np.sqrt((1 / _events(new) + 1 / _events(old)) / 8)
    if now >= before / 4 or np.sqrt(before) - np.sqrt(now) < 3 * noise:
        return None
    return (
        f"Its scores have an AUC of {_auc(new):.3f}, and the active version's {_auc(old):.3f}. So "
        "its rows may have trained the classifier, which would make it overconfident."
    )


def _rate_changed(change: Change) -> str | None:
    new, old, labeled = change.candidate, change.active, change.production.labeled
    now, before = _fitted_shares(new), _fitted_shares(old)
    if now is None or before is None:
        return None
    where = "in the active version's fit"
    if old.target_rate and not new.target_rate:
        before, where = _binary(old.target_rate, before.n), "as the active version's target rate"
    if (k := now.differing_class(before, _SIMILAR_ODDS)) is None:
        return _label_rate_changed(new, old, labeled)
    seen = _observed_shares(labeled, old) if labeled and labeled.n >= _ENOUGH_ROWS else None
    if seen and now.differing_class(seen, _SIMILAR_ODDS) is not None:
        before, where = seen, "in production"
    elif seen and seen.differing_class(before, 1) is not None:
        return None  # production has moved there too
    elif _states_its_rate(new, old, before):
        return None
    rates = percents(now.of_classes[k], before.of_classes[k])
    what = _class_in_words(new, k)
    return (
        f"{rates[0]} of its labels are {what}, against {rates[1]} {where}. Did a join lose labels, "
        "or were the rows resampled without giving the base rate?"
    )


def _label_rate_changed(new: Export, old: Export, labeled: Rows | None) -> str | None:
    """One label's join can fail, and hardly move the rate of all labels together."""
    pairs = zip(new.drift_reference.labels, old.drift_reference.labels, strict=False)
    for k, pair in enumerate(pairs):
        now, before = (_binary(own.rate, own.rows) for own in pair)
        if now.differing_class(before, _SIMILAR_ODDS, _ALPHA / len(new.classes)) is None:
            continue
        if labeled and len(known := labeled.labels[labeled.labels[:, k] >= 0, k]) >= _ENOUGH_ROWS:
            seen = _binary(known.mean(), len(known))
            if seen.differing_class(before, 1) and not now.differing_class(seen, _SIMILAR_ODDS):
                continue  # production has moved there too
        rates = percents(pair[0].rate, pair[1].rate)
        return (
            f"{rates[0]} of its rows have the label {quote(new.classes[k])}, against {rates[1]} "
            "in the active version's fit. Did a join lose labels?"
        )
    return None


def _states_its_rate(new: Export, old: Export, before: Shares) -> bool:
    """First weights do so only if they are what makes the difference."""
    if new.base_rate not in (None, old.base_rate) or new.target_rate not in (None, old.target_rate):
        return True
    shares = new.drift_reference.unweighted_shares
    if not new.weighted or old.weighted or shares is None:
        return False
    return Shares(np.array(shares), new.n).differing_class(before, _SIMILAR_ODDS) is None


def _rate_collapsed(change: Change) -> str | None:
    """Outcomes do not move this far while the scores stay put. A broken feed of labels does.

    Nor do they often land on an even split, as resampled rows do.
    """
    old, rows = change.active, change.production.labeled
    if rows is None or (before := _fitted_shares(old)) is None:
        return None
    now, served = _observed_shares(rows, old), rows.as_cells(old.apply(rows))
    claimed = np.average(served.scores, axis=0, weights=served.weights)
    due = Shares(np.append(1 - claimed, claimed) if served.task.binary else claimed, before.n)
    balanced = np.allclose(now.of_classes, 1 / len(now.of_classes), rtol=0.02)
    odds = _RESAMPLED_ODDS if balanced else _BROKEN_ODDS
    k = now.differing_class(due, odds)
    if k is None or now.differing_class(before, odds) is None:
        return None
    rates = percents(now.of_classes[k], due.of_classes[k])
    question = (
        "Were the rows balanced, and sent without their weights?"
        if balanced
        else "Have all the labels come, and are they right?"
    )
    return (
        f"{rates[0]} of its labels are {_class_in_words(old, k)}, where the active version "
        f"expected {rates[1]}. {question}"
    )


def _part_collapsed(change: Change) -> str | None:
    """One segment's or label's feed can break, and leave the rate of all rows plausible."""
    old, rows = change.active, change.production.labeled
    if rows is None or not rows.task.cell_task.binary:
        return None
    cells = rows.as_cells(old.apply(rows))
    columns = dict(cells.segments.columns) if cells.segments else {}
    columns |= {"label": cells.outputs} if cells.outputs else {}
    worth = cells.masses * effective_rows(cells) / cells.total_weight
    for (name, column), outcome in product(columns.items(), (1, 0)):
        chances = cells.scores if outcome else 1 - cells.scores
        due, seen = (
            np.bincount(column.codes + 1, worth * own, len(column.values) + 1)[1:]
            for own in (chances, cells.labels == outcome)
        )
        if len(broken := np.flatnonzero((due >= _SURELY_DUE) & (seen <= COLLAPSED * due))):
            key, k = key_of(name, str(column.values[broken[0]])), broken[0]
            return (
                f"{quote(key)} has {seen[k]:,.0f} {'positive' if outcome else 'negative'} labels, "
                f"where the active version expected {due[k]:,.0f}. Has its feed of labels broken?"
            )
    return None


def _class_in_words(export: Export, k: int) -> str:
    binary = export.drift_reference.task.binary
    return "positive" if binary else f"of the class {quote(export.classes[k])}"


def _doubtful_rows(change: Change) -> str | None:
    doubt = doubt_in(change.candidate.warnings)
    return doubt.detail if doubt else None


def _middle(export: Export) -> Interval:
    """Where the middle 80% of the fit's rows rank."""
    reference = export.drift_reference
    edges = reference.edges[[0, -1]]
    edges = -edges[::-1] if reference.ranked_by == "falling_score" else edges
    low, high = edges.clip(*(export.fitted_range if reference.task.binary else (0, 1)))
    return low, high


def _range(export: Export) -> Interval:
    """Of the fit's scores, without far outliers such as a 999 for "missing"."""
    (least, most), (low, high) = export.fitted_range, _middle(export)
    if export.score_type == "probability" or not export.drift_reference.task.binary or low == high:
        return least, most
    return max(least, low - 3 * (high - low)), min(most, high + 3 * (high - low))


def _overlap(one: Interval, other: Interval) -> float:
    """As a share of the wider interval."""
    wider = max(one[1] - one[0], other[1] - other[0])
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return shared / wider if wider else float(shared == 0)


def _scale_changed(change: Change) -> str | None:
    new, old, counts = change.candidate, change.active, change.production.score_counts
    # Probabilities have one scale, though a classifier of rare events uses little of it.
    least = 0.02 if new.score_type == "probability" else 0.2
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
    reference = old.drift_reference
    if counts.sum() < shift.MIN_SCORES or not reference.task.binary:
        return False
    first, last = np.sort(reference.deciles(np.array(_range(new))))
    inside = slice(first, last + 1)
    return bool(counts[inside].sum() > 0.75 * counts.sum() and reference.shares[inside].sum() < 0.5)


def _values_that_matter(export: Export) -> dict[str, set[str]]:
    """The values of each segment column that has a material effect."""
    found: dict[str, set[str]] = {}
    for effect in export.segment_map.effects if export.segment_map else ():
        if np.abs(effect.table).max() >= _MATERIAL_LOGITS:
            for name, values in effect.values.items():
                found.setdefault(name, set()).update(values)
    return found


def _lacks_values(export: Export, column: str, values: set[str]) -> bool:
    """A column may also have no effect because a retrained classifier allows for it."""
    seen = set().union(*map(identities_in, bands := export.drift_reference.segment_bands))
    found = {identity_of(column, value) for value in values} & seen
    return len(found) < min(len(values), 2) and len(bands) < BANDED_VALUES


def _segments_lost(change: Change) -> str | None:
    new, old = change.candidate, change.active
    names = new.names_for(old.segment_columns)
    dropped = [name for name in old.segment_columns if name not in names]
    added = [name for name in new.segment_columns if name not in names.values()]
    if dropped and added:
        return (
            f"It has the segment column {listed(map(quote, added))} in place of "
            f"{listed(map(quote, dropped))}, so callers who send that would be refused."
        )
    before, now = _values_that_matter(old), _values_that_matter(new)
    for name, values in before.items():
        if name in dropped:
            return f"It lacks the segment column {quote(name)}, which earned its place."
        if names[name] not in now and _lacks_values(new, names[name], values):
            return (
                f"Its rows hold at most one of the active version's values of the segment column "
                f"{quote(name)}, which earned its place. Did a join lose them?"
            )
        known = now.get(names[name], values)
        if set(map(identity, values)).isdisjoint(map(identity, known)):
            return (
                f"It knows none of the active version's values of the segment column {quote(name)}"
                f", such as {quote(min(values))}, so callers who send them would lose their effect."
            )
    return None


def _worse_in_production(change: Change) -> str | None:
    new, old, rows = change.candidate, change.active, change.production.labeled
    if not rows or rows.n < _ENOUGH_ROWS or new.classifier != old.classifier:
        return None
    reference = new.drift_reference
    psi = 0 if new.classifier else shift.shift_in(reference, shift.counts_of(rows, reference)).psi
    if psi >= shift.psi_threshold(reference, rows.n):
        return None  # perhaps another classifier, about which these rows say nothing
    before, after = (Measurement(rows.as_cells(e.apply(rows))) for e in (old, new))
    was, now = (mean(side.log_losses, side.sample.masses) for side in (before, after))
    # An untagged retrain can have the same spread and a somewhat different map.
    margin = max(was / 10, _entropy(class_shares(before.sample)) / 20)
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
