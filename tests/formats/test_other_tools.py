"""Files as R, pandas, Spark, Hugging Face and spreadsheets write them by default."""

import bz2
import gzip
import pickle
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import calibrant
from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.formats.bodies import XLSX
from calibrant.formats.files import open_table
from calibrant.formats.forms import OBSERVE, REPORT
from calibrant.rows.checking import read_rows
from calibrant.rows.space import Space
from calibrant.schemas.options import TableOptions
from tests.support import require_module, typed

FRAME = pd.DataFrame({"label": [1, 0], "score": [0.9, 0.2]})
NEW_YEAR = clock.from_datetime(datetime(2026, 1, 1, tzinfo=UTC))


@pytest.fixture
def read(tmp_path):
    def read(save, form=REPORT, **options):
        path = tmp_path / "file"
        path.write_bytes(save.encode() if isinstance(save, str) else save) if isinstance(
            save, str | bytes
        ) else save(path)
        with open_table(path, TableOptions(**options)) as table:
            return table.read_all(form.fields, form.required).validate(read_rows, Space())

    return read


def workbook(**sheets):
    def save(path):
        with path.open("wb") as stream, pd.ExcelWriter(stream, engine="openpyxl") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, startrow=2)

    return save


def columns(**arrays):
    return lambda path: parquet.write_table(pa.table(arrays), path)


def spark_folder(path):
    for label, score in FRAME.to_numpy()[::-1]:
        (part := path / f"day={1 - label:.0f}").mkdir(parents=True)
        parquet.write_table(
            pa.table({"label": [int(label)], "score": [score]}), part / "part-0.snappy.parquet"
        )
    (path / "_SUCCESS").touch()
    (path / "._SUCCESS.crc").write_text("crc")


SAVED = {
    "R write.csv": '"","label","score"\n"1",1,0.9\n"2",0,0.2\n',
    "R write.table": '"label" "score"\n"1" 1 0.9\n"2" 0 0.2\n',
    "R write.table with commas": '"label","score"\n"1",1,0.9\n"2",0,0.2\n',
    "a vector in a cell": 'label,score\n1,"[0.1,0.9]"\n0,"[0.8,0.2]"\n',
    "numpy's vector": "label,score\n1,[0.1 0.9]\n0,[0.8 0.2]\n",
    "JSON Lines by any name": FRAME.to_json(orient="records", lines=True),
    "pandas split": FRAME.to_json(orient="split"),
    "pandas table": FRAME.to_json(orient="table"),
    "pandas index": FRAME.to_json(orient="index"),
    "Spark's vector in JSON": '{"label":1,"score":{"type":1,"values":[0.1,0.9]}}\n'
    '{"label":0,"score":{"type":1,"values":[0.8,0.2]},"late":1}\n',
    "gzip by any name": gzip.compress(FRAME.to_csv().encode()),
    "bzip2": bz2.compress(FRAME.to_csv().encode()),
    "a workbook": workbook(Empty=pd.DataFrame(), Scores=FRAME),
    "Feather": lambda path: feather.write_feather(FRAME, path),
    "Spark's folder": spark_folder,
    "decimals": columns(label=[1, 0], score=[Decimal("0.9"), Decimal("0.2")]),
    "lists": columns(label=[True, False], score=[[0.1, 0.9], [0.8, 0.2]]),
    "unused nanoseconds": columns(**FRAME, at=pa.array([1, 2], pa.timestamp("ns"))),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_gives_the_clean_files_figure(read, name):
    batch = read(SAVED[name])
    assert calibrant.report(batch.scores, batch.labels).raw.brier == pytest.approx(0.025)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        ("1,0.9\n0,0.2\n", "The file has no header, and 2 columns"),
        (pickle.dumps(FRAME), "is a pickle, not CSV"),
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "is R data"),
        (b"PK\3\4 and no more", "not a readable workbook"),
        (b"PAR1 and no more", "damaged"),
        (workbook(Train=FRAME, Test=FRAME), '"Train", "Test". Choose one with sheet'),
        (workbook(Scores=FRAME.assign(score=[0.9, 7])), 'Row 5, column "score"'),
        ("label,score\n1,0.9\n2,0.2\n", r'such as classes \["1", "2"\]'),
        ("label,score\nLABEL_1,0.9\nLABEL_0,0.2\n", r'classes \["LABEL_0", "LABEL_1"\]'),
        ("label,score\nNA,0.9\n", "a label may be missing only"),
        ("label,score\n1,[0.1 ... 0.9]\n", "one whole list"),
        (lambda path: path.mkdir(), "without Parquet or CSV parts"),
    ],
)
def test_the_message_names_the_cause(read, save, message):
    with pytest.raises(InvalidInputError, match=message):
        read(save)


