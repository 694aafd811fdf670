"""The status is a function of the stored rows, and it judges what was served."""

import uuid

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score

import calibrant
from calibrant import clock
from harness import disorder
from harness.data import binary, multiclass
from tests.support import on_both_databases
from tests.watched import SOUND


def days_ago(watched, days):
    return (watched.now - np.asarray(days * clock.DAY, np.int64)).astype("M8[us]")


def codes(drift):
    return [notice.code for notice in drift.warnings]


@settings(max_examples=5, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.sampled_from([0, 1.5]), st.sampled_from([0, 3.3]))
@on_both_databases
def test_the_same_rows_give_the_same_answer_however_they_came(watched, seed, shift, delay):
    rng, n = np.random.default_rng(seed), 1_500
    scores, labels = binary(n + 200, seed, shift=shift)
    columns = {
        "ids": np.arange(n + 200),
        "scores": scores,
        "timestamps": days_ago(watched, rng.integers(1, 300, n + 200) / 24),
        "segments": rng.choice(["a", "b", "B "], n + 200),
        "weights": rng.choice([1, 2.5], n + 200),
    }
    fate = rng.choice(["labeled", "pending", "censored"], n + 200, p=[0.9, 0.05, 0.05])

    def send(rows, *names, **others):
        for part in np.array_split(rng.permutation(rows), rng.integers(1, 4)):
            given = {name: columns[name] for name in ("ids", *names)} | others
            watched.observe(**{name: column[part] for name, column in given.items()})
            watched.wait(1e-8)

    def answer(story):
        watched.start(uuid.uuid4().hex)
        watched.configure(label_delay_seconds=delay * 86_400)
        story()
        watched.now = ended_at
        return watched.drift(window="day").model_dump(
            exclude={"model_id", "last_label_received_at"}
        )

    def at_once():
        outcomes = {
            "labels": np.where(fate == "labeled", labels, np.nan),
            "censored": fate == "censored",
        }
        watched.observe(**{name: column[:n] for name, column in (columns | outcomes).items()})

    def in_a_muddle():
        known = np.flatnonzero(fate == "labeled")
        send(known[::3], labels=1 - labels)
        send(np.arange(n + 200), "scores", "timestamps")
        watched.drift()
        send(known, "segments", "weights", labels=labels)
        send(np.flatnonzero(fate != "labeled"), "segments", "weights", censored=fate == "censored")
        watched.erase(ids=list(range(n, n + 200)))

    ended_at = watched.now + clock.SECOND
    plain = answer(at_once)
    # Only labels that came after their scores show a delay.
    assert plain == answer(in_a_muddle) | {"label_delays": []}
    assert (plain["calibration"]["status"] == "drift") == bool(shift)


@pytest.mark.parametrize("name", disorder.CASES)
@pytest.mark.parametrize("shift", [0, 0.5])
def test_labels_as_they_really_come_show_drift_only_where_there_is_some(watched, name, shift):
    watched.model_id = "real"
    disorder.play(watched, name, 0, shift)
    drift = watched.drift()
    doubts = {"unweighted log": ["weights_missing"], "dropouts": ["labels_selective"] * (not shift)}
    quiet = "inconclusive" if doubts.get(name) else "drift" if shift else "ok"
    assert (drift.calibration.status, codes(drift)) == (quiet, doubts.get(name, []))
    assert (("calibration_drift", True) in watched.alerts()) == (quiet == "drift")


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("mean", [-0.55, -4.5])
def test_while_one_class_waits_for_its_labels_the_status_is_inconclusive(watched, first, mean):
    watched.start("waiting", calibrant.fit(*binary(20_000, mean=mean), method="platt"))
    scores, labels = binary(8_000, 1, mean=mean)
    watched.observe(ids=np.arange(8_000), scores=scores)
    for part in np.array_split(np.flatnonzero(labels == first), 2):
        watched.observe(ids=part, labels=labels[part])
        assert watched.drift().calibration.status == "inconclusive"
    assert watched.alerts() == []


