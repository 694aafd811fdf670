"""Keeping PostgreSQL's planner on the indexes, although its statistics lag behind the table."""

from sqlalchemy import Connection

_FEW_ROWS = 1_000
_ESTIMATED_ROWS = "SELECT reltuples FROM pg_class WHERE oid = 'observations'::regclass"


def join_by_index(connection: Connection) -> None:
    """Otherwise each part of a large request would scan all of a table that has just grown."""
    connection.exec_driver_sql("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")


def note_inserted(connection: Connection, rows: int) -> None:
    """Analyze a table that is believed to be almost empty, as after a deleted model.

    All indexes then cost the same, and until autovacuum comes round, each ID may scan a whole one.
    """
    inserted = connection.info.get("inserted", 0) + rows
    connection.info["inserted"] = inserted % _FEW_ROWS
    if (
        inserted >= _FEW_ROWS
        and 0 <= connection.exec_driver_sql(_ESTIMATED_ROWS).scalar_one() < _FEW_ROWS
    ):
        connection.exec_driver_sql("ANALYZE (SKIP_LOCKED) observations")
