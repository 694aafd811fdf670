"""The calibration detector: a Shiryaev-Roberts mixture of e-values (Shin, Ramdas and Rinaldo).

Each view bets, both ways and at three stakes, that its residuals lean beyond a band. The band is
the tolerance or, if wider, what the fit's own uncertainty allows; it narrows as rows confirm it.
"""

import math
from typing import Self

import numpy as np
from scipy.special import logsumexp

from calibrant.drift.stream import Stream
from calibrant.maps.reference import DECILE_VIEWS, TILT, Reference
from calibrant.numerics.arrays import Floats, Matrix, Parameters, Vector

BLOCK = 100
THRESHOLD = 2_000_000
"""Inside the band, the mean number of rows until a false alarm is at least this."""

_REFIT_ROWS = 500
_SIGNS = np.array([1.0, -1.0])
_STAKES = np.array([0.1, 0.3, 0.7])
_BETS = np.outer(_SIGNS, _STAKES).ravel()
_NO_EVIDENCE = -1e9  # log R = log 0, in a form that JSON can hold
_TIME, _DECILE, _LABEL, _PROBABILITIES = 0, 1, 2, slice(3, None)


class Alarm(Parameters):
    rows: int
    view: int
    too_low: bool
    """Whether the view's outcomes ran above its probabilities."""
    changed_at: int
    n: int
    mean_predicted: float
    observed_rate: float
    gap: float
    """The view's residual since the change, in logits."""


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

    @classmethod
    def start(cls, reference: Reference) -> Self:
        bets = np.zeros((len(reference.sizes), len(_BETS)))
        return cls(
            log_r=bets + _NO_EVIDENCE,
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
        """From 0 to 1, on the log scale between one block's worth and the alarm."""
        log_mean = float(logsumexp(self.log_r)) - math.log(self.log_r.size)
        return min(max((log_mean - math.log(BLOCK)) / math.log(THRESHOLD / BLOCK), 0.0), 1.0)

    @property
    def next_refit_rows(self) -> int:
        """After a refit that did not win: try again once the rows since the change grow by half."""
        since = self.rows - self.alarm.rows + self.alarm.n if self.alarm else 0
        return self.rows + max(since // 2, _REFIT_ROWS)

    def advance(
        self,
        reference: Reference,
        new: Stream,
        probabilities: Floats,
        tolerance: float,
    ) -> Self:
        """The detector after these rows, in this order. After an alarm it only counts them."""
        total = self.rows + len(new)
        if self.alarm:
            return self.model_copy(update={"rows": total})
        rows = np.column_stack(
            [new.times, reference.deciles(new.scores), new.labels, probabilities]
        )
        rows = np.concatenate([self.waiting.reshape(-1, rows.shape[1]), rows])
        taken = total - len(rows)

        log_r, cusum, run_start = self.log_r, self.cusum, self.run_start
        residuals, information, edges = self.residuals, self.information, self.edges
        run_totals = self.run_totals.reshape(-1, *log_r.shape)
        fit_error, alarm = _fit_error(reference), None
        while len(rows) >= BLOCK and not alarm:
            block, rows, taken = rows[:BLOCK], rows[BLOCK:], taken + BLOCK
            w, p, y = _views(reference, block)
            leans = w * (y - p)
            v = (w * w * (p * (1 - p) + 1 / reference.sizes[:, None])).sum(axis=1)
            band = np.maximum(edges, tolerance)[:, :, None] * _STAKES
            log_e = np.log1p(_BETS[:, None] * leans[:, None, :]).sum(axis=2)
            log_e -= v[:, None] * band.reshape(log_e.shape)
            log_r = np.logaddexp(log_r, math.log(BLOCK)) + log_e

            u = leans.sum(axis=1)
            residuals, information = residuals + u, information + v
            edges = np.minimum(edges, _edges(residuals, information, fit_error))

            w[TILT] = 1  # the tilt's run is described over all rows
            totals = np.array([w.sum(axis=1), (w * p).sum(axis=1), (w * y).sum(axis=1), u, v])
            run_start = np.where(cusum > 0, run_start, block[:, _TIME].min())
            run_totals = run_totals * (cusum > 0) + totals[:, :, None]
            cusum = np.maximum(cusum + log_e, 0)

            if np.exp(log_r).mean() >= THRESHOLD:
                alarm = _alarm(taken, log_r, run_start, run_totals)

        return type(self)(
            rows=total,
            alarm=alarm,
            log_r=log_r,
            residuals=residuals,
            information=information,
            edges=edges,
            cusum=cusum,
            run_start=run_start,
            run_totals=run_totals.reshape(-1, log_r.size),
            waiting=rows[: 0 if alarm else None].copy(),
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
    edges: Floats = (residuals / information)[:, None] * _SIGNS + reach[:, None]
    return edges


def _alarm(rows: int, log_r: Floats, run_start: Floats, run_totals: Floats) -> Alarm:
    view, bet = np.unravel_index(log_r.argmax(), log_r.shape)
    n, predicted, happened, u, v = run_totals[:, view, bet]
    return Alarm(
        rows=rows,
        view=int(view),
        too_low=bool(_BETS[bet] > 0),
        changed_at=int(run_start[view, bet]),
        n=int(n),
        mean_predicted=predicted / max(n, 1),
        observed_rate=happened / max(n, 1),
        gap=u / max(v, 1e-9),
    )