def test_repeats_of_one_case_need_groups(watched):
    scores, labels = (np.repeat(column, 40) for column in binary(100, 4))
    watched.observe(scores=scores, labels=labels)
    drift = watched.drift()
    assert (drift.calibration.status, codes(drift)) == ("inconclusive", ["repeated_rows"])
    watched.start("grouped")
    watched.observe(scores=scores, labels=labels, groups=np.arange(4_000) // 40)
    assert watched.drift().calibration.status == "ok"


def test_segments_that_come_with_the_label_were_not_served(watched):
    def draw(seed):
        (scores, _), rng = binary(8_000, seed), np.random.default_rng([seed, 1])
        shops = rng.choice(["a", "b"], 8_000)
        return (
            scores,
            rng.binomial(1, expit(logit(scores) + np.where(shops == "a", 0.6, -0.6))),
            shops,
        )

    scores, labels, shops = draw(0)
    watched.start("shops", calibrant.fit(scores, labels, segments=shops, method="platt"))
    scores, labels, shops = draw(1)
    watched.observe(ids=np.arange(8_000), scores=scores)
    watched.observe(ids=np.arange(8_000), labels=labels, segments=shops)
    assert {segment.status for segment in watched.drift().segments} == {"drift"}


def test_rows_of_a_pinned_version_are_judged_as_it_served_them(watched):
    poor = calibrant.fit(*binary(4_000, shift=0.8), method="platt")
    watched.add(poor, activate=False)
    scores, labels = binary(4_000, 1)
    watched.observe(scores=scores, labels=labels, version=2)
    drift = watched.drift()
    assert (drift.calibration.status, drift.calibration.direction) == ("drift", "underpredicts")
    for figures in (drift.calibration, drift.calibration.recent, *drift.windows):
        assert figures.mean_predicted == pytest.approx(poor.apply(scores).mean())


@pytest.mark.parametrize("classes", [2, 5])
def test_windows_from_sums_agree_with_the_rows_in_any_range(watched, classes):
    scores, labels = binary(6_000, 1) if classes == 2 else multiclass(6_000, classes, 1)
    fitted = (
        SOUND
        if classes == 2
        else calibrant.fit(scores, labels, score_type="logit", method="temperature")
    )
    rng = np.random.default_rng(0)
    times, weights = (
        np.datetime64("2026-03-02", "us") + rng.integers(5 * clock.DAY, size=6_000),
        rng.uniform(1, 3, 6_000),
    )
    watched.start("summed", fitted)
    watched.wait(7)
    watched.observe(scores=scores, labels=labels, timestamps=times, weights=weights)
    since, until = "2026-03-02T05:20", "2026-03-05T17:45"
    (window,) = watched.drift(window="week", since=since, until=until).windows
    kept = (times >= np.datetime64(since)) & (times < np.datetime64(until))
    p, y, w = fitted.apply(scores[kept]), labels[kept], weights[kept]
    assert window.n == kept.sum()
    assert window.brier == pytest.approx(brier_score_loss(y, p, sample_weight=w))
    assert window.ece == pytest.approx(calibrant.report(p, y, weights=w).raw.ece)
    assert window.auc == pytest.approx(
        roc_auc_score(y, p, sample_weight=w, multi_class="ovr"), abs=1e-3
    )


def test_labels_that_match_nothing_raise_an_alert_until_they_do(watched):
    scores, labels = binary(6_000, 1)
    watched.observe(ids=[f"P{k}" for k in range(6_000)], scores=scores)
    watched.observe(ids=[f"p-{k}" for k in range(6_000)], labels=labels)
    drift = watched.drift()
    assert (drift.unmatched, drift.calibration.status) == (6_000, "inconclusive")
    assert watched.alerts() == [("labels_unmatched", True)]
    watched.observe(ids=[f"P{k}" for k in range(6_000)], labels=labels)
    assert (watched.drift().calibration.status, watched.alerts()) == (
        "ok",
        [("labels_unmatched", False)],
    )


def test_a_vanished_top_is_a_score_shift(watched):
    scores = binary(10_000, 1)[0]
    scores = scores[scores < np.quantile(scores, 0.95)]
    watched.observe(ids=np.arange(len(scores)), scores=scores)
    state = watched.drift().scores
    assert (state.status, state.psi < 0.1) == ("shifted", True)


@pytest.mark.parametrize(("moved", "alerts"), [({5, 6, 12, 13}, 0), (set(range(5, 14)), 1)])
def test_a_weekend_is_no_score_shift_but_a_week_is(watched, moved, alerts):
    for day in range(14):
        scores = binary(10_000, day + 1, mean=0.15 if day in moved else -0.55)[0]
        watched.observe(ids=np.arange(10_000) + 10_000 * day, scores=scores)
        assert (watched.drift().scores.psi > 0.15) == (day in moved)
        watched.wait(1)
    assert watched.alerts() == [("score_shift", True)] * alerts


def test_erasing_very_heavy_rows_leaves_nothing_of_them(watched):
    (scores, labels), ids = binary(1_500, 1), np.arange(1_500)
    weights = np.random.default_rng(0).uniform(5e4, 15e4, 1_500)
    watched.observe(ids=ids, scores=scores, labels=labels, weights=weights)
    for k in range(3):
        watched.erase(ids=ids[20:][k::3].tolist())
    (window,) = watched.drift().windows
    assert window.observed_rate == pytest.approx(np.average(labels[:20], weights=weights[:20]))


@pytest.mark.parametrize("seed", range(4))
def test_a_few_new_rows_outweigh_last_years_many(watched, seed):
    new, old = binary(700, [seed, 1]), binary(20_000, [seed, 2], shift=-0.7)
    watched.observe(
        scores=old[0], labels=old[1], timestamps=days_ago(watched, np.linspace(360, 300, 20_000))
    )
    assert watched.drift().calibration.status == "drift"
    watched.observe(
        scores=new[0], labels=new[1], timestamps=days_ago(watched, np.linspace(7, 0, 700))
    )
    assert watched.drift().calibration.status == "ok"


def test_a_gap_that_outlasts_a_hiatus_is_still_drift(watched):
    scores, labels = binary(6_000, 1, shift=-0.7)
    ages = np.append(np.linspace(360, 300, 5_300), np.linspace(7, 0, 700))
    watched.observe(scores=scores, labels=labels, timestamps=days_ago(watched, ages))
    assert watched.drift().calibration.status == "drift"


def test_a_large_sorted_post_raises_nothing_on_its_way_in(watched, monkeypatch):
    scores, labels = binary(24_000, 1)
    order, advance = np.argsort(-labels), watched.posts.advance

    def reviewed_after_each_part(posting):
        answer = advance(posting)
        watched.assessment()
        return answer

    monkeypatch.setattr(watched.posts, "advance", reviewed_after_each_part)
    watched.observe(scores=scores[order], labels=labels[order])
    assert (watched.alerts(), watched.drift().calibration.status) == ([], "ok")


@pytest.mark.parametrize("with_the_scores", [True, False])
def test_a_segment_whose_negatives_are_still_to_come_is_inconclusive(watched, with_the_scores):
    (scores, labels), ids = binary(12_000, 1), np.arange(12_000)
    shops = np.array(list("abcd"))[ids % 4]
    watched.observe(ids=ids, scores=scores, segments=shops if with_the_scores else None)
    come = (labels == 1) | (shops != "a")
    watched.observe(ids=ids[come], labels=labels[come], segments=shops[come])
    assert watched.drift().calibration.status == "inconclusive"


def test_forgotten_weights_of_several_classes_are_no_drift(watched):
    def logged(n, seed):
        logits, labels = multiclass(n, 3, seed)
        kept = (labels > 0) | (np.arange(n) % 5 == 0)
        return logits[kept], labels[kept]

    logits, labels = logged(6_000, 1)
    weights = np.where(labels, 1, 5)
    watched.start(
        "k",
        calibrant.fit(logits, labels, weights=weights, score_type="logit", method="temperature"),
    )
    logits, labels = logged(9_000, 2)
    watched.observe(scores=logits, labels=labels)
    drift = watched.drift()
    assert (drift.calibration.status, drift.warnings[0].code) == ("inconclusive", "weights_missing")
