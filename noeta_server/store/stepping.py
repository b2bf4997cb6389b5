"""Reading a task's stored rows a little at a time, with no need of its row in `tasks`."""

from sqlalchemy import Connection, Table, func, select

from noeta_server.store.logs import PAGE_BYTES
from noeta_server.store.statements import Args, Statement, arg
from noeta_server.store.tables import events, inbox

# Keeps one step, which runs on the event loop, short.
_STEP_ROWS = 256


class _Rows:
    def __init__(self, table: Table, order: str, *columns: str) -> None:
        c = table.c
        after = select(c[order]).where(c.task_key == arg(0), c[order] > arg(1)).order_by(c[order])
        self._sizes = Statement(after.add_columns(func.length(c.payload)).limit(_STEP_ROWS))
        self._rows = Statement(after.add_columns(*c[columns]).where(c[order] <= arg(2)))

    def read(self, db: Connection, key: int, after: int) -> tuple[list[Args], bool]:
        """The next rows, about a page of payloads, and whether they are known to be the last."""
        sizes, room, count = self._sizes.rows(db, key, after), PAGE_BYTES, 0
        while count < len(sizes) and room > 0:
            room -= sizes[count][1] or 0
            count += 1
        rows = list(self._rows.rows(db, key, after, sizes[count - 1][0])) if count else []
        return rows, count == len(sizes) < _STEP_ROWS


LOG = _Rows(events, "last_seq", "format", "epoch", "withheld", "payload")
INBOX = _Rows(inbox, "seq", "payload")
POSTS = _Rows(inbox, "seq", "dedupe_key", "digest", "payload")
