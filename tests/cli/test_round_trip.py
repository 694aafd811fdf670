"""What `calibrant observations` writes, `calibrant observe` reads."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import calibrant
from calibrant.cli import observations, streaming
from harness.data import binary, multiclass

TEXT = st.sampled_from(
    ["-b", "=1+1", "'-b", " padded ", "7.0", "1e+5", "a,b", 'say "é"', "x", "NA"]
)
ROW = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["labeled", "pending", "unmatched", "censored", "counted"]),
        "id": st.none() | TEXT,
        "segments": st.dictionaries(
            st.sampled_from(["segment", "country", "label", "segment_id"]), TEXT, max_size=2
        ),
        "seed": st.integers(0, 99),
    }
)
MODELS = {
    "binary": calibrant.fit(*binary(300), method="platt"),
    "multiclass": calibrant.fit(*multiclass(300, 3), score_type="logit", method="temperature"),
    "multilabel": calibrant.fit(
        *(column.reshape(-1, 3) for column in binary(600)), multilabel=True, method="platt"
    ),
}


def post(client, model_id, task, kind, id, segments, seed):
    rng = np.random.default_rng(seed)
    rows = {"scores": [rng.random() if task == "binary" else rng.random(3)]}
    rows["labels"] = [[1, None, seed % 2] if task == "multilabel" else seed % 2]
    if kind in ("pending", "unmatched") and id:
        del rows["labels" if kind == "pending" else "scores"]
    elif kind == "censored":
        rows |= {"labels": None, "censored": [True]}
    elif kind == "counted" and task != "multilabel":
        rows |= {"counts": [40]} | ({"labels": None, "positives": [7]} if task == "binary" else {})
    rows |= {"weights": [seed + 0.5], "groups": [f"-{seed % 4}"]} if seed % 3 == 0 else {}
    times = [f"2026-01-{seed % 28 + 1:02d}T09:30:00.000001Z"]
    named = {name: [value] for name, value in segments.items()} or None
    client.observe(model_id, **rows, ids=id and [id], timestamps=times, segments=named)


def contents(client, model_id):
    """A row without an ID gets one, and an unmatched label the time of its new arrival."""
    rows = [
        row.model_dump(exclude={"id"} if row.score is not None else {"id", "timestamp"})
        for row in client.observations(model_id)
    ]
    text = client.drift(model_id).model_dump_json(exclude={"model_id", "last_label_received_at"})
    drift = json.loads(text, parse_float=lambda number: round(float(number), 10))
    return sorted(json.dumps(row, sort_keys=True, default=str) for row in rows), drift


@pytest.mark.parametrize("task", MODELS)
@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_exported_observations_give_another_model_the_same_state(
    server, model_id, tmp_path, task, name
):
    client, flags, numbers = server.client, {"url": server.url, "api_key": None}, itertools.count()

    @settings(max_examples=12, phases=[Phase.generate])
    @given(st.lists(ROW, min_size=1, max_size=10, unique_by=lambda row: row["id"] or row["seed"]))
    def round_trip(rows):
        one, other = (f"{model_id}.{next(numbers)}" for _ in range(2))
        for each in (one, other):
            client.import_version(each, MODELS[task].export())
            # An alarm outlasts the evidence that raised it, so no row is judged until all are in.
            client.configure_monitor(each, label_delay_seconds=99 * 365 * 86_400)
        for row in rows:
            post(client, one, task, **row)
        observations.export(one, {}, tmp_path / name, flags, as_json=name.endswith("json"))
        streaming.observe(other, tmp_path / name, {}, flags)
        for each in (one, other):
            client.configure_monitor(each, label_delay_seconds=0)
        assert contents(client, other) == contents(client, one)
        assert {row["id"] for row in rows} - {None} <= {r.id for r in client.observations(other)}

    round_trip()
