"""What the status says beside the detector, and which rows a refit takes."""

import numpy as np
import pytest
from scipy.special import expit

import calibrant
from calibrant.text import sentences
from harness.data import binary, multiclass
from tests.support import codes


def send(watched, n, seed, shift=0.0):
    scores, labels = binary(n, seed, shift=shift, mean=-0.55 - shift)
    watched.observe(scores=scores, labels=labels)
    watched.wait(0.01)


def test_unchanged_is_not_the_same_as_calibrated(watched):
    watched.start("same", calibrant.fit(*binary(4_000, shift=0.8, mean=-1.35), method="identity"))
    send(watched, 3_000, 1, shift=0.8)
    watched.monitors.tick()
    health = watched.health()
    state = watched.drift().calibration
    assert (state.status, state.recent.status, state.recent.n) == ("ok", "miscalibrated", 3_000)
    assert sentences.status(health.calibration, health.recent) == "unchanged, but miscalibrated"
    assert sentences.calibration(state).startswith("Unchanged since the fit, but miscalibrated")


def test_five_rows_are_too_few(watched):
    watched.observe(scores=[0.9] * 5, labels=[0, 0, 1, 1, 1])
    state = watched.drift().calibration
    assert sentences.status(state.status, state.recent) == "too few rows"
    assert "too few to tell" in sentences.calibration(state)


def test_a_refit_finds_the_change_that_a_rollback_made_the_detector_forget(watched):
    send(watched, 18_000, 1)
    send(watched, 6_000, 2, shift=0.7)
    watched.activate(1)
    mixed = watched.refit(since="2020-01-01", activate=False)
    assert (mixed.n, "still_miscalibrated" in codes(mixed)) == (24_000, True)
    refit = watched.refit()
    assert (refit.active, codes(refit), abs(refit.n - 6_000) < 300) == (True, set(), True)
    assert watched.serving().apply([0.5]) == pytest.approx(expit(-0.7), abs=0.02)
    send(watched, 1_000, 3, shift=0.7)
    recent = watched.drift().calibration.recent
    assert (recent.status, recent.n) == ("consistent", 1_000)


@pytest.mark.parametrize("column", [0, 1], ids=["score", "label"])
def test_a_sorted_batch_shows_no_change(watched, column):
    rows = binary(4_000, 1, scale=2)
    order = np.argsort(rows[column], kind="stable")
    watched.observe(scores=rows[0][order], labels=rows[1][order])
    refit = watched.refit(since="2020-01-01")
    assert (refit.n, refit.active) == (4_000, True)


def test_repeated_entities_are_named_and_not_refitted_on(watched):
    watched.configure(auto_refit=True)
    scores, labels = (np.tile(column, 15) for column in binary(300, 5))
    watched.observe(scores=scores, labels=labels)
    watched.serving()
    drift = watched.drift()
    assert (drift.version, drift.calibration.recent.n, codes(drift)) == (1, 300, {"repeated_rows"})


def test_segments_that_come_with_a_label_are_kept(watched):
    watched.observe(ids=[1], scores=[0.5])
    assert watched.observe(ids=[1, 2], labels=[1, 0], segments=["x", "x"]) == {
        "stored": 1,
        "unmatched": 1,
    }
    watched.observe(ids=[2], scores=[0.5])
    assert watched.observe(ids=[2], labels=[0], segments=["y"]) == {"conflicts": 1}
    assert watched.drift(segment="x").windows[0].n == 2


def test_a_refit_keeps_two_column_logits_whose_difference_leaves_the_range(watched):
    logits, labels = multiclass(2_000, 2)
    logits = logits.clip(-2, 2)
    watched.start("two", calibrant.fit(logits, labels, score_type="logit", score_range=(-2, 2)))
    watched.observe(scores=logits, labels=labels)
    assert watched.refit().n == 2_000
