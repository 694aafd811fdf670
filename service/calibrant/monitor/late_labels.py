"""Joining a batch to what is stored under its IDs, whichever of score and label came first."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.store.observations import Known, Stage
from calibrant.validation import NO_LABEL, Batch

_WITH_LABEL = {Stage.UNLABELED: Stage.LABELED, Stage.GUESSED: Stage.TAKEN}


@dataclass
class Join:
    """What a batch changes."""

    new_rows: Integers
    """The rows to insert."""
    labels: Integers
    """For every row of the batch; a new row's is final, after later rows and earlier requests."""
    counts: Counter[str]
    replaced: list[int] = field(default_factory=list)
    """Stored labels that now have their score, and move to the new row."""
    relabeled: dict[int, Known] = field(default_factory=dict)
    newly_labeled: int = 0
    """Stored predictions that got their first label."""
    brought_labels: bool = False


def join(batch: Batch, known: dict[str, Known]) -> Join:
    scored = len(batch.scores) > 0
    arrival = "stored" if scored else "unmatched"
    given = batch.labels if len(batch.labels) else np.full(batch.n, NO_LABEL)
    if batch.ids is None or (not known and len(set(batch.ids)) == batch.n):
        labeled = bool((given != NO_LABEL).any())
        return Join(np.arange(batch.n), given, Counter({arrival: batch.n}), brought_labels=labeled)

    result = Join(np.empty(0, np.int64), given.copy(), Counter())
    first_rows: dict[str, int] = {}
    for row, (name, label) in enumerate(zip(batch.ids, given.tolist(), strict=True)):
        stored, first = known.get(name), first_rows.get(name)
        is_new = first is None and (stored is None or (scored and stored.stage is Stage.UNMATCHED))
        if is_new:
            first = first_rows[name] = row
            result.labels[row] = stored.label if stored else NO_LABEL
            result.replaced += [stored.seq] if stored else []

        if first is not None:
            score = batch.scores[first].tolist() if scored else None
            before = int(result.labels[first])
        elif stored is not None:
            score, before = stored.score, stored.label
        changes_label = label not in (NO_LABEL, before)
        if changes_label and first is not None:
            result.labels[first] = label
        elif changes_label and stored is not None:
            changed = stored._replace(
                label=label, stage=_WITH_LABEL.get(stored.stage, stored.stage)
            )
            known[name] = result.relabeled[stored.seq] = changed
            result.newly_labeled += before == NO_LABEL

        outcomes = {
            arrival if is_new else "stored": is_new or (changes_label and before == NO_LABEL),
            "corrected": changes_label and before != NO_LABEL,
            "conflicts": scored and not _same(batch.scores[row].tolist(), score),
        }
        for outcome in [outcome for outcome, so in outcomes.items() if so] or ["duplicates"]:
            result.counts[outcome] += 1
        result.brought_labels |= changes_label
    result.new_rows = np.fromiter(first_rows.values(), np.int64)
    return result


def _same(score: Any, other: Any) -> bool:
    """A float32 score that came once as bytes and once as its shortest text is one score."""
    if isinstance(score, list):
        return score == other or all(map(_same, score, other))
    return math.isclose(score, other, rel_tol=2e-7)
