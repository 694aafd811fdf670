"""Weighting labeled rows by how often their scores get a label, so that they stand for all."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from calibrant.rows.container import Rows
from calibrant.server.monitor import ledger
from calibrant.server.store.sums import Span
from calibrant.stats.drift.sampling import Sampling
from calibrant.stats.drift.sums import EDGES, Table
from calibrant.stats.drift.unlabeled import are_stood_for
from calibrant.stats.drift.views import totals_by

if TYPE_CHECKING:
    from calibrant.server.monitor.model_monitor import ModelMonitor


def as_traffic(monitor: "ModelMonitor", rows: Rows) -> Rows:
    """Stored rows, oldest first. They are unchanged where the labels are an even sample.

    Unlabeled ones are left out where the weights that came with the labels stand for them.
    """
    state = monitor.state
    space = monitor.model.space
    if not len(rows) or space.multilabel or not (state.pending or state.censored):
        return rows
    since = int(rows.timestamps[0]) // ledger.HOUR * ledger.HOUR
    sums = ledger.between(monitor, since, monitor.mature_until, Span.DAY)
    scores = sums.only(Table.SCORES)
    task = space.task
    if are_stood_for(totals_by(scores, 0 * scores.places, 1, task, monitor.guess))[0]:
        return rows[rows.has_outcome(monitor.guess)]
    sampling = Sampling.of(sums, task, monitor.guess)
    if not sampling.needs_weights:
        return rows
    served = space.task.event(rows.served, rows.labels)[0]
    factors = sampling.factors[EDGES.searchsorted(served, "right")]
    weights = np.where(rows.has_outcome(monitor.guess), factors, 1)
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)
