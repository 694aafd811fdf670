"""Whether one set of probabilities beats another: a paired test on each row's log loss.

The Brier score would not do: among rare events, even a large relative error hardly changes it.
"""

import math

import numpy as np

from calibrant.numerics.arrays import mean
from calibrant.schemas.reports import Comparison, Verdict
from calibrant.stats.evidence import worth_of_a_weight
from calibrant.stats.metrics.measurement import Measurement
from calibrant.stats.metrics.scoring import mean_interval

_MATERIAL_LOGITS = 0.1
_LEAST_EVIDENCE = math.log(20)


def material_gain(measurement: Measurement) -> float:
    """The least change in log loss that matters: what an error of 0.1 logits costs these rows."""
    outcomes = measurement.outcomes
    return _MATERIAL_LOGITS**2 / 2 * float(outcomes.information.sum()) / outcomes.total


def compare(before: Measurement, after: Measurement) -> Comparison:
    """Judge two measurements of the same rows. Raw scores have no loss to beat."""
    cells = before.cells
    if cells.score_type == "raw":
        return Comparison()
    # Without a cap, one wrong score of exactly 0 or 1 would decide the test. No row can show a
    # probability to be a hundredth of its own share of the sample.
    cap = math.log(100 * cells.total_weight / float(cells.unit_weights.min()))
    gains = np.minimum(before.log_losses, cap) - np.minimum(after.log_losses, cap)
    gain, interval = mean(gains, cells.masses), mean_interval(gains, cells)

    # A t-test is overconfident where a rare class is almost absent, because the other rows all
    # gain alike. The total gain is a log likelihood ratio, and holds at any count.
    rows = cells.total_weight * worth_of_a_weight(cells) / after.outcomes.design_effect
    verdict: Verdict = "no_clear_gain"
    if interval and abs(gain) > max(material_gain(after), _LEAST_EVIDENCE / rows):
        verdict = "helps" if interval[0] > 0 else "hurts" if interval[1] < 0 else verdict

    brier_gains = before.brier_losses - after.brier_losses
    return Comparison(
        verdict=verdict,
        log_loss_gain=gain,
        log_loss_gain_interval=interval,
        brier_gain=mean(brier_gains, cells.masses),
        brier_gain_interval=mean_interval(brier_gains, cells),
    )
