"""Bringing a database to this release's schema."""

from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from noeta_server.store.db.tables import REVISION, VERSION_TABLE

_MIGRATIONS = Path(__file__).parent.with_name("migrations")


class NewerSchema(Exception):
    """A later release has migrated the database."""


def check_revision(db: Connection) -> bool:
    """Return whether the schema is current.

    This writes nothing, and imports Alembic only for another revision.
    """
    if not inspect(db).has_table(VERSION_TABLE):
        return False
    revision = db.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if revision not in (None, REVISION):
        from alembic.script import ScriptDirectory

        if all(known.revision != revision for known in ScriptDirectory(_MIGRATIONS).walk_revisions()):
            raise NewerSchema(f"it is from a newer release of Noeta (schema {revision}); upgrade Noeta")
    return bool(revision == REVISION)


def migrate(db: Connection) -> None:
    """Runs inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, REVISION)
