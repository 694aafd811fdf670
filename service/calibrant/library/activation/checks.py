"""Which rules apply to a fit and to a refit, and in which order."""

from collections.abc import Callable

from calibrant.library.activation.rates import part_collapsed, rate_changed, rate_collapsed
from calibrant.library.activation.rules import (
    Replacement,
    doubtful_rows,
    features_lost,
    flaw,
    hurts,
    leaking_feature,
    scale_changed,
    segments_lost,
    too_few_rows,
    training_rows,
    useless_scores,
    was_evaluated,
    worse_in_production,
)
from calibrant.schemas.models import Contest, HeldBack, HoldReason

Check = Callable[[Replacement], str | None]


def check_fit(change: Replacement) -> HeldBack | None:
    """Return why a fitted or imported version must not replace the active one, or None."""
    rules: dict[HoldReason, Check] = {
        "useless_scores": useless_scores,
        "hurts": hurts,
        "leaking_feature": leaking_feature,
    }
    if was_evaluated(change.active) and not flaw(change.active):  # a sound baseline
        rules |= {
            "too_few_rows": too_few_rows,
            "scale_changed": scale_changed,
            "training_rows": training_rows,
            "rate_changed": rate_changed,
            "segments_lost": segments_lost,
            "features_lost": features_lost,
            "worse_in_production": worse_in_production,
        }
    return _first_failure(change, rules)


def check_refit(change: Replacement, contest: Contest, *, drops_segments: bool) -> HeldBack | None:
    """Return why an automatic refit must not replace the active version, or None.

    A refit is meant to follow a change, so the rules question its rows, and not the change.
    """
    rules: dict[HoldReason, Check] = {
        "no_win": lambda _: None if contest.verdict == "helps" else contest.advice,
        "doubtful_rows": doubtful_rows,
        "useless_scores": useless_scores,
        "leaking_feature": leaking_feature,
        "features_lost": features_lost,
        "rate_changed": lambda change: rate_collapsed(change) or part_collapsed(change),
    }
    if not drops_segments:
        rules["segments_lost"] = segments_lost
    return _first_failure(change, rules)


def _first_failure(change: Replacement, rules: dict[HoldReason, Check]) -> HeldBack | None:
    for reason, rule in rules.items():
        if detail := rule(change):
            return HeldBack(reason=reason, detail=detail, active_version=change.active.version or 0)
    return None
