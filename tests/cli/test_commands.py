import csv
import io
import json
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest

import calibrant
from harness.data import binary
from harness.servers import free_port

P, Y = binary(3_000, scale=2)
NOWHERE = f"http://127.0.0.1:{free_port()}"


@pytest.fixture(autouse=True)
def scores_file(tmp_path):
    pd.DataFrame({"score": P, "label": Y}).to_csv(tmp_path / "scores.csv", index=False)


@pytest.fixture
def fitted(server, model_id):
    return server.client.fit(model_id, P, Y).model_id


def test_fit_says_the_verdict_and_json_is_the_routes_answer(command, server, model_id):
    assert "It helps. Use the calibrator" in command("fit", model_id, "scores.csv").stdout
    printed = json.loads(
        command(
            "fit", model_id, "scores.csv", "--method", "platt", "--no-activate", "--json"
        ).stdout
    )
    assert printed == server.http.get(f"/models/{model_id}/versions/2").json()
    assert (printed["method"], printed["active"]) == ("platt", False)
    assert "serves version 2" in command("activate", model_id, 2).stdout
    assert model_id in command("models").stdout


def test_options_inside_a_json_file_count(command, tmp_path, model_id):
    (tmp_path / "body.json").write_text(
        json.dumps(
            {"scores": [-3, 4], "labels": ["a", "b"], "classes": ["a", "b"], "score_type": "logit"}
        )
    )
    version = json.loads(command("fit", model_id, "body.json", "--json").stdout)
    assert (version["score_type"], version["classes"]) == ("logit", ["a", "b"])


def test_report_needs_no_server_and_gates_a_pipeline(command, fitted, tmp_path):
    gate = ("--fail-on", "miscalibrated")
    assert (
        "fit a calibrator" in command("report", "scores.csv", *gate, expect=1, url=NOWHERE).stdout
    )
    assert "same_rows_as_fit" in command("report", fitted, "scores.csv", *gate).stdout
    assert (
        "needs a status"
        in command("report", "scores.csv", *gate, "--detail", "summary", expect=2).stderr
    )


def test_calibrate_keeps_the_other_columns_and_writes_no_formula(command, server, fitted, tmp_path):
    (tmp_path / "in.csv").write_text("id;=note;probability\n007;=1+1;0,85\n-8;@x;0,2\n")
    printed = command("calibrate", fitted, "in.csv", "--score-column", "probability").stdout
    answers = [str(p).replace(".", ",") for p in server.client.calibrate(fitted, [0.85, 0.2])]
    assert list(csv.reader(io.StringIO(printed), delimiter=";")) == [
        ["id", "'=note", "probability", "calibrated_probability"],
        ["007", "'=1+1", "0,85", answers[0]],
        ["-8", "'@x", "0,2", answers[1]],
    ]
    assert server.client.drift(fitted).pending == 0
    command("calibrate", fitted, "in.csv", "--score-column", "probability", "--record")
    assert server.client.drift(fitted).pending == 2
    assert "Too few scores to tell" in command("drift", fitted).stdout


def test_one_column_comes_back_with_commas(command, fitted, server, tmp_path):
    (tmp_path / "one.csv").write_text("score\n0.5\n0.25\n")
    first, second = server.client.calibrate(fitted, [0.5, 0.25])
    lines = command("calibrate", fitted, "one.csv").stdout.split()
    assert lines == ["score,probability", f"0.5,{first}", f"0.25,{second}"]


def test_output_is_not_named_after_a_format_that_it_lacks(command, fitted, tmp_path):
    refusal = command("calibrate", fitted, "scores.csv", "-o", "out.xlsx", expect=2)
    assert ("plain CSV" in refusal.stderr, list(tmp_path.glob("out*"))) == (True, [])


@pytest.mark.parametrize("flags", [[], ["--json", "--bins", "1000"]])
def test_a_closed_pipe_is_not_a_failed_gate(flags, tmp_path):
    arguments = [sys.executable, "-m", "calibrant", "report", tmp_path / "scores.csv", *flags]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 141


