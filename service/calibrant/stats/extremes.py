"""Scores that lie so far out that a few of them would decide a fitted curve.

A logistic regression's slope has unbounded influence: one positive at -9999, which APIs of
language models send for an absent token, flattens it. Such rows are left out of fitted curves.
"""

import numpy as np

from calibrant.maps.curve import neutral_curve
from calibrant.maps.multiclass import neutral_softmax
from calibrant.numerics.arrays import Booleans, Floats
from calibrant.numerics.links import largest_inlier
from calibrant.rows.cells import Cells


def is_extreme(cells: Cells) -> Booleans:
    """Mark the cells whose scores are such outliers that they would decide a fitted curve.

    For two classes this goes by the score alone, so leaving the rows out biases nothing.

    With more classes it marks the rows whose label was all but ruled out. The likelihood of the
    others is then that of a softmax over the classes that were not.
    """
    if not cells.task.binary:
        return _label_is_ruled_out(cells)
    if cells.score_type == "raw":
        magnitudes = _deviations(cells.scores)
    else:
        magnitudes = np.abs(neutral_curve(cells).logits(cells.scores))
    return magnitudes > largest_inlier(magnitudes, cells.masses)


def _deviations(scores: Floats) -> Floats:
    """Return each score's distance from the median, in median absolute deviations.

    Both medians are of the distinct scores.
    """
    distinct = np.unique(scores)
    center = np.quantile(distinct, 0.5, method="lower")
    unit = np.quantile(
        np.abs(distinct - center), 0.5, method="higher" if len(distinct) < 3 else "lower"
    )
    return np.abs(scores - center) / max(float(unit), 1e-100)


def _label_is_ruled_out(cells: Cells) -> Booleans:
    """Mark the multiclass rows whose label's logit is extremely far below the top one.

    The margins from the top class to the label, and to the runner-up, show what is usual.
    """
    logits = neutral_softmax(cells).features(cells.scores)
    of_label = cells.task.of_label(logits, cells.labels)
    logits.partition(-2, axis=1)
    to_label = logits[:, -1] - of_label
    to_runner_up = logits[:, -1] - logits[:, -2]
    margins = np.append(to_label, to_runner_up)
    return to_label > largest_inlier(margins, np.tile(cells.masses, 2))
