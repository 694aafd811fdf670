"""The calibration detector: a Shiryaev-Roberts mixture of e-values (Shin, Ramdas and Rinaldo).

Each view bets, both ways and at three stakes, that its residuals lean beyond a band. The band is
the tolerance or, if wider, what the fit's own uncertainty allows; it narrows as rows confirm it.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from calibrant.maps.export import Export
from calibrant.maps.reference import ALL, DECILE_VIEWS, TILT, Reference
from calibrant.numerics.arrays import Floats, Integers, Matrix, Parameters, Vector
from calibrant.rows.container import Rows
from calibrant.rows.segments import key_of
from calibrant.rows.timeline import cuts_of
from calibrant.stats.drift.bets import (
    BETS,
    BLOCK,
    NO_EVIDENCE,
    SIGNS,
    STAKES,
    THRESHOLD,
    Alarm,
    evidence_of,
)
from calibrant.stats.drift.by_segment import BySegment, Events

_REFIT_ROWS = 500
_TIME, _DECILE, _LABEL, _PROBABILITIES = 0, 1, 2, slice(3, None)


class Detector(Parameters):
    """All that the detector knows. Matrices have a row a view, and a column a sign or a bet."""

    rows: int = 0
    alarm: Alarm | None = None
    log_r: Matrix
    residuals: Vector
    information: Vector
    edges: Matrix
    cusum: Matrix
    """Each bet's winnings since it last stood at 0, which is the likeliest time of a change."""
    run_start: Matrix
    run_totals: Matrix
    """Since then, one row each: the view's rows, and its sums of p, y, w (y - p) and v."""
    waiting: Matrix
    """Rows short of a block. Fixed blocks make the result independent of how callers batch."""

    segments: BySegment = BySegment()

    @classmethod
    def start(cls, reference: Reference) -> Self:
        bets = np.zeros((len(reference.sizes), len(BETS)))
        return cls(
            log_r=bets + NO_EVIDENCE,
            residuals=reference.residuals,
            information=reference.information,
            edges=_edges(reference.residuals, reference.information, _fit_error(reference)),
            cusum=bets,
            run_start=bets,
            run_totals=np.zeros((5, bets.size)),
            waiting=np.empty(0),
        )

    @property
    def evidence(self) -> float:
        overall = evidence_of(
            float(logsumexp(self.log_r)) - math.log(self.log_r.size), self.threshold
        )
        return (
            1.0 if self.alarm else max([overall, *map(self.segments.evidence, self.segments.views)])
        )

    @property
    def threshold(self) -> float:
        return THRESHOLD * (2 if self.segments.columns else 1)

    @property
    def next_refit_rows(self) -> int:
        """After a refit that did not win: try again once the rows since the change grow by half."""
        since = self.rows - self.alarm.rows + self.alarm.n if self.alarm else 0
        return self.rows + max(since // 2, _REFIT_ROWS)

    def advance(self, export: Export, new: Rows, tolerance: float) -> Self:
        """The detector after these rows, in this order. An alarm stays as it came."""
        reference, probabilities = export.drift_reference, export.apply(new)
        band = max(
            tolerance,
            float(
                _edges(reference.residuals, reference.information, _fit_error(reference))[ALL].max()
            ),
        )
        segments, alarms = _by_segment(self.segments, export, new, probabilities, self.rows, band)
        if export.multilabel:
            new, probabilities = _one_cell_a_row(new, probabilities, self.rows)
        after = self.model_copy(update={"segments": segments})
        if not self.alarm:
            after = after._overall(reference, new, probabilities, tolerance)
        first = self.alarm or min(
            filter(None, [after.alarm, *alarms]), key=lambda alarm: alarm.rows, default=None
        )
        return after.model_copy(update={"rows": self.rows + new.n, "alarm": first})

    def _overall(
        self, reference: Reference, new: Rows, probabilities: Floats, tolerance: float
    ) -> Self:
        rows = np.column_stack(
            [new.timestamps, reference.deciles(new.scores), new.labels, probabilities]
        )
        waiting, taken = self.waiting.reshape(-1, rows.shape[1]), self.rows
        blocks: Iterable[tuple[Floats, Any]]
        if new.counts is None:
            rows, taken = np.concatenate([waiting, rows]), taken - len(waiting)
            whole = len(rows) - len(rows) % BLOCK
            blocks, waiting = (
                zip(rows[:whole].reshape(-1, BLOCK, rows.shape[1]), repeat(1.0)),
                rows[whole:],
            )
        else:  # the order within one time is unknown, so its counts are one block
            blocks = zip(*(np.split(a, cuts_of(new)[1:]) for a in (rows, new.counts)), strict=True)

        log_r, cusum, run_start = self.log_r, self.cusum, self.run_start
        residuals, information, edges = self.residuals, self.information, self.edges
        run_totals = self.run_totals.reshape(-1, *log_r.shape)
        fit_error, alarm = _fit_error(reference), None
        for block, counts in blocks:
            size = BLOCK if new.counts is None else int(counts.sum())
            taken += size
            w, p, y = _views(reference, block)
            leans = w * (y - p)
            v = (counts * w * w * (p * (1 - p) + 1 / reference.sizes[:, None])).sum(axis=1)
            band = np.maximum(edges, tolerance)[:, :, None] * STAKES
            log_e = (counts * np.log1p(BETS[:, None] * leans[:, None, :])).sum(axis=2)
            log_e -= v[:, None] * band.reshape(log_e.shape)
            # A block of a million predictions is still one look, and no likelier a false alarm.
            log_r = np.logaddexp(log_r, math.log(min(size, BLOCK))) + log_e

            u = (counts * leans).sum(axis=1)
            residuals, information = residuals + u, information + v
            edges = np.minimum(edges, _edges(residuals, information, fit_error))

            w[TILT] = 1  # the tilt's run is described over all rows
            w *= counts
            totals = np.array([w.sum(axis=1), (w * p).sum(axis=1), (w * y).sum(axis=1), u, v])
            run_start = np.where(cusum > 0, run_start, block[:, _TIME].min())
            run_totals = run_totals * (cusum > 0) + totals[:, :, None]
            cusum = np.maximum(cusum + log_e, 0)

            if np.exp(log_r.clip(max=600)).mean() >= self.threshold:
                alarm = _alarm(taken, int(block[:, _TIME].max()), log_r, run_start, run_totals)
                break

        return type(self)(
            segments=self.segments,
            alarm=alarm,
            log_r=log_r,
            residuals=residuals,
            information=information,
            edges=edges,
            cusum=cusum,
            run_start=run_start,
            run_totals=run_totals.reshape(-1, log_r.size),
            waiting=waiting[: 0 if alarm else None].copy(),
        )


def _one_cell_a_row(new: Rows, probabilities: Floats, taken: int) -> tuple[Rows, Floats]:
    """A row's labels may depend on each other, so the overall views take one of them, in turn."""
    known = new.labels >= 0
    turn = (taken + np.arange(len(new))) % known.sum(axis=1)
    cells = np.arange(len(new)), (known.cumsum(axis=1) > turn[:, None]).argmax(axis=1)
    return replace(new, scores=new.scores[cells], labels=new.labels[cells]), probabilities[cells]


def _by_segment(
    state: BySegment, export: Export, new: Rows, probabilities: Floats, taken: int, band: float
) -> tuple[BySegment, list[Alarm]]:
    """Each label of a multi-label model is watched as a segment too."""
    if new.segments is None and not export.multilabel:
        return state, []
    parts: dict[str, tuple[Integers, Floats, Floats]] = {}
    rows, answers = new, probabilities
    if export.multilabel:
        rows, answers = _one_cell_a_row(new, probabilities, taken)
        for k, name in enumerate(export.classes):
            if len(known := np.flatnonzero(new.labels[:, k] >= 0)):
                parts[key_of("label", str(name))] = (
                    known,
                    probabilities[:, k],
                    new.labels[:, k].astype(np.float64),
                )
    events = export.drift_reference.task.event(answers, rows.labels)
    columns = new.segments.compact().columns if new.segments else {}
    for name, column in columns.items():
        for value, members in zip(column.values, column.members(), strict=True):
            parts[key_of(name, value)] = members, *events
    sizes, bands = new.sizes, export.drift_reference.segment_bands
    ranks = state.choose({key: int(sizes[members].sum()) for key, (members, _, _) in parts.items()})
    places = taken + np.cumsum(sizes)
    own = (
        Events(
            key,
            places[m],
            new.timestamps[m],
            p[m],
            y[m],
            None if new.counts is None else sizes[m],
            math.hypot(band, bands.get(key, 0)),
        )
        for key, (m, p, y) in parts.items()
        if key in ranks
    )
    width = sum(bool(column.values) for column in columns.values()) + export.multilabel * len(
        export.classes
    )
    return state.advance(
        ranks, own, width, left_out=len(parts.keys() | state.views.keys()) > len(ranks)
    )


def _views(reference: Reference, block: Floats) -> tuple[Floats, Floats, Floats]:
    """Each view's w, p and y for each row of a block."""
    labels, probabilities = block[:, _LABEL].astype(np.int64), block[:, _PROBABILITIES]
    w, p, y = np.ones((3, len(reference.sizes), len(block)))
    w[:DECILE_VIEWS] = reference.view_weights[:, block[:, _DECILE].astype(np.int64)]
    if reference.task.binary:
        p[:], y[:] = probabilities[:, 0], labels
    else:
        p[:DECILE_VIEWS], y[:DECILE_VIEWS] = reference.task.event(probabilities, labels)
        p[DECILE_VIEWS:] = probabilities.T
        y[DECILE_VIEWS:] = np.arange(probabilities.shape[1])[:, None] == labels
    return w, p, y


def _error(residuals: Floats, information: Floats) -> Floats:
    error: Floats = np.sqrt(information + np.abs(residuals)) / information
    return error


def _fit_error(reference: Reference) -> Floats:
    return _error(reference.residuals, reference.information)


def _edges(residuals: Floats, information: Floats, fit_error: Floats) -> Floats:
    """How far each view's true gap, in logits, may lie each way without any drift."""
    reach = np.maximum(3 * _error(residuals, information), fit_error)
    edges: Floats = (residuals / information)[:, None] * SIGNS + reach[:, None]
    return edges


def _alarm(rows: int, at: int, log_r: Floats, run_start: Floats, run_totals: Floats) -> Alarm:
    view, bet = np.unravel_index(log_r.argmax(), log_r.shape)
    n, predicted, happened, u, v = run_totals[:, view, bet]
    return Alarm(
        rows=rows,
        at=at,
        view=int(view),
        too_low=bool(BETS[bet] > 0),
        changed_at=int(run_start[view, bet]),
        n=int(n),
        mean_predicted=predicted / max(n, 1),
        observed_rate=happened / max(n, 1),
        gap=u / max(v, 1e-9),
    )
