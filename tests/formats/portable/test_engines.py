"""Each engine gives the library's answers."""

import runpy
from functools import cache, partial
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import sqlglot
from scipy.special import expit, logit, softmax
from sqlalchemy import create_engine

import calibrant
from calibrant.errors import InvalidInputError, TooLargeError
from calibrant.schemas.options import Dialect
from calibrant.stats.selection.choice import METHOD_NAMES
from harness import engines
from harness.data import binary, draw_classes, multiclass
from tests.support import ROOT, assert_problem, require_module, require_tool

pytestmark = pytest.mark.filterwarnings(
    "ignore:PySpark", "ignore:::pyspark", "ignore::ResourceWarning"
)
ODD = ["it's", 'a"b\\', "${env:HOME}", "São; --", "%s {0}"]
LARGE = {
    ("auto", "probability"),
    ("auto", "logit of 3"),
    ("spline", "probability"),
    ("venn_abers", "raw"),
}
COLUMN = 'the "p`'


def case(name, scores, labels, grid, **options):
    try:
        fitted = calibrant.fit(scores, labels, **options)
    except InvalidInputError:
        return None  # the method does not take these scores
    if (knots := fitted.export()["map"].get("scores")) and grid.ndim == 1:
        inside = (0, 1) if fitted.score_type == "probability" else (-np.inf, np.inf)
        grid = np.append(grid, np.clip(knots, *inside))
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(grid.reshape(len(grid), -1)).add_prefix(COLUMN)
    for column in fitted.segment_columns:
        rows[column] = rng.choice(np.array([*ODD, "unseen", None], object), len(rows))
    return name, fitted, rows, grid


@cache
def cases():
    rng, (p, y), (z, classes) = np.random.default_rng(0), binary(600, scale=1.5), multiclass(600, 3)
    logits, wide = np.append(rng.normal(0, 3, 30), [-900, 900, 0]), rng.normal(0, 3, (30, 3))
    wide[0], wide[1] = [900, -900, 0], 0
    kinds = {
        "probability": (p, y, np.append(expit(logits), [0, 1])),
        "logit": (logit(p), y, logits),
        "raw": (600 - 50 * logit(p), y, 600 + 100 * logits),
        "probability of 3": (softmax(2 * z, 1), classes, softmax(wide, 1) * 0.99),
        "logit of 3": (2 * z, classes, wide),
    }
    found = [
        case(f"{method} on {kind}", *data, method=method, score_type=kind.split()[0])
        for kind, data in kinds.items()
        for method in METHOD_NAMES
        # These give knots on any scores, and many of them.
        if method not in ("auto", "spline", "venn_abers") or (method, kind) in LARGE
    ]
    n = 8_000
    a, b, (z, _) = *rng.integers(0, 5, (2, n)), multiclass(n, 3)
    segments = {"my 'land'": np.array(ODD)[a], "device": np.array(ODD)[b]}
    truth = z * (0.5 + a / 3)[:, None] + np.abs(z) * (b / 4 - 0.5)[:, None] + (a == b)[:, None]
    cells, options = rng.binomial(1, expit(truth)), {"score_type": "logit", "segments": segments}
    found += [
        case("segments", z[:, 0], cells[:, 0], logits.clip(-9, 9), method="isotonic", **options),
        case("segments of 3", z, draw_classes(softmax(truth, 1), rng), wide[1:], **options),
        case("labels", z, cells, wide[1:], multilabel=True, method="beta", **options),
    ]
    assert all(segmented[1].export()["segment_map"] for segmented in found[-3:])
    return list(filter(None, found))


