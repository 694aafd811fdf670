"""Rows whose labels are still coming count for what could have arrived, and for no more."""

import numpy as np
import pytest

import calibrant
from calibrant import clock
from harness.data import binary

DAYS, DAILY, WINDOW = 60, 1_000, 20


def alarms(known_after_days, labels, scores, days):
    times = (days * clock.DAY).astype("M8[us]") + np.timedelta64(20_000, "D")
    known = times + (known_after_days * clock.DAY).astype("m8[us]")
    return calibrant.backtest(
        scores,
        labels,
        timestamps=times,
        label_timestamps=np.where(labels == 1, known, np.datetime64("NaT")),
        label_delay_seconds=WINDOW * 86_400,
        fit_until=str(times[25 * DAILY]),
        method="platt",
    ).alarms


@pytest.mark.parametrize(
    "feed", ["a quiet first day", "weekly batches", "an outage with a trickle"]
)
def test_few_labels_where_few_were_expected_are_no_drift(feed):
    days = np.arange(DAYS * DAILY) / DAILY
    scores, labels = binary(len(days), mean=-2.65)
    delays = np.random.default_rng(0).uniform(0, 13, len(days))
    if feed == "weekly batches":
        delays += -(days + delays) % 7
    elif feed == "an outage with a trickle":
        is_held = (days + delays >= 55) & (days + delays < 59) & (np.arange(len(days)) % 20 > 0)
        delays = np.where(is_held, 59.3 - days, delays)
    else:  # about four of that day's positives were expected within the day
        delays += (days // 1 == 55) & (delays < 1)
    assert alarms(delays, labels, scores, days) == []
