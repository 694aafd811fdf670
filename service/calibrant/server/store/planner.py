"""Keeping PostgreSQL's planner on the indexes, although its statistics lag behind the table."""

from sqlalchemy import Connection

_FEW_ROWS = 1_000
_ESTIMATED_ROWS = "SELECT reltuples FROM pg_class WHERE oid = 'observations'::regclass"


def join_by_index(connection: Connection) -> None:
    """Make PostgreSQL join by index for the rest of this transaction.

    Otherwise each part of a large request would scan all of a table that has just grown.
    """
    connection.exec_driver_sql("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")


def note_inserted(connection: Connection, rows: int) -> None:
    """Count inserted rows, and analyze the table if PostgreSQL believes it to be almost empty.

    That happens after a model is deleted. All indexes then seem to cost the same, and until
    autovacuum runs, the lookup of each ID may scan a whole index.
    """
    inserted = connection.info.get("inserted", 0) + rows
    connection.info["inserted"] = inserted % _FEW_ROWS
    if (
        inserted >= _FEW_ROWS
        and 0 <= connection.exec_driver_sql(_ESTIMATED_ROWS).scalar_one() < _FEW_ROWS
    ):
        connection.exec_driver_sql("ANALYZE (SKIP_LOCKED) observations")
