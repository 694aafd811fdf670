"""Several classifiers, late labels, features and tracking, through the service's use cases."""

import numpy as np
import pytest
from scipy.special import expit, logit

import calibrant
from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.schemas.options import Promotion
from calibrant.server.registry.idempotency import Caller
from harness.data import binary
from tests.support import codes, on_both_databases


def tagged(tag, seed=0, **change):
    return calibrant.fit(*binary(6_000, seed, **change), method="platt", classifier=tag)


def day(seed, n=1_000, **change):
    return dict(zip(("scores", "labels"), binary(n, seed, **change), strict=True))


def test_a_champion_is_judged_and_repaired_beside_a_challenger(watched):
    watched.start("c", tagged("champion"))
    assert not watched.add(tagged("challenger", 1, scale=2), None, default=False).active
    for k in range(8):
        watched.observe("champion", **day(k + 10, shift=0.8 * (k >= 3)))
        watched.observe("challenger", **day(k + 50, 200, scale=2))
        watched.wait(1)
    drift = watched.drift()
    assert (drift.version, drift.calibration.classifier) == (1, "champion")
    assert [(c.classifier, c.status) for c in drift.classifiers] == [
        ("champion", "drift"),
        ("challenger", "ok"),
    ]
    assert '"champion"' in drift.summary
    assert watched.drift(classifier="challenger").calibration.status == "ok"
    assert watched.refit().classifier == "champion"
    assert not any(is_open for _, is_open in watched.alerts())


@on_both_databases
def test_a_challengers_alarm_is_dismissed_without_promoting_it(watched):
    watched.start("c", tagged("champion"))
    watched.add(tagged("challenger", 1), None, default=False)
    watched.observe("challenger", **day(5, 4_000, shift=1))
    assert watched.drift().calibration.classifier == "challenger"
    watched.registry.activate("c", Promotion(version=2, default=False), Caller())
    assert (watched.drift().version, watched.alerts()) == (1, [("calibration_drift", False)])


def test_weekly_retrains_with_late_labels_do_not_hide_a_drift(watched):
    watched.start("w", tagged("week 0"))
    watched.configure(label_delay_seconds=14 * 86_400, stale_after_seconds=10**7)
    statuses = []
    for week in range(1, 8):
        watched.observe(**day(week + 10, 3_000, shift=0.8 * (week > 3)))
        watched.wait(7)
        watched.add(tagged(f"week {week}", week))
        statuses.append(watched.drift().calibration.status)
    assert statuses == ["no_data", "ok", "ok", "ok", "drift", "drift", "drift"]


@on_both_databases
def test_the_later_label_wins_however_they_are_delivered(watched):
    watched.observe(scores=[0.5], ids=["a"])
    watched.wait(3)
    for label, when in ((0, "2026-03-05"), (1, "2026-03-06"), (0, "2026-03-05")):
        watched.observe(labels=[label], ids=["a"], label_timestamps=[when])
    assert watched.drift().windows[0].observed_rate == 1


def conversions(watched, days, shift_from=10**6, censored=0.0):
    """A fifth of the rows convert, within 20 days. Only conversions and exits are reported."""
    rng, n = np.random.default_rng(0), days * 500
    ages = np.linspace(days, 0, n)
    scores, labels = binary(n, 1, mean=-1.8, shift=-0.9 * (days - ages >= shift_from))
    scores = binary(n, 1, mean=-1.8)[0] if shift_from > days else scores
    delays = rng.exponential(5, n).clip(max=20)
    exits = np.where(rng.random(n) < censored, rng.uniform(0, 20, n), np.inf)
    times = watched.now - (ages * clock.DAY).astype(np.int64)
    ids = np.arange(n)
    watched.observe(scores=scores, ids=ids, timestamps=times.astype("M8[us]"))
    converts = (labels == 1) & (delays < exits)
    ends = np.where(converts, delays, exits)
    for kept, outcome in ((converts, "labels"), (~converts, "censored")):
        if (kept := kept & (ends < ages)).any():
            known_at = (times[kept] + (ends[kept] * clock.DAY).astype(np.int64)).astype("M8[us]")
            watched.observe(
                ids=ids[kept], label_timestamps=known_at, **{outcome: np.ones(kept.sum(), int)}
            )
    return labels


def test_young_rows_raise_a_provisional_alarm_and_estimate_their_final_rate(watched):
    watched.configure(label_delay_seconds=21 * 86_400, missing_label=0)
    labels = conversions(watched, 70, shift_from=60)
    drift = watched.drift(window="day")
    state = drift.calibration
    assert (state.status, state.provisional, state.direction) == ("drift", True, "underpredicts")
    assert [window.provisional for window in (drift.windows[0], drift.windows[-3])] == [False, True]
    young = np.mean([window.estimated_rate for window in drift.windows[-9:-3]])
    assert young == pytest.approx(labels[-4_000:].mean(), rel=0.15)
    half = next(point.seconds for point in drift.label_delays if point.share >= 0.5)
    assert half / 86_400 == pytest.approx(5 * np.log(2), rel=0.2)


@on_both_databases
def test_a_delay_that_is_too_short_is_named_and_is_no_drift(watched):
    watched.configure(label_delay_seconds=2 * 86_400, missing_label=0)
    conversions(watched, 50)
    drift = watched.drift()
    assert (drift.calibration.status, drift.warnings[0].code) == (
        "inconclusive",
        "label_delay_too_short",
    )
    watched.configure(label_delay_seconds=int(drift.warnings[0].detail.split()[-1].rstrip(".")))
    assert watched.drift().calibration.status == "ok"