def expected(fitted, rows, grid):
    segments = rows[fitted.segment_columns] if fitted.segment_columns else None
    return fitted.apply(grid, segments=segments)


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        names = ["duckdb", "spark"]
        if metafunc.function is not test_the_guides_example_runs:
            names += ["sqlite", "postgres", "trino"][: 3 if metafunc.config.option.trino else 2]
        metafunc.parametrize("engine", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def engine(request):
    if request.param == "trino":
        with engines.trino_server() as url:
            yield "trino", partial(engines.in_trino, url)
    elif request.param == "spark":
        require_tool("java")
        require_module("pyspark")
        with engines.spark_session() as session:
            yield "spark", partial(engines.in_spark, session)
    elif request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        yield "postgres", partial(engines.in_postgres, url)
    else:
        yield request.param, getattr(engines, f"in_{request.param}")


def test_sql_gives_the_librarys_answers(engine):
    dialect, run = engine
    assert len(cases()) > 40
    for name, fitted, rows, grid in cases():
        found = fitted.to_sql([c for c in rows if c.startswith(COLUMN)], dialect=dialect)
        listed = ", ".join(f"{text} AS p{k}" for k, text in enumerate(found))
        answers = run(f"SELECT {listed} FROM rows ORDER BY n", rows.assign(n=rows.index))
        answers = answers.to_numpy(float).reshape(grid.shape)
        np.testing.assert_allclose(answers, expected(fitted, rows, grid), 0, 1e-9, err_msg=name)


def test_integers_and_decimals_are_read_and_invalid_scores_give_null(engine):
    dialect, run = engine
    fitted = calibrant.fit(*binary(500), method="isotonic")
    sql, rows = fitted.to_sql("p", dialect=dialect), pd.DataFrame({"x": [0, 1, 0.375, 7, None]})
    for kind, chosen in (("DECIMAL(9, 4)", [0, 1, 2]), ("INTEGER", [0, 1])):
        query = f"SELECT {sql} AS q FROM (SELECT CAST(x AS {kind}) AS p FROM rows) AS typed"
        answers = run(query, rows).q.to_numpy(float)
        np.testing.assert_allclose(answers[chosen], fitted.apply(rows.x[chosen]), 0, 1e-9)
        assert np.isnan(answers[3:]).all()


def test_text_that_is_no_number_gives_null(engine):
    dialect, run = engine
    rows = pd.DataFrame({"p": ["0.25", "n/a", "", "1e999", "2.5e-1"], "y": 1, "n": range(5)})
    fitted, three = calibrant.fit(*binary(500)), next(c[1] for c in cases() if "of 3" in c[0])
    first = three.to_sql(["p", "p", "p"], dialect=dialect)[0]
    found = run(
        f"SELECT {fitted.to_sql('p', dialect=dialect)} AS q, {first} AS r FROM rows ORDER BY n",
        rows,
    )
    (answer,) = fitted.apply([0.25])
    np.testing.assert_allclose(found.q.to_numpy(float), [answer, np.nan, np.nan, np.nan, answer])
    assert found.r.isna().all()
    counted = run(
        calibrant.summary_sql("rows", dialect=dialect, score_column="p", label_column="y"), rows
    )
    assert counted["count"][counted.score.isna()].tolist() == [3]


def test_whole_numbers_in_a_column_of_doubles_find_their_segments(engine):
    dialect, run = engine
    (scores, labels), shops = binary(4_000), np.resize([0, 1, 120, -35], 4_000)
    fitted = calibrant.fit(
        logit(scores) + shops % 3, labels, segments={"shop": shops}, score_type="logit"
    )
    rows = pd.DataFrame({"score": 0.0, "shop": [-35.0, 0.0, 1.0, 120.0]})
    found = run(f"SELECT {fitted.to_sql(dialect=dialect)} AS q FROM rows ORDER BY shop", rows)
    np.testing.assert_allclose(found.q, fitted.apply(rows.score, segments=rows[["shop"]]))


def by_segment(values):
    """A fit in which each value has an effect of its own."""
    codes, (scores, labels) = np.arange(4_000) % len(values), binary(4_000)
    segments = {"g": [values[code] for code in codes]}
    logits = logit(scores) + 4 * codes / len(values)
    return calibrant.fit(logits, labels, segments=segments, score_type="logit", method="platt")


def assert_found(engine, values, column, cells):
    """``column`` is SQL that makes a typed column of the text ``cells``, which mean ``values``."""
    (dialect, run), fitted = engine, by_segment(values)
    rows = pd.DataFrame({"x": cells, "n": range(len(cells))})
    typed = f"SELECT 0e0 AS score, {column} AS g, n FROM rows"
    found = run(
        f"SELECT {fitted.to_sql(dialect=dialect)} AS q FROM ({typed}) AS t ORDER BY n", rows
    )
    expected = fitted.apply([0] * len(values), segments={"g": values})
    assert np.abs(expected - fitted.apply([0])).min() > 1e-3
    np.testing.assert_allclose(found.q, expected)


@pytest.mark.parametrize("kind", ["DECIMAL(20, 2)", "DECIMAL(28, 9)", "DOUBLE PRECISION"])
def test_numbers_find_their_segments_at_any_scale(engine, kind):
    values = [2.5, 0, 0.5, -10, 12_000_000, *([1e-7] * ("2)" not in kind))]
    kind = kind.replace(" PRECISION", "") if engine[0] == "spark" else kind
    assert_found(engine, values, f"CAST(x AS {kind})", [f"{value:.7f}" for value in values])


def test_whole_decimals_beyond_a_double_stay_apart(engine):
    values = [2**60, 2**60 + 1]
    assert_found(engine, values, "CAST(x AS DECIMAL(38, 0))", list(map(str, values)))


def test_a_time_with_a_zone_finds_its_segment(engine):
    cells = ["2026-01-05 10:30:00+01:00", "2026-01-06 00:00:00+00:00"]
    column = {"sqlite": "DATETIME(x)", "spark": "TO_UTC_TIMESTAMP(x, CURRENT_TIMEZONE())"}.get(
        engine[0], "CAST(x AS TIMESTAMP WITH TIME ZONE)"
    )
    assert_found(engine, list(map(pd.Timestamp, cells)), column, cells)


PADDED = {"DE": "DE\t", "FR": "FR\r", "New York": "\t new york  \r\n", "BR": "\u3000BR\u00a0  "}


def test_padded_text_finds_its_segment(engine):
    assert_found(engine, list(PADDED), "x", list(PADDED.values()))


@pytest.mark.parametrize("cells", [list(PADDED.values()), ["", " "], ["DE\tFR", "D E", "DE"], []])
def test_onnx_trims_text_as_the_library_does(cells):
    fitted, scores = by_segment(list(PADDED)), np.zeros(len(cells))
    inputs = {"scores": scores, "g": np.array(cells, object)}
    (answers,) = onnxruntime.InferenceSession(fitted.to_onnx()).run(None, inputs)
    np.testing.assert_allclose(answers, fitted.apply(scores, segments={"g": cells}))


def in_every_export(engine, fitted, scores):
    dialect, run = engine
    rows = pd.DataFrame(scores).add_prefix("s")
    texts = fitted.to_sql(list(rows), dialect=dialect)
    listed = ", ".join(f"{text} AS p{k}" for k, text in enumerate(texts))
    yield run(f"SELECT {listed} FROM rows ORDER BY n", rows.assign(n=rows.index)).to_numpy(float)
    if len(fitted.classes) > 2:
        yield onnxruntime.InferenceSession(fitted.to_onnx()).run(None, {"scores": scores})[0]


@pytest.mark.parametrize(("k", "digits"), [(3, 9), (9, 2)])
def test_a_forests_votes_stay_in_their_bins(engine, k, digits):
    logits, labels = multiclass(300, k)
    trees = 100 if digits > 2 else 30
    votes = (np.random.default_rng(0).multinomial(trees, softmax(logits, 1)) / trees).round(digits)
    fitted = calibrant.fit(votes, labels, method="histogram", bins=5)
    # A stored version may have its jumps at the very scores that it was fitted on.
    stored = fitted.export()
    for knots in stored["map"]["maps"]:
        jumps = np.round(knots["scores"][1::2], 9)
        knots["scores"] = np.c_[np.nextafter(jumps, 0), jumps].ravel().tolist()
    for calibrator in (fitted, calibrant.load(stored))[: 1 + (digits > 2)]:
        for answers in in_every_export(engine, calibrator, votes):
            np.testing.assert_allclose(answers, calibrator.apply(votes), 0, 1e-9)


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_two_columns_of_a_binary_model_are_read_together(engine, kind):
    logits, labels = multiclass(200, 2)
    scores = logits if kind == "logit" else softmax(logits, 1) * 0.98
    fitted = calibrant.fit(scores, labels, method="platt", score_type=kind)
    (answers,) = in_every_export(engine, fitted, scores)
    np.testing.assert_allclose(answers, fitted.apply(scores), 0, 1e-9)


@pytest.mark.parametrize("kind", ["numeric", "float8", "text"])
def test_postgresql_takes_tiny_numbers_through_pandas(postgres, kind):
    tiny = ["1e-120", "5e-324", "0", *["1e-400"] * (kind != "float8")]
    values = ", ".join(f"(CAST('{text}' AS {kind}), 1, '5' || CHR(37))" for text in tiny)
    fitted = calibrant.fit(*binary(2_000), segments={"g": np.resize(["5%", "b"], 2_000)})
    with_effects = by_segment(["5%", "b"])
    database = create_engine(postgres.new_database().replace("postgresql", "postgresql+psycopg"))
    with database.begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE t (score, label, g) AS VALUES {values}")
        summary = pd.read_sql(calibrant.summary_sql("t", dialect="postgres"), connection)
        for calibrator in (fitted, with_effects):
            found = pd.read_sql(
                f"SELECT {calibrator.to_sql(dialect='postgres')} FROM t", connection
            )
            expected = calibrator.apply(list(map(float, tiny)), segments=["5%"] * len(tiny))
            np.testing.assert_allclose(found.iloc[:, 0], expected, 0, 1e-9)
    database.dispose()
    assert (summary.score.notna().all(), summary.positives.sum()) == (True, len(tiny))


@pytest.mark.parametrize("kind", [int, bool, float])
def test_a_summary_keeps_every_row_and_counts_the_invalid_ones(engine, kind):
    dialect, run = engine
    scores, labels = binary(5_000, mean=-3, scale=1.3)
    scores[:5] = 0, 1, np.nan, 1.5, -1
    rows = pd.DataFrame({COLUMN: scores, "y": labels.astype(kind), "c": np.resize(ODD[:2], 5_000)})
    if kind is not bool:
        rows.loc[5, "y"] = kind(2.5)
    options = {"score_column": COLUMN, "label_column": "y", "segment_columns": ["c"]}
    found = run(calibrant.summary_sql("rows", dialect=dialect, **options), rows)
    assert list(found) == ["score", "count", "positives", "c"]
    assert found["count"][found.score.isna()].sum() == 3 + (kind is not bool)
    found, rows = found.dropna(), rows[rows[COLUMN].between(0, 1) & rows.y.isin([0, 1])]
    assert len(found) < 1_500
    summary = calibrant.report(found.score, counts=found["count"], positives=found.positives)
    whole = calibrant.report(rows[COLUMN], rows.y)
    assert (summary.n, summary.raw.observed_rate) == pytest.approx((whole.n, rows.y.mean()))
    assert summary.raw.mean_predicted == pytest.approx(whole.raw.mean_predicted)
    assert summary.raw.brier == pytest.approx(whole.raw.brier, rel=1e-3)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_the_other_dialects_parse(dialect):
    for _, fitted, rows, _ in cases()[-3:]:
        sql = fitted.to_sql([f"p{k}" for k in range(len(rows.columns) - 2)], dialect=dialect)[0]
        texts = {
            node.this for node in sqlglot.parse_one(sql, dialect).find_all(sqlglot.exp.Literal)
        }
        assert {value.lower() for value in ODD} <= texts
    query = sqlglot.parse_one(calibrant.summary_sql("db.t", dialect=dialect), dialect)
    assert [name.lower() for name in query.named_selects] == ["score", "count", "positives"]


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_the_other_dialects_use_only_what_their_engines_allow(dialect):
    sql = cases()[-3][1].to_sql("score", dialect=dialect)
    assert "LIMIT" not in sql
    assert "WITH" not in sql
    assert ("SELECT" not in sql and '"SCORE"' in sql) if dialect == "snowflake" else "UNNEST" in sql


def test_an_auto_map_is_small_and_one_too_large_for_its_engine_is_refused():
    fitted = calibrant.fit(*binary(20_000, scale=1.5))
    assert all(len(fitted.to_sql(dialect=dialect)) < 50_000 for dialect in get_args(Dialect))
    knots = np.linspace(0.01, 0.99, 30_000).tolist()
    huge = calibrant.load(
        fitted.export() | {"map": {"kind": "knots", "scores": knots, "probabilities": knots}}
    )
    with pytest.raises(TooLargeError, match="trino takes 1,000,000"):
        huge.to_sql(dialect="trino")


def test_onnx_gives_the_librarys_answers():
    for name, fitted, rows, grid in cases():
        model = fitted.to_onnx()
        onnx.checker.check_model(model, full_check=True)
        inputs = {c: rows[c].fillna("").to_numpy(object) for c in fitted.segment_columns}
        run = partial(onnxruntime.InferenceSession(model).run, ["probabilities"])
        (answers,) = run({"scores": grid, **inputs})
        np.testing.assert_allclose(answers, expected(fitted, rows, grid), 0, 1e-9, err_msg=name)
        assert np.isnan(run({"scores": grid * np.nan, **inputs})[0]).all()


def test_what_sql_cannot_hold_is_refused():
    many = calibrant.fit(*multiclass(300, 21), score_type="logit", method="temperature")
    with pytest.raises(TooLargeError, match="21 classes"):
        many.to_sql([f"z{k}" for k in range(21)], dialect="duckdb")
    with pytest.raises(InvalidInputError, match="dialect"):
        cases()[0][1].to_sql("p", dialect="oracle")
    with pytest.raises(InvalidInputError, match="takes 3"):
        cases()[-1][1].to_sql("p", dialect="duckdb")


def test_the_route_and_the_command_export_the_same(server, model_id, command, tmp_path):
    client, route = server.client, f"/models/{model_id}/versions/1/export"
    version = client.fit(model_id, *binary(500))
    sql = client.export_sql(model_id, dialect="duckdb", score_column="p")
    assert f"{model_id}, version 1, data {version.data_sha256}" in sql
    flags = "--format", "sql", "--dialect", "duckdb", "--score-column", "p"
    assert command("export", model_id, *flags).stdout == f"{sql}\n"
    command("export", model_id, "--format", "onnx")
    assert (tmp_path / f"{model_id}.onnx").read_bytes() == client.export_onnx(model_id)
    assert_problem(server.http.get(f"{route}?format=sql"), 422, "dialect")


def test_the_guides_example_runs(engine, server, monkeypatch, capsys):
    monkeypatch.setenv("CALIBRANT_URL", server.url)
    runpy.run_path(ROOT / "examples" / "warehouse.py")["main"](engine[0])
    printed = capsys.readouterr().out
    assert printed.startswith("Use the calibrator")
    assert printed.endswith(" on 700,000 predictions\n")
    server.client.delete("clicks")
