"""Most of what is flagged gets a label, and a small audit of the rest."""

import numpy as np
import pytest
from scipy.special import expit, logit

import calibrant
from calibrant.server.monitor.repair.recent import read_recent
from harness.data import binary
from harness.sampled import window
from tests.support import codes

SCORES, LABELS = binary(9_000, mean=-2.5)
CHANCES, IDS = np.where(SCORES > 0.3, 0.8, 0.04), np.arange(9_000)


def drawn(seed=0, chances=CHANCES):
    return np.random.default_rng(seed).random(len(SCORES)) < chances


@pytest.mark.parametrize("weighted", [False, True])
def test_the_monitor_describes_all_the_traffic(watched, weighted):
    kept, shops = drawn(), np.where(IDS % 3, "a", "b")
    watched.observe(ids=IDS, scores=SCORES, segments=shops)
    watched.observe(
        ids=IDS[kept], labels=LABELS[kept], weights=1 / CHANCES[kept] if weighted else None
    )
    for segment, own in ((None, IDS >= 0), ("b", shops == "b")):
        drift = watched.drift(window="month", segment=segment)
        (found,), (expected,) = drift.windows, drift.expected
        low, high = found.estimated_rate_interval
        assert low < LABELS[own].mean() < high < low + 0.13
        assert expected.rate == pytest.approx(SCORES[own].mean(), abs=0.015)
        assert (found.sampled, "labels_sampled" in codes(drift)) == (not weighted,) * 2
    assert drift.calibration.status == "ok"
    assert drift.calibration.recent.observed_rate == pytest.approx(LABELS.mean(), abs=0.03)
    assert watched.refit(activate=False).evaluation.raw.observed_rate == pytest.approx(
        LABELS.mean(), abs=0.03
    )
    with watched.monitors.current("m") as monitor:
        cells = read_recent(monitor).rows.as_cells()
    assert np.average(cells.labels, weights=cells.masses) == pytest.approx(LABELS.mean(), abs=0.03)
    assert (
        watched.add(calibrant.fit(*binary(4_000, 1, mean=-2.5), method="platt"), None).held_back
        is None
    )


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_the_interval_holds_however_wrong_the_map_is(shift):
    served = expit(logit(SCORES) + shift)
    found = [window(served, np.where(drawn(seed), LABELS, -1), None) for seed in range(60)]
    assert (
        sum(low < LABELS.mean() < high for low, high in (w.estimated_rate_interval for w in found))
        >= 54
    )
    assert np.mean([w.estimated_rate for w in found]) == pytest.approx(LABELS.mean(), abs=0.006)


def test_a_range_without_labels_could_have_any_rate():
    kept = drawn(chances=np.where(SCORES > 0.3, 0.8, 0))
    low, high = window(SCORES, np.where(kept, LABELS, -1), None).estimated_rate_interval
    known = np.mean(LABELS * (SCORES > 0.3))
    assert (low, high) == pytest.approx((known, known + np.mean(SCORES <= 0.3)), abs=0.02)


def test_labels_on_every_row_give_their_own_rate_and_an_even_sample_needs_no_remark():
    whole = window(SCORES, LABELS, None)
    reach = 1.96 * LABELS.std() / np.sqrt(len(LABELS))
    assert whole.estimated_rate == pytest.approx(LABELS.mean())
    assert whole.estimated_rate_interval == pytest.approx(
        LABELS.mean() + [-reach, reach] * np.ones(2), abs=5e-4
    )
    assert not window(SCORES, np.where(drawn(chances=0.1), LABELS, -1), None).sampled


@pytest.mark.parametrize(("shift", "status"), [(0, "ok"), (-1, "drift")])
@pytest.mark.parametrize("by", ["score", "label"])
def test_weights_that_stand_for_the_unlabeled_rows_leave_no_doubt(watched, by, shift, status):
    (scores, labels), ids = binary(20_000, 1, mean=-1.5, shift=shift), np.arange(20_000)
    chances = np.where(scores > 0.3 if by == "score" else labels, 0.9, 0.1)
    kept = np.random.default_rng(0).random(20_000) < chances
    watched.observe(ids=ids, scores=scores)
    watched.observe(ids=ids[kept], labels=labels[kept], weights=1 / chances[kept])
    assert watched.drift().calibration.status == status
