"""Fit, calibrate, report and the registry, over HTTP, on both databases."""

import io

import numpy as np
import pytest

import calibrant
from harness.data import binary, multiclass
from harness.servers import Server
from tests.support import assert_problem, npy, npz, rows, typed

P, Y = binary(2_000, scale=2)
LOGITS, CLASSES = multiclass(300, 3, scale=2)


@pytest.fixture
def http(each_server):
    return each_server.http


def fit(http, model_id, scores=P, labels=Y, **options):
    response = http.post(f"/models/{model_id}/fit", json=rows(scores, labels, **options))
    assert response.status_code == 201, response.text
    return response.json()


def calibrate(http, model_id, scores=(0.85, 0.2), **options):
    return http.post("/calibrate", json={"model_id": model_id, "scores": scores, **options})


def test_the_service_answers_what_the_library_does(http, model_id):
    version, calibrator = fit(http, model_id), calibrant.fit(P, Y)
    assert version["evaluation"] == calibrator.evaluation.model_dump(mode="json")
    assert (version["version"], version["active"], version["n"], version["classes"]) == (
        1,
        True,
        2_000,
        [0, 1],
    )
    assert calibrate(http, model_id).json() == {
        "model_id": model_id,
        "version": 1,
        "classes": [0, 1],
        "probabilities": calibrator.apply([0.85, 0.2]).tolist(),
    }
    fresh = binary(20_000, 1, scale=2)
    for part in (slice(200), slice(None)):  # made in the server, and in a job process
        scores, labels = fresh[0][part], fresh[1][part]
        report = http.post("/report", json=rows(scores, labels, model_id=model_id)).json()
        expected = calibrant.report(scores, labels, calibrator=calibrator)
        assert report["calibrated"]["ece"] == expected.calibrated.ece
        assert (report["version"], report["verdict"]) == (1, expected.verdict)


def test_answers_have_the_shape_of_the_request(http, model_id):
    fit(http, model_id)
    (flat,) = calibrate(http, model_id, [0.75]).json()["probabilities"]
    assert calibrate(http, model_id, [[0.25, 0.75]]).json()["probabilities"] == [[1 - flat, flat]]
    assert calibrate(http, model_id, []).json()["probabilities"] == []


def test_every_body_type_gives_the_same_answer(http, model_id):
    names = np.array(["cat", "dog", "owl"])
    single = LOGITS.astype(np.float32)
    archive = npz(scores=single, labels=names[CLASSES], classes=names)
    version = http.post(
        f"/models/{model_id}/fit?score_type=logit", **typed(archive, "application/x-npz")
    ).json()
    assert version["classes"] == names.tolist()
    expected = calibrate(http, model_id, single.tolist()).json()["probabilities"]

    address = f"/calibrate?model_id={model_id}"
    answer = http.post(address, **typed(npy(np.asfortranarray(single)), "application/x-npy"))
    assert answer.headers["calibrant-version"] == "1"
    np.testing.assert_array_equal(np.load(io.BytesIO(answer.content)), expected, strict=True)
    table = "score_0,score_1,score_2\n" + "".join(
        ",".join(map(str, row)) + "\n" for row in single.tolist()
    )
    for body in (
        typed(npz(scores=single), "application/x-npz"),
        typed(table, "text/csv; charset=utf-8"),
    ):
        assert http.post(address, **body).json()["probabilities"] == expected


def test_a_batch_too_large_for_the_event_loop_gets_the_same_answers(server, model_id):
    fit(server.http, model_id)
    scores = binary(300_000)[0]
    answer = calibrate(server.http, model_id, scores.tolist()).json()["probabilities"]
    assert answer == calibrant.fit(P, Y).apply(scores).tolist()


def test_promote_pin_and_roll_back_leave_a_history(http, model_id):
    fit(http, model_id, method="identity")
    fit(http, model_id, method="platt")
    assert calibrate(http, model_id).json()["version"] == 2
    assert calibrate(http, model_id, version=1).json()["probabilities"] == [0.85, 0.2]
    model = http.put(f"/models/{model_id}/active", json={"version": 1, "reason": "worse"}).json()
    assert model["active_version"] == calibrate(http, model_id).json()["version"] == 1
    assert [v["active"] for v in http.get(f"/models/{model_id}/versions").json()["versions"]] == [
        False,
        True,
    ]
    events = http.get(f"/models/{model_id}/history").json()["events"]
    assert [(e["kind"], e["version"], e["previous_version"]) for e in events] == [
        ("activate", 1, 2),
        ("activate", 2, 1),
        ("fit", 2, 1),
        ("activate", 1, None),
        ("fit", 1, None),
    ]
    assert events[0]["reason"] == "worse"
    assert_problem(http.put(f"/models/{model_id}/active", json={"version": 9}), 404, "no version 9")
    assert_problem(calibrate(http, model_id, version=9), 404, "no version 9")


def test_a_fit_that_hurts_replaces_nothing_unless_told_to(http, model_id):
    harmful = {"method": "histogram", "bins": 1}
    assert fit(http, model_id, **harmful)["active"]
    second = fit(http, model_id, **harmful)
    assert (second["evaluation"]["verdict"], second["active"]) == ("hurts", False)
    assert second["warnings"][-1]["code"] == "not_activated"
    assert fit(http, model_id, **harmful, activate=True)["active"]


def test_a_model_without_an_active_version_serves_only_pinned_calls(http, model_id):
    fit(http, model_id, activate=False)
    assert_problem(calibrate(http, model_id), 409, "no active version")
    assert calibrate(http, model_id, version=1).is_success