def test_rows_that_are_censored_at_random_times_bias_neither_the_rate_nor_a_refit(watched):
    watched.configure(label_delay_seconds=21 * 86_400, missing_label=0)
    labels = conversions(watched, 80, censored=0.5)
    drift = watched.drift()
    assert drift.calibration.status == "ok"
    assert drift.estimated_rate == pytest.approx(labels.mean(), rel=0.04)
    version = watched.refit(activate=False).version
    served = watched.cache.fetch("m", version).export.apply_overall(binary(20_000, 1, mean=-1.8)[0])
    assert served.mean() == pytest.approx(labels.mean(), rel=0.04)


@on_both_databases
def test_labels_that_match_nothing_are_named_and_can_be_cleared(watched):
    watched.observe(**day(1), ids=np.arange(1_000))
    watched.observe(labels=np.ones(900, int), ids=np.arange(5_000, 5_900))
    assert [notice.code for notice in watched.drift().warnings] == ["labels_unmatched"]
    watched.erase(unmatched=True)
    drift = watched.drift()
    assert (drift.unmatched, drift.labeled, drift.calibration.status) == (0, 1_000, "ok")


@pytest.mark.parametrize("answer", ["confirm_days", "discard_days"])
@on_both_databases
def test_a_bad_day_waits_for_a_person(watched, answer):
    watched.configure(auto_refit=True)
    for k in range(12):
        watched.observe(**day(k + 10, shift=-2.5 * (k == 11)))
        watched.wait(1)
        before = watched.serving().apply([0.1])
    (waiting,) = watched.drift().tracking.waiting_days
    assert ("tracking_waits", True) in watched.alerts()
    assert before == pytest.approx(0.1, abs=0.02)
    watched.configure(**{answer: [str(waiting)]})
    assert (watched.serving().apply([0.1]) > 0.13) == (answer == "confirm_days")
    assert ("tracking_waits", False) in watched.alerts()


def test_the_service_and_a_backtest_make_the_same_updates(watched):
    days = np.arange(30).repeat(600)
    scores, labels = binary(len(days), 3, shift=-0.6 * (days >= 18))
    times = ((watched.now // clock.DAY - 10 + days) * clock.DAY + clock.HOUR).astype("M8[us]")
    watched.wait(20)
    replayed = calibrant.backtest(
        scores, labels, timestamps=times, fit_until=str(times[6_000]), method="platt"
    )
    watched.wait(-20)
    watched.start(
        "b", calibrant.fit(scores[:6_000], labels[:6_000], timestamps=times[:6_000], method="platt")
    )
    watched.configure(auto_refit=True)
    served, updates, serving = [], [], watched.serving()
    for today in (days == k for k in range(10, 30)):
        served.append(serving.apply(scores[today]))
        watched.observe(scores=scores[today], labels=labels[today], timestamps=times[today])
        watched.wait(1)
        before, serving = serving.export()["version"], watched.serving()
        updates += [clock.to_datetime(watched.now).date()] * (serving.export()["version"] != before)
    assert updates == [moment.date() for moment in replayed.updates] != []
    ours = calibrant.report(np.concatenate(served), labels[6_000:]).raw.log_loss
    assert ours == pytest.approx(replayed.log_loss.auto_refit, abs=1e-5)


@on_both_databases
def test_a_features_range_raises_an_alarm_and_a_refit_on_soft_labels_mends_it(watched):
    def rows(seed, dear):
        rng = np.random.default_rng(seed)
        scores, price = binary(8_000, seed)[0], rng.uniform(0, 100, 8_000)
        truth = expit(logit(scores) - 0.01 * (price - 50) + dear * (price - 50).clip(-25, 25) / 25)
        return {
            "scores": scores,
            "positives": rng.binomial(5, truth) / 5,
            "features": {"price": price},
        }

    watched.start("f", calibrant.fit(**rows(0, 0)))
    watched.observe(**rows(1, -0.8))
    assert watched.drift().calibration.segment.startswith("price=")
    refitted = watched.refit()
    assert (refitted.active, refitted.feature_columns, refitted.segment_columns) == (
        True,
        ["price"],
        [],
    )
    watched.observe(**rows(2, -0.8))
    assert watched.drift().calibration.status == "ok"
    assert (
        watched.add(calibrant.fit(**rows(3, -0.8) | {"features": None}), None).held_back.reason
        == "features_lost"
    )


@pytest.mark.parametrize("counts", [None, [5, 5, 5]])
def test_blank_positives_wait_for_their_label_or_are_censored(watched, counts):
    rows = {"ids": list("abc"), "scores": [0.2, 0.3, 0.4], "counts": counts}
    watched.observe(**rows, positives=[2 if counts else 0.6, None, None], censored=[0, 0, 1])
    size, drift = 5 if counts else 1, watched.drift()
    assert (drift.labeled, drift.pending, drift.censored) == (size, size, size)
    later = {"counts": [5], "positives": [4]} if counts else {"positives": [0.6]}
    assert watched.observe(ids=["b"], **later) == {"stored": 1}
    assert watched.drift().windows[0].observed_rate == pytest.approx(0.6)
    with pytest.raises(InvalidInputError, match="needs an outcome"):
        watched.observe(scores=[0.2], positives=[None])


def test_observations_without_their_versions_columns_say_so(server, model_id):
    (scores, labels), client = binary(2_000), server.client
    shops = {"shop": np.where(labels * (np.arange(2_000) % 3), "a", "b")}
    client.fit(model_id, scores, labels, segments=shops, method="platt")
    assert codes(client.observe(model_id, scores, labels)) == {"missing_segments"}
    assert not client.observe(model_id, scores, labels, segments=shops).warnings
    assert not client.observe(model_id, ids=["late"], labels=[1]).warnings
