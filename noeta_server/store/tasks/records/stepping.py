"""Reading tasks' stored rows a little at a time: part of a long log, or many short logs together.

None of it needs a task's row in `tasks`.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from sqlalchemy import Table, func, select

from noeta_client import v1 as pb
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Args, Lookup, Statement, arg
from noeta_server.store.db.tables import events, inbox, tasks
from noeta_server.store.tasks.records import pages
from noeta_server.store.tasks.records.logs import PAGE_BYTES
from noeta_server.store.txn.rows import TaskRow

# A step runs on the event loop, so these limits keep it short.
_STEP_ROWS = 256
WINDOW_TASKS = 64

_TASKS = Lookup(lambda keys: select(tasks).where(tasks.c.key.in_(keys)))


class _Rows:
    def __init__(self, table: Table, order: str, *columns: str) -> None:
        c, size = table.c, func.length(table.c.payload)
        after = select(c[order]).where(c.task_key == arg(0), c[order] > arg(1)).order_by(c[order])
        self._sizes = Statement(after.add_columns(size).limit(_STEP_ROWS))
        self._rows = Statement(after.add_columns(*c[columns]).where(c[order] <= arg(2)))
        many = select(c.task_key).order_by(c.task_key, c[order])
        sizes, rows = many.add_columns(size).limit(_STEP_ROWS), many.add_columns(c[order], *c[columns])
        self._sizes_of_many = Lookup(lambda keys: sizes.where(c.task_key.in_(keys)))
        self._rows_of_many = Lookup(lambda keys: rows.where(c.task_key.in_(keys)))

    def read(self, db: AnyConnection, key: int, after: int) -> tuple[list[Args], bool]:
        """Return about a page of a task's next rows, and whether they are known to be its last."""
        sizes = self._sizes.rows(db, key, after)
        count = _fitting(sizes)
        rows = list(self._rows.rows(db, key, after, sizes[count - 1][0])) if count else []
        return rows, count == len(sizes) < _STEP_ROWS

    def read_whole(self, db: AnyConnection, keys: Sequence[int]) -> dict[int, list[Args]]:
        """Return all the rows of the first few of these tasks, taking as many tasks as fit in one step."""
        sizes = list(self._sizes_of_many.rows(db, keys))
        count = _fitting(sizes)
        if not count == len(sizes) < _STEP_ROWS:
            keys = list(takewhile(lambda key: key < sizes[count - 1][0], keys))
        found: dict[int, list[Args]] = {key: [] for key in keys}
        for row in self._rows_of_many.rows(db, keys):
            found[row[0]].append(tuple(row)[1:])
        return found


def _fitting(sizes: Sequence[Args]) -> int:
    room, count = PAGE_BYTES, 0
    while count < len(sizes) and room > 0:
        room -= sizes[count][1] or 0
        count += 1
    return count


LOG = _Rows(events, "last_seq", "format", "epoch", "withheld", "payload")
INBOX = _Rows(inbox, "seq", "payload")
POSTS = _Rows(inbox, "seq", "dedupe_key", "digest", "payload")


class Window:
    """A few tasks in one snapshot. A read for one of them fetches and caches the rows of them all.

    The window covers the leading keys whose logs fit in one step together, and always the first key.
    """

    def __init__(self, db: AnyConnection, keys: Sequence[int]) -> None:
        self.db, self.keys = db, keys[:WINDOW_TASKS]
        self._whole: dict[_Rows, dict[int, list[Args]]] = {}
        self._found: dict[Lookup, dict[int, list[Args]]] = {}
        self.keys = list(self._all_of(LOG)) or keys[:1]

    def _all_of(self, table: _Rows) -> dict[int, list[Args]]:
        if table not in self._whole:
            self._whole[table] = table.read_whole(self.db, self.keys) if len(self.keys) > 1 else {}
        return self._whole[table]

    def read(self, table: _Rows, key: int, after: int) -> tuple[list[Args], bool]:
        """Return a task's next rows, and whether they are known to be its last."""
        rows = self._all_of(table).get(key)
        if rows is None:
            return table.read(self.db, key, after)
        return [row for row in rows if row[0] > after], True

    def rows(self, lookup: Lookup, key: int) -> list[Args]:
        """Return one task's rows from a lookup by keys. The lookup's first column must be the key."""
        if lookup not in self._found:
            found = self._found[lookup] = {each: [] for each in self.keys}
            for row in lookup.rows(self.db, self.keys):
                found[row[0]].append(tuple(row))
        return self._found[lookup][key]

    def task(self, key: int) -> TaskRow | None:
        rows = self.rows(_TASKS, key)
        return TaskRow(*rows[0]) if rows else None

    def events(self, task: TaskRow) -> Iterable[pb.Recorded]:
        """Return a task's events.

        A log that is not cached or has the wrong length goes through `pages.read_all`.
        """
        rows = self._all_of(LOG).get(task.key)
        if rows and rows[-1][0] == task.last_seq:
            page = events_in(task, rows)
            if len(page) == task.last_seq and page[0].seq == 1:
                return page
        return pages.read_all(self.db, task)


def windows(db: AnyConnection, keys: Sequence[int]) -> Iterator[Window]:
    """Split the keys into windows, keeping their order."""
    done = 0
    while done < len(keys):
        window = Window(db, keys[done : done + WINDOW_TASKS])
        done += len(window.keys)
        yield window


def events_in(task: TaskRow, rows: Iterable[Args]) -> Sequence[pb.Recorded]:
    """The events in rows of LOG."""
    return pages.decode(task, [(version, payload) for _, version, _, _, payload in rows]).events
