import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.schemas.options import Promotion
from calibrant.server.monitor import reading
from calibrant.server.registry.idempotency import Caller
from calibrant.server.store.observations import Stage
from harness.data import binary
from tests.support import on_both_databases

DAY = 86_400


def test_scores_and_labels_join_in_either_order(watched):
    assert watched.observe(ids=[1, 2], scores=[0.1, 0.2]) == {"stored": 2}
    assert watched.observe(ids=["2", "3"], labels=[1, 0]) == {"stored": 1, "unmatched": 1}
    assert watched.observe(ids=[3], scores=[0.3]) == {"stored": 1}
    drift = watched.drift()
    assert (
        drift.labeled,
        drift.pending,
        drift.calibration.rows,
        drift.windows[0].observed_rate,
    ) == (2, 1, 2, 0.5)


def test_single_precision_makes_no_conflict(watched):
    watched.observe(ids=[1], scores=[0.10000000149011612])  # float32's 0.1
    assert watched.observe(ids=[1], scores=[0.1]) == {"duplicates": 1}
    assert watched.observe(ids=[1], scores=[0.100001]) == {"conflicts": 1}


def test_repeats_count_once_labels_are_corrected_and_the_first_score_stays(watched):
    assert watched.observe(ids=[1, 1], scores=[0.1, 0.1], labels=[0, 0]) == {
        "stored": 1,
        "duplicates": 1,
    }
    before = watched.drift().windows[0]
    assert watched.observe(ids=[1], scores=[0.9], timestamps=["2020-01-01"]) == {"conflicts": 1}
    assert watched.observe(ids=[1], labels=[1]) == {"corrected": 1}
    drift = watched.drift()
    (after,) = drift.windows
    assert (after.start, after.mean_predicted, after.observed_rate) == (
        before.start,
        before.mean_predicted,
        1,
    )
    assert (drift.labeled, drift.calibration.rows, drift.scores.n) == (1, 1, 1)


ROW = st.tuples(st.integers(0, 5), st.sampled_from([0.25, 0.75]), st.integers(0, 1))


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(["scores", "labels", "both"]), st.lists(ROW, max_size=6)),
        max_size=6,
    )
)
@on_both_databases
def test_any_order_of_arrival_leaves_the_first_score_and_the_last_label(watched, batches):
    watched.start(uuid.uuid4().hex)
    scores, labels = {}, {}
    for kind, rows in batches:
        columns = {
            name: [row[i] for row in rows] for i, name in enumerate(("ids", "scores", "labels"))
        }
        watched.observe(
            **{
                name: values
                for name, values in columns.items()
                if kind in (name, "both") or name == "ids"
            }
        )
        of_request = {}  # within one request, another label is a conflict
        for name, score, label in rows:
            if kind != "labels" and scores.setdefault(name, score) != score:
                continue  # a row with another score may be another case
            of_request.setdefault(name, label)
        labels |= {} if kind == "scores" else of_request
    with watched.monitors.current(watched.model_id) as monitor:
        stored = reading.read(monitor, [Stage.LABELED], 99)
    joined = sorted((scores[name], labels[name]) for name in scores.keys() & labels.keys())
    assert sorted(zip(stored.scores, stored.labels, strict=True)) == joined
    drift = watched.drift()
    assert (drift.labeled, drift.calibration.rows, drift.pending) == (
        len(joined),
        len(joined),
        len(scores) - len(joined),
    )


def test_rows_wait_until_they_are_mature_and_silence_is_read_but_not_stored(watched):
    watched.configure(label_delay_seconds=30 * DAY, missing_label=0, stale_after_seconds=99 * DAY)
    watched.observe(ids=[1, 2, 3, 4], scores=[0.5] * 4)
    watched.wait(29)
    watched.observe(ids=[1], labels=[1])
    assert (watched.drift().calibration.status, watched.drift().windows) == ("no_data", [])
    watched.wait(1)
    watched.monitors.tick()
    assert watched.health().calibration == "ok"
    drift = watched.drift()
    assert (drift.calibration.rows, drift.windows[0].observed_rate, drift.pending) == (4, 0.25, 3)

    assert watched.observe(ids=[2], labels=[1]) == {"stored": 1}
    assert (watched.drift().calibration.rows, watched.drift().windows[0].observed_rate) == (4, 0.5)
    watched.configure(missing_label=None)
    assert watched.drift().windows[0].n == 2


def test_the_detector_does_not_depend_on_batches_restarts_or_the_wait(watched):
    scores, labels = binary(5_050, 1, shift=0.2)
    states = set()
    for size in (1, 77, 5_000):
        watched.start(f"by-{size}")
        cuts = np.arange(size, 5_050 if size > 1 else 120, size)
        for rows in np.split(np.arange(5_050), cuts):
            watched.observe(scores=scores[rows], labels=labels[rows])
            watched.restart()
        states.add(watched.assessment().model_dump_json())
    watched.start("late")
    watched.configure(label_delay_seconds=DAY)
    watched.observe(scores=scores, labels=labels)
    watched.wait(1)
    assert states == {watched.assessment().model_dump_json()}


