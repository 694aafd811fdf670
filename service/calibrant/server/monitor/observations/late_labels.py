"""Joining a batch to what is stored under its IDs, whichever of score and label came first."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from calibrant.numerics.arrays import Integers
from calibrant.rows.checks.labels import CENSORED, NO_LABEL, of_rows
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed, Rows
from calibrant.rows.features import Features
from calibrant.rows.identity import identity
from calibrant.rows.segments import Segments
from calibrant.rows.space import Space
from calibrant.server.store.observations import Known, Stage, packed_cells, times_or_nulls

OUTCOMES = {"stored": 1, "duplicates": 2, "corrected": 4, "conflicts": 8, "unmatched": 16}
STORED, DUPLICATE, CORRECTED, CONFLICT, UNMATCHED = OUTCOMES.values()
OTHER_SCORE = 32
AnyRows = TypeVar("AnyRows", bound=Rows)
_PLACE = attrgetter("score", "served", "time", "version", "episode")


class Before(NamedTuple):
    """The fields of a stored row that a revision may change, as they were before it."""

    stage: Stage
    label: int
    labels: bytes | None
    size: int
    positives: float | None
    segments: dict[str, str] | None
    weight: float | None
    group: str | None
    labeled_at: int | None
    features: dict[str, float] | None


_BEFORE = attrgetter(*Before._fields)


@dataclass
class Join:
    """What a batch of posted rows changes in the stored observations."""

    new: Rows
    """The rows to insert, merged with what later rows and earlier requests say of the same IDs."""
    outcomes: list[int]
    """For each row of the batch, the flags of what it did."""
    places: Integers | slice = field(default_factory=lambda: slice(None))
    """The indexes of the new rows in the batch."""
    replaced: list[int] = field(default_factory=list)
    """Stored labels that now have their score, and move to a new row."""
    revised: dict[int, Known] = field(default_factory=dict)
    before: dict[int, Before] = field(default_factory=dict)
    """The revised rows as they were, to take them out of the sums."""
    confirmed: dict[int, Known] = field(default_factory=dict)
    """Stored rows whose label came again. Their time moves on, so no older label can replace it."""
    outcome_times: list[int | None] | None = None
    """When the outcome of each new row arrived."""
    moves: Counter[Stage] = field(default_factory=Counter)
    """How many stored predictions each stage gains or loses."""
    unserved: Counter[str] = field(default_factory=Counter)
    """By segment column, how many rows got their value in another request than their score."""
    brought_labels: bool = False
    """Whether any label met its score."""
    has_label_times: bool = False


def join(batch: Rows, known: dict[str, Known], requested_at: Integers, now: int) -> Join:
    """Match a batch to the observations stored under its IDs, and work out what must be written.

    Requests may be stored in another order than they came in. The later label wins.
    """
    scored = len(batch.scores) > 0
    labels = batch.labels_or_blanks
    arrival = STORED if scored else UNMATCHED
    result = Join(batch, [], has_label_times=batch.label_timestamps is not None)
    if batch.ids is None or (not known and len(set(batch.ids)) == len(batch)):
        result.outcomes = [arrival] * len(batch)
        result.brought_labels = scored and bool((labels >= 0).any())
        if batch.ids and (len(batch.labels) or batch.censored is not None):
            result.outcome_times = _outcome_times(batch, requested_at)
        return result

    new: dict[str, int] = {}
    uncensored = repeat(False) if batch.censored is None else (batch.censored == 0).tolist()
    rows = zip(batch.ids, _rows(batch, requested_at), uncensored, strict=False)
    for row, (name, given, withdraws) in enumerate(rows):
        entry = known.get(name) or known.setdefault(name, Known())
        if entry.score is None and (scored or (entry.seq is None and name not in new)):
            new[name] = row
            result.replaced += [] if entry.seq is None else [entry.seq]
            if scored and entry.segments:
                result.unserved.update(entry.segments.keys() - (given.segments or ()))
            entry.seq = None
            entry.score = given.score
            outcome = arrival | _update(entry, given, withdraws, now, result) & ~STORED
        elif scored and not _same(given.score, entry.score):
            outcome = CONFLICT | OTHER_SCORE  # perhaps another case, with its own label
        else:
            changes = _update(entry, given, withdraws, now, result)
            outcome = changes & ~STORED if changes & CORRECTED else changes or DUPLICATE
        result.outcomes.append(outcome)
    entries = [known[name] for name in new]
    result.places = np.fromiter(new.values(), np.int64)
    result.new = as_known(batch[result.places], entries)
    result.brought_labels |= scored and any(entry.label >= 0 for entry in entries)
    result.outcome_times = [entry.outcome_at for entry in entries]
    return result


def _update(entry: Known, given: Known, withdraws: bool, now: int, result: Join) -> int:
    """Merge a posted row into the observation with its ID, and return flags for what changed."""
    before = None if entry.seq is None else Before._make(_BEFORE(entry))
    if _is_overtaken(entry, given, now):
        changes = _take_overtaken_outcome(entry, given)
    else:
        changes = _take_outcome(entry, given, withdraws)
        if given.outcome_at and not changes & CONFLICT:
            changes |= _take_time(entry, given, is_news=bool(changes))
            if entry.seq is not None:
                result.confirmed[entry.seq] = entry
    is_matched = given.label >= 0 and entry.score is not None
    result.brought_labels |= bool(changes & (STORED | CORRECTED)) and is_matched
    result.has_label_times |= entry.labeled_at is not None
    if given.segments:
        if entry.served is not None:
            result.unserved.update(given.segments.keys() - (entry.segments or ()))
        changes |= _take_segments(entry, given.segments)
    if given.features and not entry.features:
        entry.features = given.features
        changes |= STORED
    if given.weight is not None or given.group is not None:
        changes |= _take_sampling(entry, given)
    if before and entry.seq is not None and changes & (STORED | CORRECTED):
        result.before.setdefault(entry.seq, before)
        result.moves[before.stage] -= before.size
        entry.stage = _next_stage(entry)
        result.moves[entry.stage] += entry.size
        result.revised[entry.seq] = entry
    return changes


def _is_overtaken(entry: Known, given: Known, now: int) -> bool:
    """Whether the stored outcome is the later one: by the labels' times, and then by arrival.

    Rows of one request arrive together, so only their times can let them correct each other.
    """
    # An arrival in the future was taken from a clock that has since been set back.
    if not given.outcome_at or not entry.outcome_at or entry.outcome_at > now:
        return False
    if given.labeled_at is None:
        return given.outcome_at <= entry.outcome_at
    stored = entry.labeled_at or entry.outcome_at, entry.outcome_at
    return (given.labeled_at, given.outcome_at) <= stored


def _take_time(entry: Known, given: Known, *, is_news: bool) -> int:
    """Update the times when an observation's label arrived, and when it became known.

    It returns STORED if the second time has changed. A label's arrival shows its delay only if the
    score was stored at the time of its prediction.
    """
    entry.outcome_at = given.outcome_at
    before = entry.labeled_at
    if given.labeled_at is not None:
        entry.labeled_at = given.labeled_at
    elif is_news:
        is_live = entry.served is not None and not entry.backfilled
        entry.labeled_at = given.outcome_at if is_live and entry.label >= 0 else None
    return STORED * (entry.labeled_at != before)


def _outcome_times(rows: Rows, requested_at: Integers) -> list[int | None]:
    """Return when each row's label arrived, or None for a row that says nothing of its outcome."""
    speaks = of_rows(rows.labels_or_blanks) != NO_LABEL
    if rows.censored is not None:
        speaks |= rows.censored == 0
    times: list[int | None] = np.where(speaks, requested_at, np.array(None)).tolist()
    return times


