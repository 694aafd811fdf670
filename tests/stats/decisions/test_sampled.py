"""Promises on weighted and grouped rows, cutoffs by part, and a rule that can be copied."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit, softmax

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass
from harness.sampled import in_groups
from tests.support import codes

SCORES, LABELS = binary(30_000, mean=-3, scale=1.5, shift=2)
CHANCES = np.where(SCORES > 0.5, 0.8, 0.02)


def sampled(seed):
    kept = np.random.default_rng(seed).random(len(SCORES)) < CHANCES
    return {"scores": SCORES[kept], "labels": LABELS[kept], "weights": 1 / CHANCES[kept]}


def recall(found, scores=SCORES, labels=LABELS):
    return np.mean(scores[labels == 1] >= found.threshold)


def test_weights_keep_a_promise_that_the_bare_sample_breaks():
    found = [calibrant.thresholds(**sampled(seed), min_recall=0.8) for seed in range(50)]
    assert all(one.bound == 0.8 and "approximate" in one.advice for one in found)
    assert sum(recall(one) < 0.8 for one in found) <= 6
    assert np.median([recall(one) for one in found]) < 0.9
    bare = calibrant.thresholds(**sampled(0) | {"weights": None}, min_recall=0.8)
    assert recall(bare) < 0.6
    assert "must be a random sample" in bare.advice


def test_groups_keep_a_promise():
    population, broken = in_groups(2**31, 3_000), 0
    for rows in (in_groups(seed, 60) for seed in range(40)):
        found = calibrant.thresholds(rows.score, rows.label, groups=rows.group, min_recall=0.8)
        assert found.bound_is_approximate
        broken += recall(found, population.score, population.label) < 0.8
    assert broken <= 7


@pytest.mark.parametrize("goal", ["min_precision", "min_recall", "set_coverage"])
def test_equal_weights_change_nothing_and_repeats_add_nothing(goal):
    scores, labels = binary(500)
    plain = calibrant.thresholds(scores, labels, **{goal: 0.7})
    assert calibrant.thresholds(scores, labels, weights=[3] * 500, **{goal: 0.7}) == plain
    repeated = calibrant.thresholds(scores.repeat(10), labels.repeat(10), **{goal: 0.7})
    assert repeated.flagged == pytest.approx(plain.flagged, abs=0.04)
    assert repeated.threshold == pytest.approx(plain.threshold, abs=0.04)


def test_rows_that_are_not_the_recorded_traffic_get_no_promise(server, model_id):
    client = server.client
    client.fit(model_id, *binary(5_000, 1, mean=-3, scale=1.5, shift=2))
    client.calibrate(model_id, SCORES)
    rows = sampled(0)
    bare = client.thresholds(rows["scores"], rows["labels"], model_id=model_id, min_recall=0.8)
    assert (bare.bound, codes(bare)) == (None, {"unlike_the_traffic"})
    assert np.mean(SCORES[LABELS == 1] >= bare.raw_threshold) > 0.7
    assert client.thresholds(**rows, model_id=model_id, min_recall=0.8).bound == 0.8


def test_each_segment_gets_the_answer_of_its_own_rows():
    scores, labels = binary(3_000)
    shops = np.array(["a", "b", "c"])[np.minimum(np.arange(3_000) % 1_000 // 498, 2)]
    found = calibrant.thresholds(scores, labels, segments=shops, per="segment", min_recall=0.9)
    for shop, part in found.parts.items():
        alone = calibrant.thresholds(scores[shops == shop], labels[shops == shop], min_recall=0.9)
        assert (part.threshold, part.bound, part.counts) == (
            alone.threshold,
            alone.bound,
            alone.counts,
        )
    assert (found.parts["c"].reachable, found.parts["a"].reachable) == (False, True)


def test_a_segment_of_a_segmented_version_has_a_cutoff_on_the_scores():
    (scores, labels), shops = binary(4_000), np.resize(["a", "b"], 4_000)
    scores = logit(scores) + (shops == "a")
    fitted = calibrant.fit(scores[:2_000], labels[:2_000], segments=shops[:2_000], score_type="raw")
    costs = {"cost_false_positive": 1, "cost_false_negative": 1}
    found = calibrant.thresholds(
        scores, labels, calibrator=fitted, segments=shops, per="segment", **costs
    )
    assert found.raw_threshold is None
    assert [part.raw_threshold for part in found.parts.values()] == pytest.approx([1, 0], abs=0.25)


def test_sets_by_class_cover_each_class():
    logits, labels = multiclass(4_000, 3)
    p = softmax(logits + np.array([0, 0, -2]), axis=1)
    found = calibrant.thresholds(p, labels, set_coverage=0.9, per="class")
    assert np.mean(p[labels == 2, 2] >= found.threshold) < 0.85
    for k, part in enumerate(found.parts.values()):
        assert np.mean(p[labels == k, k] >= part.threshold) == pytest.approx(0.9, abs=0.005)


def test_each_label_gets_its_own_cutoff():
    scores, labels = (
        np.column_stack(pair) for pair in zip(binary(900), binary(900, 1, shift=-2), strict=True)
    )
    fitted = calibrant.fit(scores[:400], labels[:400], multilabel=True)
    found = calibrant.thresholds(
        scores[400:], labels[400:], calibrator=fitted, per="class", min_recall=0.8
    )
    for k, part in enumerate(found.parts.values()):
        alone = calibrant.thresholds(scores[400:, k], labels[400:, k], min_recall=0.8)
        assert (part.raw_threshold, part.bound) == pytest.approx((alone.threshold, alone.bound))


@pytest.mark.parametrize(
    ("per", "cause"), [("segment", "needs segments"), ("class", "more classes")]
)
def test_parts_that_the_rows_lack_are_refused(per, cause):
    with pytest.raises(InvalidInputError, match=cause):
        calibrant.thresholds(*binary(100), per=per, min_recall=0.5)


def test_net_benefit_is_hits_less_false_flags_at_their_odds():
    point = calibrant.thresholds([0.1, 0.2, 0.2, 0.9], [0, 0, 1, 1], min_recall=0.1).curve[1]
    assert (point.threshold, point.net_benefit) == (0.2, pytest.approx(2 / 4 - 1 / 4 * 0.25))


@settings(max_examples=60)
@given(
    st.integers(0, 1_000),
    st.sampled_from([1, 2, 4, 15]),
    st.sampled_from([("probability", 1), ("logit", 1), ("raw", 1), ("raw", -1)]),
    st.sampled_from([None, "isotonic", "platt"]),
    st.sampled_from(
        [
            {"min_recall": 0.8},
            {"min_precision": 0.6},
            {"cost_false_positive": 1, "cost_false_negative": 2},
        ]
    ),
)
def test_the_printed_rule_gives_the_reported_counts(seed, digits, kind, method, goal):
    (p, labels), (score_type, sign) = binary(600, seed), kind
    scores = {"probability": p, "logit": logit(p), "raw": 600 + sign * 40 * logit(p)}[
        score_type
    ].round(digits)
    fitted = method and calibrant.fit(
        scores[:300], labels[:300], score_type=score_type, method=method
    )
    found = calibrant.thresholds(scores, labels, calibrator=fitted, score_type=score_type, **goal)
    if not found.reachable:
        return
    assert found.raw_direction == ("at_or_above" if sign > 0 else "at_or_below")
    first = (
        fitted.apply(scores)
        if fitted
        else 1 / (1 + np.exp(-scores))
        if score_type == "logit"
        else scores
    )
    printed = re.findall(r"at or (above|below) (-?[\d.e-]*\d)", found.advice)
    for values, (side, number) in ((first, printed[0]), (scores, printed[-1])):
        flagged = values >= float(number) if side == "above" else values <= float(number)
        assert (flagged.sum(), labels[flagged].sum()) == (found.counts.flagged, found.counts.hits)
    assert float(printed[-1][1]) == found.rule.cutoff
    assert len(repr(found.rule.cutoff)) < 11
