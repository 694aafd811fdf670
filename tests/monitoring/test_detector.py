from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from calibrant import clock
from calibrant.monitoring import score_shift
from calibrant.monitoring.alarms import Assessor
from calibrant.monitoring.stream import Layout
from calibrant.rows.container import Observed, Rows
from calibrant.rows.space import Space
from calibrant.stats.psi import shift_in
from harness import periods, streams
from harness.data import Scores, binary, multiclass
from harness.replays import ROWS_A_DAY, alerts, evenly, exported, first_alarm, looks
from harness.streams import BEFORE, RARE


def fitted(stream):
    fit = stream.fit
    return exported(fit.scores, fit.labels, score_type=fit.score_type, base_rate=stream.base_rate)


def watch(stream, step, after=0):
    export, live = fitted(stream), stream.live
    rows = Rows(export.space, live.scores, live.labels, timestamps=evenly(len(live)))
    return first_alarm(export, rows, step, after)


@pytest.mark.parametrize(
    "stream",
    [
        streams.logistic(1),
        streams.logistic(2, mean=RARE),
        streams.logistic(3, grades=True),
        streams.logistic(4, move=1),
        streams.balanced_fit(5),
        streams.ten_classes(6),
    ],
    ids=["common", "rare", "grades", "moved scores", "base rate", "10 classes"],
)
def test_a_calibrated_stream_raises_no_alarm_in_two_months(stream):
    assert watch(replace(stream, live=stream.live[:60_000]), ROWS_A_DAY)[0] == np.inf


@pytest.mark.parametrize(
    ("stream", "direction"),
    [
        (streams.logistic(1, shift=0.5), "underpredicts"),
        (streams.logistic(2, shift=-0.5, grades=True), "overpredicts"),
        (streams.logistic(3, scale=1.5), "underconfident"),
        (streams.logistic(4, scale=1 / 1.5), "overconfident"),
        (streams.balanced_fit(5, shift=1), "underpredicts"),
    ],
)
@pytest.mark.parametrize("falling", [False, True])
def test_a_change_is_found_dated_and_named(stream, direction, falling):
    if falling:
        fit, live = (Scores(-rows.scores, rows.labels, "raw") for rows in (stream.fit, stream.live))
        stream = streams.Stream(fit, live, stream.base_rate)
    at, found = watch(stream, 250, BEFORE - 1_000)
    change = found.alarm.change(Space(classes=(0, 1)))
    assert BEFORE < at < BEFORE + 5_000
    assert abs(clock.from_datetime(change.changed_at) / clock.DAY * ROWS_A_DAY - BEFORE) <= 1_500
    assert (change.direction, found.evidence) == (direction, 1)
    assert direction in found.alarm.sentence(change)


def test_the_class_that_moved_is_named():
    stream = streams.resampled(0, Scores(*multiclass(50_000, 5), "logit"), tripled=3)
    change = watch(stream, 500, BEFORE)[1].alarm.change(Space(classes=tuple("abcde")))
    assert (change.class_, change.direction) == ("d", "underpredicts")
    assert change.observed_rate == pytest.approx(0.6, abs=0.1)


def daily(effects, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 1.2, len(effects) * ROWS_A_DAY)
    labels = rng.binomial(1, expit(logits + np.repeat(effects, ROWS_A_DAY)))
    return Rows(Space(classes=(0, 1)), expit(logits), labels, timestamps=evenly(len(logits)))


@pytest.mark.parametrize("noise", [0, 0.2, 0.5])
def test_period_noise_is_learned_and_a_lasting_shift_is_not_taken_for_it(noise):
    export = exported(*binary(20_000), method="platt")
    rows = daily(np.random.default_rng(1).normal(0, noise, 200) + (np.arange(200) >= 100))
    ((_, found),) = looks(export, rows, ROWS_A_DAY, len(rows) - 1)
    assert found.period_noise == pytest.approx(noise, rel=0.2, abs=0.06)
    assert found.alarm.changed_at / clock.DAY == pytest.approx(100, abs=3)


def test_day_effects_raise_no_alarm_but_a_lasting_shift_does():
    assert periods.day_effects(0) == np.inf
    assert periods.day_effects(0, shift=0.5) <= 10


def test_a_fits_timestamps_excuse_a_first_day_that_is_as_odd_as_its_own():
    fit, live = daily(np.random.default_rng(2).normal(0, 0.4, 60)), daily([0.8], 3)
    for dates, alarms in ((None, 1), (fit.timestamps.astype("M8[us]"), 0)):
        export = exported(fit.scores, fit.labels, method="platt", timestamps=dates)
        assert len(alerts(export, live, ROWS_A_DAY)) == alarms


def test_drift_ends_when_calibration_returns_and_can_come_again():
    rows = daily([0] * 10 + [1] * 5 + [0] * 10 + [-1] * 3)
    export = exported(*binary(20_000), method="platt")
    drifting = [bool(found.alarm) for _, found in looks(export, rows, ROWS_A_DAY)]
    assert drifting[:15] == [False] * 10 + [True] * 5
    assert drifting[16:] == [False] * 9 + [True] * 3


def test_a_gap_at_the_tolerance_raises_no_alarm_however_many_rows_show_it():
    rows = daily([0] * 20 + [0.07] * 20)
    rows = replace(rows, timestamps=rows.timestamps // clock.DAY * clock.DAY)
    expected = expit(np.log(rows.scores / (1 - rows.scores)) + 0.07 * (np.arange(40_000) >= 20_000))
    rows.counts, rows.positives = np.full(40_000, 10**6), np.rint(10**6 * expected).astype(int)
    export = exported(*binary(400), method="identity")
    assert alerts(export, rows.with_positives_split(), 10**12) == []


def test_psi_equals_its_formula_over_the_recent_scores():
    stream = streams.logistic(0, move=1)
    reference, buckets = fitted(stream).drift_reference, []
    for at, part in enumerate(np.split(stream.live.scores, 80)):
        buckets = score_shift.add_counts(buckets, reference.count(part), at)
    edges = [0, *np.sort(stream.fit.scores)[400::400], 1]
    shares = np.histogram(stream.live.scores[-10_000:], edges)[0] / 10_000
    found = shift_in(reference, score_shift.total(buckets))
    assert found.psi == pytest.approx((shares - 0.1) @ np.log(shares / 0.1))
    assert found.severity == pytest.approx(found.psi / (0.1 + 9 / 4_000 + 9 / 10_000))


def test_weak_evidence_keeps_open_only_the_alarm_for_that_same_change():
    rows, export = daily([0] * 10 + [0.25] * 10), exported(*binary(20_000), method="platt")
    layout = Layout(export.space, export.drift_reference, {})
    served = Observed.of(rows, export.apply(rows))
    stream = layout.by_rows(served, export.drift_reference.bins(rows.scores), 200)
    assessors = (Assessor(stream[:steps], layout, 0.1, 0.05) for steps in range(55, 100))
    weak = next(one for one in assessors if 0.25 < one.assess().evidence < 0.5)
    assert replace(weak, alarmed_at=20 * clock.DAY).assess().alarm
    assert not replace(weak, alarmed_at=-1).assess().alarm
