import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass
from tests.support import assert_problem, rows

SCORES, LABELS = binary(5_000, scale=2)
FRESH = binary(200_000, 99, scale=2)


def test_forty_five_rows_without_an_error_show_95_percent():
    def ask(n):
        return calibrant.thresholds(np.linspace(0.5, 1, n), [1] * n, min_precision=0.95)

    assert (ask(45).threshold, ask(45).bound) == (0.5, pytest.approx(0.1 ** (1 / 45)))
    assert (ask(44).reachable, ask(44).threshold) == (False, None)
    assert ask(44).labels_needed > 44


@pytest.mark.parametrize(
    ("goal", "score"), [("min_precision", precision_score), ("min_recall", recall_score)]
)
def test_a_promise_is_rarely_broken_and_the_figures_are_scikit_learns(goal, score):
    broken = reached = 0
    for seed in range(100):
        scores, labels = binary(600, seed, scale=2)
        found = calibrant.thresholds(scores, labels, **{goal: 0.7})
        if found.reachable:
            reached += 1
            flagged, true = FRESH[0] >= found.threshold, FRESH[1] == 1
            broken += (flagged & true).sum() < 0.7 * (true if "recall" in goal else flagged).sum()
    assert getattr(found, goal[4:]) == pytest.approx(score(labels, scores >= found.threshold))
    assert reached > 80
    assert binomtest(int(broken), 100, 0.1, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize("method", ["auto", "isotonic"])
@pytest.mark.parametrize("goal", [{"min_precision": 0.8}, {"min_recall": 0.9}])
def test_the_raw_threshold_flags_the_same_rows_where_scores_fall(method, goal):
    points, fresh = (600 - 30 * logit(scores) for scores in (SCORES, FRESH[0]))
    fitted = calibrant.fit(points, LABELS, score_type="raw", method=method)
    found = calibrant.thresholds(points, LABELS, calibrator=fitted, **goal)
    assert found.bound >= next(iter(goal.values()))
    assert ((fresh <= found.raw_threshold) == (fitted.apply(fresh) >= found.threshold)).all()
    alone = calibrant.thresholds(points, LABELS, score_type="raw", **goal)
    assert alone.flagged == pytest.approx((points <= alone.raw_threshold).mean())


def test_the_cost_cutoff_is_where_the_true_probability_breaks_even():
    costs = {"cost_false_positive": 1, "cost_false_negative": 4}
    fitted = calibrant.fit(*binary(5_000, 1, scale=2))
    with_model = calibrant.thresholds(SCORES, LABELS, calibrator=fitted, **costs)
    assert with_model.threshold == 0.2
    for found in (with_model, calibrant.thresholds(SCORES, LABELS, **costs)):
        assert found.raw_threshold == pytest.approx(expit(2 * logit(0.2)), abs=0.015)
        flagged = found.raw_threshold <= SCORES
        assert found.cost == pytest.approx(np.where(LABELS, 4 * ~flagged, flagged).mean())


def test_many_classes_get_sets_or_abstain():
    logits, labels = multiclass(999, 5)
    p = softmax(logits, axis=1)
    sets = calibrant.thresholds(p, labels, set_coverage=0.9)
    assert sets.threshold == pytest.approx(np.sort(p[np.arange(999), labels])[99])
    assert sets.mean_set_size == pytest.approx((p >= sets.threshold).sum(axis=1).mean(), abs=0.002)
    assert calibrant.thresholds(p[:5], labels[:5], set_coverage=0.9).labels_needed == 9
    top = calibrant.thresholds(p, labels, min_precision=0.7)
    kept = p.max(axis=1) >= top.threshold - 1e-12
    assert top.precision == pytest.approx((p.argmax(axis=1) == labels)[kept].mean())
    with pytest.raises(InvalidInputError, match="two classes"):
        calibrant.thresholds(p, labels, min_recall=0.5)


def test_counts_are_that_many_rows():
    scores, counts = SCORES.round(2), np.resize([1, 2, 3], 5_000)
    counted = calibrant.thresholds(scores, LABELS, counts=counts, min_precision=0.8)
    repeated = calibrant.thresholds(scores.repeat(counts), LABELS.repeat(counts), min_precision=0.8)
    assert (counted.threshold, counted.bound) == pytest.approx((repeated.threshold, repeated.bound))


def test_no_promise_is_made_where_it_cannot_hold():
    segments = np.where(LABELS + np.arange(5_000) % 3 > 1, "a", "b")
    fitted = calibrant.fit(SCORES, LABELS, segments=segments)
    found = calibrant.thresholds(
        SCORES, LABELS, min_precision=0.7, calibrator=fitted, segments=segments
    )
    assert found.bound is None
    assert "fit" in found.advice.partition("no promise")[2]


def test_every_door_gives_the_same_cutoff(server, model_id, command, tmp_path):
    server.client.fit(model_id, *binary(2_000, 1, scale=2))
    found = server.client.thresholds(SCORES, LABELS, model_id=model_id, min_precision=0.8)
    fitted = calibrant.load(server.client.export(model_id))
    local = calibrant.thresholds(SCORES, LABELS, calibrator=fitted, min_precision=0.8)
    assert found.model_dump() == local.model_dump()
    np.savez(tmp_path / "rows.npz", scores=SCORES, labels=LABELS)
    printed = command("thresholds", model_id, "rows.npz", "--min-precision", 0.8).stdout
    assert str(found.raw_threshold) in printed
    for goal in ({}, {"min_precision": 0.9, "min_recall": 0.9}):
        assert_problem(server.http.post("/thresholds", json=rows([0.5], [1], **goal)), 422, "goal")
