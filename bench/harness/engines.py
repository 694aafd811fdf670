"""SQL engines, behind one call: a query over a table named `rows`."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import httpx2
import pandas as pd
import psycopg

from harness.servers import free_port, wait_until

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
    with psycopg.connect(url, options="-c statement_timeout=60s") as connection:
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


def in_trino(url: str, query: str, rows: pd.DataFrame) -> pd.DataFrame:
    def literal(value: object) -> str:
        if pd.isna(value):
            return "NULL"
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        return f"DOUBLE '{value!r}'" if isinstance(value, float) else str(value)

    def run(statement: str) -> pd.DataFrame:
        headers = {
            "X-Trino-User": "tests",
            "X-Trino-Catalog": "memory",
            "X-Trino-Schema": "default",
        }
        with httpx2.Client(headers=headers, timeout=300) as http:
            pages = [http.post(f"{url}/v1/statement", content=statement).json()]
            while "nextUri" in pages[-1]:
                pages.append(http.get(pages[-1]["nextUri"]).json())
        if error := pages[-1].get("error"):
            raise RuntimeError(error["message"][:500])
        names = [column["name"] for column in pages[-1].get("columns", ())]
        return pd.DataFrame([row for page in pages for row in page.get("data", ())], columns=names)

    names = ", ".join(psycopg.sql.Identifier(name).as_string() for name in rows)
    values = ", ".join(
        f"({', '.join(map(literal, row))})" for row in rows.astype(object).to_numpy()
    )
    run("DROP TABLE IF EXISTS rows")
    run(f"CREATE TABLE rows ({names}) AS VALUES {values}")
    return run(query)


@contextmanager
def trino_server() -> Iterator[str]:
    """One node on loopback, with its default limits and tables in memory."""
    home, port = (
        Path(str(shutil.which("trino-server"))).parents[1] / "opt/trino-server",
        free_port(),
    )
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "etc/catalog").mkdir(parents=True)
        (folder / "plugin").mkdir()
        (folder / "plugin/memory").symlink_to(home / "plugin/memory")
        (folder / "etc/catalog/memory.properties").write_text("connector.name=memory")
        (folder / "config").write_text(
            "node.environment=tests\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\n"
            f"http-server.http.port={port}\ndiscovery.uri={url}\n"
        )
        java = ["java", "-Xmx4G", "-Djdk.attach.allowAttachSelf=true", "-Dconfig=config"]
        command = [*java, "-cp", f"{home}/lib/*", "io.trino.server.TrinoServer"]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
        ):
            try:
                wait_until(lambda: "SERVER STARTED" in (folder / "log").read_text(), 180)
                yield url
            finally:
                process.kill()
