"""Retraining under one model ID."""

import re

import pytest

import calibrant
from calibrant.errors import ConflictError, NotFoundError
from harness.data import binary
from tests.support import codes

OLD, NEW = {"shift": -1.0}, {"shift": 1.0}


def retrain(watched, tags):
    """Last month's scores are stored, a new classifier is fitted, and then their labels come."""
    watched.start("r", calibrant.fit(*binary(4_000, **OLD), method="platt", classifier=tags[0]))
    watched.configure(auto_refit=True)
    scores, labels = binary(4_000, 1, **OLD)
    watched.observe(ids=range(4_000), scores=scores, timestamps=["2024-01-15"] * 4_000)
    watched.add(calibrant.fit(*binary(4_000, 2, **NEW), method="platt", classifier=tags[1]))
    watched.observe(ids=range(4_000), labels=labels)


@pytest.mark.parametrize("tags", [("a", "b"), (None, None), (None, "b"), ("a", None)])
def test_late_labels_are_no_evidence_against_the_new_classifier(watched, tags):
    retrain(watched, tags)
    watched.observe(**dict(zip(("scores", "labels"), binary(3_000, 3, **NEW), strict=True)))
    watched.serving()
    drift = watched.drift(window="month")
    assert (drift.version, drift.calibration.status) == (2, "ok")
    assert (drift.calibration.recent.n, watched.alerts()) == (3_000, [])
    assert [abs(w.predicted_over_observed - 1) < 0.08 for w in drift.windows] == [True, True]


def test_a_refit_by_hand_uses_untagged_rows_from_before_the_fit_and_warns(watched):
    retrain(watched, (None, None))
    assert "rows_from_before_fit" in codes(watched.refit(activate=False))


def test_a_refit_keeps_to_its_own_tag_and_inherits_it(watched):
    retrain(watched, ("a", "b"))
    with pytest.raises(ConflictError, match="There are 0 mature"):
        watched.refit()
    watched.observe("a", **dict(zip(("scores", "labels"), binary(500, 3, **OLD), strict=True)))
    watched.observe(**dict(zip(("scores", "labels"), binary(3_000, 4, shift=2), strict=True)))
    refit = watched.refit()
    assert (refit.n, refit.classifier, refit.active, codes(refit)) == (3_000, "b", True, set())


def test_a_new_fit_with_the_same_tag_is_not_judged_by_rows_that_it_did_not_serve(watched):
    retrain(watched, ("a", "a"))
    assert (watched.drift().calibration.status, watched.alerts()) == ("ok", [])
    assert watched.drift(version=2).windows[0].predicted_over_observed < 0.5


def test_rows_that_mature_after_a_refit_are_still_judged(watched):
    watched.start("r", calibrant.fit(*binary(4_000), method="platt", classifier="a"))
    watched.configure(label_delay_seconds=5 * 86_400)
    watched.observe(**dict(zip(("scores", "labels"), binary(4_000, 1, shift=1), strict=True)))
    watched.wait(2)
    watched.add(calibrant.fit(*binary(4_000, 2), method="platt", classifier="a"))
    watched.wait(3)
    assert watched.drift().calibration.status == "drift"


def test_during_a_rollout_each_classifier_gets_its_own_map(server, model_id):
    client = server.client
    old = client.fit(model_id, *binary(2_000, **OLD), classifier="old")
    client.fit(model_id, *binary(2_000, **OLD), classifier="old", method="platt", activate=False)
    # Whatever its verdict, the old classifier's map is no alternative.
    new = client.fit(model_id, *binary(2_000), classifier="new", method="histogram", bins=2)
    assert (old.classifier, new.evaluation.verdict, new.active) == ("old", "hurts", True)
    for tag, version in (("old", 1), ("new", 3), (None, 3)):
        assert client.report([0.5], [1], model_id=model_id, classifier=tag).version == version
        assert client.calibrate(model_id, [0.5], classifier=tag) == client.calibrate(
            model_id, [0.5], version=version
        )
    assert client.drift(model_id).scores.n == 4  # the old classifier's are not counted
    for call in (client.calibrate, lambda *rows, **tag: client.observe(*rows, [1], **tag)):
        with pytest.raises(NotFoundError, match='classifier "newer"'):
            call(model_id, [0.5], classifier="newer")
    with pytest.raises(ConflictError, match="does not calibrate"):
        client.calibrate(model_id, [0.5], classifier="new", version=1)

    export = client.export(model_id, 1)
    assert calibrant.load(export).classifier == "old"
    imported = client.import_version(model_id, export, classifier="next", activate=False)
    assert (imported.classifier, client.model(model_id).classifiers) == (
        "next",
        {"old": 1, "new": 3},
    )
    with pytest.raises(ConflictError, match="has been active yet"):
        client.calibrate(model_id, [0.5], classifier="next")


def with_a_challenger(client, model_id):
    client.fit(model_id, *binary(4_000, **OLD), method="platt", classifier="a")
    client.fit(model_id, *binary(4_000, 1, **NEW), method="platt", classifier="b", default=False)


def test_the_remedy_for_a_held_back_challenger_keeps_it_one(server, model_id, command, tmp_path):
    with_a_challenger(server.client, model_id)
    (tmp_path / "few.csv").write_text("score,label\n0.1,0\n0.2,0\n0.3,1\n0.4,0\n")
    printed = command("fit", model_id, "few.csv", "--classifier", "b", "--no-default", expect=1)
    command(*re.search(r"calibrant (activate.*)", printed.stdout)[1].split())
    model = server.client.model(model_id)
    assert (model.active_version, model.classifiers["b"]) == (1, 3)


@pytest.mark.parametrize("form", [["-o", "rows.csv"], ["-o", "rows.json", "--json"]])
def test_exported_rows_go_back_to_their_classifiers(server, model_id, command, form):
    client = server.client
    with_a_challenger(client, model_id)
    for tag, kind in (("a", OLD), ("b", NEW)):
        client.observe(model_id, *binary(1_000, 2, **kind), classifier=tag)
    command("observations", model_id, *form)
    client.erase(model_id, until="2100-01-01")
    command("observe", model_id, form[1])
    states = [(c.classifier, c.n, c.status) for c in client.drift(model_id).classifiers]
    assert states == [("a", 1_000, "ok"), ("b", 1_000, "ok")]

    client.fit(f"{model_id}-2", *binary(300), method="platt", classifier="a")
    assert 'names "b"' in command("observe", f"{model_id}-2", form[1], expect=2).stderr
    assert client.drift(f"{model_id}-2").labeled == 0


def test_an_alert_names_the_challenger_and_its_version(server, model_id):
    with_a_challenger(server.client, model_id)
    server.client.observe(model_id, *binary(3_000, 2, **OLD), classifier="b")
    alerts = server.client.alerts(model_id)
    assert [(a.kind, a.classifier, a.version) for a in alerts] == [("calibration_drift", "b", 2)]


def test_a_replaced_classifier_is_not_said_to_have_no_labels(watched):
    retrain(watched, ("a", "b"))
    assert "no current traffic" in watched.drift(classifier="a").summary
