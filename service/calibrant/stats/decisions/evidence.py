"""How sure a precision or a recall is at each cutoff, for any weights and groups.

The hits and the misses are each taken as a gamma variable with their own mean and variance, and the
misses get one more row of the largest weight (Fay and Feuer 1997). On equal, independent rows
that is exactly the binomial test.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import betainc, ndtri, stdtrit

from calibrant.numerics.arrays import Floats, Integers, group_sums
from calibrant.rows.cells import Cells
from calibrant.stats.decisions.cutoffs import Cutoffs


def unit_weights(cells: Cells) -> Floats:
    """The weight of one independent prediction in each cell."""
    counts = cells.independent_counts
    return cells.masses if counts is None else cells.masses / counts


def is_exact(cells: Cells) -> bool:
    """Whether the cells are equal and independent predictions."""
    units = cells.unit_weights
    groups = cells.group_codes
    alone = cells.inflation is None and (groups is None or len(np.unique(groups)) == cells.n)
    return alone and not cells.has_soft_labels and bool(units.max() <= units.min() * (1 + 1e-9))


@dataclass(frozen=True)
class Evidence:
    """For each cutoff, the masses of hits and misses, and the sums of their squared weights."""

    hits: Floats
    misses: Floats
    hit_squares: Floats
    miss_squares: Floats
    unseen: Floats
    """The weight of a miss that the sample happened not to hold."""
    by_group: tuple[Floats, Floats, Floats] | None
    """Over groups: Σ hits², Σ hits × misses, and Σ misses²."""

    @classmethod
    def of_precision(cls, table: Cutoffs) -> Self:
        """Sum the true positives (hits) and the false positives (misses) at each cutoff."""
        cells = table.cells
        units = unit_weights(table.cells)
        hits = cells.masses * table.happened
        misses = cells.masses * (1 - table.happened)
        unseen = np.maximum.accumulate(units[table.order])[table.ends]
        if _go_by_label(units, table.happened):
            unseen = np.full(len(unseen), units[table.happened == 0].max())
        by_group = None
        if cells.group_codes is not None:
            products = partial(_running_products, table)
            by_group = products(hits, hits), products(hits, misses), products(misses, misses)
        squares = table.running(hits * units), table.running(misses * units)
        return cls(table.hits, table.running(misses), *squares, unseen, by_group)

    @classmethod
    def of_recall(cls, table: Cutoffs) -> Self:
        """Sum the true positives (hits) and the false negatives (misses) at each cutoff."""
        cells = table.cells
        units = unit_weights(table.cells)
        positives = cells.masses * table.happened
        hits = table.hits
        squares = table.running(positives * units)
        # A positive could hide among the heavy rows, unless those are heavy for being negative.
        possible = units[table.happened == 1] if _go_by_label(units, table.happened) else units
        by_group = None
        if (groups := cells.group_codes) is not None:
            hit_products = _running_products(table, positives, positives)
            with_all = table.running(positives * group_sums(positives, groups)[groups])
            by_group = (
                hit_products,
                with_all - hit_products,
                hit_products[-1] - 2 * with_all + hit_products,
            )
        unseen = np.full(len(hits), possible.max())
        return cls(hits, hits[-1] - hits, squares, squares[-1] - squares, unseen, by_group)

    def chances(self, goal: float, error: float, at: Integers) -> Floats:
        """Return p-values for "the share of hits is under ``goal``", at these cutoffs."""
        effect = self._design_effect(error, at)
        unseen = self.unseen[at]
        hits = np.maximum(self.hits[at], 1e-150)
        misses = self.misses[at].clip(0)
        hit_scale = effect * np.maximum(self.hit_squares[at], 1e-300) / hits
        misses = misses + effect * unseen
        miss_squares = self.miss_squares[at].clip(0) + effect * unseen**2
        miss_scale = effect * miss_squares / misses
        tipping = goal * miss_scale / (goal * miss_scale + (1 - goal) * hit_scale)
        p_values = betainc(hits / hit_scale, misses / miss_scale, tipping)
        return np.where(self.hits[at] > 0, p_values, 1)

    def _design_effect(self, error: float, at: Integers) -> Floats:
        """Return the factor by which groups inflate the variance at these cutoffs.

        It includes Student's t for the number of groups (Korn and Graubard 1998).
        """
        if self.by_group is None:
            return np.ones(len(at))
        hit_hit, hit_miss, miss_miss = (sums[at].clip(0) for sums in self.by_group)
        total = (self.hits + self.misses)[at] + 1e-150
        total_total = hit_hit + 2 * hit_miss + miss_miss + 1e-300
        share = self.hits[at] / total
        rest = self.misses[at] / total
        most = np.maximum(total_total / ((self.hit_squares + self.miss_squares)[at] + 1e-300), 1)
        together = rest**2 * hit_hit - 2 * share * rest * hit_miss + share**2 * miss_miss
        alone = rest**2 * self.hit_squares[at] + share**2 * self.miss_squares[at]
        freedom = np.maximum(total**2 / total_total - 1, 1)
        level = min(error, 0.25)
        wider = (1 + 1 / freedom) * (stdtrit(freedom, level) / ndtri(level)) ** 2
        # Where few groups hold a miss, the rows cannot show that misses do not come in groups.
        shown = np.minimum(self.misses[at] ** 2 / (miss_miss + 1e-12), 1e9)
        least = 1 + (most - 1) / (1 + shown**2)
        return np.asarray(np.clip(wider * together / np.maximum(alone, 1e-150), least, most))


def _go_by_label(units: Floats, happened: Floats) -> bool:
    """Whether weights follow the label: every row of one class outweighs all of the other."""
    yes = units[happened == 1]
    no = units[happened == 0]
    return bool(len(yes) and len(no) and (yes.max() < no.min() or no.max() < yes.min()))


def _running_products(table: Cutoffs, left: Floats, right: Floats) -> Floats:
    """For each cutoff, Σ over groups of (the flagged cells' sum of left) × (that of right)."""
    groups = np.asarray(table.cells.group_codes)
    rows = table.order[np.argsort(groups[table.order], kind="stable")]
    firsts = groups[rows].searchsorted(groups[rows])

    def before(terms: Floats) -> Floats:
        running = np.cumsum(terms[rows]) - terms[rows]
        sums = np.empty(len(rows))
        sums[rows] = running - running[firsts]
        return sums

    return table.running(before(left) * right + left * before(right) + left * right)
