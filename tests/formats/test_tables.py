"""Files as people save them give the clean file's rows, or a message that names the cause."""

import gzip
import io
import json
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.formats.files import open_table
from calibrant.formats.tables.delimited import DelimitedTable
from calibrant.rows.checking import read_rows
from calibrant.rows.space import Space
from calibrant.schemas.options import TableOptions

FIELDS = ("scores", "labels", "weights", "ids", "segments", "timestamps")
CLEAN = "score,label,segment\n0.25,0,Zürich\n0.875,1,Köln\n1,1,São Paulo\n"
ROWS = ([0.25, 0.875, 1], [0, 1, 1], ["Zürich", "Köln", "São Paulo"])
PROBABILITY, RAW = Space(), Space("raw")


def segments_of(batch):
    return batch.segments and batch.segments.columns["segment"].cells()


def read(content, space=PROBABILITY, **options):
    content = content.encode() if isinstance(content, str) else content
    table = DelimitedTable(io.BytesIO(content), TableOptions(**options))
    return table.read_all(FIELDS, ("scores",)).validate(read_rows, space)


def found(batch):
    return batch.scores.tolist(), batch.labels.tolist(), segments_of(batch)


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"0\.(\d+)", r'"0,\1"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "a title": "Scores by label\n\n" + CLEAN,
    "a one-word title": "Scores\n" + CLEAN,
    "a padded title": "Score,,\nExported 2026-01-05,,\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "case and padding": CLEAN.replace("score,label", " SCORE , Label "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "a pandas index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "TRUE and FALSE": CLEAN.replace(",0,", ",FALSE,").replace(",1,", ",TRUE,"),
    "yes and no": CLEAN.replace(",0,", ",no,").replace(",1,", ",Yes,"),
    "float labels": CLEAN.replace(",0,", ",-1.0,").replace(",1,", ",1.0,"),
    "numpy's labels": CLEAN.replace(",0,", f",{0:.18e},").replace(",1,", f",{1:.18e},"),
    "percent signs": CLEAN.replace("0.25", "25%")
    .replace("0.875", "87.5 %")
    .replace("\n1,", "\n100%,"),
    "exponents": CLEAN.replace("0.25", "2.50E-01"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_gives_the_clean_rows(way):
    assert found(read(SAVED[way])) == ROWS


def test_a_code_page_is_never_guessed():
    text = "score,segment\n" + "0.5,plain\n" * 60_000 + "0.5,Zürich\n"
    assert segments_of(read(text))[-1] == segments_of(read(text.encode("utf-16")))[-1] == "Zürich"
    with pytest.raises(InvalidInputError, match=r"Line 60002.*do not decode"):
        read(text.encode("cp1252"))


def test_another_code_page_can_be_named():
    assert segments_of(read("score,segment\n0.5,Łódź\n".encode("cp1250"), encoding="cp1250")) == [
        "Łódź"
    ]


@pytest.mark.parametrize(
    "text", ["-1,0.25\n1,0.5\n", "y;p\n-1;0,25\n1;0,5\n", "Title\n0 0.25\n1 0.5\n"]
)
def test_columns_go_by_position_with_or_without_a_header(text):
    assert found(read(text, score_column=["2"], label_column=["1"]))[:2] == ([0.25, 0.5], [0, 1])


@pytest.mark.parametrize(
    ("text", "options"), [("N/A\n0.1\n", {}), (",a\n0.1,c\n", {"header": False})]
)
def test_a_bad_first_row_is_not_taken_for_a_header_or_a_title(text, options):
    with pytest.raises(InvalidInputError, match="Line 1, "):
        read(text, score_column=["1"], **options)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("0,1,label\n.9,.1,0\n.7,.3,1\n", "1"),
        (",0,1,label\n0,.9,.1,0\n1,.7,.3,1\n", "1"),
        ("0,1,label\n.9,.1,0\n.7,.3,1\n", "#2"),
        ("0,outcome\n.1,0\n.3,1\n", "0"),
    ],
)
def test_a_number_is_a_columns_name_before_it_is_a_position(text, column):
    table = DelimitedTable(io.BytesIO(text.encode()), TableOptions(score_column=[column]))
    assert table.read_all(["scores"], ["scores"]).rows["scores"].tolist() == [0.1, 0.3]


