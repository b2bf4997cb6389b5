"""Databases that have the schema already. Migrating a new one takes longer than most tests do."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path


def migrate(url):
    from noeta_server.store import open_store

    async def open_and_close():
        async with open_store(url):
            pass

    # In a thread, since the caller may already be in an event loop.
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, open_and_close()).result()


@cache
def _migrated_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        migrate(f"sqlite:///{folder}/noeta.db")
        return Path(folder, "noeta.db").read_bytes()


def ensure_sqlite(folder):
    """Give the folder an empty database unless it has one, and return its URL."""
    if not (path := folder / "noeta.db").exists():
        folder.mkdir(mode=0o700, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(_migrated_sqlite())
    return f"sqlite:///{path}"
