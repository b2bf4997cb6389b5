"""Making sure that a synchronous standby has everything that a transaction wrote or saw.

PostgreSQL commits on the primary first, and then waits for the standby. The commit is hidden meanwhile.
But if the wait is cancelled, its session is ended or the primary restarts, everyone can see a commit that a
failover would lose. A read, or a resent write that finds its first copy, must not report such a commit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import asyncpg
from sqlalchemy import Connection

# Only a transaction that wrote to the write-ahead log waits for the standby, so one that wrote nothing adds
# an empty message. The log is sent in order, so the wait covers every commit that the transaction could see.
# On a standby, which a pooler may have switched to, txid_current() fails as any write would.
_JOIN_THE_WAIT = """
SELECT set_config('client_min_messages', 'warning', true), CASE
    WHEN pg_is_in_recovery() THEN txid_current()::text
    WHEN current_setting('synchronous_standby_names') <> '' AND txid_current_if_assigned() IS NULL
    THEN pg_logical_emit_message(true, 'noeta', '')::text
END
"""


def commit_on_standby(db: Connection) -> None:
    """Commit, and raise ConnectionError unless the synchronous standby, if there is one, confirmed it."""
    db.exec_driver_sql(_JOIN_THE_WAIT)
    with _warnings(db.connection.driver_connection) as warnings:
        db.commit()
    # When its wait is cancelled, COMMIT succeeds with only a warning. That has no code of its own and its
    # text may be translated, so any warning counts.
    if warnings:
        raise ConnectionError(f"the standby did not confirm a commit: {warnings[0]}")


@contextmanager
def _warnings(connection: Any) -> Iterator[list[str]]:
    warnings: list[str] = []

    def hear(_: object, message: asyncpg.PostgresLogMessage) -> None:
        if message.severity_en == "WARNING":
            warnings.append(str(message))

    connection.add_log_listener(hear)
    try:
        yield warnings
    finally:
        connection.remove_log_listener(hear)