def _rows(rows: Rows, requested_at: Integers) -> Iterator[Known]:
    """Convert a batch to one ``Known`` record for each row."""
    labels = rows.labels_or_blanks
    nothing = repeat(None)
    return map(
        Known,
        nothing,
        repeat(Stage.UNMATCHED),
        rows.scores.tolist() or nothing,
        of_rows(labels).tolist(),
        packed_cells(labels) or nothing,
        nothing if rows.counts is None else rows.counts.tolist(),
        nothing if rows.positives is None else rows.positives.tolist(),
        rows.segments.rows() if rows.segments else nothing,
        _outcome_times(rows, requested_at),
        nothing if rows.weights is None else rows.weights.tolist(),
        rows.groups or nothing,
        nothing if rows.label_timestamps is None else times_or_nulls(rows.label_timestamps),
        rows.features.rows() if rows.features else nothing,
    )


def _take_outcome(entry: Known, given: Known, uncensored: bool) -> int:
    """Apply a posted label to a stored observation, and return a flag for what came of it.

    The flag is STORED for a first label, CORRECTED for a different one, CONFLICT if the label is
    refused, or 0.
    """
    if entry.label == CENSORED and not uncensored:
        return CONFLICT if given.label >= 0 else 0
    before = entry.label, entry.labels, entry.count, entry.positives
    if given.count is not None and (given.label >= 0 or entry.positives is None):
        entry.count = given.count
    if given.label == NO_LABEL and entry.label != CENSORED:
        entry.labels = entry.labels or given.labels
        return STORED * (entry.count != before[2])
    corrects = entry.label != NO_LABEL
    entry.label = given.label
    entry.labels = given.labels
    is_share = given.positives is not None and given.count is None
    entry.positives = given.positives and given.positives * (entry.size if is_share else 1)
    if before[1] and given.labels and min(given.label, before[0]) >= 0:  # labels come one by one
        old, cells = (np.frombuffer(row, np.int8) for row in (before[1], given.labels))
        merged = np.where(cells < 0, old, cells)
        entry.label = int(merged.max())
        entry.labels = merged.tobytes()
        corrects = bool(((old >= 0) & (old != merged)).any())
    if before == (entry.label, entry.labels, entry.count, entry.positives):
        return 0
    return CORRECTED if corrects else STORED


