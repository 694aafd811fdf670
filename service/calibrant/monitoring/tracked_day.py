"""One day's sums as tracking takes them: with the corrections that were served taken out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from calibrant.monitoring import views
from calibrant.monitoring.sums import BINNED_OUTPUTS, Sums, Table
from calibrant.monitoring.unlabeled import is_selective, weights_cover_unlabeled_rows
from calibrant.monitoring.views import ratio
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import logit
from calibrant.rows.tasks import Multiclass, Task

_EDGES = np.arange(-9, 9.5, 0.5)
BINS = len(_EDGES) + 1
_MOST_GAP = 2  # in logits; beyond it a residual is no longer near linear


class Shifts(NamedTuple):
    """A correction, as plain numbers."""

    slope: float
    shift: float
    parts: Floats
    """The shift of each class or label, if there are several, and then of each segment."""


class Share(NamedTuple):
    """What one version served on one day."""

    shifts: Shifts
    sums: Sums
    segment_sums: Sums
    """Their places number the segments."""


@dataclass(frozen=True)
class Day:
    number: int
    bins: Floats
    """The independent rows, their positives and their sum of fitted logits, by the logit's bin."""
    part_shifts: Floats
    """The shift that each class, label or segment needed, beside that of the whole."""
    part_information: Floats
    due: Floats
    """The expected negatives and positives: overall, and then in each part."""
    seen: Floats
    """The observed ones, in the same shape."""
    labeled: float
    is_selective: bool
    """Whether the share of rows with a label depends on the probability."""

    @property
    def logits(self) -> Floats:
        return np.asarray(self.bins[2] / np.maximum(self.bins[0], 1e-300))

    @classmethod
    def of(
        cls,
        number: int,
        shares: Sequence[Share],
        task: Task,
        guess: int | None,
        design_effect: float,
        columns: int,
    ) -> Self:
        """Summarize one day's labeled rows for tracking, from what each version served on it.

        Each version's correction is undone, so the day is described on the logits of the original
        fit. With several segment ``columns``, a row is in one segment of each. Its error is then
        divided among them, so that it is not corrected several times.
        """
        many = isinstance(task, Multiclass)
        outputs = 0 if task.binary else task.n_classes
        size = len(shares[0].shifts.parts)
        bins = np.zeros((3, BINS))
        whole = np.zeros(views.COLUMNS)
        parts = np.zeros((size, views.COLUMNS))
        served_shifts = np.zeros(size)
        for share in shares:
            cells = share.sums.only(Table.OUTPUTS if many else Table.PROBABILITIES).uncensored()
            binned = views.totals_by(cells, cells.bins, 1, task, guess)
            whole += binned.sum(axis=0)
            binned = binned[binned[:, views.WEIGHT] > 0]
            weights, due, surplus = binned.T[[views.WEIGHT, views.PREDICTED, views.RESIDUAL]]
            served = logit((due / weights).clip(1e-9, 1 - 1e-9))
            logits = (served - share.shifts.shift) / share.shifts.slope
            for total, terms in zip(bins, (weights, due + surplus, weights * logits), strict=True):
                total += np.bincount(_EDGES.searchsorted(logits), terms, BINS)
            if size:
                by_part = _by_part(share, outputs, task, guess)
                parts += by_part
                served_shifts += by_part[:, views.INFORMATION] * share.shifts.parts

        dispersion = ratio(whole[views.WEIGHTED_SQUARES], whole[views.SQUARES], 1) * design_effect
        # A row's classes say much the same, so they count as half as many.
        worth = 0 if many and outputs > BINNED_OUTPUTS else 1 / (dispersion * (1 + many))
        every = np.concatenate([whole[None], parts])
        gaps = ratio(every[:, views.RESIDUAL], every[:, views.INFORMATION])
        gaps = gaps[1:] - gaps[0]
        gaps[outputs:] /= max(columns, 1)
        information = parts[:, views.INFORMATION].clip(0)
        reach = _MOST_GAP + 3 / np.sqrt(information.clip(1e-9))  # one rare event is no wild gap
        weights, due, surplus = every.T[[views.WEIGHT, views.PREDICTED, views.RESIDUAL]]
        classes = parts[:outputs] if many else whole[None]
        return cls(
            number=number,
            bins=worth * bins,
            part_shifts=ratio(served_shifts, information) + gaps.clip(-reach, reach),
            part_information=information / dispersion,
            due=np.array([weights - due, due]) / dispersion,
            seen=np.array([weights - due - surplus, due + surplus]) / dispersion,
            labeled=float(classes[0, views.ROWS]),
            is_selective=bool(whole[views.OTHER_ROWS])
            and is_selective(classes, design_effect)
            and not weights_cover_unlabeled_rows(whole),
        )


def _by_part(share: Share, outputs: int, task: Task, guess: int | None) -> Floats:
    """Total one version's rows for each class or label, and then for each segment."""
    by_output = share.sums.only(Table.OUTPUTS).uncensored()
    levels = share.segment_sums.only(Table.SCORES)
    return np.concatenate(
        [
            views.totals_by(by_output, by_output.outputs, outputs, task, guess),
            views.totals_by(levels, levels.places, len(share.shifts.parts) - outputs, task, guess),
        ]
    )
