"""Charging a rebuilt ledger with what the logs of its task's descendants have spent."""

from sqlalchemy import func, select

from noeta_client.errors import UnreadableLog
from noeta_server.kernel.task.usage import Meter
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import events, origins
from noeta_server.store.tasks import ledgers
from noeta_server.store.tasks.records.stepping import LOG, WINDOW_TASKS, Window, events_in
from noeta_server.store.txn.rows import TaskRow

_LOG_END = select(func.max(events.c.last_seq)).where(events.c.task_key == origins.c.key).scalar_subquery()
_COVERED = Statement(
    select(origins.c.key, func.coalesce(_LOG_END, 1))
    .where(origins.c.namespace == arg(0), origins.c.key != arg(1))
    # A prefix is tested as a range, so that the index can be used.
    .where(origins.c.budgets.between(arg(2), arg(3)), func.substr(origins.c.budgets, 1, arg(4)) == arg(2))
)


class Recount:
    """Adds up the descendants' spending.

    It remembers how far it has read each log, so no step reads an event twice.
    """

    def __init__(self, owner: TaskRow) -> None:
        self._owner = owner
        self._places: dict[int, tuple[int, Meter]] = {}
        self._ends: dict[int, int] | None = None
        # The keys of the logs that still have events to read. The next one to read is last.
        self._backlog: list[int] = []

    def step(self, db: AnyConnection) -> bool:
        """Returns whether the ledger now counts all that `db` holds. Raises UnreadableLog."""
        if self._ends is not None and self._backlog:
            self._read_some(db, self._ends)
            return False
        first = self._ends is None
        self._ends = self._log_ends(db)
        behind = (
            key for key, end in self._ends.items() if key not in self._places or self._places[key][0] < end
        )
        self._backlog = sorted(behind, reverse=True)
        while self._backlog and not first:
            self._read_some(db, self._ends)
        return not self._backlog

    def _log_ends(self, db: AnyConnection) -> dict[int, int]:
        owner, path = self._owner, self._owner.budgets or ""
        return dict(_COVERED.rows(db, owner.namespace, owner.key, path, path + chr(0x10FFFF), len(path)))

    def _read_some(self, db: AnyConnection, ends: dict[int, int]) -> None:
        backlog = self._backlog
        window = Window(
            db, backlog[-1:] if backlog[-1] in self._places else backlog[: -WINDOW_TASKS - 1 : -1]
        )
        del backlog[-len(window.keys) :]
        backlog += [key for key in window.keys if self._read_page(window, key) < ends[key]]

    def _read_page(self, window: Window, key: int) -> int:
        """Returns the seq that it has reached."""
        after, meter = self._places.get(key) or (0, Meter())
        rows, _ = window.read(LOG, key, after)
        page = events_in(self._owner, rows)
        if not rows or len(page) != rows[-1][0] - after:
            raise UnreadableLog("A descendant's log has a gap")
        for recorded in page:
            if billed := meter.read(recorded.event):
                ledgers.charge(self._owner, *billed)
        self._places[key] = rows[-1][0], meter
        return int(rows[-1][0])
