"""Ordinary input is read, doubtful input is refused, and following a refusal's advice succeeds."""

import io
import json
import re
import shlex
import uuid

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import calibrant
from calibrant.errors import InvalidInputError
from calibrant.formats.files import open_table
from calibrant.formats.forms import OBSERVE, REPORT
from calibrant.rows.checking import read_observations
from calibrant.rows.space import YES_OR_NO, Space
from calibrant.schemas.options import ReportOptions, TableOptions
from harness.data import binary
from tests.support import assert_problem, codes, require_module, typed


@pytest.fixture
def read(tmp_path):
    def rows_of(content, skip_missing=False, **options):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(tmp_path / "file", TableOptions(**options)) as table:
            payload = table.read_all(REPORT.fields, REPORT.required)
        return payload.labeled(Space(), ReportOptions(skip_missing=skip_missing))

    return rows_of


def test_sample_weights_and_counts_beside_positives_are_read_unasked(read):
    assert read("score,label,Sample Weight,weight\n.5,1,2,70\n").weights.tolist() == [2]
    assert read("score,count,positives\n.1,900,90\n.9,100,90\n").n == 1_000


@pytest.mark.parametrize(("column", "n"), [("weight", 2), ("count", 1_000)])
def test_a_column_that_may_mean_something_else_needs_a_decision(server, column, n):
    request = typed(f"score,label,{column}\n0.5,1,900\n0.5,0,100\n", "text/csv")
    refusal = server.http.post("/report", **request)
    assert_problem(refusal, 422)
    assert refusal.json()["code"] == "ambiguous_column"
    used, ignored = (
        server.http.post(f"/report?{option}", **request).json()
        for option in re.findall(r"\w+_column=\w*", refusal.json()["detail"])
    )
    assert (used["raw"]["observed_rate"], used["n"]) == (pytest.approx(0.9), n)
    assert (ignored["raw"]["observed_rate"], ignored["n"]) == (0.5, 2)


@pytest.mark.parametrize(
    "content",
    [
        "score,label,weight\n0.2,0,70\n0.8,1,80\n",
        "score,label,count\n0.2,0,7\n0.8,1,8\n",
        "score,label\n0.2,stayed\n0.8,went away\n",
        "score,label\n0.2,0\n,1\n0.8,1\n0.5,NA\n",
        "score,label\n-2,0\n3.5,1\n",
    ],
)
def test_the_flag_that_a_refusal_suggests_works(command, tmp_path, content):
    (tmp_path / "rows.csv").write_text(content)
    advice = command("report", "rows.csv", expect=2).stderr
    flag = re.findall(r"--skip-missing|--[a-z-]+ (?:'[^']*'|[a-z,]+(?=[ .]))", advice)[-1]
    command("report", "rows.csv", *shlex.split(flag))


@pytest.mark.parametrize("labels", [["no", "yes"], [1, 2]])
def test_the_classes_that_python_is_told_to_give_work(labels):
    with pytest.raises(InvalidInputError) as refusal:
        calibrant.report([0.2, 0.8], labels)
    classes = json.loads(re.search(r"classes (\[.*\])", refusal.value.detail)[1])
    assert calibrant.report([0.2, 0.8], labels, classes=classes).raw.auc == 1


@pytest.mark.parametrize(
    ("scores", "labels", "cause"),
    [
        ([0, 1], [0.2, 0.8], "seem to be swapped"),
        ([0.2, 0.8], [0.33, 1], "send positives in place of labels"),
        ([0.2, 0.8], ["0", "1"], "without the quotes"),
        ([0.2, None, 0.8, np.nan], [0, 1, None, 1], r"scores\[1\] .* 3 of the 4 rows lack one"),
    ],
)
def test_a_refusal_names_the_cause(scores, labels, cause):
    with pytest.raises(InvalidInputError, match=cause) as refusal:
        calibrant.report(scores, labels)
    assert "--" not in refusal.value.detail


@pytest.mark.parametrize("header", ["oak,elm,label", "score,other,label"])
def test_one_mistyped_label_is_named_by_its_own_line(read, header):
    lines = ["0.5,0.5,oak", "0.5,0.5,elm"] * 2 + ["0.5,0.5,oak", "0.5,0.5,oka", "0.5,0.5,elm"]
    with pytest.raises(InvalidInputError, match=r'Line 7, column "label": the value is "oka"'):
        read("\n".join([header, *lines]), score_column=["oak", "elm"] if "oak" in header else None)


