"""Joining a batch to what is stored under its IDs, whichever of score and label came first."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.store.observations import Known, Stage
from calibrant.validation import CENSORED, NO_LABEL, Batch

OUTCOMES = {"stored": 1, "duplicates": 2, "corrected": 4, "conflicts": 8, "unmatched": 16}
STORED, DUPLICATE, CORRECTED, CONFLICT, UNMATCHED = OUTCOMES.values()
OTHER_SCORE = 32


@dataclass
class Join:
    """What a batch changes."""

    new_rows: Integers
    """The rows of the batch to insert."""
    labels: Integers
    """For each new row, after the later rows of this batch and the earlier requests."""
    segments: Sequence[str | None] | None
    outcomes: list[int]
    """For each row of the batch, the flags of what it did."""
    replaced: list[int] = field(default_factory=list)
    """Stored labels that now have their score, and move to a new row."""
    revised: dict[int, Known] = field(default_factory=dict)
    moves: Counter[Stage] = field(default_factory=Counter)
    """How many stored rows each stage gains or loses."""
    brought_labels: bool = False


def join(batch: Batch, known: dict[str, Known]) -> Join:
    scored = len(batch.scores) > 0
    arrival = STORED if scored else UNMATCHED
    labels = batch.labels if len(batch.labels) else np.full(batch.n, NO_LABEL)
    result = Join(np.arange(batch.n), labels, batch.segments, [])
    if batch.ids is None or (not known and len(set(batch.ids)) == batch.n):
        result.outcomes, result.brought_labels = [arrival] * batch.n, bool((labels >= 0).any())
        return result

    new: dict[str, int] = {}
    rows = zip(
        batch.ids,
        batch.scores.tolist() if scored else repeat(None),
        labels.tolist(),
        batch.segments or repeat(None),
        repeat(False) if batch.censored is None else (batch.censored == 0).tolist(),
        strict=False,
    )
    for row, (name, score, label, segment, uncensored) in enumerate(rows):
        entry, outcomes = known.get(name) or known.setdefault(name, Known()), 0
        if entry.score is None and (scored or (entry.seq is None and name not in new)):
            new[name], entry.score = row, score
            result.replaced += [] if entry.seq is None else [entry.seq]
            entry.seq = None
            outcomes = arrival
        elif scored and not _same(score, entry.score):
            result.outcomes.append(
                CONFLICT | OTHER_SCORE
            )  # perhaps another case, with its own label
            continue

        before = entry.label, entry.segment
        if entry.label == CENSORED and not uncensored:
            outcomes |= CONFLICT if label >= 0 else 0
        elif label != entry.label and (label != NO_LABEL or entry.label == CENSORED):
            outcomes = outcomes or STORED if entry.label == NO_LABEL else outcomes | CORRECTED
            entry.label = label
            result.brought_labels |= label >= 0
        if entry.segment is None and segment is not None:
            entry.segment, outcomes = segment, outcomes or STORED
        elif segment not in (None, entry.segment):
            outcomes |= CONFLICT

        if entry.seq is not None and before != (entry.label, entry.segment):
            result.moves[entry.stage] -= 1
            entry.stage = _next_stage(entry) if before[0] != entry.label else entry.stage
            result.moves[entry.stage] += 1
            result.revised[entry.seq] = entry
        result.outcomes.append(outcomes or DUPLICATE)

    result.new_rows = np.fromiter(new.values(), np.int64)
    result.labels = np.array([known[name].label for name in new], np.int64)
    result.segments = [known[name].segment for name in new]
    return result


def _next_stage(entry: Known) -> Stage:
    """After its label has changed. The detector never takes a row back."""
    if entry.stage is Stage.UNMATCHED:
        return entry.stage
    if entry.label < 0:
        return Stage.CENSORED if entry.label == CENSORED else Stage.UNLABELED
    return Stage.TAKEN if entry.stage in (Stage.TAKEN, Stage.GUESSED) else Stage.LABELED


def _same(score: Any, other: Any) -> bool:
    """A float32 score that came once as bytes and once as its shortest text is one score."""
    if isinstance(score, list):
        return score == other or all(map(_same, score, other))
    return math.isclose(score, other, rel_tol=2e-7)
