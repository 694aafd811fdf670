"""Alembic's entry point. `schema.upgrade` supplies a connection that holds the lock."""

from alembic import context

from calibrant.server.store.schema import VERSION_TABLE

given = context.config.attributes
context.configure(
    connection=given["connection"],
    transactional_ddl=True,
    version_table=VERSION_TABLE,
    version_table_schema=given["schema"],
)
context.run_migrations()
