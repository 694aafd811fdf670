"""What holds for refits and backtests in every combination of features."""

import numpy as np
import pytest

import calibrant
from calibrant import clock
from harness.combinations import expanded
from harness.monitored import monitored
from tests.laws import restatements as restate
from tests.laws.restatements import combinations, distance

DAYS, DRIFT = 20, 0.9
FIRST_DAY = np.datetime64("2025-03-03")


def can_be_observed(case):
    return case.sampling != "base_rate" and case.method not in ("temperature", "venn_abers")


def dated(case, n, first_day, stream, **traffic):
    """A group's rows share their day. The rows come in the order of their days."""
    rows = case.rows(n, stream, **traffic)
    days = np.arange(restate.size(rows)) * DAYS // restate.size(rows)
    if case.groups:
        days = rows["groups"] * DAYS // (rows["groups"].max() + 1)
        rows["groups"] = rows["groups"] + 1_000_000 * stream
    return rows | {"timestamps": FIRST_DAY + first_day + days}


def joined(first, second):
    return {
        name: joined(value, second[name])
        if isinstance(value, dict)
        else np.concatenate([value, second[name]])
        for name, value in first.items()
    }


def statements(case, rows):
    yield restate.shuffled(case, rows).rows
    if case.counts:
        yield expanded(rows)


@combinations(can_be_observed, most=0.3)
def test_a_refit_serves_the_new_truth_however_its_rows_are_stated(case, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: clock.read(str(FIRST_DAY + DAYS + 1)))
    first = calibrant.fit(**case.rows(2_000), **case.options, method=case.method)
    rows, traffic = dated(case, 4_000, 0, 3, drift=DRIFT), case.traffic(10_000, drift=DRIFT)

    def served(stated):
        with monitored(first) as model:
            model.observe(**stated)
            model.refit(activate=True, since=str(FIRST_DAY))
            return model.serving().apply(traffic.scores, segments=traffic.segments)

    answers = served(rows)
    assert answers.mean(axis=0) == pytest.approx(traffic.truth.mean(axis=0), abs=0.03)
    for stated in statements(case, rows):
        assert distance(served(stated), answers) < 0.015


@combinations(can_be_observed, most=0.3)
def test_a_backtest_sees_the_same_stream_however_its_rows_are_stated(case):
    steady = joined(dated(case, 3_000, 0, 2), dated(case, 2_000, DAYS, 3))
    rows = joined(steady, dated(case, 4_000, 2 * DAYS, 4, drift=1.5))

    def replayed(stated):
        until = str(FIRST_DAY + DAYS)
        return calibrant.backtest(**stated, **case.options, method=case.method, fit_until=until)

    first = replayed(rows)
    assert first.log_loss.auto_refit < first.log_loss.first_fit
    assert first.alarms
    assert np.datetime64(first.alarms[0].known_at.date()) >= FIRST_DAY + 2 * DAYS
    for stated in statements(case, rows):
        other = replayed(stated)
        assert (other.n, other.n_fit) == (first.n, first.n_fit)
        assert other.log_loss.raw == pytest.approx(first.log_loss.raw)
        for policy in ("first_fit", "refit_on_alarm", "auto_refit"):
            assert dict(other.log_loss)[policy] == pytest.approx(dict(first.log_loss)[policy], 0.02)
        assert abs(other.alarms[0].known_at - first.alarms[0].known_at).days <= 2