def test_later_calls_inherit_the_first_fit_and_may_not_contradict_it(http, model_id):
    points, names = 300 + 550 * P, np.array(["good", "bad"])[Y]
    fit(
        http,
        model_id,
        points,
        names,
        score_type="raw",
        classes=["good", "bad"],
        score_range=[300, 850],
    )
    second = fit(http, model_id, points, names)
    assert (second["score_type"], second["classes"], second["score_range"]) == (
        "raw",
        ["good", "bad"],
        [300, 850],
    )
    assert_problem(calibrate(http, model_id, [700, 9_999]), 422, "scores[1] is 9999", "[300, 850]")
    assert_problem(calibrate(http, model_id, [700], classes=["bad", "good"]), 409, "classes")
    assert_problem(
        http.post(f"/models/{model_id}/fit", json=rows(P, Y, score_type="logit")), 409, "score_type"
    )
    fit(http, f"{model_id}.k", LOGITS, CLASSES, score_type="logit")
    assert_problem(http.post(f"/models/{model_id}.k/fit", json=rows(P, Y)), 409, "new model ID")


def test_a_deleted_model_keeps_its_history_and_never_reuses_a_number(http, model_id):
    fit(http, model_id)
    http.post(f"/models/{model_id}/observations", json=rows(P, Y, ids=list(range(2_000))))
    assert http.delete(f"/models/{model_id}").status_code == 204
    for response in (
        calibrate(http, model_id),
        http.get(f"/models/{model_id}"),
        http.delete(f"/models/{model_id}"),
    ):
        assert_problem(response, 404, model_id)
    assert http.get(f"/models/{model_id}/history").json()["events"][0]["kind"] == "delete"
    assert fit(http, model_id, LOGITS, CLASSES, score_type="logit")["version"] == 2
    assert http.get(f"/models/{model_id}/drift").json()["labeled"] == 0
    assert_problem(calibrate(http, model_id, version=1), 404)


def test_an_export_imports_and_loads_with_the_same_answers(http, model_id):
    fit(http, model_id)
    export, expected = (
        http.get(f"/models/{model_id}/versions/1/export").json(),
        calibrate(http, model_id).json(),
    )
    imported = http.post(f"/models/{model_id}.copy/import", json=export)
    assert (imported.status_code, imported.json()["model_id"]) == (201, f"{model_id}.copy")
    assert calibrate(http, f"{model_id}.copy").json()["probabilities"] == expected["probabilities"]
    assert calibrant.load(export).apply([0.85, 0.2]).tolist() == expected["probabilities"]
    another = calibrant.fit(P, Y).export()
    assert not http.post(f"/models/{model_id}/import?activate=false", json=another).json()["active"]
    other = calibrant.fit(P, Y, score_type="raw").export()
    assert_problem(http.post(f"/models/{model_id}/import", json=other), 409, "score_type")


def test_every_list_pages(http, model_id):
    for suffix in ("", "", "", ".a", ".b"):
        export = calibrant.fit(P, Y, method="platt").export()
        http.post(f"/models/{model_id}{suffix}/import", json=export)
    for path, name in (
        ("", "models"),
        (f"/{model_id}/versions", "versions"),
        (f"/{model_id}/history", "events"),
    ):
        whole, paged, cursor = http.get(f"/models{path}?limit=1000").json()[name], [], {}
        while cursor is not None:
            page = http.get(f"/models{path}", params={"limit": 2, **cursor}).json()
            paged, cursor = (
                paged + page[name],
                page["next_cursor"] and {"cursor": page["next_cursor"]},
            )
        assert paged == whole
        assert len(whole) >= 3
    assert_problem(http.get(f"/models/{model_id}/versions?cursor=x"), 422, "cursor")


def test_a_retry_with_its_key_gets_the_first_answer(http, model_id):
    export = calibrant.fit(P, Y).export()
    for route, body in (
        ("fit", rows(P, Y)),
        ("import", export),
        ("observations", rows(P, Y)),
        ("refit", {}),
    ):
        key = {"Idempotency-Key": model_id + route}
        first, again = (
            http.post(f"/models/{model_id}/{route}", json=body, headers=key) for _ in range(2)
        )
        assert first.is_success
        assert (again.status_code, again.json()) == (first.status_code, first.json())
    assert http.get(f"/models/{model_id}").json()["latest_version"] == 3
    assert http.get(f"/models/{model_id}/drift").json()["labeled"] == 2_000
    assert_problem(
        http.post(f"/models/{model_id}/refit", json={"method": "platt"}, headers=key),
        422,
        "Idempotency-Key",
    )


def test_everything_survives_a_restart(database_url):
    paths = [
        f"/models{path}"
        for path in (
            "",
            "/m/versions",
            "/m/history",
            "/m/versions/2/export",
            "/m/drift",
            "/m/monitor",
        )
    ]
    with Server(database_url) as server:
        http = server.http
        fit(http, "m")
        fit(http, "m", method="isotonic")
        http.put("/models/m/active", json={"version": 1})
        http.patch("/models/m/monitor", json={"tolerance": 0.2})
        http.post("/models/m/observations", json=rows(P[:750], Y[:750]))
        before = [http.get(path).json() for path in paths] + [calibrate(http, "m").json()]
        server.kill()
        server.start()
        after = [http.get(path).json() for path in paths] + [calibrate(http, "m").json()]
        for state in (before, after):
            del state[4]["scores"]  # the call to /calibrate may or may not have been flushed
        assert after == before
