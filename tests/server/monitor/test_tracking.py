"""`auto_refit` follows a stream, and stands still where it cannot know."""

from functools import partial

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss

import calibrant
from calibrant import clock
from calibrant.maps.export import read_export
from calibrant.monitoring.refit import Plan, refit
from calibrant.rows.container import Observed, Rows
from calibrant.schemas.options import FitRecipe, PageOptions
from calibrant.server.store import models
from harness.data import binary, draw_classes, multiclass
from tests.support import on_both_databases

FIT = calibrant.fit(*binary(20_000), method="platt")


def begin(watched, fitted=FIT, **settings):
    watched.now -= watched.now % clock.DAY
    watched.start("t", fitted)
    watched.configure(auto_refit=True, **settings)


def live(watched, days, draw):
    """A day's rows, and then the night's work."""
    for _ in range(days):
        watched.observe(**draw(np.random.default_rng(watched.drift().labeled + 1)))
        watched.wait(1)
        serving = watched.serving()
    return serving


def shifted(by, n=1_000):
    def draw(rng):
        scores = expit(rng.normal(-0.55, 1.5, n))
        return {"scores": scores, "labels": rng.binomial(1, expit(logit(scores) + by))}

    return draw


def events(watched):
    return [event.kind for event in watched.history()]


def test_a_lasting_shift_is_followed_and_a_steady_stream_is_left_alone(watched):
    begin(watched)
    live(watched, 6, shifted(0))
    assert watched.drift().version == 1
    live(watched, 5, shifted(0.5))
    assert (events(watched)[0], watched.drift().calibration.rows) == ("track", 11_000)
    live(watched, 9, shifted(0.5))
    gaps = [logit(live(watched, 1, shifted(0.5)).apply([0.5])) - 0.5 for _ in range(5)]
    assert np.mean(np.square(gaps)) < 0.1 * 0.5**2  # the lost log loss grows with the square


def test_a_backtest_serves_what_the_service_does(watched):
    rng, days = np.random.default_rng(0), np.arange(24).repeat(300)
    scores, shops = expit(rng.normal(-0.5, 1.2, len(days))), rng.choice(["a", "b"], len(days))
    effects = rng.normal(0, 0.3, 24)[days] + (days >= 10) * np.where(shops == "a", 0.6, 0.1)
    labels, start = rng.binomial(1, expit(logit(scores) + effects)), watched.now // clock.DAY - 30
    times = (start + days - 8).astype("M8[D]")
    options = {
        "method": "platt",
        "timestamps": times,
        "segments": shops,
        "label_delay_seconds": 86_400,
    }
    result = calibrant.backtest(scores, labels, fit_until=str(times[days == 8][0]), **options)

    early, served = days < 7, []
    first = calibrant.fit(
        scores[early], labels[early], method="platt", timestamps=times[early], segments=shops[early]
    )
    watched.now = start * clock.DAY
    begin(watched, first, label_delay_seconds=86_400)
    for own in (days == day for day in range(8, 24)):
        served.append(watched.serving().apply(scores[own], segments=shops[own]))
        watched.observe(scores=scores[own], labels=labels[own], segments=shops[own])
        watched.wait(1)
    assert result.log_loss.auto_refit == pytest.approx(
        log_loss(labels[days >= 8], np.concatenate(served))
    )
    assert (result.n_fit, result.log_loss.auto_refit < result.log_loss.first_fit) == (2_100, True)


@on_both_databases
def test_a_segments_shift_reaches_exports_sql_and_onnx(watched):
    def draw(rng):
        scores, shops = expit(rng.normal(-0.55, 1.5, 3_000)), rng.choice(["BR", "DE", "US"], 3_000)
        labels = rng.binomial(1, expit(logit(scores) + 0.6 * (shops == "BR")))
        return {"scores": scores, "labels": labels, "segments": {"shop": shops}}

    begin(watched)
    live(watched, 1, shifted(0))
    serving = calibrant.load(live(watched, 7, draw).export())
    rows = pd.DataFrame({"p": [0.5, 0.5, 0.1], "shop": ["br", "DE", "new"]})
    answers = serving.apply(rows.p, segments=rows[["shop"]])
    np.testing.assert_allclose(logit(answers[:2]), [0.6, 0], atol=0.15)
    in_sql = duckdb.connect().query(f"SELECT {serving.to_sql('p', dialect='duckdb')} FROM rows")
    np.testing.assert_allclose(np.ravel(in_sql.fetchall()), answers)
    inputs = {"scores": rows.p.to_numpy(), "shop": rows.shop.to_numpy(object)}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(serving.to_onnx()).run(None, inputs)[0], answers
    )
    assert serving.apply([0.5], segments={"other": ["x"]}) == serving.apply([0.5])


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_class_or_label_that_moves_is_followed(watched, multilabel):
    def truth(logits):
        return expit(logits) if multilabel else softmax(logits, axis=1)

    def draw(rng, moved=(0.7, 0, 0)):
        p = truth((logits := rng.normal(0, 1.5, (2_000, 3))) + moved)
        return {
            "scores": logits,
            "labels": rng.binomial(1, p) if multilabel else draw_classes(p, rng),
        }

    options = {"score_type": "logit", "multilabel": multilabel, "method": "temperature"}
    begin(watched, first := calibrant.fit(**draw(np.random.default_rng(0), 0), **options))
    live(watched, 1, partial(draw, moved=0))
    serving, logits = live(watched, 14, draw), multiclass(2_000, 3)[0]
    was, now = (
        np.abs(own.apply(logits) - truth(logits + np.array([0.7, 0, 0]))).mean()
        for own in (first, serving)
    )
    assert (now < was / 3, events(watched)[0]) == (True, "track")
    sql = serving.to_sql(["a", "b", "c"], dialect="duckdb")
    frame = pd.DataFrame(logits[:5], columns=list("abc"))
    with duckdb.connect() as database:
        in_sql = database.from_df(frame).query("t", f"SELECT {', '.join(sql)} FROM t").fetchall()
    np.testing.assert_allclose(in_sql, serving.apply(logits[:5]))


