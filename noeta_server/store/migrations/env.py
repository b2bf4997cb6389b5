"""Alembic runs this file. The store supplies the connection and owns its transaction."""

from alembic import context

from noeta_server.store.db.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