@pytest.mark.parametrize(
    "text", ["0\n.1\n", ",0\n0,.1\n", "user,0,1\nann,.9,.1\n", "user,1,2\nann,.9,.1\n"]
)
def test_a_header_of_numbers_is_never_scored_as_a_row(text):
    last = [f"#{text.count(',') // 2 + 1}"]
    with pytest.raises(InvalidInputError, match="could be a header or a row"):
        read(text, score_column=last)
    assert read(text, score_column=last, header=True).scores.tolist() == [0.1]


def test_the_labels_column_cannot_be_the_scores_too():
    table = DelimitedTable(io.BytesIO(b"label,p\n0,.5\n"), TableOptions(score_column=["1"]))
    with pytest.raises(InvalidInputError, match='"label" is chosen twice'):
        table.read_all(FIELDS, ("scores", "labels"))


def test_numbered_score_columns_go_in_numeric_order():
    frame = pd.DataFrame([range(12)], columns=[f"score_{k}" for k in range(12)]).sort_index(axis=1)
    assert read(frame.to_csv(), Space("logit")).scores.tolist() == [list(range(12))]


def test_one_hot_labels_point_at_named_classes():
    options = {"score_column": ["a", "b", "c"], "label_column": ["x", "y", "z"]}
    batch = read(
        "a,b,c,x,y,z\n.2,.3,.5,0,0,1\n.2,.3,.5,1,0,0\n", Space(classes=("w", "d", "l")), **options
    )
    assert batch.labels.tolist() == [2, 0]


def test_ids_that_became_floats_are_whole_again():
    assert read("score,id\n.5,1.0\n.5,20.0\n").ids == ["1", "20"]
    assert read("score,id\n.5,1.0\n.5,1.1\n").ids == ["1.0", "1.1"]


def test_a_default_column_can_be_switched_off():
    assert read("score,weight\n0.5,80 kg\n", weight_column="").weights is None


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('score\n"1,234.5"\n"2,000"\n', {}, [1234.5, 2000]),
        ("score;x\n1.234,5;\n2.000;\n", {}, [1234.5, 2000]),
        ("score;x\n1,234;\n", {"decimal": "comma"}, [1.234]),
        ("score;x\n1,234;\n0,5;\n", {}, [1.234, 0.5]),
        ("score\n−1.5\n", {}, [-1.5]),
    ],
)
def test_numbers_are_read_by_their_columns_decimal_mark(text, options, expected):
    assert read(text, RAW, **options).scores.tolist() == expected


