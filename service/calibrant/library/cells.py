"""Checked rows as weighted cells in one canonical order, for a fit or a report."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant.errors import InvalidInputError
from calibrant.numerics.arrays import Floats, Integers, chunks, run_starts
from calibrant.rows.cells import Cells
from calibrant.rows.checks.weights import masses_of
from calibrant.rows.container import Rows
from calibrant.rows.segments import Categories
from calibrant.schemas.base import Notice
from calibrant.stats.dispersion import dispersion_of
from calibrant.stats.metrics.repeats import with_repeats_grouped
from calibrant.stats.selection.folds import FOLDS
from calibrant.text import warnings


def ordered_cells(rows: Rows, base_rate: float | list[float] | None) -> Cells:
    """Convert rows to weighted cells in a canonical order, dropping any of zero weight.

    The order depends on the rows alone, so shuffled rows give the same folds and the same version.
    Binary cells come in the order of their scores, which spares every later sort.
    """
    if base_rate is not None:
        rows.task.require("base_rate")
    if not rows.n:
        what = "scores is empty" if rows.counts is None else "counts are all 0"
        raise InvalidInputError(f"{what}, but at least one labeled row is needed.")
    rows = replace(rows, segments=rows.segments and rows.segments.compact())
    if rows.counts is not None:
        rows = rows[(rows.counts > 0) & (rows.weights is None or rows.weights > 0)]
    groups = None if rows.groups is None else Categories.of(rows.groups).compact().codes
    cells, places = rows.unweighted_cells(groups)
    # Where counts are overdispersed, a fold must hold all of a count, or none.
    if groups is None and (dispersion := dispersion_of(rows)):
        cells.inflation = dispersion.inflation[places]
        cells.folds = (dispersion.turns[places] % FOLDS).astype(np.int8)
    elif groups is None and cells.has_soft_labels:  # a row's two cells must share a fold
        shares = rows.sizes if rows.positives is None else rows.positives
        cells.folds = (np.lexsort((shares, rows.scores)).argsort()[places] % FOLDS).astype(np.int8)
    weights = None if rows.weights is None else rows.weights[places]
    order = _canonical_order(cells, weights, rows)
    if not len(order):
        raise InvalidInputError("No labeled row has both a positive weight and a positive count.")
    cells = cells[order]
    weights = None if weights is None else weights[order]
    cells.masses = masses_of(weights, cells.labels, cells.space.classes, base_rate, cells.counts)
    if cells.group_codes is not None:  # numbered again, since a group may have no weight
        cells.group_codes = np.unique(cells.group_codes, return_inverse=True)[1]
    return cells


def with_dependence(cells: Cells) -> tuple[Cells, Notice | None]:
    """Group ordered cells by multi-label row or by detected repeats, with any warning."""
    cells = cells.grouped_by_row()
    if (grouped := with_repeats_grouped(cells)) is not None:
        return grouped, warnings.repeated_rows(grouped)
    return cells, warnings.dispersed_counts(cells)


def _canonical_order(cells: Cells, weights: Floats | None, rows: Rows) -> Integers:
    """Return an order of the cells of positive weight that depends only on their content."""
    keys = cells.scores
    if not cells.task.binary:
        keys = np.vecdot(keys, np.sqrt(np.arange(2.0, keys.shape[1] + 2)))
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    if len(starts) < len(keys):
        order = _break_ties(order, starts, cells, weights, rows)
    for amounts in (weights, cells.counts):
        if amounts is not None:
            order = order[amounts[order] > 0]
    return order


def _break_ties(
    order: Integers, starts: Integers, cells: Cells, weights: Floats | None, rows: Rows
) -> Integers:
    """Reorder cells with equal scores by label, and then by their other columns."""
    lengths = np.diff(starts, append=len(order))
    tied = np.flatnonzero((lengths > 1).repeat(lengths))
    places = order[tied]
    runs = np.arange(len(starts)).repeat(lengths)[tied]
    ranks = runs * len(cells.space.classes) + cells.labels[places]
    keys: list[NDArray[Any] | None] = []  # the later ones count for more
    if cells.outputs:  # a multi-label cell shares its fold with the rest of its row
        of_rows = (_digest(table)[cells.origins] for table in (rows.labels, rows.scores))
        keys += [cells.outputs.codes, cells.origins, *of_rows]
    elif not cells.task.binary:
        keys += [_digest(cells.scores)]
    segments = cells.segments.columns.values() if cells.segments else ()
    keys += cells.features.columns.values() if cells.features else ()
    keys += [cells.folds, *(column.codes for column in segments)]
    keys += [cells.group_codes, cells.counts, weights]
    lesser = [key[places] for key in keys if key is not None]
    order[tied] = places[np.lexsort((*lesser, ranks)) if lesser else np.argsort(ranks)]
    return order


def _digest(table: NDArray[Any]) -> Floats:
    """Hash each row to one number, which other rows are very unlikely to share."""
    return np.asarray(np.vecdot(table, np.random.default_rng(0).random(table.shape[1])))


def fingerprint(cells: Cells) -> str:
    """The SHA-256 of ordered cells' scores and labels."""
    digest = hashlib.sha256()
    scores = cells.scores.ravel()
    for part in chunks(len(scores)):
        digest.update((scores[part] + 0.0).astype("<f8", copy=False).data)  # -0.0 is 0.0
    digest.update(cells.labels.astype("<u2").data)
    if cells.counts is not None:
        digest.update(cells.counts.astype("<f8" if cells.has_soft_labels else "<i8").data)
    return digest.hexdigest()