def test_rows_of_one_date_are_not_taken_in_the_order_of_their_labels(watched):
    watched.configure(label_delay_seconds=30 * DAY)
    (scores, labels), today = binary(5_000, 1), f"{clock.to_datetime(watched.now):%F}"
    for rows in (labels == 1, labels == 0):
        watched.observe(scores=scores[rows], labels=labels[rows], timestamps=[today] * rows.sum())
    watched.wait(30)
    assert (watched.assessment().rows, watched.assessment().alarm) == (5_000, None)


def test_a_batch_sorted_by_score_is_no_shift(watched):
    watched.observe(ids=range(30_000), scores=np.sort(binary(30_000, 1)[0]))
    assert (watched.drift().scores.status, watched.alerts()) == ("ok", [])


def test_rows_past_retention_never_reach_the_detector(watched):
    watched.configure(retention_days=7)
    for _ in range(2):
        watched.observe(ids=[1], scores=[0.5], labels=[1], timestamps=["2020-01-01"])
    assert (watched.drift().labeled, watched.drift().calibration.rows) == (0, 0)


def test_a_backlog_larger_than_one_step_is_taken_whole_and_once(watched):
    watched.configure(label_delay_seconds=DAY)
    watched.observe(**dict(zip(("scores", "labels"), binary(45_000, 1), strict=True)))
    watched.configure(label_delay_seconds=0)
    assert watched.drift().calibration.rows == 45_000


def test_an_activation_dismisses_drift_and_each_episode_has_one_alert(watched):
    def send(shift):
        scores, labels = binary(3_000, 1, shift=shift, mean=-0.55 - shift)
        watched.observe(scores=scores, labels=labels)
        return watched.drift().calibration

    assert [send(shift).status for shift in (0, 1, 1.1)] == ["ok", "drift", "drift"]
    assert watched.alerts() == [("calibration_drift", True)]
    watched.registry.activate("m", Promotion(version=1), Caller())
    assert (watched.drift().calibration.status, watched.alerts()) == (
        "no_data",
        [("calibration_drift", False)],
    )
    again = send(1)
    assert (again.direction, again.evidence) == ("overpredicts", 1)
    assert again.rows_at_alarm == 3_000  # rows of one time are in no order
    assert watched.alerts() == [("calibration_drift", True), ("calibration_drift", False)]


def test_moved_scores_are_an_episode_of_their_own(watched):
    for mean, status in ((-0.55, "ok"), (1, "shifted"), (1, "shifted"), (-0.55, "ok")):
        scores, labels = binary(12_000, watched.drift().labeled + 1, mean=mean)
        watched.wait(1e-6)
        watched.observe(scores=scores, labels=labels)
        assert (watched.drift().scores.status, watched.drift().calibration.status) == (status, "ok")
    assert watched.alerts() == [("score_shift", False)]


def test_labels_that_stop_go_stale_and_recover(watched):
    watched.wait(30)
    assert watched.drift().calibration.status == "no_data"
    watched.observe(scores=[0.5], labels=[1])
    watched.wait(7)
    assert (watched.drift().calibration.status, watched.alerts()) == (
        "stale",
        [("labels_stale", True)],
    )
    watched.observe(scores=[0.5], labels=[1])
    assert (watched.drift().calibration.status, watched.alerts()) == (
        "ok",
        [("labels_stale", False)],
    )


def test_retention_and_delete_remove_the_rows(watched):
    def stored():
        with watched.database.read() as connection:
            return connection.scalar(text("SELECT count(*) FROM observations"))

    watched.configure(retention_days=10)
    watched.observe(ids=[1, 2], scores=[0.5, 0.5], labels=[1, None])
    watched.observe(ids=[3], labels=[1])
    watched.wait(6)
    watched.observe(scores=[0.5], labels=[1])
    watched.wait(6)
    watched.monitors.tick()
    assert (stored(), watched.drift().labeled, watched.drift().pending) == (1, 1, 0)
    watched.registry.delete("m", Caller())
    assert stored() == 0


def test_windows_follow_the_calendar_and_their_filters(watched):
    times = ["2024-01-28T23:59:59", "2024-01-29", "2024-02-01", "2024-02-29"]
    watched.observe(scores=[0.5] * 4, labels=[0, 1, 1, 1], timestamps=times, segments=list("abab"))

    def spans(**options):
        return [
            (f"{w.start:%m-%d}", f"{w.end:%m-%d}", w.n) for w in watched.drift(**options).windows
        ]

    assert spans(window="month") == [("01-01", "02-01", 2), ("02-01", "03-01", 2)]
    assert spans(window="week") == [
        ("01-22", "01-29", 1),
        ("01-29", "02-05", 2),
        ("02-26", "03-04", 1),
    ]
    assert spans(window="day", since="2024-01-29", until="2024-02-01") == [("01-29", "01-30", 1)]
    assert spans(window="month", segment="a") == [("01-01", "02-01", 1), ("02-01", "03-01", 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"missing_label": 0}, "needs a label_delay_seconds"),
        ({"missing_label": 2, "label_delay_seconds": 5}, "missing_label is 2"),
        ({"retention_days": 1, "label_delay_seconds": 2 * DAY}, "cannot be below"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(watched, change, message):
    with pytest.raises(InvalidInputError, match=message):
        watched.configure(**change)
    assert watched.monitors.settings("m").label_delay_seconds == 0