@pytest.mark.parametrize(
    "spelling",
    [
        "2026/01/25 14:30",
        "25.01.2026 14:30:00",
        "1/25/2026 2:30 PM",
        "25/01/2026 14:30",
        "25-Jan-2026 14:30",
        "January 25, 2026 at 2:30 pm",
        "2026-01-25 14:30:00 UTC",
        "25 Jan 2026 15:30 +01:00",
    ],
)
def test_unambiguous_dates_are_read(spelling):
    (moment,) = read(f'score,timestamp\n0.5,"{spelling}"\n').timestamps
    assert clock.to_datetime(moment) == datetime(2026, 1, 25, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("second", "options"), [("13/02/2026", {}), ("03/02/2026", {"date_order": "dmy"})]
)
def test_another_row_or_an_option_settles_the_order_of_a_date(second, options):
    batch = read(f"score,timestamp\n0.5,01/02/2026\n0.5,{second}\n", **options)
    assert clock.to_datetime(batch.timestamps[0]).month == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nscore,label\n0.5,1\n\n,0\n", 'Line 6, column "score": the value is empty'),
        ("score,label\n0.5,0.5\n", 'Line 2, column "label": the value is "0.5"'),
        ("score,label\n0.5,\n", 'Line 2, column "label": the value is empty'),
        ("score,label\n0.5,1\nNA,1\n", 'Line 3, column "score": the value is empty or NA'),
        ('score\n0.1\n""\n0.9\n', 'Line 3, column "score": the value is empty'),
        ("score,label\n0_1,1\n", "must be a number"),
        ("score,label\n85,1\n", 'Line 2, column "score": the value is 85, but probabilities'),
        ("score_0,score_1\n0.5,nan\n", 'Line 2, column "score_1"'),
        ("prob,outcome\n0.5,1\n", 'no column "score". The columns are "prob", "outcome"'),
        ("score,Score\n0.5,0.6\n", "both named"),
        ("score_1,score_2\n0.5,0.5\n", "without a gap"),
        ("score,label\n0,5,1\n", "Line 2 has 3 cells"),
        ("score,label\n0.5,1\nTotal\n", "Line 3 has 1 cell"),
        ('score,label\n0.5,1\n"0.5,1\n', "not valid CSV"),
        ("score;label\n1,234;1\n", "Set decimal"),
        (
            "score;label\n0,5;1\n0.5;1\n",
            'Line 3, column "score": the value is "0.5", but the column\'s decimal mark',
        ),
        ("score,timestamp\n0.5,01/02/2026\n", "Set date_order"),
        ("score,timestamp\n0.5,13/02/2026\n0.5,02/13/2026\n", 'Line 3, column "timestamp"'),
        ("score,timestamp\n0.5,Jan 2026\n", "whole date"),
        ("score,timestamp\n0.5,46023\n", "whole date"),
        ("score,timestamp\n0.5,2026-01-05 09:30 EST\n", "whole date"),
        ("score,id\n0.5,7\n0.5,1.23457E+18\n", 'Line 3, column "id"'),
        ("0,1\n0.5,1\n", "could be a header or a row"),
        ("\n\n", "no rows"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_place(text, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        read(text)


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([*'",;\t\n\r 01.-%/:\0é', "score", "label", "timestamp", "Jan", "2026"])
    ),
    st.booleans(),
)
def test_no_text_crashes_the_reader(pieces, positions):
    try:
        batch = read("".join(pieces), **({"score_column": ["1"]} if positions else {}))
    except InvalidInputError:
        return
    assert len(batch.scores) == batch.n


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.CSV.gz", lambda frame, path: path.write_bytes(gzip.compress(CLEAN.encode()))),
        ("a.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("a.json", lambda frame, path: frame.to_json(path, orient="records")),
        ("a.json", lambda frame, path: frame.to_json(path)),
        (
            "a.json",
            lambda frame, path: path.write_text(json.dumps(frame.add_suffix("s").to_dict("list"))),
        ),
        ("a.parquet", lambda frame, path: frame.to_parquet(path)),
        (
            "a.npz",
            lambda frame, path: np.savez(path, scores=ROWS[0], labels=ROWS[1], segments=ROWS[2]),
        ),
    ],
)
def test_every_kind_of_file_gives_the_same_rows(name, save, tmp_path):
    save(pd.read_csv(io.StringIO(CLEAN)), tmp_path / name)
    with open_table(tmp_path / name, TableOptions()) as table:
        assert found(table.read_all(FIELDS, ()).validate(read_rows, Space())) == ROWS


def test_json_lines_spell_dates_as_csv_files_do(tmp_path):
    def times(*dates, **options):
        lines = (json.dumps({"score": 0.5, "timestamp": date}) for date in dates)
        (tmp_path / "a.jsonl").write_text("\n".join(lines))
        with open_table(tmp_path / "a.jsonl", TableOptions(**options)) as table:
            rows = table.read_all(FIELDS, ()).validate(read_rows, Space())
        return rows.timestamps.astype("M8[us]").astype("M8[D]").astype(str).tolist()

    assert times("01.02.2026", "25 Jan 2026 09:30", "25.01.2026")[:2] == [
        "2026-02-01",
        "2026-01-25",
    ]
    assert times("2026-01-05T09:30:00Z", "1767605400") == ["2026-01-05"] * 2
    with pytest.raises(InvalidInputError, match=r"Line 1.*date_order"):
        times("01/02/2026", "01/03/2026")
    assert times("01/02/2026", "01/03/2026", date_order="mdy") == ["2026-01-02", "2026-01-03"]
