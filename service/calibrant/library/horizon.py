"""Rows with follow-up times, as weighted rows whose outcome at a horizon is known."""

from dataclasses import replace

import numpy as np

from calibrant.errors import InvalidInputError, Option, listed, quote, say
from calibrant.rows.container import Rows
from calibrant.rows.segments import key_of
from calibrant.stats.censoring import weights_by_stratum

_LEAST_FOLLOWED = 20
"""So many rows must be followed to the horizon, since they represent all the censored ones."""


def at_horizon(rows: Rows, horizon: float | None) -> Rows:
    """Label each row by whether its event came by the horizon, and weight for censoring.

    A row that was censored before the horizon weighs 0, and the others make up for it.
    """
    if (rows.durations is None) != (horizon is None):
        raise InvalidInputError(
            say("durations and ", Option("horizon"), " go together, and have the same unit."),
            "missing_field",
        )
    if rows.durations is None or horizon is None:
        return rows
    rows.task.require("durations")
    rows = rows.with_positives_split()
    durations = rows.durations
    assert durations is not None
    happened = (rows.labels == 1) & (durations <= horizon)
    censored = (rows.labels == 0) & (durations < horizon) & (rows.sizes > 0)
    decided = replace(rows, labels=happened.astype(np.int64), durations=None)
    if not censored.any():
        return decided
    longest_first = np.argsort(-durations)
    place = rows.sizes[longest_first].cumsum().searchsorted(_LEAST_FOLLOWED)
    longest = durations[longest_first[place]] if place < len(rows) else 0
    if longest < horizon:
        most = f" The longest that would do is {quote(longest)}." if longest else ""
        finding = (
            f" is {quote(horizon)}, but fewer than {_LEAST_FOLLOWED} rows were followed so long."
        )
        raise InvalidInputError(say(Option("horizon"), finding, most), "horizon_too_long")
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    strata = rows.segments.unified().strata() if rows.segments else []
    for members in strata:
        lost = rows.sizes[members] @ censored[members]
        if lost >= _LEAST_FOLLOWED and (happened | censored)[members].all():
            raise _unfollowed_segment(rows[members], horizon)
    factors = weights_by_stratum(strata, durations, happened, censored, weights * rows.sizes)
    return replace(decided, weights=weights * factors)


def _unfollowed_segment(rows: Rows, horizon: float) -> InvalidInputError:
    assert rows.segments
    assert rows.durations is not None
    names = listed(quote(key_of(*pair)) for pair in (next(rows.segments.rows()) or {}).items())
    finding = (
        f" is {quote(horizon)}, but no row of the segment {names or 'without a value'} was "
        f"followed so long. The longest that would do for it is {quote(rows.durations.max())}."
    )
    return InvalidInputError(say(Option("horizon"), finding), "horizon_too_long")