def _take_overtaken_outcome(entry: Known, given: Known) -> int:
    """Fill a stored observation's blank labels from an outcome that arrived no later than its own.

    Nothing is overwritten. It returns flags: STORED if a blank was filled, and CONFLICT if the two
    disagree.
    """
    if entry.label == NO_LABEL and given.label >= 0:
        return _take_outcome(entry, given, uncensored=False)
    if entry.labels and given.labels and min(entry.label, given.label) >= 0:
        later, cells = (np.frombuffer(row, np.int8) for row in (entry.labels, given.labels))
        merged = np.where(later < 0, cells, later)
        entry.label = int(merged.max())
        entry.labels = merged.tobytes()
        differs = bool(((cells >= 0) & (cells != merged)).any())
        return STORED * bool((merged != later).any()) | CONFLICT * differs
    same = (entry.label, entry.positives) == (given.label, given.positives)
    return 0 if same or given.label == NO_LABEL else CONFLICT


def _take_segments(entry: Known, given: dict[str, str]) -> int:
    """Add newly posted segment values to a stored observation, and say what came of it.

    A column keeps the value that it got first. Another value for it is a conflict.
    """
    before = entry.segments or {}
    entry.segments = given | before
    differs = any(
        identity(value) != identity(entry.segments[name]) for name, value in given.items()
    )
    return STORED * (entry.segments != before) | CONFLICT * differs


def _take_sampling(entry: Known, given: Known) -> int:
    """Apply a posted weight and group to a stored observation, and return flags for the changes.

    A weight is often known only with the label, so a later weight replaces the stored one. A
    different group is a conflict.
    """
    before = entry.weight, entry.group
    entry.weight = entry.weight if given.weight is None else given.weight
    entry.group = entry.group or given.group
    differs = given.group not in (None, entry.group)
    return STORED * (before != (entry.weight, entry.group)) | CONFLICT * differs


def rows_of(space: Space, entries: Sequence[Known]) -> Observed:
    """Convert stored observations to ``Observed`` rows, leaving out those not in the sums."""
    entries = [entry for entry in entries if entry.episode is not None]
    if not entries:
        return Observed.none(space)
    scores, served, times, versions, episodes = map(
        np.array, zip(*map(_PLACE, entries), strict=True)
    )
    rows = Observed(
        space, scores, timestamps=times, versions=versions, served=served, episodes=episodes
    )
    return as_known(rows, entries)


def revisions(space: Space, joined: Join) -> tuple[Observed | None, Observed | None]:
    """Return the revised rows that are in the sums, before and after their revision."""
    seqs = [seq for seq, entry in joined.revised.items() if entry.episode is not None]
    if not seqs:
        return None, None
    now = rows_of(space, [joined.revised[seq] for seq in seqs])
    bare = replace(now, counts=None, positives=None, weights=None, groups=None)
    return as_known(bare, [joined.before[seq] for seq in seqs]), now


def as_known(new: AnyRows, entries: Sequence[Known | Before]) -> AnyRows:
    """Overwrite the rows' labels, segments and other revisable columns from ``entries``."""
    new.labels = np.array([entry.label for entry in entries], np.int64)
    if shape := new.task.label_shape:
        blank = np.full(shape, NO_LABEL, np.int8).tobytes()
        cells = np.frombuffer(b"".join(entry.labels or blank for entry in entries), np.int8)
        new.labels = cells.reshape(-1, *shape).astype(np.int64)
    segments = Segments.of_rows([entry.segments for entry in entries])
    new.segments = segments if segments.columns else None
    new.features = Features.of_rows([entry.features for entry in entries])
    counted = (entry.size != 1 or entry.positives is not None for entry in entries)
    if new.counts is not None or any(counted):
        new.counts = np.array([entry.size for entry in entries])
        new.positives = np.array([-1 if e.positives is None else e.positives for e in entries])
    if any(entry.weight is not None for entry in entries):
        new.weights = np.array([1.0 if e.weight is None else e.weight for e in entries])
    if any(entry.group for entry in entries):
        new.groups = [entry.group or "" for entry in entries]
    times = [NO_TIME if entry.labeled_at is None else entry.labeled_at for entry in entries]
    new.label_timestamps = np.array(times) if max(times, default=NO_TIME) != NO_TIME else None
    return new


def _next_stage(entry: Known) -> Stage:
    """Return the stage that an observation belongs in after its label has changed."""
    if entry.stage is Stage.UNMATCHED:
        return entry.stage
    if entry.label < 0:
        return Stage.CENSORED if entry.label == CENSORED else Stage.UNLABELED
    return Stage.LABELED


def _same(score: Any, other: Any) -> bool:
    """Say whether two scores are equal to float32 precision.

    One float32 score may come once as bytes, and once as its shortest text.
    """
    if isinstance(score, list):
        return score == other or all(map(_same, score, other))
    return math.isclose(score, other, rel_tol=2e-7)
