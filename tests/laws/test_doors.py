"""Python, HTTP, `follow`, SQL and ONNX agree in every combination of features."""

import numpy as np
import onnxruntime
import pandas as pd

import calibrant
from harness.engines import in_duckdb
from tests.laws.restatements import combinations


@combinations(most=0.5)
def test_every_door_gives_the_same_probabilities(case, server, model_id):
    rows = case.rows(800)
    fitted = calibrant.fit(**rows, **case.options, method=case.method)
    # The fit's own scores are those that lie on its knots.
    scores, segments = rows["scores"], rows.get("segments") or {}
    expected = fitted.apply(scores, segments=segments or None)

    client = server.client
    client.fit(model_id, **rows, **case.options, method=case.method)
    answers = {"HTTP": client.calibrate(model_id, scores, segments=segments or None)}
    with client.follow(model_id) as follower:
        answers["follow"] = follower.apply(scores, segments=segments or None)

    table = pd.DataFrame(scores.reshape(len(scores), -1)).add_prefix("s")
    listed = ", ".join(fitted.to_sql(list(table), dialect="duckdb"))
    answers["SQL"] = in_duckdb(f"SELECT {listed} FROM rows", table.assign(**segments)).to_numpy()
    inputs = {name: column.astype(object) for name, column in segments.items()}
    session = onnxruntime.InferenceSession(fitted.to_onnx())
    (answers["ONNX"],) = session.run(None, {"scores": scores, **inputs})

    for door, probabilities in answers.items():
        np.testing.assert_allclose(
            probabilities.reshape(scores.shape), expected, 0, 1e-9, err_msg=door
        )