def test_a_sheet_can_be_chosen_and_posted(read, server, tmp_path):
    assert read(workbook(Train=FRAME[:1], Test=FRAME), sheet="Test").n == 2
    answer = server.http.post("/report?sheet=Test", **typed((tmp_path / "file").read_bytes(), XLSX))
    assert answer.json()["raw"]["brier"] == pytest.approx(0.025)


def test_a_top_label_file_is_labeled_by_whether_it_was_right(read):
    options = {
        "score_column": ["confidence"],
        "label_column": ["true"],
        "prediction_column": "pred",
    }
    batch = read("true,pred,confidence\ncat,Cat,.9\ndog,cat,.6\n3,3.0,.7\n", **options)
    assert batch.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize("time", [1767225600, 1767225600.0, 1767225600_000, 1767225600 * 10**9])
def test_unix_times_are_read_in_any_unit(read, time):
    from_csv = read(f"score,label,timestamp\n0.5,1,{time}\n", OBSERVE)
    assert [*from_csv.timestamps, *read_rows({"timestamps": [time]}, Space()).timestamps] == [
        NEW_YEAR
    ] * 2


def test_nanosecond_timestamps_are_read(read):
    times = pa.array([NEW_YEAR * 1_000 + 7] * 2, pa.timestamp("ns", "Europe/Paris"))
    assert read(columns(**FRAME, timestamp=times), OBSERVE).timestamps.tolist() == [NEW_YEAR] * 2


def test_evidence_far_down_a_file_settles_its_first_rows(read):
    rows = "".join(f"0.5,1,{n}.0,01/02/2026\n" for n in range(50_001))
    batch = read(f"score,label,id,timestamp\n{rows}0.5,1,7.5,13/02/2026\n", OBSERVE)
    assert (batch.ids[0], clock.to_datetime(batch.timestamps[0]).month) == ("0.0", 2)


def test_a_route_honors_its_charset_and_skips_a_column_that_it_does_not_use(server, model_id):
    table = "score,label,segment,timestamp\n0.5,1,Łódź,soon\n0.4,0,Łódź,soon\n".encode("cp1250")
    body = typed(table, "text/csv; charset=windows-1250")
    assert list(server.http.post("/report", **body).json()["segments"]) == ["Łódź"]
    server.http.post(f"/models/{model_id}/fit", **body)
    assert server.http.post(f"/calibrate?model_id={model_id}", **body).status_code == 200


def test_arrays_from_deep_learning_code(server):
    require_module("torch")
    import torch

    p, y = torch.tensor([0.75, 0.25, 0.5, 0.5]), torch.tensor([1, 0, 1, 0])
    for report in (calibrant.report, server.client.report):
        for scores, labels, classes in (
            (p[:, None].requires_grad_(), y[:, None].float(), None),
            (p[:, None].tolist(), y[:, None].tolist(), None),
            (p.bfloat16(), y.bfloat16(), None),
            (p, y.bool(), [False, True]),
            (p.numpy(), y + 1.0, np.array([1.0, 2.0])),
        ):
            assert report(scores, labels, classes=classes).raw.brier == 0.15625
    assert calibrant.fit(p, y).apply(p[:, None]).shape == (4, 1)
