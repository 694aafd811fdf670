"""The pipeline guide's recipes, on the real MLflow and dbt. `make test-recipes` runs them."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb
import mlflow.pyfunc
import pandas as pd
import pytest

import calibrant

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/guides/pipelines.md").read_text()
WRAPPER, SAVING, MACRO = re.findall(r"^```py\n(.*?)^```", GUIDE, re.M | re.S)
(MODEL,) = re.findall(r"^```sql\n(.*?)^```", GUIDE, re.M | re.S)
ROWS = pd.read_csv(ROOT / "examples/scores.csv")
CALIBRATOR = calibrant.fit(ROWS.score, ROWS.label)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CALIBRATOR.save("calibrator.json")


def test_an_mlflow_model_gives_the_calibrators_answers_without_pickle():
    Path("calibrated_model.py").write_text(WRAPPER)
    subprocess.run([sys.executable, "-c", SAVING], check=True)
    assert not list(Path("calibrated").rglob("*.pkl"))
    answers = mlflow.pyfunc.load_model("calibrated").predict(ROWS)
    assert answers == pytest.approx(CALIBRATOR.apply(ROWS.score))


def test_a_dbt_model_gives_the_calibrators_answers():
    for name in ("macros", "models", "seeds"):
        Path(name).mkdir()
    ROWS.to_csv("seeds/predictions.csv", index=False)
    Path("models/probabilities.sql").write_text(MODEL)
    Path("dbt_project.yml").write_text("{name: shop, profile: shop}")
    output = "{type: duckdb, path: shop.duckdb}"
    Path("profiles.yml").write_text(f"shop: {{target: local, outputs: {{local: {output}}}}}")
    subprocess.run([sys.executable, "-c", MACRO], check=True)
    subprocess.run([Path(sys.executable).with_name("dbt"), "build"], check=True)
    with duckdb.connect("shop.duckdb") as connection:
        found = connection.execute("select score, probability from probabilities").df()
    assert found.probability.to_numpy() == pytest.approx(CALIBRATOR.apply(found.score))
