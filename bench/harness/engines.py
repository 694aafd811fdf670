"""SQL engines, behind one call: a query over a table named `rows`."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import duckdb
import pandas as pd
import psycopg

_POSTGRES_TYPES = {"f": "double precision", "i": "bigint", "b": "boolean"}


def in_duckdb(query: str, rows: pd.DataFrame) -> pd.DataFrame:
    with duckdb.connect() as connection:
        return connection.register("rows", rows).sql(query).df()


def in_sqlite(query: str, rows: pd.DataFrame) -> pd.DataFrame:
    with closing(sqlite3.connect(":memory:")) as connection:
        rows.to_sql("rows", connection, index=False)
        return pd.read_sql(query, connection)


def in_postgres(url: str, query: str, rows: pd.DataFrame) -> pd.DataFrame:
    columns = ", ".join(
        f"{psycopg.sql.Identifier(name).as_string()} {_POSTGRES_TYPES.get(kind.kind, 'text')}"
        for name, kind in rows.dtypes.items()
    )
    with psycopg.connect(url, options="-c jit=off") as connection:
        connection.execute(f"CREATE TEMPORARY TABLE rows ({columns})")
        with connection.cursor().copy("COPY rows FROM STDIN") as copy:
            for row in rows.astype(object).where(rows.notna(), None).to_numpy():
                copy.write_row(row)
        cursor = connection.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[c.name for c in cursor.description])


def in_spark(session: Any, query: str, rows: pd.DataFrame) -> pd.DataFrame:
    session.createDataFrame(rows).coalesce(1).createOrReplaceTempView("rows")
    return session.sql(query).toPandas()


@contextmanager
def spark_session(master: str = "local[1]") -> Iterator[Any]:
    """On loopback alone."""
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        # A short local run spends more on the optimizing compiler than it gains.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        * (master == "local[1]"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
    }
    session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    try:
        yield session
    finally:
        session.stop()
