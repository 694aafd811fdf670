import numpy as np
import pytest

import calibrant
from calibrant import clock
from calibrant.maps.export import read_export
from calibrant.rows.container import Rows
from calibrant.rows.space import Space
from calibrant.stats.drift import shift
from calibrant.stats.drift.detector import Detector
from calibrant.stats.drift.diagnosis import describe
from calibrant.text.alarms import summarize
from harness import streams
from harness.data import Scores, multiclass
from harness.streams import BEFORE, RARE


def fitted(stream, method="auto"):
    fit = stream.fit
    options = {"method": method, "score_type": fit.score_type, "base_rate": stream.base_rate}
    return read_export(calibrant.fit(fit.scores, fit.labels, **options).export())


def watch(export, live, batch=10**6):
    detector = Detector.start(export.drift_reference)
    for start in range(0, len(live), batch):
        rows = live[start : start + batch]
        times = np.arange(start, start + len(rows))
        detector = detector.advance(
            export, Rows(export.space, rows.scores, rows.labels, timestamps=times), 0.1
        )
        detector = Detector.model_validate_json(detector.model_dump_json())
    return detector


def test_the_recursion_equals_a_plain_reading_of_its_formulas():
    stream = streams.logistic(0, shift=0.5)
    export, fit, live = fitted(stream), stream.fit, stream.live[BEFORE - 500 : BEFORE + 300]
    p, y = export.apply(fit), fit.labels
    cuts = np.sort(fit.scores)[400::400]
    d = np.searchsorted(cuts, fit.scores, "right")
    c = np.average(d, weights=p * (1 - p))
    sd = np.sqrt(np.average((d - c) ** 2, weights=p * (1 - p)))
    views = [
        np.ones_like,
        lambda d: ((d - c) / (1.5 * max(sd, 1))).clip(-1, 1),
        lambda d: 1.0 * (d == 0),
        lambda d: 1.0 * (d == 9),
    ]
    expected = []
    for view in views:
        n = max(1, (view(d) ** 2).sum())
        for sign in (1, -1):
            for stake in (0.1, 0.3, 0.7):
                u, i = view(d) @ (y - p), max(1, view(d) ** 2 @ (p * (1 - p) + 1 / n))
                first, r = np.sqrt(i + abs(u)) / i, 0
                edge = sign * u / i + 3 * first
                for block in (live[start : start + 100] for start in range(0, 800, 100)):
                    w, q = (
                        view(np.searchsorted(cuts, block.scores, "right")),
                        export.apply(block),
                    )
                    v = w**2 @ (q * (1 - q) + 1 / n)
                    r = (
                        (r + 100)
                        * np.prod(1 + sign * stake * w * (block.labels - q))
                        * np.exp(-stake * v * max(0.1, edge))
                    )
                    u, i = u + w @ (block.labels - q), i + v
                    edge = min(edge, sign * u / i + max(3 * np.sqrt(i + abs(u)) / i, first))
                expected.append(np.log(r))
    np.testing.assert_allclose(watch(export, live).log_r.ravel(), expected, atol=1e-8)


@pytest.mark.parametrize("make", [streams.logistic, streams.ten_classes])
def test_the_state_does_not_depend_on_the_batches(make):
    stream = make(0)
    export = fitted(stream, "temperature")
    assert (
        len({watch(export, stream.live[:650], batch).model_dump_json() for batch in (1, 77, 5_000)})
        == 1
    )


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
def test_a_calibrated_stream_raises_no_alarm(stream):
    detector = watch(fitted(stream), stream.live)
    assert (detector.alarm, detector.rows) == (None, len(stream.live))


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
    detector = watch(fitted(stream), stream.live)
    change = describe(detector.alarm, Space(classes=(0, 1)))
    assert BEFORE < detector.alarm.rows < BEFORE + 5_000
    assert abs(clock.from_datetime(change.changed_at) - BEFORE) <= 1_500
    assert (change.direction, detector.evidence) == (direction, 1)
    assert direction in summarize(change, detector.alarm)


def test_the_class_that_moved_is_named():
    stream = streams.resampled(0, Scores(*multiclass(50_000, 5), "logit"), tripled=3)
    change = describe(watch(fitted(stream), stream.live).alarm, Space(classes=tuple("abcde")))
    assert (change.class_, change.direction) == ("d", "underpredicts")
    assert change.observed_rate == pytest.approx(0.6, abs=0.1)


def test_psi_equals_its_formula_over_the_recent_scores():
    stream = streams.logistic(0, move=1)
    reference, buckets = fitted(stream).drift_reference, []
    for part in np.split(stream.live.scores, 80):
        buckets = shift.add_counts(buckets, reference.count(part))
    edges = [0, *np.sort(stream.fit.scores)[400::400], 1]
    shares = np.histogram(stream.live.scores[-10_000:], edges)[0] / 10_000
    assert shift.stability_index(reference, buckets) == pytest.approx(
        (shares - 0.1) @ np.log(shares / 0.1)
    )
    assert shift.shift_threshold(reference, 10_000) == pytest.approx(0.1 + 9 / 4_000 + 9 / 10_000)
