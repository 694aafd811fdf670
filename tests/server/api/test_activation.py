"""No slip replaces a good version, and no ordinary retrain needs a flag."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, ndtri

import calibrant
from harness import slips
from harness.data import at_rate, binary, multiclass
from tests.support import codes


@pytest.fixture
def client(each_server):
    return each_server.client


@pytest.mark.parametrize("name", slips.FITS)
@pytest.mark.parametrize(("door", "where"), [("fit", "server"), ("import", "postgres_server")])
def test_a_slip_is_stored_but_not_served(request, model_id, name, door, where):
    client = request.getfixturevalue(where).client
    slip, reason = slips.FITS[name]
    good, bad = slip(1)
    client.fit(model_id, **good)
    if door == "fit":
        version = client.fit(model_id, **bad)
    else:
        version = client.import_version(model_id, calibrant.fit(**bad).export())
    assert (version.version, version.active, client.model(model_id).active_version) == (2, False, 1)
    assert version.held_back.reason == reason
    (said,) = (notice.detail for notice in version.warnings if notice.code == "not_activated")
    assert version.held_back.detail in said
    assert f"PUT /models/{model_id}/active" in said
    assert client.fit(model_id, **bad, activate=True).active


def test_a_refit_on_doubtful_rows_wins_but_is_not_served(client, model_id):
    slips.before_a_retrain(1, partial(client.fit, model_id), partial(client.observe, model_id))
    refit = client.refit(model_id)
    assert (refit.comparison.verdict, refit.active) == ("helps", False)
    assert refit.held_back.reason == "doubtful_rows"
    assert client.refit(model_id, activate=True).active


def test_sorted_labels_are_no_drift_and_a_refit_on_them_is_not_served(client, model_id):
    slips.negatives_first(1, partial(client.fit, model_id), partial(client.observe, model_id))
    assert client.drift(model_id).calibration.status != "drift"
    client.refit(model_id)
    assert client.model(model_id).active_version == 1
    assert "labels_in_order" in codes(client.version(model_id, 2))


def test_a_refit_leaves_out_an_earlier_fits_rows_once_it_has_enough(server, model_id):
    client = server.client
    slips.before_a_retrain(1, partial(client.fit, model_id), partial(client.observe, model_id))
    client.observe(model_id, *binary(1_500, 5, shift=0.5))
    refit = client.refit(model_id)
    assert (refit.active, refit.n <= 1_500) == (True, True)


def test_a_refit_does_not_follow_labels_that_have_all_but_stopped(server, model_id):
    server.client.fit(model_id, *binary(4_000))
    scores, labels = binary(4_000, 1)
    server.client.observe(model_id, scores, labels * (np.arange(4_000) % 15 == 0))
    assert server.client.refit(model_id).held_back.reason == "rate_changed"


def test_a_refit_waits_while_the_positives_are_still_to_come(server, model_id):
    server.client.fit(model_id, *binary(4_000))
    scores, labels = binary(4_000, 1)
    late = (labels == 1) & (np.arange(4_000) % 3 > 0)
    server.client.observe(model_id, scores, np.where(late, np.nan, labels), ids=np.arange(4_000))
    refit = server.client.refit(model_id)
    assert (refit.active, "labels_selective" in codes(refit)) == (False, True)


@pytest.mark.parametrize("n", [300, 5_000])
def test_an_ordinary_retrain_goes_live(server, model_id, n):
    server.client.fit(model_id, *binary(4_000, shift=-1))
    server.client.observe(model_id, *binary(2_000, 1, shift=-1))
    assert server.client.fit(model_id, *binary(n, 2, scale=1.7, shift=1)).active


def test_balanced_rows_with_their_base_rate_go_live(server, model_id):
    good, balanced = slips.balanced_rows(1)
    server.client.fit(model_id, **good)
    assert server.client.fit(model_id, **balanced, base_rate=slips.RATE).active


def test_first_weights_that_explain_the_new_rate_go_live(server, model_id):
    _, balanced = slips.balanced_rows(1)
    server.client.fit(model_id, **balanced)
    assert server.client.fit(model_id, **balanced, weights=13 - 12 * balanced["labels"]).active


def test_a_retrain_that_needs_its_segments_no_more_goes_live(server, model_id):
    server.client.fit(model_id, **slips.by_country(1))
    segments = {"country": ["BR", "DE"] * 1_000}
    assert server.client.fit(model_id, *binary(2_000, 2, mean=0), segments=segments).active


def test_a_multilabel_retrain_goes_live(server, model_id):
    server.client.fit(model_id, **slips.tags(1))
    assert server.client.fit(model_id, **slips.tags(2)).active


def test_a_refit_on_balanced_rows_is_not_served(server, model_id):
    good, balanced = slips.balanced_rows(1)
    server.client.fit(model_id, **good)
    order = np.random.default_rng(0).permutation(len(balanced["labels"]))
    server.client.observe(model_id, balanced["scores"][order], balanced["labels"][order])
    assert "Were the rows balanced" in server.client.refit(model_id).held_back.detail


def test_a_good_fit_replaces_a_first_one_that_was_a_slip(server, model_id):
    good, bad = slips.four_rows(1)
    assert server.client.fit(model_id, **bad).active
    assert server.client.fit(model_id, **good).active


def test_a_new_rate_goes_live_once_production_shows_it(server, model_id):
    server.client.fit(model_id, *at_rate(4_000, 0.05))
    assert not server.client.fit(model_id, *at_rate(4_000, 0.2, 1)).active
    server.client.observe(model_id, *at_rate(2_000, 0.2, 2))
    assert server.client.fit(model_id, *at_rate(4_000, 0.2, 1)).active


def test_a_new_scale_goes_live_once_the_traffic_has_it(server, model_id):
    old, new = slips.other_scale(1)
    server.client.fit(model_id, **old)
    server.client.calibrate(model_id, old["scores"][:500], ids=np.arange(500))
    assert not server.client.fit(model_id, **new, classifier="next").active
    server.client.observe(model_id, new["scores"][:3_000], ids=np.arange(500, 3_500))
    assert server.client.fit(model_id, **new).active


def test_a_class_that_lost_its_labels_is_named(server, model_id):
    server.client.fit(model_id, *multiclass(3_000, 4), score_type="logit")
    logits, labels = multiclass(3_000, 4, 1)
    kept = (labels != 2) | (np.arange(3_000) % 10 == 0)
    assert "the class 2" in server.client.fit(model_id, logits[kept], labels[kept]).held_back.detail


def test_last_years_map_does_not_replace_one_that_production_bears_out(server, model_id):
    server.client.fit(model_id, *binary(4_000, scale=0.4), classifier="c")
    server.client.observe(model_id, *binary(3_000, 1, scale=0.4))
    stale = server.client.fit(model_id, *binary(4_000, 2, scale=2), classifier="c")
    assert stale.held_back.reason == "worse_in_production"


@pytest.mark.parametrize(("scale", "goes_live"), [(1.5, True), (2.5, False)])
def test_a_map_that_may_be_another_classifiers_must_lose_more(server, model_id, scale, goes_live):
    """The scores have moved by 0.55 logits, which 300 rows cannot tell from chance."""
    logits = 1.5 * ndtri((np.arange(300) + 0.5) / 300)

    def rows(scores, truth):
        return expit(scores), np.diff(np.floor(np.cumsum(expit(truth))), prepend=0)

    server.client.fit(model_id, *rows(logits, logits), method="platt")
    server.client.observe(model_id, *rows(logits, logits))
    moved = logits + 0.55
    new = server.client.fit(model_id, *rows(moved, logits * scale), method="platt")
    assert new.active == goes_live


def test_importing_again_changes_nothing(each_server, client, model_id):
    export, path = calibrant.fit(*binary(4_000)).export(), f"/models/{model_id}/import"

    def again(**options):
        answer = each_server.http.post(path, json=export, params=options)
        return answer.status_code, answer.json()["version"], answer.json()["active"]

    assert again() == (201, 1, True)
    client.observe(model_id, *binary(4_000, 1, shift=1))
    assert again() == again(activate=True) == (200, 1, True)
    assert client.drift(model_id).calibration.status == "drift"
    assert client.refit(model_id).active
    assert (again(), client.model(model_id).active_version) == ((200, 1, False), 2)
    assert (again(activate=True), client.model(model_id).active_version) == ((200, 1, True), 1)
    assert [event.kind for event in client.history(model_id)].count("import") == 1


def test_the_command_says_why_and_how_to_activate(server, model_id, command, tmp_path):
    server.client.fit(model_id, **slips.good(1))
    (tmp_path / "four.csv").write_text("score,label\n0.1,0\n0.2,0\n0.3,1\n0.4,0\n")
    printed = command("fit", model_id, "four.csv", expect=1).stdout
    assert "on only 4 rows" in printed
    assert f"calibrant activate {model_id} 2" in printed
