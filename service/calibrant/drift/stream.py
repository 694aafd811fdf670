"""Production rows in time order, as the detector, the windows and refits take them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers
from calibrant.numerics.sample import Sample
from calibrant.validation import NO_LABEL, Space


@dataclass(frozen=True)
class Stream:
    turns: Integers
    """The order among rows of one time."""
    times: Integers
    scores: Floats
    labels: Integers
    """Class indices, NO_LABEL or CENSORED."""
    versions: Integers

    @classmethod
    def of(cls, scores: Floats, labels: Integers, times: Integers) -> Self:
        """Rows that were never stored, in this order."""
        return cls(np.arange(len(times)), times, scores, labels, np.ones(len(times), np.int64))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Integers | Booleans) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def merged(self, other: Self) -> Self:
        both = {name: np.concatenate([c, vars(other)[name]]) for name, c in vars(self).items()}
        return type(self)(**both)[np.lexsort((both["turns"], both["times"]))]

    def with_outcomes(self, guess: int | None) -> Self:
        """The rows that have a label, or for which ``guess`` stands in."""
        rows = self[self.has_outcome(guess)]
        return replace(rows, labels=np.where(rows.labels == NO_LABEL, guess or 0, rows.labels))

    def has_outcome(self, guess: int | None) -> Booleans:
        return self.labels >= (0 if guess is None else NO_LABEL)

    def sample(self, space: Space) -> Sample:
        return Sample(space.task, self.scores, self.labels, np.ones(len(self)), space.score_type)