def test_a_rollback_holds_and_updates_do_not_bury_other_versions(watched):
    begin(watched)
    live(watched, 1, shifted(0))
    for by in (0.4, 0.9, 0.2, -0.5):
        live(watched, 3, shifted(by))
    listed = watched.read(models.page_versions, PageOptions()).versions
    assert (len(listed), listed[0].version > 5, listed[-1].version) == (4, True, 1)
    watched.activate(1)
    live(watched, 4, shifted(-0.5))
    assert watched.drift().version == 1


@pytest.mark.parametrize("fault", ["all zeros", "positives only", "another classifier"])
def test_labels_that_cannot_be_believed_move_nothing(watched, fault):
    def draw(rng):
        rows = shifted(2 * (fault == "another classifier"))(rng)
        if fault == "positives only":
            kept = (rows["labels"] == 1) | (rng.random(1_000) < 0.3)
            rows |= {
                "ids": rng.integers(2**60, size=1_000),
                "labels": np.where(kept, rows["labels"], np.nan),
            }
        tag = {"classifier": "other"} if fault == "another classifier" else {}
        return rows | tag | ({"labels": 0 * rows["labels"]} if fault == "all zeros" else {})

    begin(watched)
    watched.add(calibrant.fit(*binary(500), classifier="other"), activate=False)
    live(watched, 3, shifted(0))
    live(watched, 9, draw)
    live(watched, 2, shifted(0))
    assert watched.drift().version == 1


def test_one_bad_day_does_not_activate_a_refit(watched):
    begin(watched)
    watched.configure(auto_refit=False)
    live(watched, 6, shifted(0))
    live(watched, 1, shifted(1.5, 5_000))
    assert watched.drift().calibration.status == "drift"
    assert watched.refit().active is False


def test_a_change_of_shape_gets_a_full_refit(watched):
    def draw(rng):
        logits = rng.normal(-0.55, 1.5, 2_000)
        return {"scores": expit(logits), "labels": rng.binomial(1, expit(np.minimum(logits, 0)))}

    begin(watched, calibrant.fit(*binary(5_000), method="isotonic"))
    live(watched, 2, shifted(0))
    serving = live(watched, 14, draw)
    assert "refit" in events(watched)
    assert serving.apply([0.9]) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("labels_first", [False, True])
def test_segments_that_were_not_served_get_no_shift(watched, labels_first):
    begin(watched)
    for day in range(5):
        rows, ids = (
            shifted(np.tile([0.6, -0.6], 500))(np.random.default_rng(day)),
            np.arange(1_000) + 1_000 * day,
        )
        posts = [
            {"scores": rows["scores"]},
            {"labels": rows["labels"], "segments": ["a", "b"] * 500},
        ]
        for post in posts[:: -1 if labels_first else 1]:
            watched.observe(ids=ids, **post)
        watched.wait(1)
        if day:  # rows of one day would get a refit, as if they had no dates
            assert watched.serving().segment_columns == []


@pytest.mark.parametrize("lost", ["all of one segment's", "99 in 100"])
def test_a_feed_that_loses_positives_moves_nothing(watched, lost):
    shops = np.array(list("abc"))[np.arange(600) % 3]

    def sound(rng):
        return shifted(0, 600)(rng) | {"segments": shops}

    def broken(rng):
        rows = sound(rng)
        kept = rng.random(600) < 0.01 if lost == "99 in 100" else shops != "a"
        return rows | {"labels": rows["labels"] * kept}

    begin(watched)
    live(watched, 4, sound)
    before = watched.drift().version
    live(watched, 10, broken)
    drift = watched.drift()
    assert (drift.version, drift.calibration.status) == (before, "drift")
    assert drift.tracking.status == "waiting"


def test_a_swing_that_is_over_before_its_labels_come_is_not_refitted():
    days = np.arange(110).repeat(400)
    scores, labels = binary(len(days), 1, shift=-1.0 * ((days >= 50) & (days < 62)))
    result = calibrant.backtest(
        scores,
        labels,
        timestamps=np.datetime64("2025-01-01") + days,
        fit_until="2025-02-10",
        label_delay_seconds=14 * 86_400,
    )
    assert [alarm.refit_at for alarm in result.alarms] == [None]
    # Tracking cannot know that the swing is over, and follows a little of it.
    assert result.log_loss.auto_refit < 1.005 * result.log_loss.first_fit


def test_a_refit_that_the_newest_rows_have_left_behind_says_so():
    days, active = np.arange(20).repeat(500), read_export(FIT.export() | {"version": 1})
    scores, labels = binary(len(days), 1, shift=np.where(days < 19, -1.0, 0.3))
    rows = Observed.of(Rows(active.space, scores, labels, timestamps=days * clock.DAY), scores)
    plan = Plan(FitRecipe(method="platt"), from_last_change=False)
    result = refit(rows, active, plan)
    assert result.wins
    assert "still_miscalibrated" in [notice.code for notice in result.export.warnings]
