"""The Open Inference Protocol, through Triton's own client."""

import json
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness.data import binary, multiclass

EITHER_WAY = pytest.mark.parametrize("as_bytes", [True, False])


@pytest.fixture
def client(server):
    with closing(triton.InferenceServerClient(server.url.removeprefix("http://"))) as client:
        yield client


def infer(client, model_id, as_bytes, options=None, **arrays):
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, as_bytes
        )
        for name, array in arrays.items()
    ]
    outputs = None if as_bytes else [triton.InferRequestedOutput("probabilities", False)]
    return client.infer(model_id, inputs, outputs=outputs, **options or {})


@EITHER_WAY
def test_it_answers_as_calibrate_does(server, client, model_id, as_bytes):
    logits, labels = multiclass(500, 3, scale=2)
    server.client.fit(model_id, logits, labels, score_type="logit", classifier="old")
    server.client.fit(model_id, logits / 2, labels, classifier="new")
    for scores, options, version in (
        (logits, {"request_id": "r", "request_compression_algorithm": "gzip"}, 2),
        (logits.astype(np.float32), {"model_version": "1"}, 1),
        (logits[:1], {"parameters": {"classifier": "old"}}, 1),
    ):
        result = infer(client, model_id, as_bytes, options, scores=scores)
        expected = server.client.calibrate(model_id, scores, version=version)
        np.testing.assert_array_equal(result.as_numpy("probabilities"), expected)
        head = result.get_response()
        assert (head["model_version"], head.get("id")) == (str(version), options.get("request_id"))
        assert ("data" in head["outputs"][0]) != as_bytes


@EITHER_WAY
def test_ids_are_stored_and_segments_applied(server, client, model_id, as_bytes):
    lands = np.resize(np.array(["São", "US"], object), 4_000)
    scores, labels = binary(4_000, shift=np.resize([1, -1], 4_000))
    server.client.fit(model_id, scores, labels, segments={"land": lands})
    ids = np.array([["a"], ["b"]], object)
    result = infer(client, model_id, as_bytes, scores=scores[:2, None], ids=ids, land=lands[:2])
    expected = server.client.calibrate(model_id, scores[:2, None], segments={"land": lands[:2]})
    np.testing.assert_array_equal(result.as_numpy("probabilities"), expected)
    stored = server.client.observations(model_id)
    assert [(row.id, row.segments["land"]) for row in stored] == [("a", "São"), ("b", "US")]
    names = [tensor["name"] for tensor in client.get_model_metadata(model_id)["inputs"]]
    assert names == ["scores", "ids", "land"]


def test_probes_and_errors_are_the_protocols(server, client, model_id):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata()["name"] == "calibrant"
    assert not client.is_model_ready(model_id)
    server.client.fit(model_id, *binary(100))
    assert [client.is_model_ready(model_id, v) for v in ("", "1", "2")] == [True, True, False]
    with pytest.raises(InferenceServerException, match=r"\[400\] scores\[1\] is 3"):
        infer(client, model_id, True, scores=np.array([0.5, 3]))
    assert list(server.http.get("/v2/nowhere").json()) == ["error"]


@pytest.mark.parametrize(
    ("change", "tail", "cause"),
    [
        ({"name": "x", "datatype": "BYTES"}, b"", "scores"),
        ({"shape": [3]}, b"", "shape"),
        ({"shape": [2, 0], "data": []}, b"", "shape"),
        ({"datatype": "BOOL"}, b"", "FP32 or FP64"),
        ({"data": [0.5, "0.1"]}, b"", "numbers"),
        ({"shape": [500], "data": [0.5] * 499 + [[0.1]]}, b"", "scores[499]"),
        ({"shape": [500], "data": [0.5] * 499 + [True]}, b"", "scores[499]"),
        ({"parameters": {"binary_data_size": 16}}, b"1234", "past the body"),
        ({"parameters": {"binary_data_size": 15}}, bytes(15), "shape"),
        ({}, b"1234", "no input claims"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(server, model_id, change, tail, cause):
    server.client.fit(model_id, *binary(50), method="platt")
    tensor = {"name": "scores", "datatype": "FP64", "shape": [2], "data": [0.5, 0.1]} | change
    head = json.dumps({"inputs": [tensor]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    answer = server.http.post(f"/v2/models/{model_id}/infer", content=head + tail, headers=headers)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]
