"""Whether production labels can be believed, and which rows a figure or a refit may rest on.

The status, the recent rows, refits, tracking and thresholds all go by this one diagnosis.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant import clock
from calibrant.maps.export import Export
from calibrant.maps.reference import Reference
from calibrant.monitoring.alarms import Assessment
from calibrant.monitoring.label_delays import Delays, with_censoring_weights
from calibrant.monitoring.sampling import Sampling
from calibrant.monitoring.sums import EDGES, Sums, Table
from calibrant.monitoring.timeline import newest
from calibrant.monitoring.unlabeled import weights_cover_unlabeled_rows
from calibrant.monitoring.views import totals_by
from calibrant.numerics.arrays import Booleans, Floats, Integers, run_starts
from calibrant.numerics.links import logit
from calibrant.rows.checks.labels import CENSORED, NO_LABEL
from calibrant.rows.container import Observed
from calibrant.schemas.base import Notice
from calibrant.stats.evidence import class_shares
from calibrant.stats.metrics.repeats import plain_repeats
from calibrant.text.rates import duration
from calibrant.text.wording import advised

_COST_OF_A_LABEL = math.log(100)  # the test is for a hundredth of the labels that were due
# Log likelihood ratios. Few ranges reach the highest score, and many lie below it.
_LIKELY_AT_THE_TOP = 4.0
_SURE_AT_THE_TOP = 15.0
_SURE_BELOW = 35.0
_IN_TIME = 0.9
"""The share of the positives that a label delay must cover."""


@dataclass(frozen=True)
class Silence:
    """A range of ranks in which far fewer events were reported than were due."""

    low: float
    high: float
    due: float
    reported: int
    sure: bool


def silent_range(rows: Observed, ranks: Floats, due: Floats, reported: Booleans) -> Silence | None:
    """Find a range of scores with far fewer reported events than ``due`` expects.

    Rows come oldest first. A policy of declining may be new, so the newest rows are also tested
    alone.
    """
    # Rows of one time stay together, since they may have come sorted.
    since = [newest(rows, rows.n // share).timestamps[:1] for share in (1, 4, 16)]
    silences = [
        silence
        for n in set((len(rows) - rows.timestamps.searchsorted(np.concatenate(since))).tolist())
        if (silence := _silence(ranks[-n:], due[-n:], reported[-n:], rows.sizes[-n:]))
    ]
    return max(silences, key=lambda silence: (silence.sure, silence.due), default=None)


def _silence(ranks: Floats, due: Floats, reported: Booleans, sizes: Integers) -> Silence | None:
    """Scan the rows in order of score for the range that most lacks its expected events."""
    order = np.argsort(ranks)
    ties = run_starts(ranks[order])
    rows = np.append(ties, len(ranks))
    dues, reports, seen = (
        np.append(0, np.cumsum((c * sizes)[order]))[rows] for c in (due, reported, 1)
    )

    def ratio(expected: float, reported: float) -> float:
        """A drift that thins out all events alike is no silence."""
        return min((reported + 1) / (expected + 1), 1)

    walk = ratio(dues[-1], reports[-1]) * dues - _COST_OF_A_LABEL * reports
    for end in (int((walk - np.minimum.accumulate(walk)).argmax()), len(ties)):
        start = int(walk[: end + 1].argmin())
        inside = dues[end] - dues[start]
        heard = reports[end] - reports[start]
        evidence = ratio(dues[-1] - inside, reports[-1] - heard) * inside - _COST_OF_A_LABEL * heard
        at_the_top = end == len(ties)
        if evidence < (_LIKELY_AT_THE_TOP if at_the_top else _SURE_BELOW):
            continue
        # However wrong the map is, events do not become rarer as the score rises.
        width = seen[end] - seen[start]
        lower = int(seen.searchsorted(seen[start] - width))
        below = (reports[start] - reports[lower]) / max(seen[start] - seen[lower], 1)
        if not heard or heard / width < below / 2:
            high = math.inf if at_the_top else ranks[order[rows[end] - 1]]
            sure = evidence >= _SURE_AT_THE_TOP
            return Silence(ranks[order[rows[start]]], high, inside, int(heard), sure)
    return None


def favors_positives(labeled_due: float, unlabeled_due: float, positives: int) -> bool:
    """Whether the labeled rows hold too many positives, yet about those due on all the rows.

    Then positives get their labels and negatives do not, or not yet.
    """
    all_due = labeled_due + unlabeled_due
    too_many = positives > 1.3 * labeled_due + 3 * math.sqrt(labeled_due)
    return too_many and 0.5 * all_due < positives < 1.3 * all_due


def favors_negatives(
    labeled_due: float, unlabeled_due: float, positives: int, unlabeled: int
) -> bool:
    """Whether the labeled rows hold too few positives, and the others are about those missing."""
    missing = labeled_due + unlabeled_due - positives
    too_few = positives < labeled_due / 1.3 - 3 * math.sqrt(labeled_due)
    return too_few and 0.7 * missing < unlabeled < 1.3 * missing


@dataclass(frozen=True)
class Usable:
    """The labeled rows that can be relied on, and what was wrong with the others."""

    rows: Observed
    warnings: list[Notice]


def doubt_about_a_gap(
    assessment: Assessment, labeled: Observed, active: Export, known: list[Notice]
) -> Notice | None:
    """Why a gap that the detector sees may be no drift, beside the ``known`` reasons."""
    if assessment.alarm and _look_unweighted(labeled, active.drift_reference):
        finding = (
            "The labels' rates are near those of the fit's rows before their weights, so these "
            "rows were probably sampled in the same way."
        )
        return advised("weights_missing", finding)
    if assessment.unlabeled_share and not known:
        finding = (
            f"The labeled rows show a gap, but {assessment.unlabeled_share:.0%} of the rows have "
            "no label or are censored, and those could explain it."
        )
        return advised("labels_selective", finding)
    return None


def delay_too_short(
    delays: Delays | None, delay: int, guess: int | None, known: list[Notice]
) -> Notice | None:
    """Warn if many positives come after the label delay, and say what to set it to.

    That misleads where a missing label is read as a negative, or where only positives are reported.
    """
    only_positives = any(notice.code == "labels_selective" for notice in known)
    if not delays or not (guess == 0 or only_positives) or delays.known_by(delay) >= _IN_TIME:
        return None
    needed = delays.age_of(0.99)
    unit = clock.DAY if needed > clock.DAY else clock.HOUR
    needed = -(-needed // unit) * unit
    late = f"Only {delays.known_by(delay):.0%} of the positives are known within the label "
    late += f"delay of {duration(delay)}"
    finding = late if delay else "No label delay is set, but the positives come late"
    also = ", and missing_label to the negative class if negatives are never reported" * (
        guess is None
    )
    detail = (
        f"{finding}. Nearly all are known after {duration(needed)}, so set label_delay_seconds to "
        f"{needed // clock.SECOND}{also}."
    )
    return Notice(code="label_delay_too_short", detail=detail)


def is_censored_by_score(rows: Observed, reference: Reference) -> bool:
    """Whether the censored rows are the highest scores or the lowest, as declined payments are."""
    censored = rows.row_labels == CENSORED
    if not censored.any() or not rows.task.binary:
        return False
    ranked = censored[np.argsort(reference.ranks(rows.scores))]
    count = int(censored.sum())
    by_chance = count / len(rows)
    return bool(max(ranked[:count].mean(), ranked[-count:].mean()) > 0.9 + 0.1 * by_chance)


def weighted_as_traffic(rows: Observed, period: Sums | None, guess: int | None) -> Observed:
    """Labeled rows weighted to stand for all the rows. ``period`` has the sums of their time.

    They are unchanged where the labels are an even sample. Unlabeled rows are left out where the
    weights that came with the labels already stand for them.
    """
    rows = with_censoring_weights(rows, guess)
    if period is None or not len(rows):
        return rows
    task = rows.task
    scores = period.only(Table.SCORES)
    if weights_cover_unlabeled_rows(totals_by(scores, 0 * scores.places, 1, task, guess))[0]:
        return rows[rows.has_outcome(guess)]
    sampling = Sampling.of(period, task, guess)
    if rows.space.multilabel or not sampling.needs_weights:
        return rows
    served = task.event(rows.served, rows.labels)[0]
    factors = sampling.factors[EDGES.searchsorted(served, "right")]
    weights = np.where(rows.has_outcome(guess), factors, 1)
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)


def stands_for_the_traffic(period: Sums, rows: Observed, guess: int | None) -> bool:
    """Whether the labeled rows represent all rows, once `weighted_as_traffic` has weighted them.

    No weight can make up for scores that never get a label.
    """
    sampling = Sampling.of(period, rows.task, guess)
    if rows.space.multilabel:  # a row's labels cannot each have a weight of their own
        return not sampling.is_uneven
    return not sampling.is_uneven or sampling.blind_share <= 0.02


def _look_unweighted(rows: Observed, fit: Reference) -> bool:
    """Whether these rows seem resampled as the fit's were, but lack its weights.

    It compares the share of the class that the fit's weights moved most.
    """
    if fit.unweighted_shares is None or fit.class_shares is None or not rows.n:
        return False
    shares = np.array([fit.class_shares, fit.unweighted_shares, class_shares(rows.as_cells())])
    moved = int(np.abs(shares[1] - shares[0]).argmax())
    weighted, unweighted, now = logit(shares[:, moved].clip(1e-12, 1 - 1e-12))
    return bool(abs(unweighted - weighted) > max(2 * abs(unweighted - now), 0.2))


def usable(rows: Observed, active: Export, guess: int | None) -> Usable:
    """Keep the labeled rows that can be trusted, with a warning for each fault in the others."""
    warnings = [_selective_labels(rows, active) if guess is None else None]
    rows = rows[rows.has_outcome(guess)]
    if len(rows) and not active.multilabel:
        rows, repeats = _without_repeats(rows, active, guess)
        rows, silence = _without_silence(rows, active, guess)
        warnings += [repeats, silence]
    return Usable(rows.with_outcomes(guess), list(filter(None, warnings)))


def _without_repeats(
    rows: Observed, active: Export, guess: int | None
) -> tuple[Observed, Notice | None]:
    """Keep one of each set of duplicated rows, and warn if there were any."""
    if rows.counts is not None or rows.groups is not None:
        return rows, None
    order = np.argsort(active.drift_reference.ranks(rows.scores), kind="stable")
    firsts = plain_repeats(rows.scores[order], rows.with_outcomes(guess).labels[order])
    if firsts is None:
        return rows, None
    detail = (
        f"{len(rows):,} rows hold only {len(firsts):,} distinct scores, and a score's rows share "
        "their label, so they are not independent."
    )
    return rows[np.sort(order[firsts])], advised("repeated_rows", detail)


def _without_silence(
    rows: Observed, active: Export, guess: int | None
) -> tuple[Observed, Notice | None]:
    """Leave out a range of scores whose guessed labels cannot be right, as of declined payments."""
    binary = active.space.task.binary
    assumed = guess or 0
    if guess is None and not binary:
        return rows, None
    due: Floats = 1 - active.space.task.of_label(rows.served, np.full(len(rows), assumed))
    ranks = active.drift_reference.ranks(rows.scores) * (1 - 2 * assumed) if binary else due
    due = due * (1 if rows.groups is None else len(set(rows.groups)) / len(rows))
    silence = silent_range(rows, ranks, due, (rows.labels != assumed) & (rows.labels != NO_LABEL))
    if silence is None:
        return rows, None
    inside = (silence.low <= ranks) & (ranks <= silence.high)
    scores = rows.scores[inside]
    where = f"scores from {scores.min():.4g} to {scores.max():.4g}" if binary else "some scores"
    if guess is not None and inside.mean() > 0.9 and (rows.labels[inside] == NO_LABEL).mean() > 0.5:
        # No range stands out: a backfill's labels are still to come, or the feed has stopped.
        detail = (
            f"{silence.due:,.0f} labels were due to be reported, and {silence.reported:,} have "
            "come. Post the labels, or check that their feed still runs."
        )
        return rows[~inside], Notice(code="labels_missing", detail=detail) if silence.sure else None
    if (rows.labels[inside] == NO_LABEL).mean() > 0.5:
        return rows[~inside], _censored(where, silence) if silence.sure else None
    if silence.reported or inside.all():
        return rows, None
    detail = (
        f"No positive label has come for {where}, though {silence.due:,.0f} were due. If these "
        "cases were declined and then labeled negative, mark them as censored instead."
    )
    # Left out only while in doubt: from then on the warning stops an automatic activation.
    notice = Notice(code="no_positives_in_range", detail=detail)
    return (rows, notice) if silence.sure else (rows[~inside], None)


def _censored(where: str, silence: Silence) -> Notice:
    """Warn that a range of scores has only guessed labels."""
    detail = (
        f"The labels for {where} are only guessed: {silence.due:,.0f} were due to be reported, and "
        f"{silence.reported:,} came. If these cases are declined, mark them as censored. Until "
        "then calibration cannot be judged, and nothing is activated automatically."
    )
    return Notice(code="labels_censored", detail=detail)


def _selective_labels(rows: Observed, active: Export) -> Notice | None:
    """Warn if the rows without a label seem to be mostly of one class."""
    waiting = rows.row_labels == NO_LABEL
    if not active.space.task.binary or not waiting.any():
        return None
    # Older unlabeled rows may not have been read.
    rows = rows[rows.timestamps >= rows.timestamps[waiting.argmax()]]
    due = rows.served * rows.sizes
    waiting = rows.labels == NO_LABEL
    labeled = rows.labels >= 0
    positives = int(rows.sizes[rows.labels == 1].sum())
    if favors_negatives(due[labeled].sum(), due[waiting].sum(), positives, rows[waiting].n):
        detail = (
            f"{waiting.mean():.0%} of the mature rows have no label, about as many as the "
            "positives that are missing from the others."
        )
        return advised("labels_selective", detail)
    if not favors_positives(due[labeled].sum(), due[waiting].sum(), positives):
        return None
    detail = (
        f"{waiting.mean():.0%} of the mature rows have no label, and the others hold about all the "
        "positives that were due."
    )
    return advised("labels_selective", detail)
