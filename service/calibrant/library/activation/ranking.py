"""Rules on how well the scores rank: far worse than before, or too well to be true."""

import numpy as np
from scipy.special import ndtri

from calibrant.errors import quote
from calibrant.library.activation.change import Change
from calibrant.library.activation.rates import fitted_shares
from calibrant.maps.export import Export
from calibrant.stats.proportions import ALPHA

_FLAWS = {
    "scores_fall_with_label": "The scores seem to be in another order than the classes",
    "no_signal": "The scores carry no signal",
}


def flaw(export: Export) -> str | None:
    return next((_FLAWS[n.code] for n in export.warnings if n.code in _FLAWS), None)


def _auc(export: Export) -> float:
    """Of the scores as the fit read them: raw ones may fall."""
    auc = export.evaluation.raw.auc if export.evaluation else None
    if auc is None:
        return 0.5
    return max(auc, 1 - auc) if export.score_type == "raw" else auc


def useless_scores(change: Change) -> str | None:
    """A weak classifier can fail to show its signal on few rows, and be no worse than before."""
    new, old = change.candidate, change.active
    if flaw(old):
        return None
    if not (found := flaw(new)):
        return _useless_label(new, old)
    by_chance = 2.58 * np.sqrt(_auc_variance(new) + _auc_variance(old))
    only_weak = new.drift_reference.task.binary or found == _FLAWS["no_signal"]
    if only_weak and old.evaluation and _auc(old) - _auc(new) < by_chance:
        return None
    return f"{found}: their AUC is {_auc(new):.3f}, and was {_auc(old):.3f} for the active version."


def _useless_label(new: Export, old: Export) -> str | None:
    """One label whose scores have lost most of their signal, beyond chance."""
    pairs = zip(new.classes, new.drift_reference.labels, old.drift_reference.labels, strict=False)
    z = -ndtri(ALPHA / len(new.classes))
    for name, now, before in pairs:
        events = [max(own.rows * own.rate * (1 - own.rate), 1) for own in (now, before)]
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
    """Of the Mann-Whitney statistic, for an AUC near 0.5."""
    events = _events(export)
    return (1 / events + 1 / max(export.drift_reference.rows - events, 1)) / 12


def training_rows(change: Change) -> str | None:
    """A retrain does not get rid of three quarters of the misranked pairs."""
    new, old = change.candidate, change.active
    if old.evaluation is None:
        return None
    now, before = 1 - _auc(new), 1 - _auc(old)
    # The square root of the share of misranked pairs has a variance of about 1 / (8 events).
    noise = np.sqrt((1 / _events(new) + 1 / _events(old)) / 8)
    if now >= before / 4 or np.sqrt(before) - np.sqrt(now) < 3 * noise:
        return None
    return (
        f"Its scores have an AUC of {_auc(new):.3f}, and the active version's {_auc(old):.3f}. So "
        "its rows may have trained the classifier, which would make it overconfident."
    )