def test_rows_with_blanks_are_left_out_and_counted_where_that_is_asked(server, model_id):
    scores, labels = (column.tolist() for column in binary(400))
    whole = calibrant.report(scores[2:], labels[2:])
    scores[0], labels[1], days = None, None, ["2026-01-05", "2026-02-05"] * 200
    results = [
        calibrant.report(scores, labels, skip_missing=True),
        server.client.report(scores, labels, skip_missing=True),
        calibrant.fit(scores, labels, skip_missing=True),
        server.client.fit(model_id, scores, labels, skip_missing=True),
        calibrant.thresholds(scores, labels, min_recall=0.5, skip_missing=True),
        calibrant.backtest(
            scores, labels, timestamps=days, fit_until="2026-02-01", skip_missing=True
        ),
    ]
    assert [result.skipped for result in results] == [2] * 6
    assert results[0].raw == results[1].raw == whole.raw


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('{"score": "0.2", "label": "false"}\n{"score": 0.9, "label": "TRUE"}', {}),
        ('{"score": 0.2, "label": "0"}\n{"score": 0.9, "label": "1"}', {}),
        (
            '{"pred": {"score": 0.2}, "label": 0}\n{"pred": {"score": 0.9}, "label": 1}',
            {"score_column": ["pred.score"]},
        ),
        ('{"score": [[0.8, 0.2]], "label": 0}\n{"score": [[0.1, 0.9]], "label": 1}', {}),
        ('score,label\n"[[0.8, 0.2]]",0\n[[0.1 0.9]],1\n', {}),
        ("name,score,label\nJosé,0.2,0\nRené,0.9,1\n".encode("cp1252"), {}),
    ],
)
def test_ordinary_files_are_read(read, content, options):
    rows = read(content, **options)
    assert (rows.scores.tolist(), rows.labels.tolist()) == ([0.2, 0.9], [0, 1])


def test_bytes_that_do_not_decode_are_refused_in_a_column_that_is_read(read):
    content = "score,label,segment\n0.2,0,Lodz\n0.9,1,Łódź\n".encode("cp1250")
    with pytest.raises(InvalidInputError, match=r'Line 3, column "segment".*set encoding'):
        read(content)
    assert read(content, encoding="cp1250").segments.columns["segment"].values == ["Lodz", "Łódź"]


def test_a_probability_that_rounding_put_outside_is_read_as_its_bound():
    fitted = calibrant.fit(*binary(500), method="platt")
    assert fitted.apply([1.00001, -1e-9]).tolist() == fitted.apply([1, 0]).tolist()
    with pytest.raises(InvalidInputError, match=r"is 1\.01"):
        fitted.apply([1.01])


def test_a_workbooks_errors_are_no_blanks(read):
    book = openpyxl.Workbook()
    for row in (["score", "label"], [0.2, 0], ["#DIV/0!", "#N/A"], [0.9, 1]):
        book.active.append(row)
    book.save(stream := io.BytesIO())
    with pytest.raises(InvalidInputError, match=r'Row 3, column "score": the value is "#DIV/0!"'):
        read(stream.getvalue())


@pytest.mark.parametrize("named", ["table", "table/day=1"])
def test_a_table_with_a_log_is_refused(tmp_path, named):
    for folder in ("_delta_log", "day=1"):
        (tmp_path / "table" / folder).mkdir(parents=True)
    pq.write_table(pa.table({"score": [0.5]}), tmp_path / "table/day=1/removed.parquet")
    with (
        pytest.raises(InvalidInputError, match=r"Delta Lake.*plain Parquet"),
        open_table(tmp_path / named, TableOptions()),
    ):
        pass


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_a_parquet_column_of_uuids_gives_their_usual_text(tmp_path, kind):
    name = uuid.UUID(int=7)
    pq.write_table(pa.table({"id": pa.array([name.bytes], kind), "score": [0.5]}), tmp_path / "f")
    with open_table(tmp_path / "f", TableOptions()) as table:
        rows = table.read_all(OBSERVE.fields, ()).validate(read_observations, YES_OR_NO)
    assert rows.ids == [str(name)]


def test_a_list_of_tensors_is_read():
    require_module("torch")
    import torch

    scores = [torch.tensor(row, requires_grad=True) for row in ([0.75, 0.25], [0.25, 0.75])]
    assert calibrant.report(scores, [torch.tensor(0), torch.tensor(1)]).raw.brier == 0.0625


def test_infer_takes_one_input_of_any_name_and_answers_as_predict_proba(server, model_id):
    server.client.fit(model_id, *binary(300), method="platt")
    request = {
        "inputs": [{"name": "input-0", "datatype": "FP64", "shape": [1], "data": [0.5]}],
        "outputs": [{"name": "predict_proba"}],
    }
    (output,) = server.http.post(f"/v2/models/{model_id}/infer", json=request).json()["outputs"]
    assert output["name"] == "predict_proba"
    assert output["data"] == server.client.calibrate(model_id, [0.5]).tolist()


def test_thresholds_on_reversed_scores_warn_as_a_report_does():
    scores, labels = binary(1_000)
    assert "scores_fall_with_label" in codes(
        calibrant.thresholds(1 - scores, labels, min_recall=0.9)
    )


def test_multiclass_auc_ranks_logits_whose_softmax_saturates():
    logits = np.repeat(np.eye(3), 2, axis=0) * np.tile([60, 50], 3)[:, None]
    assert calibrant.report(logits, [0, 1, 1, 2, 2, 0], score_type="logit").raw.auc == 0.8125


def test_two_labels_for_one_id_in_one_request_are_a_conflict(watched):
    watched.observe(ids=["a"], scores=[0.5])
    assert watched.observe(ids=["a", "a"], labels=[1, 0]) == {"stored": 1, "conflicts": 1}
    assert watched.observe(ids=["a"], labels=[0]) == {"corrected": 1}
