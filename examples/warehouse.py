"""Summarize in an engine, fit, apply there, and send each day's counts to the monitor.

Start the service, and run: python examples/warehouse.py duckdb (or spark)
"""

import sys
from collections.abc import Callable
from datetime import date, timedelta

import pandas as pd

import calibrant

# Made-up clicks: the scores are too high, and more so in Brazil.
EVENTS = """CREATE TEMPORARY VIEW events AS
SELECT day, country, 1 / (1 + EXP(-z)) AS p,
  CAST(u < 1 / (1 + EXP(-z + CASE country WHEN 'BR' THEN 1 ELSE 0.4 END)) AS INT) AS clicked
FROM (SELECT id % 7 AS day, CASE WHEN id % 3 = 0 THEN 'BR' ELSE 'US' END AS country,
  5 * (id * 0.61803399e0 % 1) - 6 AS z, id * 0.41421357e0 % 1 AS u
  FROM RANGE(700000) AS t(id)) AS drawn"""


def connect(dialect: str) -> Callable[[str], pd.DataFrame]:
    if dialect == "duckdb":
        import duckdb

        return lambda query: duckdb.execute(query).df()
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 2).getOrCreate()
    return lambda query: spark.sql(query).toPandas()


def main(dialect: str) -> None:
    run = connect(dialect)
    run(EVENTS)

    def summary(*segments: str) -> pd.DataFrame:
        names = {"score_column": "p", "label_column": "clicked", "segment_columns": segments}
        return run(calibrant.summary_sql("events", dialect=dialect, **names))

    def counts(rows: pd.DataFrame) -> dict[str, object]:
        return {"counts": rows["count"], "positives": rows.positives, "segments": rows[["country"]]}

    with calibrant.Client() as client:
        rows = summary("country")
        print(client.fit("clicks", rows.score, **counts(rows), method="beta").evaluation.advice)

        sql = client.export_sql("clicks", dialect=dialect, score_column="p")
        rates = f"AVG(p) AS raw, AVG({sql}) AS calibrated, AVG(clicked) AS observed"
        print(run(f"SELECT country, {rates} FROM events GROUP BY country"))

        for day, rows in summary("country", "day").groupby("day"):
            times = [str(date.today() - timedelta(7 - int(day)))] * len(rows)  # noqa: DTZ011
            client.observe("clicks", rows.score, **counts(rows), timestamps=times)
        drift = client.drift("clicks")
        print(f"{drift.calibration.status} on {drift.labeled:,} predictions")


if __name__ == "__main__":
    main(sys.argv[1])
