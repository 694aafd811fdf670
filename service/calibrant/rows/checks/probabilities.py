"""How far probabilities may be off by rounding."""

import numpy as np

from calibrant.errors import Hint, InvalidRowError, Option, say
from calibrant.numerics.arrays import Floats

SUM_TOLERANCE = 0.05 + 1e-9
EXACT_SUM = 1e-12
ROUNDING = 1e-4
"""A probability may lie this far outside [0, 1], and is then read as 0 or 1."""


def renormalized(scores: Floats) -> Floats:
    """Rescale each row of probabilities to sum to 1, and refuse a row that is far off."""
    totals = scores.sum(axis=1)
    gaps = np.abs(totals - 1)
    if gaps.max() > SUM_TOLERANCE:
        row = int((gaps > SUM_TOLERANCE).argmax())
        rule = say(
            "a row of probabilities must sum to within 0.05 of 1, and this one sums to "
            f"{totals[row]:.4g}. For logits, ",
            Hint("fit with ", page="set "),
            Option("score_type", "logit"),
            "; for independent labels, ",
            Hint(say("with ", Option("multilabel")), page="choose them under More options"),
            ".",
        )
        raise InvalidRowError("scores", (row,), scores[row], rule)
    # Rows that are right but for rounding stay as they are: a 0.3 must not slip into the next bin.
    totals[gaps < EXACT_SUM] = 1
    rescaled: Floats = scores / totals[:, None]
    return rescaled
