"""Counts and SQL maps in DuckDB and Spark: python bench/warehouse.py [--only PART]"""

import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
from scipy.special import expit, logit, xlogy
from sklearn.isotonic import IsotonicRegression

import calibrant
from harness.data import binary
from harness.engines import spark_session
from harness.printing import Targets, best_times, run_parts
from harness.servers import Postgres

ROWS, SPARK_ROWS = 100_000_000, 10_000_000
CLICKS = f"""CREATE VIEW clicks AS SELECT 1 / (1 + EXP(-z)) AS score,
  u < 1 / (1 + EXP(1.5 - 0.7 * z - 0.3 * SIN(z))) AS label
FROM (SELECT 9 * RANDOM() - 10 AS z, RANDOM() AS u FROM RANGE({ROWS}))"""


def in_duckdb(targets: Targets) -> None:
    duckdb.execute(CLICKS)
    rows = duckdb.sql(calibrant.summary_sql("clicks", dialect="duckdb")).df()
    calibrant.fit(*binary(100))  # imports
    started = time.perf_counter()
    fitted = calibrant.fit(rows.score, counts=rows["count"], positives=rows.positives)
    targets.at_most(f"seconds to fit its {len(rows):,} rows", time.perf_counter() - started, 1)
    scores = expit(np.linspace(-10, -1, 100_000))
    truth = expit(0.7 * logit(scores) + 0.3 * np.sin(logit(scores)) - 1.5)
    ours, best = (
        -np.mean(xlogy(truth, p) + xlogy(1 - truth, 1 - p)) for p in (fitted.apply(scores), truth)
    )
    targets.at_most("log loss above the truth's", ours / best - 1, 0.0005, ".4%")
    started = time.perf_counter()
    query = f"SELECT AVG({fitted.to_sql(dialect='duckdb')}) FROM clicks"
    gap = duckdb.sql(query).fetchall()[0][0] / truth.mean() - 1
    what = f"DuckDB's mean of {ROWS:,} rows ({time.perf_counter() - started:.0f} s), off by"
    targets.at_most(what, abs(gap), 0.01, ".2%")


def in_spark(targets: Targets) -> None:
    from pyspark.sql.functions import pandas_udf

    rows = binary(100_000, scale=1.5)
    fitted = calibrant.fit(*rows, method="isotonic")
    peer = IsotonicRegression(out_of_bounds="clip").fit(*rows)
    source = f"(SELECT (id + 0.5e0) / {SPARK_ROWS} AS score FROM RANGE(0, {SPARK_ROWS}, 1, 4))"

    def predict(scores: pd.Series) -> pd.Series:
        return pd.Series(peer.predict(scores))

    with spark_session("local-cluster[2,1,1024]") as spark:
        spark.udf.register("peer", pandas_udf(predict, "double"))

        def mean(expression: str) -> float:
            return spark.sql(f"SELECT AVG({expression}) FROM {source}").first()[0]

        sql = fitted.to_sql(dialect="spark")
        ours, theirs = best_times(lambda: mean(sql), lambda: mean("peer(score)"), rounds=2)
        targets.at_most(f"Spark ({ours:.1f} s): × a pandas UDF's time", ours / theirs, 1)
        gap = mean(sql) - fitted.apply((np.arange(SPARK_ROWS) + 0.5) / SPARK_ROWS).mean()
        targets.at_most("its mean, off by", abs(gap), 1e-9, ".0e")
        executors = spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1
        targets.at_least("executor processes", executors, 2, "d")


def beside_platt(targets: Targets) -> None:
    """With each engine's defaults. The table is large enough for PostgreSQL to compile for."""
    rows = np.loadtxt(Path(__file__).parents[1] / "examples/scores.csv", delimiter=",", skiprows=1)
    maps = [calibrant.fit(*rows.T, method=method) for method in ("auto", "platt")]
    with Postgres() as server, psycopg.connect(server.new_database()) as postgres:
        postgres.execute("SET statement_timeout = '2min'")
        for dialect, engine, n in (
            ("postgres", postgres, 5_000_000),
            ("duckdb", duckdb, 20_000_000),
        ):
            engine.execute(
                f"CREATE TABLE t AS SELECT RANDOM() AS score FROM GENERATE_SERIES(1, {n}); ANALYZE"
            )
            queries = [f"SELECT AVG({fitted.to_sql(dialect=dialect)}) FROM t" for fitted in maps]
            auto, platt = best_times(
                *(lambda q=q, e=engine: e.execute(q).fetchall() for q in queries), rounds=3
            )
            targets.at_most(
                f"{dialect}: `auto` ({auto:.1f} s), × a Platt map's time", auto / platt, 5
            )
            targets.at_most(f"{dialect}: `auto`, in kB", len(queries[0]) / 1e3, 50, ".0f")


if __name__ == "__main__":
    parts = {"platt": beside_platt, "duckdb": in_duckdb, "spark": in_spark}
    run_parts(__doc__, parts)
