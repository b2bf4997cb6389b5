"""Opening the database that a URL names."""

from contextlib import AbstractAsyncContextManager

from noeta_server.store.db.database import Database, is_postgres


def open_database(db_url: str) -> AbstractAsyncContextManager[Database]:
    # Each driver is imported only by a store that uses it.
    if is_postgres(db_url):
        from noeta_server.store.db.postgres import open_postgres

        return open_postgres(db_url)
    from noeta_server.store.db.sqlite import open_sqlite

    return open_sqlite(db_url)
