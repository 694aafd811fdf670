import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import calibrant
from harness.data import binary

FITTED = calibrant.fit(*binary(500, scale=2), score_type="logit")
ROWS = 120_000


@pytest.fixture
def offline(tmp_path):
    FITTED.save(tmp_path / "c.json")

    def run(*arguments, text=None):
        command = [sys.executable, "-m", "calibrant", "calibrate", "--calibrator", "c.json"]
        return subprocess.run(
            [*command, *arguments], cwd=tmp_path, input=text, capture_output=True, text=True
        )

    return run


def table():
    scores = np.random.default_rng(0).normal(size=ROWS).round(6)
    return pd.DataFrame({"id": np.arange(ROWS), "note": "a b-c", "score": scores})


@pytest.mark.parametrize("late", ["plain", "=1+1", "-2+3", 'a "quoted", cell'])
def test_a_long_csv_from_standard_input_keeps_its_cells(offline, tmp_path, late):
    rows = table()
    rows.loc[100_000, "note"] = late
    assert offline("-", "-o", "out.csv", text=rows.to_csv(index=False)).returncode == 0
    written = pd.read_csv(tmp_path / "out.csv")
    rows.loc[100_000, "note"] = "'" * (late[0] in "=-") + late
    pd.testing.assert_frame_equal(written, rows.assign(probability=FITTED.apply(rows.score)))


@pytest.mark.parametrize("bad", ["1,a,x", "1,a\n2,a,3,4"])
def test_a_bad_line_far_down_is_named(offline, bad):
    lines = table().to_csv(index=False).splitlines()
    lines[110_000] = bad
    done = offline("-", "-o", "out.csv", text="\n".join(lines))
    assert done.returncode == 2
    assert "Line 110001" in done.stderr.replace(",", "")


def test_parquet_parts_keep_their_types(offline, tmp_path):
    rows = table()
    (tmp_path / "parts").mkdir()
    for number, part in enumerate((rows[:70_000], rows[70_000:])):
        part.to_parquet(tmp_path / "parts" / f"part-{number}.parquet", index=False)
    assert offline("parts", "-o", "out.parquet").returncode == 0
    written = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(written, rows.assign(probability=FITTED.apply(rows.score)))
