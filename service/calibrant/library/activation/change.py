"""What the check knows: the two versions, and what production has shown."""

from dataclasses import dataclass, field

import numpy as np

from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows

ENOUGH_ROWS = 200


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


def was_evaluated(export: Export) -> bool:
    """Whether its fit had rows to hold out. A tracked export of format 3 dropped its evaluation."""
    return bool(export.evaluation or export.correction)
