import numpy as np
import pytest

import calibrant
from calibrant.maps.export import Export
from calibrant.server.monitor.traffic import Traffic
from calibrant.server.registry.cache import Served
from harness.data import binary, multiclass


@pytest.mark.parametrize("rows", [binary(12_000), multiclass(12_000, 4)], ids=["binary", "four"])
def test_counts_do_not_depend_on_the_batches(rows):
    scores, labels = rows
    score_type = "probability" if scores.ndim == 1 else "logit"
    fitted = calibrant.fit(scores[:500], labels[:500], method="temperature", score_type=score_type)
    export = Export.model_validate(fitted.export())
    served, traffic = Served(1, "m", 1, export, 0), Traffic()
    for batch in np.split(scores, [0, 1, 2, 80, 3_000, 6_000, 11_000, 11_999]):
        traffic.add(served, batch)
    expected = np.bincount(export.drift_reference.deciles(scores))
    ranks, edges = export.drift_reference.ranks(scores), export.drift_reference.tail_edges
    tails = [*(ranks[:, None] < edges[:2]).sum(axis=0), *(ranks[:, None] >= edges[2:]).sum(axis=0)]
    assert traffic.pop("m").total().tolist() == [*expected, *tails]
    assert traffic.pop("m") is None


def test_a_shift_goes_ahead_of_the_steady_models():
    export, traffic = Export.model_validate(calibrant.fit(*binary(2_000)).export()), Traffic()
    for n in range(300):
        traffic.add(
            Served(n, f"m{n}", 1, export, 0), binary(500, n, mean=1 if n == 299 else -0.55)[0]
        )
    assert list(traffic.with_changed_status()) == ["m299"]


def test_counts_that_each_have_their_own_time_are_no_shift(watched):
    scores, counts = np.linspace(0.01, 0.3, 30), np.full(30, 1_000)
    watched.start(
        "counted", calibrant.fit(scores, counts=counts, positives=(scores * 1_000).round())
    )
    rows = {"scores": scores, "counts": counts, "positives": (scores * 1_000).round()}
    watched.observe(**rows, timestamps=np.datetime64("2024-01-01") + np.arange(30))
    state = watched.drift().scores
    assert (state.status, state.n, watched.alerts()) == ("ok", 30_000, [])
