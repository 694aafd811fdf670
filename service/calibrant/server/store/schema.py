"""Creating and upgrading the schema, in a database that other applications may share."""

import logging
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, inspect, text

from calibrant.errors import ConflictError, InvalidInputError, listed
from calibrant.server.store.tables import metadata

VERSION_TABLE = "calibrant_version"
NEWEST = "4"
VERSION_QUERY = f"SELECT version_num FROM {VERSION_TABLE}"
_INSUFFICIENT_PRIVILEGE = "42501"
_NO_SCHEMA = "3F000"

log = logging.getLogger(__name__)


def upgrade(connection: Connection) -> None:
    """Create the tables, or migrate them to the newest schema.

    The connection must hold a lock, because Alembic takes none.
    """
    config = Config(attributes={"connection": connection})
    location = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", location.replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    schema = connection.scalar(text("SELECT current_schema")) if _is_postgres(connection) else None
    present = set(inspect(connection).get_table_names(schema))
    config.attributes["schema"] = schema
    options = {"version_table": VERSION_TABLE, "version_table_schema": schema}
    current = MigrationContext.configure(connection, opts=options).get_current_revision()
    if current is not None and current not in known:
        raise ConflictError(
            f"The database has schema {current}, from a newer release of Calibrant. "
            "Upgrade Calibrant, or restore a backup from before that release."
        )
    # The first format kept its number in Alembic's default table, which is every application's.
    is_format_1 = (
        current is None and {"alembic_version", "revision", "outbox", "replies"} <= present
    )
    is_new = current is None and not is_format_1
    if is_new and (taken := sorted(present & set(metadata.tables))):
        raise ConflictError(
            f"Another application has tables named {listed(taken)}. Give Calibrant a database of "
            "its own, or a schema: ALTER ROLE ... SET search_path = SCHEMA."
        )
    _check_encoding(connection, is_new=is_new)
    try:
        if current not in (None, NEWEST) and _is_postgres(connection):
            # Every write reads this table first, so those in flight end before the schema changes.
            connection.execute(text(f"LOCK TABLE {VERSION_TABLE}"))
        if is_format_1:
            command.stamp(config, "1")
            # So that a release of that format refuses the upgraded database.
            connection.execute(
                text("UPDATE alembic_version SET version_num = '2' WHERE version_num = '1'")
            )
        command.upgrade(config, "head")
    except exc.ProgrammingError as error:
        if getattr(error.orig, "sqlstate", None) not in (_INSUFFICIENT_PRIVILEGE, _NO_SCHEMA):
            raise
        raise InvalidInputError(
            f"The database's role may not create or alter Calibrant's tables "
            f"({str(error.orig).splitlines()[0]}). Grant it CREATE on a schema in its search path."
        ) from None


def _is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def _check_encoding(connection: Connection, *, is_new: bool) -> None:
    """Refuse a new PostgreSQL database that is not UTF8, and warn about an existing one."""
    encoding = (
        connection.scalar(text("SHOW server_encoding")) if _is_postgres(connection) else "UTF8"
    )
    if encoding == "UTF8":
        return
    problem = f"The database's encoding is {encoding}, which cannot hold every ID and name."
    if is_new:
        raise InvalidInputError(f"{problem} Create one with ENCODING 'UTF8'.")
    log.warning("%s Such text gets 422. To allow it, restore a backup into a UTF8 one.", problem)
