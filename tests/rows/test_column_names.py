"""Columns go to the classes that their names say, and a reversal is never served."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibrant
from calibrant.errors import InvalidInputError
from calibrant.rows.checks.column_names import class_order
from calibrant.text import conclusions
from harness.data import binary, multiclass
from tests.support import assert_problem, codes, typed

R_FILE = (
    "truth,.pred_yes,.pred_no\n"
    + "yes,.8,.2\n" * 4
    + "no,.8,.2\n"
    + "no,.2,.8\n" * 4
    + "yes,.2,.8\n"
)
PETS = ["cat", "dog", "bird"]
LOGITS, CLASSES = multiclass(900, 3)
FRAME = pd.DataFrame(softmax(LOGITS, axis=1), columns=[f"p_{name}" for name in PETS])
ROTATED = FRAME[["p_bird", "p_cat", "p_dog"]]


@pytest.mark.parametrize(
    ("names", "classes", "order"),
    [
        ([".pred_yes", ".pred_no"], (0, 1), [1, 0]),
        (["p1", "p0"], (0, 1), [1, 0]),
        (["prob.TRUE", "prob.FALSE"], (0, 1), [1, 0]),
        (["P(Left)", "P(Stayed)"], ("stayed", "left"), [1, 0]),
        (["prob_b_a", "prob_b_b"], ("b b", "b a"), [1, 0]),
        (["ppear", "pplum"], ("plum", "pear"), [1, 0]),
        (["c", "a", "b"], ("a", "b", "c"), [2, 0, 1]),
        (["p0", "p1"], (0, 1), None),
        (["score_0", "score_1"], (1, 0), None),
        (["1", "2"], (2, 1), None),
        (["home", "away"], (0, 1), None),
    ],
)
def test_names_show_the_order(names, classes, order):
    assert class_order(names, classes) == order


def test_r_puts_the_event_first(server):
    def post(*columns):
        query = {"label_column": "truth", "score_column": columns}
        return server.http.post("/report", params=query, **typed(R_FILE, "text/csv"))

    assert post(".pred_yes", ".pred_no").json()["raw"]["brier"] == pytest.approx(0.16)
    assert post(".pred_yes").json()["raw"]["brier"] == pytest.approx(0.16)
    assert_problem(post(".pred_no"), 422, "negative class", "order of the classes")


def test_a_final_zero_alone_does_not_name_the_negative_class():
    scores, labels = binary(300)
    assert calibrant.report(pd.DataFrame({"model_0": scores}), labels).n == 300
    with pytest.raises(InvalidInputError, match="negative class"):
        calibrant.report(pd.DataFrame({"p0": 1 - scores}), labels)
    fitted = calibrant.fit(pd.DataFrame({"p1": scores}), labels)
    with pytest.raises(InvalidInputError, match="negative class"):
        fitted.apply(pd.DataFrame({"p0": scores}))


@pytest.mark.parametrize("classes", [PETS, None], ids=["named classes", "numbered classes"])
def test_a_later_file_in_another_order_gives_the_same_version(
    command, server, model_id, classes, tmp_path
):
    labels = np.array(PETS)[CLASSES] if classes else CLASSES
    first = server.client.fit(model_id, FRAME, labels, classes=classes, method="vector")
    ROTATED.assign(label=labels).to_csv(tmp_path / "later.csv")
    flags = [f"--score-column={name}" for name in ROTATED]
    later = json.loads(
        command("fit", model_id, "later.csv", *flags, "--json", "--method=vector").stdout
    )
    assert (later["data_sha256"], later["columns"]["scores"]) == (first.data_sha256, list(FRAME))

    expected = server.client.calibrate(model_id, FRAME.to_numpy())
    np.testing.assert_allclose(server.client.calibrate(model_id, ROTATED), expected[:, [2, 0, 1]])
    written = pd.read_csv(io.StringIO(command("calibrate", model_id, "later.csv", *flags).stdout))
    np.testing.assert_allclose(written[[f"probability_{c}" for c in first.classes]], expected)


@pytest.mark.parametrize(
    ("good", "bad", "labels", "lead"),
    [
        (FRAME.to_numpy(), ROTATED.to_numpy(), CLASSES, "Check the order of the score columns"),
        (FRAME.to_numpy(), FRAME.to_numpy()[:, [1, 0, 2]], CLASSES, "Check the order of the score"),
        (binary(900)[0], 1 - binary(900)[0], binary(900)[1], "Check the order of the classes"),
        (binary(900)[0], binary(900, 1)[0], binary(900)[1], "Check that scores and labels"),
    ],
)
def test_where_nothing_names_them_the_working_version_stays(
    server, model_id, good, bad, labels, lead
):
    server.client.fit(model_id, good, labels, method="temperature")
    useless = server.client.fit(model_id, bad, labels, method="vector")
    assert (useless.active, "not_activated" in codes(useless)) == (False, True)
    assert conclusions.of_fit(useless, str).text.startswith(lead)


def test_the_command_asks_about_a_weight_column_and_says_what_it_read(command, model_id, tmp_path):
    (tmp_path / "bodies.csv").write_text("weight,label,score\n" + "50,1,0.5\n100,0,0.5\n" * 10)
    for arguments in (["report"], ["fit", model_id], ["report", model_id]):
        printed = command(*arguments, "bodies.csv", "--weight-column", "weight").stdout
        assert 'weights from "weight"' in printed
        assert "weights from" not in command(*arguments, "bodies.csv", "--weight-column", "").stdout