def test_long_files_stream_and_a_late_bad_line_leaves_nothing(command, server, fitted, tmp_path):
    scores, labels = binary(60_000, 1, scale=2)
    pd.DataFrame({"score": scores, "label": labels}).to_csv(tmp_path / "long.csv", index=False)
    (tmp_path / "bad.csv").write_text((tmp_path / "long.csv").read_text() + "oops,1\n")
    for arguments in (
        ("observe", fitted, "bad.csv"),
        ("calibrate", fitted, "bad.csv", "-o", "out.csv"),
    ):
        assert 'Line 60002, column "score"' in command(*arguments, expect=2).stderr
    assert (server.client.drift(fitted).labeled, list(tmp_path.glob("out*"))) == (0, [])

    answer = json.loads(command("calibrate", fitted, "long.csv", "--json").stdout)
    assert answer["probabilities"] == server.client.calibrate(fitted, scores).tolist()
    assert command("observe", fitted, "long.csv").stdout.startswith("60,000 stored")
    assert command("observe", fitted, "long.csv").stdout.startswith("0 stored, 60,000 duplicates")
    assert "Calibration: ok" in command("drift", fitted).stdout


def test_both_exports_give_the_services_answers(command, server, fitted, tmp_path):
    expected = server.client.calibrate(fitted, P)
    np.testing.assert_array_equal(
        calibrant.load(json.loads(command("export", fitted).stdout)).apply(P), expected
    )
    command("export", fitted, "--format", "joblib")
    np.testing.assert_array_equal(joblib.load(tmp_path / f"{fitted}.joblib").transform(P), expected)


def test_the_demo_has_a_distorted_a_sound_and_a_drifting_model(command, server):
    for _ in range(2):
        command("demo")
    states = [
        (
            server.client.version(name, 2).evaluation.verdict,
            server.client.drift(name).calibration.status,
        )
        for name in ("demo-distorted", "demo-sound", "demo-drifting")
    ]
    assert states == [("helps", "ok"), ("no_clear_gain", "ok"), ("helps", "drift")]
    assert server.client.drift("demo-fraud").calibration.segment == "country=BR"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["report", "absent.csv"], 2, "absent.csv: No such file"),
        (["report", "scores.csv", "--label-column", "y"], 2, 'The columns are "score", "label"'),
        (["drift", "absent"], 3, "no model"),
        (["models", "--url", NOWHERE], 4, "No answer"),
    ],
)
def test_an_error_is_one_line_and_an_exit_code(command, arguments, code, message):
    (line,) = command(*arguments, expect=code).stderr.splitlines()
    assert message in line


def test_no_input_vanishes_without_a_word(command, server, fitted, tmp_path):
    (tmp_path / "w.csv").write_text("score,label,weight,refused\n0.5,1,9,no\n0.7,,1,yes\n")
    observe = "observe", fitted, "w.csv", "--censored-column", "refused"
    assert "may hold weights" in command(*observe, expect=2).stderr
    command(*observe, "--weight-column", "weight")
    assert [row.weight for row in server.client.observations(fitted)] == [9, 1]
    assert server.client.drift(fitted).censored == 1
    twice = command("report", "scores.csv", "--bins", "5", "--bins", "9", expect=2)
    assert "--bins is given 2 times" in twice.stderr


def test_an_id_that_is_no_id_changes_no_label_and_is_named(command, server, fitted, tmp_path):
    (tmp_path / "folds.csv").write_text("id,score,label\nFold1,0.9,1\nFold1,0.2,0\n")
    assert (
        '"Fold1" came with two different scores' in command("observe", fitted, "folds.csv").stdout
    )
    assert server.client.drift(fitted).windows[0].observed_rate == 1


def test_calibrating_a_file_is_no_traffic(command, server, fitted, tmp_path):
    (tmp_path / "old.csv").write_text("score\n" + "0.99\n" * 500)
    command("calibrate", fitted, "old.csv")
    assert (server.client.drift(fitted).scores.n, server.client.alerts(fitted)) == (0, [])


def test_no_output_overwrites_an_input_or_needs_a_missing_folder(command, tmp_path):
    before = (tmp_path / "scores.csv").read_bytes()
    (tmp_path / "link.csv").symlink_to("scores.csv")
    for arguments, message in (
        (["report", "scores.csv", "--html", "scores.csv"], "would overwrite the input"),
        (["calibrate", "m", "scores.csv", "-o", "link.csv"], "would overwrite the input"),
        (["export", "m", "-o", "absent/m.json"], "folder that does not exist"),
    ):
        assert message in command(*arguments, expect=2, url=NOWHERE).stderr
    assert (tmp_path / "scores.csv").read_bytes() == before
