"""One day's sums, as the filters take them: with the corrections that were served taken out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.tasks import Multiclass, Task
from calibrant.stats.drift import views
from calibrant.stats.drift.sums import BINNED_OUTPUTS, Sums, Table
from calibrant.stats.drift.unlabeled import is_selective
from calibrant.stats.drift.views import ratio

COLLAPSED = 1 / 20
"""Outcomes do not fall to this share of those due overnight. A broken feed of labels does."""

_MOST_GAP = 2  # in logits; beyond it a residual is no longer near linear


@dataclass(frozen=True)
class Answer:
    """A correction, as plain numbers."""

    slope: float
    shift: float
    parts: Floats
    """The shift of each class or label, if there are several, and then of each segment."""


@dataclass(frozen=True)
class Served:
    """What one version served on one day."""

    answer: Answer
    sums: Sums
    segments: Floats
    """The totals of each."""


@dataclass(frozen=True)
class Period:
    day: int
    logits: Floats
    rows: Floats
    positives: Floats
    part_shifts: Floats
    part_information: Floats
    labeled: float
    only_class: int | None
    """Where all its labels are the same, or all but a few of those due, that label."""
    others_due: float
    """How many other labels there should then have been."""
    is_selective: bool
    parts_due: Floats
    """By part, the negatives and the positives that were due, as independent rows."""
    parts_seen: Floats


def period_of(
    day: int,
    served: Sequence[Served],
    task: Task,
    guess: int | None,
    design_effect: float,
    columns: int,
) -> Period:
    """Each of several segment ``columns`` sees the whole of a gap, so it takes only its share."""

    def totals(sums: Sums, slots: Integers, size: int) -> Floats:
        return views.totals_by(sums, slots, size, task, guess)

    many = isinstance(task, Multiclass)
    logits = []
    bins = []
    wholes = []
    parts = []
    for own in served:
        cells = own.sums.only(Table.OUTPUTS if many else Table.PROBABILITIES)
        outputs = own.sums.only(Table.OUTPUTS)
        binned = totals(cells, cells.bins // (1 if many else 2), 1)
        wholes.append(binned.sum(axis=0))
        bins.append(binned := binned[binned[:, views.WEIGHT] > 0])
        means = (binned[:, views.PREDICTED] / binned[:, views.WEIGHT]).clip(1e-9, 1 - 1e-9)
        logits.append((logit(means) - own.answer.shift) / own.answer.slope)
        by_output = totals(outputs, outputs.outputs, 0 if task.binary else task.n_classes)
        parts.append(np.concatenate([by_output, own.segments]))
    binned = np.concatenate(bins)
    whole = np.sum(wholes, axis=0)
    by_part = np.array(parts)

    # A row's classes say much the same, so they count as half as many.
    dispersion = (
        float(ratio(whole[views.WEIGHTED_SQUARES], whole[views.SQUARES], 1)) * design_effect
    )
    worth = 0 if many and task.n_classes > BINNED_OUTPUTS else 1 / (dispersion * (1 + many))
    information = by_part[..., views.INFORMATION]
    residuals = by_part[..., views.RESIDUAL].sum(axis=0)
    was = (information * [own.answer.parts for own in served]).sum(axis=0)
    information = information.sum(axis=0)
    gaps = ratio(residuals, information) - ratio(whole[views.RESIDUAL], whole[views.INFORMATION])
    gaps[0 if task.binary else task.n_classes :] /= max(columns, 1)
    reach = _MOST_GAP + 3 / np.sqrt(information.clip(1e-9))  # one rare event is no wild gap

    classes = by_part.sum(axis=0)[: task.n_classes] if many else whole[None]
    due = classes[:, views.PREDICTED]
    weight = classes[:, views.WEIGHT]
    happened = due + classes[:, views.RESIDUAL]
    if not many:
        due, happened = (np.append(weight - column, column) for column in (due, happened))
    most = int(happened.argmax())
    others, others_due = (float(c.sum() - c[most]) for c in (happened, due))
    weights, expected, surplus = by_part.sum(axis=0).T[
        [views.WEIGHT, views.PREDICTED, views.RESIDUAL]
    ]
    return Period(
        day,
        np.concatenate(logits),
        worth * binned[:, views.WEIGHT],
        worth * (binned[:, views.PREDICTED] + binned[:, views.RESIDUAL]).clip(0),
        ratio(was, information) + gaps.clip(-reach, reach),
        information.clip(0) / dispersion,
        float(classes[0, views.ROWS]),
        most if others < 1e-4 + others_due * COLLAPSED else None,
        others_due / dispersion,
        is_selective(classes, design_effect),
        np.array([weights - expected, expected]) / dispersion,
        np.array([weights - expected - surplus, expected + surplus]) / dispersion,
    )
